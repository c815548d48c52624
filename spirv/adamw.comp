#version 450
// NG_OP_ADAMW. An invocation owns one chunk of the weights and of both moments.
#include "chunks.glsl"
#include "optimizer.glsl"

layout(push_constant) uniform Push { uint count, decay; };

CHUNKED_INPUT(0, grad, NG_F32)
layout(binding = 1) readonly buffer SettingsBuffer { Settings settings; };
layout(binding = 2) readonly buffer StateBuffer { State state; };
CHUNKED_IN_OUT(3, weights, NG_F32)
CHUNKED_IN_OUT(4, means, NG_F32)
CHUNKED_IN_OUT(5, squares, NG_F32)

void main() {
    uint chunk = invocation_index();
    if (4u * chunk >= count) return;
    vec4 g = grad_get(0u, chunk, count, 0.0) * state.grad_factor;
    vec4 w = weights_get(0u, chunk, count, 0.0);
    vec4 m = settings.beta1 * means_get(0u, chunk, count, 0.0) + (1.0 - settings.beta1) * g;
    vec4 v = settings.beta2 * squares_get(0u, chunk, count, 0.0) + (1.0 - settings.beta2) * g * g;
    vec4 update = m / state.correction1 / (sqrt(v / state.correction2) + settings.epsilon);
    if (decay != 0u) update += settings.weight_decay * w;
    if (state.skip != 0) return;
    weights_put(0u, chunk, count, w - settings.learning_rate * update);
    means_put(0u, chunk, count, m);
    squares_put(0u, chunk, count, v);
}

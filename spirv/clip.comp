#version 450
// NG_OP_CLIP. One workgroup sums the partials, and one invocation updates the state.
//
// variant: clip
// variant: clip_half HALF
#include "chunks.glsl"
#include "optimizer.glsl"
#include "workgroup.glsl"

layout(push_constant) uniform Push { uint parts, dynamic_scale; };

CHUNKED_INPUT(0, partials, NG_F32)
layout(binding = 1) readonly buffer SettingsBuffer { Settings settings; };
layout(binding = 2) buffer StateBuffer { State state; };

void adjust_loss_scale(inout State s) {
    s.good_steps++;
    if (s.skip == 0 && s.good_steps < NG_SCALE_GROWTH_STEPS) return;
    s.loss_scale = s.skip != 0 ? max(s.loss_scale * 0.5, 1.0)
                               : min(s.loss_scale * 2.0, NG_MAX_LOSS_SCALE);
    s.good_steps = 0;
}

void main() {
    vec4 total = vec4(0.0);
    for (uint chunk = gl_LocalInvocationID.x; 4u * chunk < parts; chunk += THREADS)
        total += partials_get(0u, chunk, parts, 0.0);
    float squares = workgroup_sum(sum_of(total));
    if (gl_LocalInvocationID.x > 0u) return;

    State s = state;
    s.skip = int(!is_finite(squares));
    s.grad_norm = sqrt(squares) / s.loss_scale;
    bool clipped = settings.clip_norm > 0.0 && s.grad_norm > settings.clip_norm;
    s.grad_factor = (clipped ? settings.clip_norm / s.grad_norm : 1.0) / s.loss_scale;
    if (s.skip == 0) {
        s.step++;
        s.correction1 += (1.0 - settings.beta1) * (1.0 - s.correction1);
        s.correction2 += (1.0 - settings.beta2) * (1.0 - s.correction2);
    }
    if (dynamic_scale != 0u) adjust_loss_scale(s);
    state = s;
}

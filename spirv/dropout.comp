#version 450
// NG_OP_DROPOUT. An invocation owns one chunk.
//
// variant: dropout
// variant: dropout_half HALF
#include "chunks.glsl"

layout(constant_id = 2) const bool RESIDUAL = false;
layout(constant_id = 3) const uint X_TYPE = NG_F32;
layout(constant_id = 4) const uint RESIDUAL_TYPE = NG_F32;
layout(constant_id = 5) const uint OUT_TYPE = NG_F32;

layout(push_constant) uniform Push {
    uint count, stream;
    float rate, scale;
};

CHUNKED_INPUT(0, x, X_TYPE)
layout(binding = 1) readonly buffer Seed { uvec2 seed; };
CHUNKED_INPUT(2, residual, RESIDUAL_TYPE)
CHUNKED_OUTPUT(3, result, OUT_TYPE)

void main() {
    uint chunk = invocation_index();
    vec4 v = x_get(0u, chunk, count, 0.0) * scale;
    vec4 added = RESIDUAL ? residual_get(0u, chunk, count, 0.0) : vec4(0.0);
    uint key = random_key(seed, stream);
    [[unroll]] for (uint j = 0u; j < 4u; j++)
        if (random_uniform(key, 4u * chunk + j) < rate) v[j] = 0.0;
    result_put(0u, chunk, count, v + added);
}

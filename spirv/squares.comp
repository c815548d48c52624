#version 450
// NG_OP_SQUARES. A workgroup owns one partial sum, and a contiguous share of x.
//
// variant: squares
// variant: squares_half HALF
#include "chunks.glsl"
#include "workgroup.glsl"

layout(push_constant) uniform Push { uint count, parts, part_chunks; };

CHUNKED_INPUT(0, x, NG_F32)
layout(binding = 1) writeonly buffer Partials { float partials[]; };

const uint BATCH = 4; // loads in flight

void main() {
    uint part = group_index();
    if (part >= parts) return;
    uint end = min(4u * (part + 1u) * part_chunks, count);
    vec4 total = vec4(0.0);
    for (uint chunk = part * part_chunks + gl_LocalInvocationID.x; 4u * chunk < end;
         chunk += BATCH * THREADS) {
        [[unroll]] for (uint i = 0u; i < BATCH; i++) {
            vec4 v = x_get(0u, chunk + i * THREADS, end, 0.0);
            total += v * v;
        }
    }
    float sum = workgroup_sum(sum_of(total));
    if (gl_LocalInvocationID.x == 0u) partials[part] = sum;
}

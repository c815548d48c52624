#version 450
// NG_OP_REDUCE: out[outer, part, inner] = scale * the sum or maximum over that part of n of
// x[outer, n, inner]. SPAN invocations share one chunk of outputs and interleave along n; they are
// THREADS / SPAN apart, so that neighbours read neighbouring chunks. With ALONG, inner is 1, chunks
// run along n instead, and those that share an output are next to each other.
//
// With NORMED, x is first multiplied by (y - mean) r, for each row's moments as norm.comp saved
// them. That gives the gradient of a norm's gain.
//
// variant: reduce
// variant: reduce_half HALF
#include "chunks.glsl"

layout(constant_id = 2) const uint SPAN = 1;
layout(constant_id = 3) const bool ALONG = false;
layout(constant_id = 4) const uint FUNCTION = NG_REDUCE_SUM;
layout(constant_id = 5) const bool NORMED = false;
layout(constant_id = 6) const uint X_TYPE = NG_F32;
layout(constant_id = 7) const uint Y_TYPE = NG_F32;

layout(push_constant) uniform Push {
    uint outer, n, inner, parts;
    uint part_steps; // rows of a part, or chunks with ALONG
    float scale;
};

CHUNKED_INPUT(0, x, X_TYPE)
CHUNKED_OUTPUT(1, result, NG_F32)
CHUNKED_INPUT(2, y, Y_TYPE)
layout(binding = 3) readonly buffer Moments { vec2 moments[]; };

const uint BATCH = 4; // loads in flight
shared vec4 partials[THREADS];

float identity() { return FUNCTION == NG_REDUCE_MAX ? uintBitsToFloat(0xFF800000u) : 0.0; }
vec4 combine(vec4 a, vec4 b) { return FUNCTION == NG_REDUCE_MAX ? max_or_nan(a, b) : a + b; }

vec4 term(uint slab, uint step, uint chunk) {
    if (ALONG) return x_get(slab * n, step, n, identity());
    uint start = (slab * n + step) * inner;
    vec4 v = x_get(start, chunk, inner, 0.0);
    return NORMED ? v * (y_get(start, chunk, inner, 0.0) - moments[step].x) * moments[step].y : v;
}

void main() {
    uint thread = gl_LocalInvocationID.x, owners = THREADS / SPAN, apart = ALONG ? 1u : owners;
    uint lane = thread / apart % SPAN;
    uint item = group_index() * owners + (ALONG ? thread / SPAN : thread % owners);
    uint chunks = ceil_div(inner, 4u), chunk = item % chunks, out_row = item / chunks;
    uint slab = out_row / parts, begin = out_row % parts * part_steps;
    uint end = slab < outer ? min(begin + part_steps, ALONG ? ceil_div(n, 4u) : n) : 0u;

    vec4 total = vec4(identity());
    for (uint first = begin + lane; first < end; first += BATCH * SPAN) {
        vec4 v[BATCH];
        [[unroll]] for (uint i = 0u; i < BATCH; i++)
            v[i] = term(slab, min(first + i * SPAN, end - 1u), chunk);
        [[unroll]] for (uint i = 0u; i < BATCH; i++)
            if (first + i * SPAN < end) total = combine(total, v[i]);
    }
    for (uint span = SPAN / 2u; span > 0u; span /= 2u) {
        if (lane >= span && lane < 2u * span) partials[thread] = total;
        barrier();
        if (lane < span) total = combine(total, partials[thread + span * apart]);
    }
    if (lane > 0u || slab >= outer) return;
    if (ALONG) {
        total = combine(total, total.zwxy);
        result_store(out_row, scale * combine(total, total.yxwz).x);
    } else {
        result_put(out_row * inner, chunk, inner, scale * total);
    }
}

#version 450
// NG_OP_MAP. An invocation owns one element of the output or, with ALIGNED, four that are next to
// each other on the last axis.
//
// variant: map
// variant: map_half HALF
#include "chunks.glsl"

layout(constant_id = 2) const uint FUNCTION = NG_MAP_COPY;
layout(constant_id = 3) const uint ACTIVATION = NG_ACT_NONE;
layout(constant_id = 4) const uint AXES = 1;
layout(constant_id = 5) const uint PRESENT = 0; // a bit for each input
layout(constant_id = 6) const uint DENSE = 0;   // a bit for each input that one load can fetch
layout(constant_id = 7) const uint A_TYPE = NG_F32;
layout(constant_id = 8) const uint B_TYPE = NG_F32;
layout(constant_id = 9) const uint C_TYPE = NG_F32;
layout(constant_id = 10) const uint OUT_TYPE = NG_F32;
layout(constant_id = 11) const bool EXACT = false; // a copy between equal types

// Axes run from the last to the first. Components are for a, b, c and the output.
layout(push_constant, std430) uniform Push {
    uvec4 start, strides[NG_MAP_DIMS];
    uint shape[NG_MAP_DIMS];
    float constant[3];
};

INPUT(0, a, A_TYPE)
INPUT(1, b, B_TYPE)
INPUT(2, c, C_TYPE)
OUTPUT(3, result, OUT_TYPE)

#define FETCH(id, j)                                                                               \
    vec4 id##_fetch(uint i) {                                                                      \
        if ((PRESENT & 1u << j) == 0u) return vec4(constant[j]);                                   \
        if (!ALIGNED) return vec4(id##_load(i));                                                   \
        if ((DENSE & 1u << j) != 0u) return id##_load4(i);                                         \
        uvec4 at = i + uvec4(0, 1, 2, 3) * strides[0][j];                                          \
        return vec4(id##_load(at.x), id##_load(at.y), id##_load(at.z), id##_load(at.w));           \
    }
FETCH(a, 0)
FETCH(b, 1)
FETCH(c, 2)

vec4 apply(vec4 a, vec4 b, vec4 c) {
    switch (FUNCTION) {
    case NG_MAP_ADD: return a + b;
    case NG_MAP_SUB: return a - b;
    case NG_MAP_MUL: return a * b;
    case NG_MAP_DIV: return a / b;
    case NG_MAP_FMA: return a * b + c;
    case NG_MAP_MAX: return max_or_nan(a, b);
    case NG_MAP_AT_LEAST: return vec4(greaterThanEqual(a, b));
    case NG_MAP_SELECT: return mix(c, b, notEqual(a, vec4(0)));
    case NG_MAP_EXP: return exp(a);
    case NG_MAP_LOG: return log(a);
    case NG_MAP_SQRT: return sqrt(a);
    case NG_MAP_ACT: return activate(ACTIVATION, a) * b;
    case NG_MAP_SLOPE: return activation_slope(ACTIVATION, a) * b * c;
    }
    return a;
}

// Through a float, large integers would be rounded and NaNs changed.
void copy_bits(uint from, uint to) {
#ifdef HALF
    if (IS_16_BIT(A_TYPE)) {
        result_halves[to] = uint16_t(a_words[from / 2u] >> 16u * (from & 1u));
        return;
    }
#endif
    result_words[to] = a_words[from];
}

void copy_exactly(uint from, uint to) {
    if (!ALIGNED) copy_bits(from, to);
    else if ((DENSE & 1u) == 0u)
        for (uint j = 0u; j < 4u; j++) copy_bits(from + j * strides[0].x, to + j);
    else if (IS_16_BIT(A_TYPE)) result_pairs[to / 4u] = a_pairs[from / 4u];
    else result_quads[to / 4u] = a_quads[from / 4u];
}

void main() {
    uint rest = invocation_index() * (ALIGNED ? 4u : 1u);
    uvec4 at = start;
    [[unroll]] for (uint axis = 0u; axis + 1u < AXES; axis++) {
        at += rest % shape[axis] * strides[axis];
        rest /= shape[axis];
    }
    if (rest >= shape[AXES - 1u]) return;
    at += rest * strides[AXES - 1u];

    if (EXACT) {
        copy_exactly(at.x, at.w);
        return;
    }
    vec4 y = apply(a_fetch(at.x), b_fetch(at.y), c_fetch(at.z));
    if (ALIGNED) result_store4(at.w, y);
    else result_store(at.w, y.x);
}

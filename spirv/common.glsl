// What most kernels need: typed buffers, activations, random bits and tests for non-finite numbers.
// Include it straight after #version (and any #extension lines).
//
// Without HALF it uses no optional feature, and buffers hold f32 or i32. With HALF they may also
// hold f16, bf16 or i8, and subgroup operations are enabled. NATIVE_HALF comes with cooperative
// matrices: it implies HALF, and makes every conversion to f16 round to nearest even.
#ifndef COMMON_GLSL
#define COMMON_GLSL

#extension GL_EXT_control_flow_attributes : require
#ifdef NATIVE_HALF
#ifndef HALF
#define HALF
#endif
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_spirv_intrinsics : require
// RoundingModeRTE, at 16 bits.
spirv_execution_mode(capabilities = [4467], 4462, 16);
#endif
#ifdef HALF
#extension GL_EXT_shader_16bit_storage : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif

#include "codes.h"

#include "buffers.glsl"

// Stands in for minus infinity, which compilers may assume never occurs.
const float LOWEST = -3.0e38;

uint ceil_div(uint a, uint b) { return (a + b - 1u) / b; }
float sum_of(vec4 v) { return (v.x + v.y) + (v.z + v.w); }
float max_of(vec4 v) { return max(max(v.x, v.y), max(v.z, v.w)); }

bool is_finite(float x) { return (floatBitsToUint(x) & 0x7F800000u) != 0x7F800000u; }
bool is_nan(float x) { return (floatBitsToUint(x) & 0x7FFFFFFFu) > 0x7F800000u; }
// What max() makes of a NaN is undefined.
vec4 max_or_nan(vec4 a, vec4 b) {
    const uvec4 INFINITE = uvec4(0x7F800000u);
    uvec4 size = max(floatBitsToUint(a) & 0x7FFFFFFFu, floatBitsToUint(b) & 0x7FFFFFFFu);
    return mix(max(a, b), uintBitsToFloat(size), greaterThan(size, INFINITE));
}

// For T = float and vec4:
//   T activate(uint kind, T u)          act(u), for an NG_ACT_* kind
//   T activation_slope(uint kind, T u)  act'(u)
// GELU is u sigmoid(2z), since tanh(z) itself gives NaN for large z on some drivers. The sigmoid's
// exponent is capped so that no infinity arises, where its result is flushed to 0. RELU2 lets a
// NaN through, which max() need not.
#define ACTIVATIONS(T)                                                                             \
    T sigmoid(T x) { return 1.0 / (1.0 + exp2(min(x * -LOG2_E, 127.0))); }                         \
    T relu(T u) { return mix(u, T(0.0), IS_NEGATIVE(u)); }                                         \
    T gelu_gate(T u) { return sigmoid(u * (1.5957691216057308 + 0.07135481627260025 * u * u)); }   \
    T activate(uint kind, T u) {                                                                   \
        if (kind == NG_ACT_RELU2) return relu(u) * relu(u);                                        \
        if (kind == NG_ACT_GELU) return u * gelu_gate(u);                                          \
        if (kind == NG_ACT_SILU) return u * sigmoid(u);                                            \
        return u;                                                                                  \
    }                                                                                              \
    T activation_slope(uint kind, T u) {                                                           \
        if (kind == NG_ACT_RELU2) return 2.0 * relu(u);                                            \
        if (kind == NG_ACT_GELU) {                                                                 \
            T c = clamp(u, -20.0, 20.0), s = gelu_gate(c);                                         \
            return s + s * (1.0 - s) * c * (1.5957691216057308 + 0.21406444881780073 * c * c);     \
        }                                                                                          \
        if (kind == NG_ACT_SILU) {                                                                 \
            T s = sigmoid(u);                                                                      \
            return s + s * (1.0 - s) * u;                                                          \
        }                                                                                          \
        return T(1.0);                                                                             \
    }
#define IS_NEGATIVE(u) ((u) < 0.0)
ACTIVATIONS(float)
#undef IS_NEGATIVE
#define IS_NEGATIVE(u) lessThan(u, vec4(0.0))
ACTIVATIONS(vec4)
#undef IS_NEGATIVE

// The random numbers of codes.h.
uint mix_bits(uint x) {
    NG_MIX(x);
    return x;
}
uint random_key(uvec2 seed, uint stream) {
    return mix_bits(mix_bits(seed.x + stream * NG_GOLDEN) ^ seed.y);
}
float random_uniform(uint key, uint i) {
    return float(mix_bits(mix_bits(i) ^ key) >> 8) * (1.0 / 16777216.0);
}

#endif

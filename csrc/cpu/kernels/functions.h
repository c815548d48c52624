/* Elementary functions and activations on vectors, good to a few units in the last place. */
#ifndef NG_CPU_FUNCTIONS_H
#define NG_CPU_FUNCTIONS_H

#include "vector.h"

/* x 2^n, for whole n from -252 to 254. */
INLINE vec vec_scale(vec x, vec n) {
#if defined(NG_TIER_AVX512)
    return _mm512_scalef_ps(x, n);
#else
    ivec whole = vec_truncate(n), half = whole >> 1;
    return x * (vec)((uvec)(half + 127) << 23) * (vec)((uvec)(whole - half + 127) << 23);
#endif
}

/* To the nearest whole number, and to the even one on a tie. Only below 2^22. */
INLINE vec vec_round_small(vec x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

/* 2^n exp(r), with |r| <= ln(2) / 2 and a Taylor series for exp(r). */
INLINE vec vec_exp(vec x) {
    x = vec_min(vec_splat(89), vec_max(vec_splat(-104), x));
    vec n = vec_round_small(x * LOG2_E);
    vec r = (x - n * LN2_HIGH) - n * LN2_LOW;
    vec series = (r * (1.0f / 720) + 1.0f / 120) * r + 1.0f / 24;
    return vec_scale((((series * r + 1.0f / 6) * r + 0.5f) * r + 1) * r + 1, n);
}

INLINE bool vec_any(ivec mask) {
#if defined(NG_TIER_AVX512)
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined(NG_TIER_AVX2)
    return _mm256_movemask_ps((vec)mask);
#else
    return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

INLINE vec vec_abs(vec x) { return (vec)((uvec)x & 0x7FFFFFFF); }

INLINE vec vec_round(vec x) {
    vec size = vec_abs(x), rounded = (size + 0x1p23f) - 0x1p23f;
    return vec_select(size < 0x1p23f, (vec)((uvec)rounded | ((uvec)x & 0x80000000)), x);
}

/* As in NumPy, the maximum of anything and NaN is NaN. */
INLINE vec vec_max_or_nan(vec a, vec b) { return vec_select(a == a, vec_max(a, b), a); }

INLINE vec vec_sigmoid(vec x) { return 1 / (1 + vec_exp(-x)); }

/* GELU's (1 + tanh(y)) / 2 is sigmoid(2 y), and 2 y = u (GELU_LINEAR + GELU_CUBIC u^2). */
#define GELU_LINEAR (2 * 0.7978845608028654f)
#define GELU_CUBIC (GELU_LINEAR * 0.044715f)

INLINE vec vec_relu(vec u) { return vec_max(vec_splat(0), u); }

INLINE vec vec_activate(int activation, vec u) {
    switch (activation) {
    case NG_ACT_RELU2: return vec_relu(u) * vec_relu(u);
    case NG_ACT_GELU: return u / (1 + vec_exp(u * (-GELU_LINEAR - GELU_CUBIC * u * u)));
    case NG_ACT_SILU: return u / (1 + vec_exp(-u));
    default: return u;
    }
}

/* The activation's derivative at u. */
INLINE vec vec_slope(int activation, vec u) {
    switch (activation) {
    case NG_ACT_RELU2: return 2 * vec_relu(u);
    case NG_ACT_GELU: {
        vec s = vec_sigmoid(u * (GELU_LINEAR + GELU_CUBIC * u * u));
        return s + s * (1 - s) * u * (GELU_LINEAR + 3 * GELU_CUBIC * u * u);
    }
    case NG_ACT_SILU: {
        vec s = vec_sigmoid(u);
        return s + s * (1 - s) * u;
    }
    default: return vec_splat(1);
    }
}

/* The random numbers of codes.h. */
INLINE uint32_t random_key(const uint32_t seed[2], uint32_t stream) {
    uint32_t key = seed[0] + stream * NG_GOLDEN;
    NG_MIX(key);
    key ^= seed[1];
    NG_MIX(key);
    return key;
}

/* uniform_first, uniform_(first + 1), ... */
INLINE vec vec_uniform(uint32_t key, uint32_t first) {
    uvec bits = (uvec)vec_lanes() + first;
    NG_MIX(bits);
    bits ^= key;
    NG_MIX(bits);
    return vec_from_ints((ivec)(bits >> 8)) * 0x1p-24f;
}

#endif

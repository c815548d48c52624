/* Elementary functions and activations on vectors, good to a few units in the last place. */
#ifndef NG_CPU_FUNCTIONS_H
#define NG_CPU_FUNCTIONS_H

#include "vector.h"

/* ln 2 in two parts, the first so short that its whole multiples are exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW (-2.12194440e-4f)

/* x 2^n, for whole n from -252 to 254. */
INLINE vec vec_scale(vec x, vec n) {
#if defined(NG_TIER_AVX512)
    return _mm512_scalef_ps(x, n);
#else
    ivec whole = vec_truncate(n), half = whole >> 1;
    return x * (vec)((uvec)(half + 127) << 23) * (vec)((uvec)(whole - half + 127) << 23);
#endif
}

/* 2^n exp(r), with |r| <= ln(2) / 2 and a Taylor series for exp(r). */
INLINE vec vec_exp(vec x) {
    const float rounder = 0x1.8p23f;
    x = vec_min(vec_splat(89), vec_max(vec_splat(-104), x));
    vec n = (x * 1.44269504f + rounder) - rounder;
    vec r = (x - n * LN2_HIGH) - n * LN2_LOW;
    vec series = (r * (1.0f / 720) + 1.0f / 120) * r + 1.0f / 24;
    return vec_scale((((series * r + 1.0f / 6) * r + 0.5f) * r + 1) * r + 1, n);
}

/* n ln 2 + 2 atanh((m - 1) / (m + 1)), with x = 2^n m and m within a factor sqrt(2) of 1. */
INLINE vec vec_log(vec x) {
    ivec exponent = (ivec)((uvec)x - (uvec)vec_splat(0.70710678f)) >> 23;
    vec m = (vec)((uvec)x - ((uvec)exponent << 23)), n = vec_from_ints(exponent);
    vec s = (m - 1) / (m + 1), z = s * s;
    vec series = (((z * (2.0f / 9) + 2.0f / 7) * z + 2.0f / 5) * z + 2.0f / 3) * z + 2;
    vec result = n * LN2_HIGH + (series * s + n * LN2_LOW);
    vec special = vec_select(x == 0, vec_splat(-INFINITY), vec_select(x < 0, vec_splat(NAN), x));
    return vec_select((x > 0) & (x < INFINITY), result, special);
}

/* Of the angle 2 pi turn / 2^32: Taylor series about the nearest quarter turn. */
INLINE void vec_sincos(uvec turn, vec *sine, vec *cosine) {
    uvec quarter = (turn + (1u << 29)) >> 30;
    vec x = vec_from_ints((ivec)(turn - (quarter << 30))) * (6.28318531f * 0x1p-32f), z = x * x;
    vec s = ((((z * (1.0f / 362880) - 1.0f / 5040) * z + 1.0f / 120) * z - 1.0f / 6) * z + 1) * x;
    vec c = (((z * (1.0f / 40320) - 1.0f / 720) * z + 1.0f / 24) * z - 0.5f) * z + 1;
    ivec odd = (quarter & 1) != 0;
    *sine = (vec)((uvec)vec_select(odd, c, s) ^ (quarter & 2) << 30);
    *cosine = (vec)((uvec)vec_select(odd, s, c) ^ ((quarter + 1) & 2) << 30);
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

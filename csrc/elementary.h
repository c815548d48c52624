/* Elementary functions of floats, good to a few units in the last place, in what C and GLSL have in
 * common. GLSL's own may lose all their digits near 0 or 1, and are undefined for special values.
 *
 * Whoever includes this defines `real` and `whole` (a float and an i32, or vectors of them),
 * FORMULA (what goes before a function), and:
 *   constant(number)                       as a real
 *   choose(condition, yes, no), both, either
 *   is_nan, is_finite
 *   bits_of_real, real_of_bits, real_of_whole, whole_of_real
 *   real_abs, real_divide, real_min, real_max, real_round, real_sqrt, real_exp, real_log
 *   real_round_small                       which need only hold below 2^22
 *   anywhere(condition)                    whether it holds in any lane
 *   real_scale(x, n)                       x 2^n, for whole n from -252 to 254 */
#ifndef NG_ELEMENTARY_H
#define NG_ELEMENTARY_H

#include "codes.h"

#define MAGNITUDE_BITS 0x7FFFFFFF
#define ROOT_HALF_BITS 0x3F3504F3
#define FROM_BITS(bits) real_of_bits(bits_of_real(constant(0.0f)) + (bits))
#define REAL_INFINITY FROM_BITS(0x7F800000)
#define REAL_NAN FROM_BITS(0x7FC00000)

FORMULA real with_sign_of(real size, real source) {
    return real_of_bits((bits_of_real(size) & MAGNITUDE_BITS) |
                        (bits_of_real(source) & ~MAGNITUDE_BITS));
}

/* `result`, or NaN if either argument is. */
FORMULA real unless_nan(real a, real b, real result) {
    return choose(either(is_nan(a), is_nan(b)), REAL_NAN, result);
}

/* The first 12 bits, so that a product of two such numbers is exact. */
FORMULA real upper_half(real x) { return real_of_bits(bits_of_real(x) & ~0xFFF); }

FORMULA real round_down(real x) {
    real nearest = real_round(x);
    return choose(nearest > x, nearest - 1.0f, nearest);
}

FORMULA real next_after(real x, real goal) {
    whole bits = bits_of_real(x);
    real outward = real_of_bits(bits + 1), inward = real_of_bits((bits & MAGNITUDE_BITS) - 1);
    real next = choose((x < goal) == (x > 0.0f), outward, with_sign_of(inward, x));
    next = choose(x == 0.0f, with_sign_of(FROM_BITS(1), goal), next);
    return unless_nan(x, goal, choose(x == goal, goal, next));
}

FORMULA real hypotenuse(real a, real b) {
    real x = real_abs(a), y = real_abs(b), larger = real_max(x, y);
    real scale = choose(larger > 1e18f, constant(-70.0f), constant(0.0f));
    scale = choose(larger < 1e-18f, constant(70.0f), scale);
    real u = real_scale(x, scale), v = real_scale(y, scale);
    real root = real_scale(real_sqrt(u * u + v * v), -scale);
    return choose(either(x == REAL_INFINITY, y == REAL_INFINITY), REAL_INFINITY, root);
}

/* log(1 + x) as 2 atanh(x / (2 + x)), for x from -0.3 to 0.42. */
FORMULA real log_near_one(real x) {
    real s = x / (x + 2.0f), z = s * s;
    real tail = (((z * (2.0f / 9.0f) + 2.0f / 7.0f) * z + 2.0f / 5.0f) * z + 2.0f / 3.0f) * z;
    return x - s * (x - tail);
}

/* A positive x is 2^n m, with m within a factor sqrt(2) of 1. These give n and log(m). */
FORMULA whole binary_exponent(real x) {
    return ((bits_of_real(x) & MAGNITUDE_BITS) - ROOT_HALF_BITS) >> 23;
}
FORMULA real log_of_mantissa(real x) {
    whole bits = (bits_of_real(x) & MAGNITUDE_BITS) - ROOT_HALF_BITS;
    return log_near_one(real_of_bits((bits & 0x7FFFFF) + ROOT_HALF_BITS) - 1.0f);
}

/* In the base in which 2 has the logarithm high + low, and e has `of_e`. */
FORMULA real logarithm(real x, float high, float low, float of_e) {
    real n = real_of_whole(binary_exponent(x));
    real result = n * high + (log_of_mantissa(x) * of_e + n * low);
    real special = choose(x == 0.0f, -REAL_INFINITY, choose(x < 0.0f, REAL_NAN, x));
    return choose(both(x > 0.0f, is_finite(x)), result, special);
}
FORMULA real natural_log(real x) { return logarithm(x, LN2_HIGH, LN2_LOW, 1.0f); }

FORMULA real log_one_plus(real x) {
    return choose(both(x > -0.29f, x < 0.41f), log_near_one(x), natural_log(x + 1.0f));
}

/* exp(x) - 1 by its Taylor series, for |x| up to 0.35. */
FORMULA real exp_near_zero(real x) {
    real tail = ((x * (1.0f / 5040.0f) + 1.0f / 720.0f) * x + 1.0f / 120.0f) * x + 1.0f / 24.0f;
    return ((tail * x + 1.0f / 6.0f) * x + 0.5f) * x * x + x;
}

FORMULA real exp_minus_one(real x) {
    real bounded = real_min(constant(89.0f), real_max(constant(-20.0f), x));
    real n = real_round_small(bounded * LOG2_E);
    real half_power = real_scale(constant(0.5f), n);
    real rest = exp_near_zero((bounded - n * LN2_HIGH) - n * LN2_LOW);
    return unless_nan(x, x, with_sign_of(2.0f * (half_power * rest + (half_power - 0.5f)), x));
}

FORMULA real hyperbolic_tangent(real x) {
    real twice = 2.0f * real_min(constant(10.0f), real_abs(x)),
         n = real_round_small(twice * LOG2_E);
    real scale = real_scale(constant(1.0f), n);
    real grown = scale * exp_near_zero(twice - n * (LN2_HIGH + LN2_LOW)) + (scale - 1.0f);
    return choose(is_nan(x), x, with_sign_of(grown / (grown + 2.0f), x));
}

FORMULA real inverse_sinh(real x) {
    real size = real_abs(x), square = size * size;
    real usual = size + square / (1.0f + real_sqrt(square + 1.0f));
    real result = log_one_plus(choose(size > 1e9f, size, usual));
    return with_sign_of(choose(size > 1e9f, result + (LN2_HIGH + LN2_LOW), result), x);
}

FORMULA real logistic(real x) {
    real small = real_exp(-real_abs(x));
    return choose(x < 0.0f, small, constant(1.0f)) / (small + 1.0f);
}

/* |a|^b as 2^(b n) 2^(b log2(m)). The first exponent is taken exactly, in two parts. */
FORMULA real size_to_power(real a, real b) {
    real n = real_of_whole(binary_exponent(a)), high = upper_half(b) * n;
    real low = (b - upper_half(b)) * n + b * LOG2_E * log_of_mantissa(a);
    real twos = real_round_small(high + low), fraction = (high - twos) + low;
    real result = real_scale(exp_near_zero(fraction * (LN2_HIGH + LN2_LOW)) + 1.0f,
                             choose(real_abs(twos) < 200.0f, twos, constant(0.0f)));
    real limit = choose((real_abs(a) > 1.0f) == (b > 0.0f), REAL_INFINITY, constant(0.0f));
    result = choose(both(real_abs(twos) < 200.0f, both(a != 0.0f, is_finite(a))), result, limit);
    return choose(real_abs(a) == 1.0f, constant(1.0f), result);
}

/* |a|^b for whole b below 16, which is exact where it can be. */
FORMULA real multiplied_out(real a, whole b) {
    real product = constant(1.0f), factor = real_abs(a);
    for (int i = 0; i < 4; i++, factor *= factor)
        product = choose((b >> i & 1) != 0, product * factor, product);
    return product;
}

FORMULA real raised_to(real a, real b) {
    real result = size_to_power(a, b);
    whole small = whole_of_real(choose(both(b > 0.0f, b < 16.0f), b, constant(0.0f)));
    if (anywhere(real_of_whole(small) == b))
        result = choose(real_of_whole(small) == b, multiplied_out(a, small), result);
    if (anywhere(bits_of_real(a) < 0)) {
        result = choose(b - round_down(0.5f * b) * 2.0f == 1.0f, with_sign_of(result, a), result);
        result = choose(both(both(a < 0.0f, is_finite(a)), real_round(b) != b), REAL_NAN, result);
    }
    return choose(either(b == 0.0f, a == 1.0f), constant(1.0f), unless_nan(a, b, result));
}

/* sin(quarters pi/2 + x) by Taylor series, for |x| up to pi/4. */
FORMULA real sine_past(whole quarters, real x) {
    real z = x * x;
    real s = ((z * (1.0f / 362880.0f) - 1.0f / 5040.0f) * z + 1.0f / 120.0f) * z - 1.0f / 6.0f;
    real c = ((z * (1.0f / 40320.0f) - 1.0f / 720.0f) * z + 1.0f / 24.0f) * z - 0.5f;
    real result = choose((quarters & 1) != 0, c * z + 1.0f, (s * z + 1.0f) * x);
    return choose((quarters & 2) != 0, -result, result);
}

/* The angle of (x, y): a Taylor series within pi/8 of 0 or of pi/4, then reflections. */
FORMULA real angle(real y, real x) {
    real across = real_abs(x), up = real_abs(y);
    real ratio = real_divide(real_min(across, up), real_max(across, up));
    ratio = choose(up == 0.0f, up, choose(across == up, constant(1.0f), ratio));
    real t = choose(ratio > 0.4142f, (ratio - 1.0f) / (ratio + 1.0f), ratio), z = t * t;
    real tail = ((z * (-1.0f / 15.0f) + 1.0f / 13.0f) * z - 1.0f / 11.0f) * z + 1.0f / 9.0f;
    real result = (((tail * z - 1.0f / 7.0f) * z + 1.0f / 5.0f) * z - 1.0f / 3.0f) * z * t + t;
    result = choose(ratio > 0.4142f, result + PI / 4.0f, result);
    result = choose(up > across, PI / 2.0f - result, result);
    result = choose(bits_of_real(x) < 0, PI - result, result);
    return unless_nan(x, y, with_sign_of(result, y));
}

/* The steps of NG_OP_MAP from floats a and b to a float that each back end takes from here. */
#define SHARED_STEPS(STEP)                                                                         \
    STEP(NG_MAP_ADD, a + b)                                                                        \
    STEP(NG_MAP_SUB, a - b)                                                                        \
    STEP(NG_MAP_MUL, (a) * (b))                                                                    \
    STEP(NG_MAP_QUOTIENT, real_divide(a, b))                                                       \
    STEP(NG_MAP_POW, raised_to(a, b))                                                              \
    STEP(NG_MAP_MAX, unless_nan(a, b, real_max(a, b)))                                             \
    STEP(NG_MAP_MIN, unless_nan(a, b, real_min(a, b)))                                             \
    STEP(NG_MAP_ABS, real_abs(a))                                                                  \
    STEP(NG_MAP_FLOOR, round_down(a))                                                              \
    STEP(NG_MAP_ROUND, real_round(a))                                                              \
    STEP(NG_MAP_COPYSIGN, with_sign_of(a, b))                                                      \
    STEP(NG_MAP_NEXTAFTER, next_after(a, b))                                                       \
    STEP(NG_MAP_SQRT, real_sqrt(a))                                                                \
    STEP(NG_MAP_HYPOT, hypotenuse(a, b))                                                           \
    STEP(NG_MAP_EXP, real_exp(a))                                                                  \
    STEP(NG_MAP_EXPM1, exp_minus_one(a))                                                           \
    STEP(NG_MAP_LOG, natural_log(a))                                                               \
    STEP(NG_MAP_LOG1P, log_one_plus(a))                                                            \
    STEP(NG_MAP_LOG2, logarithm(a, 1.0f, 0.0f, LOG2_E))                                            \
    STEP(NG_MAP_LOG10, logarithm(a, 0.30102539f, 4.6050390e-6f, 0.43429448f))                      \
    STEP(NG_MAP_ATAN2, angle(a, b))                                                                \
    STEP(NG_MAP_TANH, hyperbolic_tangent(a))                                                       \
    STEP(NG_MAP_ASINH, inverse_sinh(a))                                                            \
    STEP(NG_MAP_SIGMOID, logistic(a))

#endif

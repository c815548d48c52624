/* The vocabulary of the formulas that are shared with GLSL; elementary.h describes it. */
#ifndef NG_CPU_REALS_H
#define NG_CPU_REALS_H

#include "functions.h"

typedef vec real;
typedef ivec whole;
#define FORMULA INLINE
#define constant vec_splat
#define choose vec_select
#define both(a, b) ((a) & (b))
#define either(a, b) ((a) | (b))
#define is_nan(v) ((v) != (v))
#define is_finite(v) (vec_abs(v) < INFINITY)
#define bits_of_real(v) ((ivec)(v))
#define real_of_bits(v) ((vec)(v))
#define real_of_whole vec_from_ints
#define whole_of_real vec_truncate
#define real_abs vec_abs
#define real_divide(a, b) ((a) / (b))
#define real_min vec_min
#define real_max vec_max
#define real_round vec_round
#define real_round_small vec_round_small
#define anywhere vec_any
#define real_scale vec_scale
#define real_sqrt vec_sqrt
#define real_exp vec_exp
#define real_log natural_log
#include "../../elementary.h"

/* Of the angle 2 pi turn / 2^32. */
INLINE void vec_sincos(uvec turn, vec *sine, vec *cosine) {
    uvec quarter = (turn + (1u << 29)) >> 30;
    vec x = vec_from_ints((ivec)(turn - (quarter << 30))) * (2 * PI * 0x1p-32f);
    *sine = sine_past((ivec)quarter, x);
    *cosine = sine_past((ivec)quarter + 1, x);
}

#endif

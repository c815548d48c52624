/* The vector vocabulary that kernels are written in.
 *
 * `vec` is LANES floats, with C's operators; a comparison gives an `ivec` of 0 and -1. Each tier's
 * header supplies what the operators cannot say:
 *   LANES, VECTOR_REGISTERS
 *   vec_load_part, vec_store_part   the first `count` < LANES floats, touching no others
 *   vec_load_f16, vec_store_f16, vec_load_bf16, vec_load_i8
 *   vec_max, vec_min                the second argument if that is NaN
 *   vec_sqrt, vec_sum, vec_largest
 *   vec_swap_pairs                  lanes 1, 0, 3, 2, ...
 *   vec_load_quarter                LANES / 4 floats, repeated in each quarter
 *   vec_sum_quarters                lane i < 4 is the sum of the i-th quarter
 *   vec_sums                        lane i is the sum of the i-th of LANES vectors
 *   vec_transpose                   of LANES vectors, in place */
#ifndef NG_CPU_VECTOR_H
#define NG_CPU_VECTOR_H

#include <math.h>
#include <string.h>

#include "../../node.h"

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
/* Given a count, Clang would also repeat loops whose length it has not yet worked out. */
#define UNROLL _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

#if defined(NG_TIER_AVX512)
#define LANES 16
#elif defined(NG_TIER_AVX2)
#define LANES 8
#else
#define LANES 4
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint16_t hvec __attribute__((vector_size(2 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(1)));

INLINE vec vec_splat(float x) { return x - (vec){0}; }
INLINE vec vec_load(const float *from) { return *(const unaligned_vec *)from; }
INLINE void vec_store(float *to, vec x) { *(unaligned_vec *)to = x; }
INLINE vec vec_from_ints(ivec x) { return __builtin_convertvector(x, vec); }
INLINE ivec vec_truncate(vec x) { return __builtin_convertvector(x, ivec); }

INLINE vec vec_select(ivec mask, vec yes, vec no) {
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

/* 0, 1, 2, ... */
INLINE ivec vec_lanes(void) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

#if defined(NG_TIER_AVX512)
#include "vector_avx512.h"
#elif defined(NG_TIER_AVX2)
#include "vector_avx2.h"
#else
#include "vector_128.h"
#endif

/* The "some" forms take the number of elements left in the row, and touch no more than those. Lanes
 * past the end load as zero. */
INLINE vec vec_load_some(const float *from, int64_t left) {
    return __builtin_expect(left >= LANES, 1) ? vec_load(from) : vec_load_part(from, (int)left);
}

INLINE void vec_store_some(float *to, vec x, int64_t left) {
    if (__builtin_expect(left >= LANES, 1))
        vec_store(to, x);
    else
        vec_store_part(to, x, (int)left);
}

/* x, with `filler` in the lanes past the end. */
INLINE vec vec_fill_past(vec x, int64_t left, float filler) {
    if (__builtin_expect(left >= LANES, 1)) return x;
    return vec_select(vec_lanes() < (int32_t)left, x, vec_splat(filler));
}

INLINE void vec_store_bf16(void *to, vec x) {
    uvec bits = (uvec)x;
    uvec rounded = bits + 0x7FFF + (bits >> 16 & 1);
    bits = (uvec)vec_select(x == x, (vec)rounded, (vec)(bits | 0x400000));
    hvec halves = __builtin_convertvector(bits >> 16, hvec);
    memcpy(to, &halves, sizeof halves);
}

INLINE const void *element_at(const void *base, ng_dtype dtype, int64_t index) {
    return (const char *)base + index * (int64_t)ng_dtype_size(dtype);
}

/* Elements `index` onwards of an array of any type, as floats. */
INLINE vec vec_load_as(const void *base, ng_dtype dtype, int64_t index, int64_t left) {
    const void *from = element_at(base, dtype, index);
    if (dtype == NG_F32) return vec_load_some(from, left);
    ivec copy;
    if (left < LANES) {
        copy = (ivec){0};
        from = memcpy(&copy, from, (size_t)left * ng_dtype_size(dtype));
    }
    switch (dtype) {
    case NG_F16: return vec_load_f16(from);
    case NG_BF16: return vec_load_bf16(from);
    case NG_I8: return vec_load_i8(from);
    default: memmove(&copy, from, sizeof copy); return vec_from_ints(copy);
    }
}

/* The reverse, for any type but i8. */
INLINE void vec_store_as(void *base, ng_dtype dtype, int64_t index, vec x, int64_t left) {
    void *to = (void *)element_at(base, dtype, index);
    if (dtype == NG_F32) {
        vec_store_some(to, x, left);
        return;
    }
    ivec copy = vec_truncate(x);
    void *whole = left < LANES ? &copy : to;
    switch (dtype) {
    case NG_F16: vec_store_f16(whole, x); break;
    case NG_BF16: vec_store_bf16(whole, x); break;
    default: memmove(whole, &copy, sizeof copy);
    }
    if (left < LANES) memcpy(to, &copy, (size_t)left * ng_dtype_size(dtype));
}

#endif

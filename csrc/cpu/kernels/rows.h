/* Loops over one row of floats, of any length. */
#ifndef NG_CPU_ROWS_H
#define NG_CPU_ROWS_H

#include "../../pool.h"
#include "functions.h"

/* Independent running sums, which hide the latency of an addition. */
#define CHAINS 4

/* Runs its statements for each vector of a row, with `i` its first element, `left` the elements
 * from there on (at most LANES) and `chain` taking turns below CHAINS. */
#define FOR_CHAINS(count, ...)                                                                     \
    do {                                                                                           \
        int64_t i = 0;                                                                             \
        while (i + CHAINS * LANES <= (count)) {                                                    \
            UNROLL for (int chain = 0; chain < CHAINS; chain++, i += LANES) {                      \
                const int64_t left = LANES;                                                        \
                __VA_ARGS__;                                                                       \
            }                                                                                      \
        }                                                                                          \
        for (const int chain = 0; i < (count); i += LANES) {                                       \
            const int64_t left = (count) - i;                                                      \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

INLINE float chains_sum(const vec sums[CHAINS]) {
    return vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

INLINE float row_sum(const float *x, int64_t count) {
    vec sums[CHAINS] = {0};
    FOR_CHAINS(count, sums[chain] += vec_load_some(x + i, left));
    return chains_sum(sums);
}

INLINE float row_dot(const float *x, const float *y, int64_t count) {
    vec sums[CHAINS] = {0};
    FOR_CHAINS(count, sums[chain] += vec_load_some(x + i, left) * vec_load_some(y + i, left));
    return chains_sum(sums);
}

/* A NaN may be passed over. */
INLINE float row_max(const float *x, int64_t count) {
    vec lowest = vec_splat(-INFINITY), tops[CHAINS] = {lowest, lowest, lowest, lowest};
    FOR_CHAINS(count, {
        vec next = vec_fill_past(vec_load_some(x + i, left), left, -INFINITY);
        tops[chain] = vec_max(next, tops[chain]);
    });
    return vec_largest(vec_max(vec_max(tops[0], tops[1]), vec_max(tops[2], tops[3])));
}

/* out? = exp((x - top) factor). Returns the sum of that. */
INLINE float row_exp(float *out, const float *x, int64_t count, float top, float factor) {
    vec sums[CHAINS] = {0};
    FOR_CHAINS(count, {
        vec power = vec_exp((vec_load_some(x + i, left) - top) * factor);
        if (out) vec_store_some(out + i, power, left);
        sums[chain] += vec_fill_past(power, left, 0);
    });
    return chains_sum(sums);
}

/* out = x factor + offset */
INLINE void row_scale(float *out, const float *x, int64_t count, float factor, float offset) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_some(out + i, vec_load_some(x + i, count - i) * factor + offset, count - i);
}

/* Starts to fetch `rows` rows, `ld` apart, of an array that may be absent. */
INLINE void prefetch_rows(const float *x, int64_t ld, int64_t rows, int64_t count) {
    for (int64_t i = 0; x && i < rows; i++) {
        for (int64_t j = 0; j < count; j += CACHE_LINE / sizeof(float))
            __builtin_prefetch(x + i * ld + j, 0, 2);
    }
}

/* The grain of a loop whose items each stream `bytes` from memory, given the least that is worth a
 * task. Memory needs a microsecond to get up to speed after a jump, so a short share stays whole.
 */
INLINE int64_t streaming_grain(int64_t items, int64_t bytes, int64_t least) {
    const int64_t short_share = 1024 * 1024, piece = 64 * 1024;
    int64_t share = ng_ceil_div(items, ng_pool_size());
    return NG_MAX(share * bytes <= short_share ? share : piece / bytes, least);
}

/* out += x */
INLINE void row_add(float *out, const float *x, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        int64_t left = count - i;
        vec_store_some(out + i, vec_load_some(out + i, left) + vec_load_some(x + i, left), left);
    }
}

/* Elements `index` onwards of an array of any type, padded with zeros to whole vectors. */
INLINE void row_widen(float *out, const void *base, ng_dtype dtype, int64_t index, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store(out + i, vec_load_as(base, dtype, index + i, count - i));
}

/* The reverse, without the padding. */
INLINE void row_narrow(void *base, ng_dtype dtype, int64_t index, const float *x, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        vec_store_as(base, dtype, index + i, vec_load_some(x + i, count - i), count - i);
}

#endif

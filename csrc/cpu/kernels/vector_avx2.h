/* The AVX2 part of vector.h. */
#include <immintrin.h>

#define VECTOR_REGISTERS 16

INLINE vec vec_load_part(const float *from, int count) {
    return _mm256_maskload_ps(from, (__m256i)(vec_lanes() < count));
}

INLINE void vec_store_part(float *to, vec x, int count) {
    _mm256_maskstore_ps(to, (__m256i)(vec_lanes() < count), x);
}

INLINE vec vec_load_f16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }

INLINE void vec_store_f16(void *to, vec x) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vec vec_load_bf16(const void *from) {
    return (vec)((uvec)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)) << 16);
}

INLINE vec vec_load_i8(const void *from) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from)));
}

INLINE vec vec_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec vec_sqrt(vec x) { return _mm256_sqrt_ps(x); }
INLINE vec vec_swap_pairs(vec x) { return _mm256_permute_ps(x, 0xB1); }

INLINE float vec_sum(vec x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}

INLINE float vec_largest(vec x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return NG_MAX(half[0], half[1]);
}

INLINE vec vec_load_quarter(const float *from) {
    return (vec)_mm256_broadcastq_epi64(_mm_loadl_epi64((const void *)from));
}

INLINE vec vec_sum_quarters(vec x) {
    return _mm256_permutevar8x32_ps(x + vec_swap_pairs(x), (__m256i)(vec_lanes() * 2));
}

INLINE vec vec_sums(const vec rows[LANES]) {
    vec t[4];
    UNROLL for (int i = 0; i < 4; i++) t[i] = _mm256_unpacklo_ps(rows[2 * i], rows[2 * i + 1]) +
                                              _mm256_unpackhi_ps(rows[2 * i], rows[2 * i + 1]);
    UNROLL for (int i = 0; i < 2; i++) t[i] = _mm256_shuffle_ps(t[2 * i], t[2 * i + 1], 0x44) +
                                              _mm256_shuffle_ps(t[2 * i], t[2 * i + 1], 0xEE);
    return _mm256_permute2f128_ps(t[0], t[1], 0x20) + _mm256_permute2f128_ps(t[0], t[1], 0x31);
}

INLINE void vec_transpose(vec rows[LANES]) {
    vec t[LANES];
    UNROLL for (int i = 0; i < LANES; i += 4) {
        vec low = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        vec high = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
        vec next_low = _mm256_unpacklo_ps(rows[i + 2], rows[i + 3]);
        vec next_high = _mm256_unpackhi_ps(rows[i + 2], rows[i + 3]);
        t[i] = _mm256_shuffle_ps(low, next_low, 0x44);
        t[i + 1] = _mm256_shuffle_ps(low, next_low, 0xEE);
        t[i + 2] = _mm256_shuffle_ps(high, next_high, 0x44);
        t[i + 3] = _mm256_shuffle_ps(high, next_high, 0xEE);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
    }
}

/* The AVX-512 part of vector.h. */
#include <immintrin.h>

#define VECTOR_REGISTERS 32

INLINE vec vec_load_part(const float *from, int count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), from);
}

INLINE void vec_store_part(float *to, vec x, int count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << count) - 1), x);
}

INLINE vec vec_load_f16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }

INLINE void vec_store_f16(void *to, vec x) {
    _mm256_storeu_si256(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vec vec_load_bf16(const void *from) {
    return (vec)((uvec)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)) << 16);
}

INLINE vec vec_load_i8(const void *from) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from)));
}

INLINE vec vec_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec vec_min(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec vec_sqrt(vec x) { return _mm512_sqrt_ps(x); }
INLINE float vec_sum(vec x) { return _mm512_reduce_add_ps(x); }
INLINE float vec_largest(vec x) { return _mm512_reduce_max_ps(x); }
INLINE vec vec_swap_pairs(vec x) { return _mm512_permute_ps(x, 0xB1); }

INLINE vec vec_load_quarter(const float *from) {
    return _mm512_broadcast_f32x4(_mm_loadu_ps(from));
}

INLINE vec vec_sum_quarters(vec x) {
    x += vec_swap_pairs(x);
    return _mm512_permutexvar_ps((__m512i)(vec_lanes() * 4), x + _mm512_permute_ps(x, 0x4E));
}

INLINE vec vec_sums(const vec rows[LANES]) {
    vec t[8];
    UNROLL for (int i = 0; i < 8; i++) t[i] = _mm512_unpacklo_ps(rows[2 * i], rows[2 * i + 1]) +
                                              _mm512_unpackhi_ps(rows[2 * i], rows[2 * i + 1]);
    UNROLL for (int i = 0; i < 4; i++) t[i] = _mm512_shuffle_ps(t[2 * i], t[2 * i + 1], 0x44) +
                                              _mm512_shuffle_ps(t[2 * i], t[2 * i + 1], 0xEE);
    UNROLL for (int i = 0; i < 2; i++) t[i] = _mm512_shuffle_f32x4(t[2 * i], t[2 * i + 1], 0x88) +
                                              _mm512_shuffle_f32x4(t[2 * i], t[2 * i + 1], 0xDD);
    return _mm512_shuffle_f32x4(t[0], t[1], 0x88) + _mm512_shuffle_f32x4(t[0], t[1], 0xDD);
}

INLINE void vec_transpose(vec rows[LANES]) {
    vec t[LANES];
    UNROLL for (int i = 0; i < LANES; i += 2) {
        t[i] = _mm512_unpacklo_ps(rows[i], rows[i + 1]);
        t[i + 1] = _mm512_unpackhi_ps(rows[i], rows[i + 1]);
    }
    UNROLL for (int i = 0; i < LANES; i += 4) {
        rows[i] = _mm512_shuffle_ps(t[i], t[i + 2], 0x44);
        rows[i + 1] = _mm512_shuffle_ps(t[i], t[i + 2], 0xEE);
        rows[i + 2] = _mm512_shuffle_ps(t[i + 1], t[i + 3], 0x44);
        rows[i + 3] = _mm512_shuffle_ps(t[i + 1], t[i + 3], 0xEE);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        vec even_top = _mm512_shuffle_f32x4(rows[i], rows[i + 4], 0x88);
        vec odd_top = _mm512_shuffle_f32x4(rows[i], rows[i + 4], 0xDD);
        vec even_bottom = _mm512_shuffle_f32x4(rows[i + 8], rows[i + 12], 0x88);
        vec odd_bottom = _mm512_shuffle_f32x4(rows[i + 8], rows[i + 12], 0xDD);
        rows[i] = _mm512_shuffle_f32x4(even_top, even_bottom, 0x88);
        rows[i + 4] = _mm512_shuffle_f32x4(odd_top, odd_bottom, 0x88);
        rows[i + 8] = _mm512_shuffle_f32x4(even_top, even_bottom, 0xDD);
        rows[i + 12] = _mm512_shuffle_f32x4(odd_top, odd_bottom, 0xDD);
    }
}

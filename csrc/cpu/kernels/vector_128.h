/* The part of vector.h for four lanes: NEON, and portable C that compilers turn into whatever
 * 128-bit instructions the target has. */
INLINE vec vec_load_part(const float *from, int count) {
    return (vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

INLINE void vec_store_part(float *to, vec x, int count) {
    to[0] = x[0];
    if (count > 1) to[1] = x[1];
    if (count > 2) to[2] = x[2];
}

INLINE vec vec_swap_pairs(vec x) { return (vec){x[1], x[0], x[3], x[2]}; }
INLINE vec vec_load_quarter(const float *from) { return vec_splat(*from); }
INLINE vec vec_sum_quarters(vec x) { return x; }

#if defined(NG_TIER_NEON)
#include <arm_neon.h>

#define VECTOR_REGISTERS 32

INLINE vec vec_load_f16(const void *from) { return vcvt_f32_f16(vld1_f16(from)); }
INLINE void vec_store_f16(void *to, vec x) { vst1_f16(to, vcvt_f16_f32(x)); }
INLINE vec vec_load_bf16(const void *from) { return (vec)vshll_n_u16(vld1_u16(from), 16); }

INLINE vec vec_load_i8(const void *from) {
    int32_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_s32(bytes)))));
}

INLINE vec vec_max(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE vec vec_min(vec a, vec b) { return vminq_f32(a, b); }
INLINE vec vec_sqrt(vec x) { return vsqrtq_f32(x); }
INLINE float vec_sum(vec x) { return vaddvq_f32(x); }
INLINE float vec_largest(vec x) { return vmaxvq_f32(x); }

INLINE void vec_transpose(vec rows[LANES]) {
    float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(even.val[0], odd.val[0]);
    rows[1] = vzip2q_f32(even.val[0], odd.val[0]);
    rows[2] = vzip1q_f32(even.val[1], odd.val[1]);
    rows[3] = vzip2q_f32(even.val[1], odd.val[1]);
}

#else

#define VECTOR_REGISTERS 16

INLINE ivec load_halves(const void *from) {
    hvec halves;
    memcpy(&halves, from, sizeof halves);
    return __builtin_convertvector(halves, ivec);
}

/* f16 has 13 fewer fraction bits than f32, and an exponent bias that is 112 lower. */
INLINE vec vec_load_f16(const void *from) {
    ivec bits = load_halves(from), size = bits & 0x7FFF;
    ivec normal = (size << 13) + (112 << 23) + ((size >= 0x7C00) & (112 << 23));
    vec x = vec_select(size < 0x400, vec_from_ints(size) * 0x1p-24f, (vec)normal);
    return (vec)((uvec)x | (uvec)(bits & 0x8000) << 16);
}

INLINE void vec_store_f16(void *to, vec x) {
    uvec size = (uvec)x & 0x7FFFFFFF;
    vec magnitude = (vec)size;
    uvec normal = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    /* The last bit of a float near 0.5 is worth as much as that of an f16 denormal. */
    uvec small = (uvec)(magnitude + 0.5f) - (uvec)vec_splat(0.5f);
    ivec special = 0x7C00 | ((x != x) & 0x200);
    vec finite = vec_select(magnitude < 0x1p-14f, (vec)small, (vec)normal);
    uvec bits = (uvec)vec_select(magnitude < 0x1p16f, finite, (vec)special);
    hvec halves = __builtin_convertvector(bits | ((uvec)x >> 16 & 0x8000), hvec);
    memcpy(to, &halves, sizeof halves);
}

INLINE vec vec_load_bf16(const void *from) { return (vec)((uvec)load_halves(from) << 16); }

INLINE vec vec_load_i8(const void *from) {
    const int8_t *x = from;
    return vec_from_ints((ivec){x[0], x[1], x[2], x[3]});
}

INLINE vec vec_max(vec a, vec b) { return vec_select(a > b, a, b); }
INLINE vec vec_min(vec a, vec b) { return vec_select(a < b, a, b); }
INLINE vec vec_sqrt(vec x) { return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE float vec_sum(vec x) { return (x[0] + x[2]) + (x[1] + x[3]); }
INLINE float vec_largest(vec x) { return NG_MAX(NG_MAX(x[0], x[2]), NG_MAX(x[1], x[3])); }

INLINE void vec_transpose(vec rows[LANES]) {
    vec a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    UNROLL for (int i = 0; i < LANES; i++) rows[i] = (vec){a[i], b[i], c[i], d[i]};
}

#endif

INLINE vec vec_sums(const vec rows[LANES]) {
    vec columns[LANES] = {rows[0], rows[1], rows[2], rows[3]};
    vec_transpose(columns);
    return (columns[0] + columns[2]) + (columns[1] + columns[3]);
}

/* The steps of NG_OP_MAP, each a plain loop over a run of elements. */
#include "map.h"
#include "reals.h"

typedef double wide_vec __attribute__((vector_size(8 * LANES)));

/* Below this, doubles take whole quarter turns off an angle without loss. */
#define NEAR_ANGLE 0x1p26f

/* sin(x + quarters pi/2) */
INLINE vec sine(vec x, int quarters) {
    ivec far = (vec_abs(x) >= NEAR_ANGLE) | is_nan(x);
    wide_vec angle = __builtin_convertvector(vec_select(far, vec_splat(0), x), wide_vec);
    wide_vec turned = (angle * 0.6366197723675814 + 0x1.8p52) - 0x1.8p52;
    wide_vec rest = (angle - turned * 0x1.921fb5p0) - turned * 0x1.110b4611a6263p-26;
    vec result = sine_past(__builtin_convertvector(turned, ivec) + quarters,
                           __builtin_convertvector(rest, vec));
    if (vec_any(far)) {
        for (int i = 0; i < LANES; i++)
            if (far[i]) result[i] = quarters ? cosf(x[i]) : sinf(x[i]);
    }
    return result;
}

/* While the quotient is short, its product with b is exact as a double. */
INLINE vec leftover(vec a, vec b) {
    ivec far = ~((vec_abs(a) < vec_abs(b) * 0x1p24f) & is_finite(b));
    wide_vec x = __builtin_convertvector(vec_select(far, vec_splat(0), a), wide_vec);
    wide_vec y = __builtin_convertvector(vec_select(far, vec_splat(1), b), wide_vec);
    wide_vec times = __builtin_convertvector(__builtin_convertvector(x / y, ivec), wide_vec);
    vec result = with_sign_of(__builtin_convertvector(x - times * y, vec), a);
    if (vec_any(far)) {
        for (int i = 0; i < LANES; i++)
            if (far[i]) result[i] = fmodf(a[i], b[i]);
    }
    return result;
}

INLINE vec truncated(vec x) {
    ivec within = vec_truncate(vec_select(vec_abs(x) < 0x1p31f, x, vec_splat(0)));
    return (vec)(within | ((x >= 0x1p31f) & INT32_MAX) | ((x <= -0x1p31f) & INT32_MIN));
}

INLINE vec rounded_to(ng_dtype dtype, vec x) {
    hvec halves;
    vec_store_as(&halves, dtype, 0, x, LANES);
    return vec_load_as(&halves, dtype, 0, LANES);
}

#define VECTOR_AT(i, left, result)                                                                 \
    do {                                                                                           \
        const vec a = vec_load_some(x + (i), left), b = vec_load_some(y + (i), left);              \
        (void)a, (void)b;                                                                          \
        vec_store_some(out + (i), result, left);                                                   \
    } while (0)
#define EACH_VECTOR(result)                                                                        \
    for (int64_t i = 0; i < count; i += LANES) VECTOR_AT(i, count - i, result);                    \
    break;
#define REAL_STEP(function, result)                                                                \
    case function: EACH_VECTOR(result)
#define ACTIVATION_STEPS(kind)                                                                     \
    REAL_STEP(NG_MAP_ACTIVATE + (kind), vec_activate(kind, a))                                     \
    REAL_STEP(NG_MAP_ACTIVATE_SLOPE + (kind), vec_slope(kind, a))

static void real_step(int function, float *out, const float *x, const float *y, int64_t count) {
    switch (function) {
        SHARED_STEPS(REAL_STEP)
        REAL_STEP(NG_MAP_FMOD, leftover(a, b))
        REAL_STEP(NG_MAP_SIN, sine(a, 0))
        REAL_STEP(NG_MAP_COS, sine(a, 1))
        REAL_STEP(NG_MAP_EQUAL, (vec)((a == b) & 1))
        REAL_STEP(NG_MAP_NOT_EQUAL, (vec)((a != b) & 1))
        REAL_STEP(NG_MAP_LESS, (vec)((a < b) & 1))
        REAL_STEP(NG_MAP_AT_MOST, (vec)((a <= b) & 1))
        ACTIVATION_STEPS(NG_ACT_RELU2)
        ACTIVATION_STEPS(NG_ACT_GELU)
        ACTIVATION_STEPS(NG_ACT_SILU)
    default: break;
    }
}

static uint64_t whole_power(uint64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != UINT64_MAX) return 0;
    uint64_t product = 1;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, base *= base)
        if (bits & 1) product *= base;
    return product;
}

INLINE uint32_t mixed(uint32_t x) {
    NG_MIX(x);
    return x;
}

/* The result may lie exactly on an argument, which does not hinder vectors. */
#if defined(__clang__)
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#define EACH(result_type, result)                                                                  \
    INDEPENDENT for (int64_t i = 0; i < count; i++)((result_type *)out)[i] =                       \
        (result_type)(result);                                                                     \
    break;

/* With `a` and `b` as signed numbers, and `u` and `v` as unsigned ones, which wrap. */
#define WHOLE_STEPS(bits, number, truth)                                                           \
    static void whole_step_##bits(int function, void *out, const void *x, const void *y,           \
                                  int64_t count) {                                                 \
        const number *a = x, *b = y;                                                               \
        const uint##bits##_t *u = x, *v = y;                                                       \
        switch (function) {                                                                        \
        case NG_MAP_ADD: EACH(number, u[i] + v[i])                                                 \
        case NG_MAP_SUB: EACH(number, u[i] - v[i])                                                 \
        case NG_MAP_MUL: EACH(number, u[i] * v[i])                                                 \
        case NG_MAP_QUOTIENT: EACH(number, v[i] + 1 == 0 ? (number) - u[i]                         \
                                           : b[i]        ? a[i] / b[i]                             \
                                                         : 0)                                      \
        case NG_MAP_FMOD: EACH(number, v[i] + 1 > 1 ? a[i] % b[i] : 0)                             \
        case NG_MAP_POW: EACH(number, whole_power((uint64_t)a[i], b[i]))                           \
        case NG_MAP_MAX: EACH(number, NG_MAX(a[i], b[i]))                                          \
        case NG_MAP_MIN: EACH(number, NG_MIN(a[i], b[i]))                                          \
        case NG_MAP_ABS: EACH(number, a[i] > 0 ? u[i] : -u[i])                                     \
        case NG_MAP_EQUAL: EACH(truth, a[i] == b[i])                                               \
        case NG_MAP_NOT_EQUAL: EACH(truth, a[i] != b[i])                                           \
        case NG_MAP_LESS: EACH(truth, a[i] < b[i])                                                 \
        case NG_MAP_AT_MOST: EACH(truth, a[i] <= b[i])                                             \
        case NG_MAP_AND: EACH(number, u[i] & v[i])                                                 \
        case NG_MAP_OR: EACH(number, u[i] | v[i])                                                  \
        case NG_MAP_XOR: EACH(number, u[i] ^ v[i])                                                 \
        case NG_MAP_SHIFT_LEFT: EACH(number, v[i] < (bits) ? u[i] << v[i] : 0)                     \
        case NG_MAP_SHIFT_RIGHT:                                                                   \
            EACH(number, v[i] < (bits) ? a[i] >> v[i] : a[i] >> ((bits) - 1) >> 1)                 \
        case NG_MAP_HASH: EACH(number, mixed((uint32_t)u[i]))                                      \
        default: break;                                                                            \
        }                                                                                          \
    }
WHOLE_STEPS(8, uint8_t, uint8_t)
WHOLE_STEPS(32, int32_t, int32_t)
WHOLE_STEPS(64, int64_t, int32_t)

INLINE int64_t truncated_wide(float x) {
    return fabsf(x) < 0x1p63f ? (int64_t)x : x > 0 ? INT64_MAX : x < 0 ? INT64_MIN : 0;
}

#define CAST(from, to) ((from) * NG_DTYPES + (to))

static void cast(ng_dtype from, ng_dtype to, float *out, const float *x, int64_t count) {
    const float *y = x;
    switch (CAST(from, to)) {
        REAL_STEP(CAST(NG_F32, NG_F16), rounded_to(NG_F16, a))
        REAL_STEP(CAST(NG_F32, NG_BF16), rounded_to(NG_BF16, a))
        REAL_STEP(CAST(NG_F32, NG_I32), truncated(a))
        REAL_STEP(CAST(NG_I32, NG_F32), vec_from_ints((ivec)a))
    case CAST(NG_F32, NG_I64): EACH(int64_t, truncated_wide(x[i]))
    case CAST(NG_I32, NG_I64): EACH(int64_t, ((const int32_t *)x)[i])
    case CAST(NG_I64, NG_I32): EACH(int32_t, ((const int64_t *)x)[i])
    case CAST(NG_I64, NG_F32): EACH(float, ((const int64_t *)x)[i])
    default: break;
    }
}

/* A c64 is only aligned as its parts are. */
typedef uint64_t pair __attribute__((aligned(4)));

void TIERED(map_step)(ng_map_step step, void *out, const void *const in[3], int64_t count) {
    const uint32_t *a = in[0], *b = in[1], *c = in[2];
    const pair *wide_b = in[1], *wide_c = in[2];
    switch (step.function) {
    case NG_MAP_CAST: cast(step.type, step.b, out, in[0], count); break;
    case NG_MAP_COMPLEX: EACH(pair, a[i] | (uint64_t)b[i] << 32)
    case NG_MAP_REAL: EACH(uint32_t, a[2 * i])
    case NG_MAP_IMAG: EACH(uint32_t, a[2 * i + 1])
    case NG_MAP_SELECT:
        if (ng_dtype_size(step.type) == 4) {
            EACH(uint32_t, c[i] ^ ((b[i] ^ c[i]) & -(uint32_t)(a[i] != 0)))
        }
        EACH(pair, wide_c[i] ^ ((wide_b[i] ^ wide_c[i]) & -(uint64_t)(a[i] != 0)))
    default:
        if (step.type == NG_F32)
            real_step(step.function, out, in[0], in[1], count);
        else if (step.type == NG_U8)
            whole_step_8(step.function, out, a, b, count);
        else
            (step.type == NG_I32 ? whole_step_32 : whole_step_64)(step.function, out, a, b, count);
    }
}

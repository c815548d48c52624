/* Numbers that C and GLSL share. Both include this file, so it holds only macros. */
#ifndef NG_CODES_H
#define NG_CODES_H

/* Element types. */
#define NG_F32 0
#define NG_F16 1
#define NG_BF16 2
#define NG_I32 3
#define NG_I8 4 /* quantised weights */
#define NG_U8 5
#define NG_BOOL 6 /* a byte, 0 or 1 */
#define NG_I64 7
#define NG_C64 8 /* the real and then the imaginary part, as f32 */
#define NG_DTYPES 9

/* Formats that only images have. An integer image's whole range stands for [0, 1]. */
#define NG_U16 9
#define NG_F64 10

/* Of a type or a format. */
#define NG_BYTES(type)                                                                             \
    ((type) == NG_F32 || (type) == NG_I32                        ? 4                               \
     : (type) == NG_F16 || (type) == NG_BF16 || (type) == NG_U16 ? 2                               \
     : (type) == NG_I8 || (type) == NG_U8 || (type) == NG_BOOL   ? 1                               \
                                                                 : 8)

/* Activations act(u). */
#define NG_ACT_NONE 0
#define NG_ACT_RELU2 1 /* max(u, 0)^2 */
#define NG_ACT_GELU 2  /* u/2 (1 + tanh(0.7978845608028654 (u + 0.044715 u^3))) */
#define NG_ACT_SILU 3  /* u / (1 + exp(-u)) */

/* Functions of NG_OP_MAP, over inputs a, b and c. */
#define NG_MAP_COPY 0     /* a; exact between equal types */
#define NG_MAP_ADD 1      /* a + b */
#define NG_MAP_SUB 2      /* a - b */
#define NG_MAP_MUL 3      /* a b */
#define NG_MAP_DIV 4      /* a / b */
#define NG_MAP_FMA 5      /* a b + c */
#define NG_MAP_MAX 6      /* max(a, b) */
#define NG_MAP_AT_LEAST 7 /* 1 if a >= b, else 0 */
#define NG_MAP_EXP 8      /* exp(a) */
#define NG_MAP_LOG 9      /* log(a) */
#define NG_MAP_SQRT 10    /* sqrt(a) */
#define NG_MAP_ACT 11     /* act(a) b */
#define NG_MAP_SLOPE 12   /* act'(a) b c */
#define NG_MAP_SELECT 13  /* b if a is not 0, else c */

/* Functions of NG_OP_REDUCE. */
#define NG_REDUCE_SUM 0
#define NG_REDUCE_MAX 1

/* Functions of NG_OP_SURVEY. */
#define NG_SURVEY_EXPOSURE 0 /* the scale that brings the bins' geometric mean to middle grey */
#define NG_SURVEY_ENCODED 1  /* 1 if normals look stored as n/2 + 1/2, else 0 */
#define NG_SURVEY_BIN 16     /* most pixels along a side of a bin */

/* How the denoiser's network sees an image; pixels.h has the formulas. */
#define NG_CURVE_NONE 0   /* [0, 1] as it is */
#define NG_CURVE_SRGB 1   /* linear [0, 1] */
#define NG_CURVE_PU 2     /* HDR, on a perceptually uniform scale */
#define NG_CURVE_LOG 3    /* HDR lightmaps */
#define NG_CURVE_SIGNED 4 /* [-1, 1] */
#define NG_CURVE_CLEAR 5  /* as SRGB, of 1 - alpha: opaque parts are black, which stays exact */

#define NG_MAP_DIMS 5     /* axes of one NG_OP_MAP */
#define NG_FEW_ROWS 8     /* most rows of NG_OP_MATVEC */
#define NG_QUANT_GROUP 64 /* consecutive int8 weights of a row that share a scale */
#define NG_MAX_HEAD 256   /* largest head size */

/* Workgroups in each row of a grid that is too long for one axis. */
#define NG_GRID_FOLD 32768
#define NG_CONV_LAYERS 3    /* most layers of one NG_OP_CONV */
#define NG_CONV_CHANNELS 16 /* images' channels are padded to a multiple of this */

/* A finite fp16 step this many times in a row doubles the loss scale. */
#define NG_SCALE_GROWTH_STEPS 200
#define NG_MAX_LOSS_SCALE 16777216.0f

/* Counter-based random bits, the same on every device. With 32-bit unsigned words:
 *   mix(x):  NG_MIX(x), in place; it starts with a sum so that 0 does not stay 0
 *   key    = mix(mix(seed[0] + stream NG_GOLDEN) ^ seed[1])
 *   bits_i = mix(mix(i) ^ key),   uniform_i = (bits_i >> 8) / 2^24 */
#define NG_GOLDEN 0x9E3779B9u
#define NG_MIX(x)                                                                                  \
    ((x) += NG_GOLDEN, (x) ^= (x) >> 16, (x) *= 0x85EBCA6Bu, (x) ^= (x) >> 13, (x) *= 0xC2B2AE35u, \
     (x) ^= (x) >> 16)

#endif

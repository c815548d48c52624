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

/* The size of a type or a format. The table has two bits for the logarithm of each. */
#define NG_SIZES                                                                                   \
    (1 << 2 * NG_F16 | 1 << 2 * NG_BF16 | 1 << 2 * NG_U16 | 2 << 2 * NG_F32 | 2 << 2 * NG_I32 |    \
     3 << 2 * NG_I64 | 3 << 2 * NG_C64 | 3 << 2 * NG_F64)
#define NG_BYTES(type) (1 << (NG_SIZES >> 2 * (type) & 3))

/* Activations act(u). */
#define NG_ACT_NONE 0
#define NG_ACT_RELU2 1 /* max(u, 0)^2 */
#define NG_ACT_GELU 2  /* u/2 (1 + tanh(0.7978845608028654 (u + 0.044715 u^3))) */
#define NG_ACT_SILU 3  /* u / (1 + exp(-u)) */

/* What a step of NG_OP_MAP can do with its arguments a, b and c. */
/* Of any type. */
#define NG_MAP_CONSTANT 0 /* word a of the constants, and the next for 64 bits */
#define NG_MAP_CAST 1     /* a in the type b; see ng_map_step */
#define NG_MAP_SELECT 2   /* b if a (i32) is not 0, else c */
/* Of floats and of integers, which wrap. Integer division by 0 gives 0. */
#define NG_MAP_ADD 3
#define NG_MAP_SUB 4
#define NG_MAP_MUL 5
#define NG_MAP_QUOTIENT 6 /* of integers, towards zero */
#define NG_MAP_FMOD 7     /* what that leaves, with a's sign */
#define NG_MAP_POW 8
#define NG_MAP_MAX 9 /* NaN if either is */
#define NG_MAP_MIN 10
#define NG_MAP_ABS 11
/* Comparisons, which give an i32 of 0 or 1. */
#define NG_MAP_EQUAL 12
#define NG_MAP_NOT_EQUAL 13
#define NG_MAP_LESS 14
#define NG_MAP_AT_MOST 15
/* Of integers. A shift that is negative or too long leaves only the sign, or 0. */
#define NG_MAP_AND 16
#define NG_MAP_OR 17
#define NG_MAP_XOR 18
#define NG_MAP_SHIFT_LEFT 19
#define NG_MAP_SHIFT_RIGHT 20
#define NG_MAP_HASH 21 /* NG_MIX of an i32 */
/* Between floats and c64. */
#define NG_MAP_COMPLEX 22 /* a + i b */
#define NG_MAP_REAL 23
#define NG_MAP_IMAG 24
/* Of floats; elementary.h has the formulas. */
#define NG_MAP_FLOOR 25
#define NG_MAP_ROUND 26
#define NG_MAP_COPYSIGN 27
#define NG_MAP_NEXTAFTER 28
#define NG_MAP_SQRT 29
#define NG_MAP_HYPOT 30
#define NG_MAP_EXP 31
#define NG_MAP_EXPM1 32
#define NG_MAP_LOG 33
#define NG_MAP_LOG1P 34
#define NG_MAP_LOG2 35
#define NG_MAP_LOG10 36
#define NG_MAP_SIN 37
#define NG_MAP_COS 38
#define NG_MAP_ATAN2 39
#define NG_MAP_TANH 40
#define NG_MAP_ASINH 41
#define NG_MAP_SIGMOID 42
/* Add an NG_ACT_... other than NONE to these. */
#define NG_MAP_ACTIVATE 43       /* act(a) */
#define NG_MAP_ACTIVATE_SLOPE 47 /* act'(a) */
#define NG_MAP_PRIMITIVES 51

/* Functions of NG_OP_REDUCE, NG_OP_SCAN and NG_OP_SCATTER. Integers wrap around. A NaN is both the
 * largest and the smallest number. */
#define NG_REDUCE_SUM 0
#define NG_REDUCE_PROD 1
#define NG_REDUCE_MAX 2
#define NG_REDUCE_MIN 3
#define NG_REDUCE_ARGMAX 4 /* where the first largest is */
#define NG_REDUCE_ARGMIN 5
#define NG_REDUCE_MEAN 6    /* ng_reduce only: a node has a divisor instead */
#define NG_REDUCE_LAST 7    /* scatter only */
#define NG_REDUCE_NONZERO 8 /* scan only */
#define NG_REDUCE_IS_ARG(function)                                                                 \
    ((function) == NG_REDUCE_ARGMAX || (function) == NG_REDUCE_ARGMIN)

#define NG_SORT_TILE 1024 /* records that a workgroup sorts */
#define NG_SORT_MERGED 8  /* records that an invocation merges */
#define NG_SCATTER_BITS 4 /* log2 of the blocks that a scatter joins in each pass */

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

/* The limits of one NG_OP_MAP. Its layout and constants fit the words that a GPU can be pushed. */
#define NG_MAP_DIMS 5
#define NG_MAP_INPUTS 7
#define NG_MAP_STEPS 56
#define NG_MAP_WORDS 32
#define NG_MAP_TILE 32 /* the side of the patches in which a GPU transposes */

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

#define PI 3.14159265f
#define LOG2_E 1.44269504f
/* ln 2 in two parts, the first so short that its whole multiples are exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW (-2.12194440e-4f)

/* Counter-based random bits, the same on every device. With 32-bit unsigned words:
 *   mix(x):  NG_MIX(x), in place; it starts with a sum so that 0 does not stay 0
 *   key    = mix(mix(seed[0] + stream NG_GOLDEN) ^ seed[1])
 *   bits_i = mix(mix(i) ^ key),   uniform_i = (bits_i >> 8) / 2^24 */
#define NG_GOLDEN 0x9E3779B9u
#define NG_MIX(x)                                                                                  \
    ((x) += NG_GOLDEN, (x) ^= (x) >> 16, (x) *= 0x85EBCA6Bu, (x) ^= (x) >> 13, (x) *= 0xC2B2AE35u, \
     (x) ^= (x) >> 16)

#endif

/* Each function's name, formula and gradients. Names are those of the array API standard. */
#include "functions.h"

#include <math.h>

/* An entry ends after the last field that it needs. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* A formula is a tree of constant terms. */
#define LEAF(name) (&(const ng_term){NG_TERM_##name, 0, {0}})
#define N(number) (&(const ng_term){NG_TERM_NUMBER, (float)(number), {0}})
#define F(function, ...) (&(const ng_term){NG_MAP_##function, 0, {__VA_ARGS__}})

#define A LEAF(A)
#define B LEAF(B)
#define C LEAF(C)
#define Y LEAF(RESULT)
#define G LEAF(GRADIENT)
#define ADD(a, b) F(ADD, a, b)
#define SUB(a, b) F(SUB, a, b)
#define MUL(a, b) F(MUL, a, b)
#define DIV(a, b) F(QUOTIENT, a, b)
#define NEG(a) F(NEGATIVE, a)
#define IF(condition, yes, no) F(SELECT, condition, yes, no)
#define IS(a, b) F(EQUAL, a, b)
#define LESS(a, b) F(LESS, a, b)
#define PAIR(real, imaginary) F(COMPLEX, real, imaginary)
#define RE(a) F(REAL, a)
#define IM(a) F(IMAG, a)

#define LN2 0.69314718
#define LN10 2.30258509
#define WHOLE (NG_BOOLS | NG_INTEGERS)
#define ORDERED (WHOLE | NG_FLOATS)
#define INEXACT (NG_FLOATS | NG_COMPLEXES)
#define NUMBERS (NG_INTEGERS | INEXACT)
#define ANY (ORDERED | NG_COMPLEXES)

#define FLAT .gradients = {N(0), N(0)}
#define BOTH_PARTS(function) PAIR(F(function, RE(A)), F(function, IM(A)))
#define NONZERO(a) F(NOT_EQUAL, a, N(0))
#define IS_ZERO(a) IS(F(ABS, a), N(0)) /* in fewer steps than a complex comparison */
#define COSINE_OF(sine) F(SQRT, MUL(SUB(N(1), sine), ADD(N(1), sine)))
/* The gradient of a choice between two arguments, which a tie shares. */
#define IF_CHOSEN(lost) IF(lost, N(0), IF(IS(A, B), MUL(G, N(0.5)), G))
/* exp(|a|) / 2, which is finite for a little longer than exp(|a|). */
#define HALF_EXP(a) MUL(MUL(F(EXP, MUL(F(ABS, a), N(0.5))), N(0.5)), F(EXP, MUL(F(ABS, a), N(0.5))))
/* A complex quotient, with B scaled so that its square cannot overflow. */
#define B_SIZE F(MAX, F(ABS, RE(B)), F(ABS, IM(B)))
#define B_RE DIV(RE(B), B_SIZE)
#define B_IM DIV(IM(B), B_SIZE)
#define OVER_B(numerator) DIV(numerator, ADD(MUL(RE(B), B_RE), MUL(IM(B), B_IM)))
/* The larger part of a complex square root, and the smaller one. */
#define ROOT F(SQRT, MUL(ADD(F(ABS, A), F(ABS, RE(A))), N(0.5)))
#define OTHER_ROOT IF(IS(ROOT, N(0)), IM(A), DIV(IM(A), ADD(ROOT, ROOT)))
/* A complex tanh(x + i y), with t = tanh x and u = tan y, is (t + i u) / (1 + i t u). */
#define TANH_OF(t, u) DIV(PAIR(t, u), PAIR(N(1), MUL(t, u)))
#define ACTIVATION(kind, text)                                                                     \
    [NG_MAP_ACTIVATE + (kind)] = {text, 1, NG_FLOATS,                                              \
                                  .gradients = {MUL(G, F(ACTIVATE_SLOPE + (kind), A))}},           \
                       [NG_MAP_ACTIVATE_SLOPE + (kind)] = {NULL, 1, NG_FLOATS}

// clang-format off
const ng_function ng_functions[NG_MAP_FUNCTIONS] = {
    [NG_MAP_COPY] = {"positive", 1, ANY, A, .gradients = {G}, .direct = true},
    [NG_MAP_SELECT] = {"where", 3, ANY, .gradients = {NULL, IF(A, G, N(0)), IF(A, N(0), G)},
        .direct = true},

    /* Arithmetic */
    [NG_MAP_ADD] = {"add", 2, ANY, .gradients = {G, G}, .direct = true,
        .of_complexes = PAIR(ADD(RE(A), RE(B)), ADD(IM(A), IM(B)))},
    [NG_MAP_SUB] = {"subtract", 2, NUMBERS, .gradients = {G, NEG(G)}, .direct = true,
        .of_complexes = PAIR(SUB(RE(A), RE(B)), SUB(IM(A), IM(B)))},
    [NG_MAP_MUL] = {"multiply", 2, ANY, .direct = true,
        .gradients = {MUL(G, F(CONJ, B)), MUL(G, F(CONJ, A))},
        .of_complexes = PAIR(SUB(MUL(RE(A), RE(B)), MUL(IM(A), IM(B))),
                             ADD(MUL(RE(A), IM(B)), MUL(IM(A), RE(B))))},
    [NG_MAP_QUOTIENT] = {NULL, 2, NUMBERS,
        .of_complexes = PAIR(OVER_B(ADD(MUL(RE(A), B_RE), MUL(IM(A), B_IM))),
                             OVER_B(SUB(MUL(IM(A), B_RE), MUL(RE(A), B_IM))))},
    [NG_MAP_DIV] = {"divide", 2, INEXACT, DIV(A, B), .gradients = {DIV(G, B), NEG(MUL(DIV(G, B), Y))}},
    [NG_MAP_FMA] = {"fma", 3, NUMBERS, ADD(MUL(A, B), C), .gradients = {MUL(G, B), MUL(G, A), G}},
    [NG_MAP_BLEND] = {"blend", 3, NG_FLOATS, IF(IS(C, N(0)), A, ADD(MUL(A, SUB(N(1), C)), MUL(B, C))),
        .gradients = {MUL(G, SUB(N(1), C)), MUL(G, C), MUL(G, SUB(B, A))}},
    [NG_MAP_NEGATIVE] = {"negative", 1, NUMBERS, MUL(A, N(-1)), .gradients = {NEG(G)},
        .direct = true, .of_complexes = BOTH_PARTS(NEGATIVE)},
    [NG_MAP_FMOD] = {NULL, 2, ORDERED},
    [NG_MAP_ROUNDED_UP] = {NULL, 2, ORDERED,
        F(AND, NONZERO(F(FMOD, A, B)), F(XOR, LESS(F(FMOD, A, B), N(0)), LESS(B, N(0))))},
    [NG_MAP_FLOOR_DIVIDE] = {"floor_divide", 2, NG_INTEGERS | NG_FLOATS,
        IF(IS(B, N(0)), DIV(A, B), SUB(F(ROUND, DIV(SUB(A, F(FMOD, A, B)), B)), F(ROUNDED_UP, A, B))),
        .of_integers = SUB(DIV(A, B), F(ROUNDED_UP, A, B)), FLAT},
    [NG_MAP_REMAINDER] = {"remainder", 2, NG_INTEGERS | NG_FLOATS,
        F(COPYSIGN, IF(F(ROUNDED_UP, A, B), ADD(F(FMOD, A, B), B), F(FMOD, A, B)), B),
        .of_integers = IF(F(ROUNDED_UP, A, B), ADD(F(FMOD, A, B), B), F(FMOD, A, B)),
        .gradients = {G, NEG(MUL(G, F(FLOOR_DIVIDE, A, B)))}},

    /* Powers and logarithms */
    [NG_MAP_POW] = {"pow", 2, NUMBERS,
        .of_complexes = IF(F(AND, IS_ZERO(A), F(OR, LESS(N(0), RE(B)), IS_ZERO(B))),
                           IS_ZERO(B), F(EXP, MUL(B, F(LOG, A)))),
        .gradients = {IF(IS_ZERO(B), N(0), MUL(MUL(G, B), F(POW, A, SUB(B, N(1))))),
                      IF(IS(A, N(0)), N(0), MUL(MUL(G, Y), F(LOG, A)))}},
    [NG_MAP_RECIPROCAL] = {"reciprocal", 1, INEXACT, DIV(N(1), A),
        .gradients = {NEG(MUL(G, MUL(Y, Y)))}},
    [NG_MAP_SQUARE] = {"square", 1, NUMBERS, MUL(A, A), .gradients = {MUL(G, ADD(A, A))}},
    [NG_MAP_SQUARED_DIFFERENCE] = {"squared_difference", 2, NG_FLOATS, F(SQUARE, SUB(A, B)),
        .gradients = {MUL(ADD(G, G), SUB(A, B)), MUL(ADD(G, G), SUB(B, A))}},
    [NG_MAP_CUBE] = {NULL, 1, NUMBERS, MUL(MUL(A, A), A), .gradients = {MUL(MUL(G, N(3)), MUL(A, A))}},
    [NG_MAP_SQRT] = {"sqrt", 1, INEXACT, .gradients = {DIV(G, ADD(Y, Y))},
        .of_complexes = IF(LESS(RE(A), N(0)), PAIR(F(ABS, OTHER_ROOT), F(COPYSIGN, ROOT, IM(A))),
                           PAIR(ROOT, OTHER_ROOT))},
    [NG_MAP_RSQRT] = {"rsqrt", 1, NG_FLOATS, DIV(N(1), F(SQRT, A)),
        .gradients = {MUL(MUL(G, N(-0.5)), F(CUBE, Y))}},
    [NG_MAP_HYPOT] = {"hypot", 2, NG_FLOATS, .gradients = {MUL(G, DIV(A, Y)), MUL(G, DIV(B, Y))}},
    [NG_MAP_EXP] = {"exp", 1, INEXACT, .gradients = {MUL(G, Y)},
        .of_complexes = PAIR(MUL(F(EXP, RE(A)), F(COS, IM(A))), MUL(F(EXP, RE(A)), F(SIN, IM(A))))},
    [NG_MAP_EXPM1] = {"expm1", 1, NG_FLOATS, .gradients = {MUL(G, F(EXP, A))}},
    [NG_MAP_LOG] = {"log", 1, INEXACT, .gradients = {DIV(G, A)},
        .of_complexes = PAIR(F(LOG, F(ABS, A)), F(ATAN2, IM(A), RE(A)))},
    [NG_MAP_LOG1P] = {"log1p", 1, NG_FLOATS, .gradients = {DIV(G, ADD(A, N(1)))}},
    [NG_MAP_LOG2] = {"log2", 1, INEXACT, .gradients = {DIV(G, MUL(A, N(LN2)))},
        .of_complexes = PAIR(F(LOG2, F(ABS, A)), DIV(F(ATAN2, IM(A), RE(A)), N(LN2)))},
    [NG_MAP_LOG10] = {"log10", 1, INEXACT, .gradients = {DIV(G, MUL(A, N(LN10)))},
        .of_complexes = PAIR(F(LOG10, F(ABS, A)), DIV(F(ATAN2, IM(A), RE(A)), N(LN10)))},
    [NG_MAP_LOGADDEXP] = {"logaddexp", 2, NG_FLOATS,
        ADD(F(MAX, A, B), F(LOG1P, F(EXP, IF(IS(A, B), N(0), NEG(F(ABS, SUB(A, B))))))),
        .gradients = {MUL(G, F(SIGMOID, SUB(A, B))), MUL(G, F(SIGMOID, SUB(B, A)))}},

    /* Sizes, signs and whole numbers */
    [NG_MAP_ABS] = {"abs", 1, ANY, .of_complexes = F(HYPOT, RE(A), IM(A)),
        .gradients = {MUL(G, F(SIGN, A))}, .direct = true},
    [NG_MAP_SIGN] = {"sign", 1, NUMBERS, IF(LESS(N(0), A), N(1), IF(LESS(A, N(0)), N(-1), F(ABS, A))),
        .of_complexes = IF(IS(A, N(0)), A, PAIR(DIV(RE(A), F(ABS, A)), DIV(IM(A), F(ABS, A)))),
        .gradients = {IF(IS(A, N(0)), N(0),
                         MUL(SUB(G, MUL(Y, RE(MUL(F(CONJ, Y), G)))), DIV(N(1), F(ABS, A))))},
        .direct = true},
    [NG_MAP_COPYSIGN] = {"copysign", 2, NG_FLOATS,
        .gradients = {MUL(G, MUL(F(SIGN, A), F(COPYSIGN, N(1), B))), N(0)}},
    [NG_MAP_NEXTAFTER] = {"nextafter", 2, NG_FLOATS, .gradients = {G, N(0)}},
    [NG_MAP_MAX] = {"maximum", 2, ORDERED, .gradients = {IF_CHOSEN(LESS(A, B)), IF_CHOSEN(LESS(B, A))}},
    [NG_MAP_MIN] = {"minimum", 2, ORDERED, .gradients = {IF_CHOSEN(LESS(B, A)), IF_CHOSEN(LESS(A, B))}},
    [NG_MAP_CLIP] = {"clip", 3, ORDERED, F(MIN, F(MAX, A, B), C),
        .gradients = {IF(F(AND, F(AT_MOST, B, A), F(AT_MOST, A, C)), G, N(0)),
                      IF(F(AND, LESS(A, B), F(AT_MOST, B, C)), G, N(0)),
                      IF(LESS(C, F(MAX, A, B)), G, N(0))}},
    [NG_MAP_FLOOR] = {"floor", 1, ORDERED, .of_integers = A, FLAT},
    [NG_MAP_CEIL] = {"ceil", 1, ORDERED, NEG(F(FLOOR, NEG(A))), .of_integers = A, FLAT},
    [NG_MAP_TRUNC] = {"trunc", 1, ORDERED, F(COPYSIGN, F(FLOOR, F(ABS, A)), A), .of_integers = A, FLAT},
    [NG_MAP_ROUND] = {"round", 1, ANY, .of_integers = A, .of_complexes = BOTH_PARTS(ROUND), FLAT},

    /* Complex numbers. Of other numbers, formula.c knows the parts. */
    [NG_MAP_COMPLEX] = {"complex", 2, NG_FLOATS, .gradients = {RE(G), IM(G)}, .direct = true},
    [NG_MAP_REAL] = {"real", 1, ANY, .gradients = {G}, .direct = true},
    [NG_MAP_IMAG] = {"imag", 1, ANY, .gradients = {PAIR(N(0), G)}, .direct = true},
    [NG_MAP_CONJ] = {"conj", 1, ANY, A, .of_complexes = PAIR(RE(A), NEG(IM(A))),
        .gradients = {F(CONJ, G)}, .direct = true},

    /* Comparisons and tests */
    [NG_MAP_EQUAL] = {"equal", 2, ANY, .of_complexes = F(AND, IS(RE(A), RE(B)), IS(IM(A), IM(B)))},
    [NG_MAP_NOT_EQUAL] = {"not_equal", 2, ANY, .of_complexes = F(LOGICAL_NOT, IS(A, B))},
    [NG_MAP_LESS] = {"less", 2, ORDERED},
    [NG_MAP_AT_MOST] = {"less_equal", 2, ORDERED},
    [NG_MAP_GREATER] = {"greater", 2, ORDERED, LESS(B, A)},
    [NG_MAP_AT_LEAST] = {"greater_equal", 2, ORDERED, F(AT_MOST, B, A)},
    [NG_MAP_ISNAN] = {"isnan", 1, ANY, F(NOT_EQUAL, A, A)},
    [NG_MAP_ISINF] = {"isinf", 1, INEXACT, IS(F(ABS, A), N(INFINITY)),
        .of_complexes = F(OR, F(ISINF, RE(A)), F(ISINF, IM(A)))},
    [NG_MAP_ISFINITE] = {"isfinite", 1, INEXACT, LESS(F(ABS, A), N(INFINITY)),
        .of_complexes = F(AND, F(ISFINITE, RE(A)), F(ISFINITE, IM(A)))},
    [NG_MAP_SIGNBIT] = {"signbit", 1, NG_FLOATS, LESS(F(COPYSIGN, N(1), A), N(0))},

    /* Logic and bits */
    [NG_MAP_LOGICAL_AND] = {"logical_and", 2, ANY, F(AND, NONZERO(A), NONZERO(B))},
    [NG_MAP_LOGICAL_OR] = {"logical_or", 2, ANY, F(OR, NONZERO(A), NONZERO(B))},
    [NG_MAP_LOGICAL_XOR] = {"logical_xor", 2, ANY, F(XOR, NONZERO(A), NONZERO(B))},
    [NG_MAP_LOGICAL_NOT] = {"logical_not", 1, ANY, IS(A, N(0))},
    [NG_MAP_AND] = {"bitwise_and", 2, WHOLE},
    [NG_MAP_OR] = {"bitwise_or", 2, WHOLE},
    [NG_MAP_XOR] = {"bitwise_xor", 2, WHOLE},
    [NG_MAP_INVERT] = {"bitwise_invert", 1, WHOLE, F(XOR, A, N(-1))},
    [NG_MAP_SHIFT_LEFT] = {"bitwise_left_shift", 2, NG_INTEGERS},
    [NG_MAP_SHIFT_RIGHT] = {"bitwise_right_shift", 2, NG_INTEGERS},
    [NG_MAP_HASH] = {"hash", 1, NG_INTEGERS},
    [NG_MAP_RANDOM_BITS] = {"random_bits", 2, NG_INTEGERS, F(HASH, F(XOR, F(HASH, A), B))},

    /* Trigonometry */
    [NG_MAP_SIN] = {"sin", 1, INEXACT, .gradients = {MUL(G, F(COS, A))},
        .of_complexes = PAIR(MUL(F(SIN, RE(A)), F(COSH, IM(A))), MUL(F(COS, RE(A)), F(SINH, IM(A))))},
    [NG_MAP_COS] = {"cos", 1, INEXACT, .gradients = {NEG(MUL(G, F(SIN, A)))},
        .of_complexes = PAIR(MUL(F(COS, RE(A)), F(COSH, IM(A))),
                             NEG(MUL(F(SIN, RE(A)), F(SINH, IM(A)))))},
    [NG_MAP_TAN] = {"tan", 1, INEXACT, DIV(F(SIN, A), F(COS, A)),
        .gradients = {MUL(G, ADD(N(1), MUL(Y, Y)))},
        .of_complexes = DIV(PAIR(F(TAN, RE(A)), F(TANH, IM(A))),
                            PAIR(N(1), NEG(MUL(F(TAN, RE(A)), F(TANH, IM(A))))))},
    [NG_MAP_ASIN] = {"asin", 1, NG_FLOATS, F(ATAN2, A, COSINE_OF(A)),
        .gradients = {DIV(G, COSINE_OF(A))}},
    [NG_MAP_ACOS] = {"acos", 1, NG_FLOATS, F(ATAN2, COSINE_OF(A), A),
        .gradients = {NEG(DIV(G, COSINE_OF(A)))}},
    [NG_MAP_ATAN] = {"atan", 1, NG_FLOATS, F(ATAN2, A, N(1)),
        .gradients = {DIV(G, ADD(N(1), MUL(A, A)))}},
    [NG_MAP_ATAN2] = {"atan2", 2, NG_FLOATS,
        .gradients = {MUL(G, DIV(B, ADD(MUL(A, A), MUL(B, B)))),
                      NEG(MUL(G, DIV(A, ADD(MUL(A, A), MUL(B, B)))))}},
    [NG_MAP_SINH] = {"sinh", 1, INEXACT, MUL(F(TANH, A), F(COSH, A)), .gradients = {MUL(G, F(COSH, A))},
        .of_complexes = PAIR(MUL(F(SINH, RE(A)), F(COS, IM(A))), MUL(F(COSH, RE(A)), F(SIN, IM(A))))},
    [NG_MAP_COSH] = {"cosh", 1, INEXACT, ADD(HALF_EXP(A), DIV(N(0.25), HALF_EXP(A))),
        .gradients = {MUL(G, F(SINH, A))},
        .of_complexes = PAIR(MUL(F(COSH, RE(A)), F(COS, IM(A))), MUL(F(SINH, RE(A)), F(SIN, IM(A))))},
    [NG_MAP_TANH] = {"tanh", 1, INEXACT, .gradients = {MUL(G, SUB(N(1), MUL(Y, Y)))},
        .of_complexes = TANH_OF(F(TANH, RE(A)), F(TAN, IM(A)))},
    [NG_MAP_ASINH] = {"asinh", 1, NG_FLOATS, .gradients = {DIV(G, F(HYPOT, A, N(1)))}},
    [NG_MAP_ACOSH] = {"acosh", 1, NG_FLOATS,
        F(ASINH, MUL(F(SQRT, SUB(A, N(1))), F(SQRT, ADD(A, N(1))))),
        .gradients = {DIV(G, F(SQRT, MUL(SUB(A, N(1)), ADD(A, N(1)))))}},
    [NG_MAP_ATANH] = {"atanh", 1, NG_FLOATS, MUL(SUB(F(LOG1P, A), F(LOG1P, NEG(A))), N(0.5)),
        .gradients = {DIV(G, MUL(SUB(N(1), A), ADD(N(1), A)))}},

    /* Activations. formula.c adds a formula's own to a plain ACTIVATE or ACTIVATE_SLOPE. */
    [NG_MAP_ACTIVATE] = {NULL, 1, NG_FLOATS, A},
    [NG_MAP_ACTIVATE_SLOPE] = {NULL, 1, NG_FLOATS, N(1)},
    ACTIVATION(NG_ACT_RELU2, "relu2"),
    ACTIVATION(NG_ACT_GELU, "gelu"),
    ACTIVATION(NG_ACT_SILU, "silu"),
    [NG_MAP_ACT] = {NULL, 2, NG_FLOATS, MUL(F(ACTIVATE, A), B),
        .gradients = {F(SLOPE, A, G, B), F(ACT, A, G)}},
    [NG_MAP_SLOPE] = {NULL, 3, NG_FLOATS, MUL(MUL(F(ACTIVATE_SLOPE, A), B), C)},
    [NG_MAP_SIGMOID] = {"sigmoid", 1, NG_FLOATS, .gradients = {MUL(G, MUL(Y, SUB(N(1), Y)))}},
    [NG_MAP_RELU] = {"relu", 1, NG_INTEGERS | NG_FLOATS, F(MAX, A, N(0)),
        .gradients = {IF(F(AT_MOST, Y, N(0)), N(0), G)}},
    [NG_MAP_RELU6] = {"relu6", 1, NG_INTEGERS | NG_FLOATS, F(CLIP, A, N(0), N(6)),
        .gradients = {IF(F(AND, LESS(N(0), Y), LESS(Y, N(6))), G, N(0))}},
    [NG_MAP_LEAKY_RELU] = {"leaky_relu", 2, NG_FLOATS, IF(LESS(N(0), A), A, MUL(A, B)),
        .gradients = {IF(LESS(N(0), A), G, MUL(G, B)), IF(LESS(N(0), A), N(0), MUL(G, A))}},
    [NG_MAP_ELU] = {"elu", 3, NG_FLOATS, MUL(IF(LESS(N(0), A), A, MUL(F(EXPM1, A), B)), C),
        .gradients = {MUL(MUL(G, C), IF(LESS(N(0), A), N(1), MUL(F(EXP, A), B))),
                      MUL(MUL(G, C), F(EXPM1, F(MIN, A, N(0)))), MUL(G, F(ELU, A, B, N(1)))}},
    [NG_MAP_SOFTPLUS] = {"softplus", 1, NG_FLOATS, ADD(F(RELU, A), F(LOG1P, F(EXP, NEG(F(ABS, A))))),
        .gradients = {MUL(G, F(SIGMOID, A))}},
};
// clang-format on

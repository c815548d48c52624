/* The functions of single elements. Back ends know the primitives of codes.h; the others, and all
 * gradients, are formulas in those, which functions.c gives and formula.c turns into steps. */
#ifndef NG_FUNCTIONS_H
#define NG_FUNCTIONS_H

#include "../node.h"

enum {
    NG_MAP_COPY = NG_MAP_PRIMITIVES,
    NG_MAP_FMA,   /* a b + c */
    NG_MAP_ACT,   /* act(a) b, for the formula's activation */
    NG_MAP_SLOPE, /* act'(a) b c */
    NG_MAP_BLEND, /* from a at c = 0 to b at c = 1 */
    NG_MAP_NEGATIVE,
    NG_MAP_DIV,
    NG_MAP_FLOOR_DIVIDE,
    NG_MAP_REMAINDER,
    NG_MAP_ROUNDED_UP, /* whether a's truncated quotient by b is above its floor */
    NG_MAP_RECIPROCAL,
    NG_MAP_SQUARE,
    NG_MAP_SQUARED_DIFFERENCE,
    NG_MAP_CUBE,
    NG_MAP_RSQRT,
    NG_MAP_SIGN,
    NG_MAP_CEIL,
    NG_MAP_TRUNC,
    NG_MAP_CLIP,
    NG_MAP_CONJ,
    NG_MAP_GREATER,
    NG_MAP_AT_LEAST,
    NG_MAP_ISNAN,
    NG_MAP_ISINF,
    NG_MAP_ISFINITE,
    NG_MAP_SIGNBIT,
    NG_MAP_INVERT,
    NG_MAP_LOGICAL_AND,
    NG_MAP_LOGICAL_OR,
    NG_MAP_LOGICAL_XOR,
    NG_MAP_LOGICAL_NOT,
    NG_MAP_TAN,
    NG_MAP_ASIN,
    NG_MAP_ACOS,
    NG_MAP_ATAN,
    NG_MAP_SINH,
    NG_MAP_COSH,
    NG_MAP_ACOSH,
    NG_MAP_ATANH,
    NG_MAP_LOGADDEXP,
    NG_MAP_RELU,
    NG_MAP_RELU6,
    NG_MAP_LEAKY_RELU,
    NG_MAP_ELU,
    NG_MAP_SOFTPLUS,
    NG_MAP_RANDOM_BITS, /* bits_a of codes.h, for the key b */
    NG_MAP_FUNCTIONS,
    /* The leaves of a formula. */
    NG_TERM_A,
    NG_TERM_B,
    NG_TERM_C,
    NG_TERM_RESULT,   /* in a gradient: the function's value */
    NG_TERM_GRADIENT, /* and that value's gradient */
    NG_TERM_NUMBER,
};
#define NG_TERM_LEAVES 5 /* before NG_TERM_NUMBER */

typedef struct ng_term {
    int function;
    float number;
    const struct ng_term *of[3];
} ng_term;

/* The kinds of type, from low to high. */
enum { NG_BOOLS = 1, NG_INTEGERS = 2, NG_FLOATS = 4, NG_COMPLEXES = 8 };

typedef struct {
    const char *name; /* for Python and for messages */
    int arity;
    /* The kinds that it works in. Arguments of a lower kind than all of them become f32. */
    int kinds;
    /* What it is, where it is not a primitive: for any kind, unless one of the others says. */
    const ng_term *formula, *of_integers, *of_complexes;
    /* Each argument's gradient. Unless `direct`, they are holomorphic, and are taken between two
     * conjugations for complex numbers. */
    const ng_term *gradients[3];
    bool direct;
} ng_function;

extern const ng_function ng_functions[NG_MAP_FUNCTIONS];

#endif

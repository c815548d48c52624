/* What reduce, scan and scatter share: how two numbers combine. `function` should be a constant. */
#ifndef NG_CPU_FOLDS_H
#define NG_CPU_FOLDS_H

#include "vector.h"

#define IS_LARGEST(function) ((function) == NG_REDUCE_MAX || (function) == NG_REDUCE_ARGMAX)

/* Whether b is strictly more extreme than a. The operators do not branch, so loops vectorise. */
#define BEATS(function, b, a) ((!(IS_LARGEST(function) ? (b) <= (a) : (b) >= (a))) & ((a) == (a)))

/* Sums and products are made in `ring`, which is unsigned for integers so that they wrap. */
#define COMBINED(function, type, ring, a, b)                                                       \
    ((function) == NG_REDUCE_SUM    ? (type)((ring)(a) + (ring)(b))                                \
     : (function) == NG_REDUCE_PROD ? (type)((ring)(a) * (ring)(b))                                \
     : BEATS(function, b, a)        ? (type)(b)                                                    \
                                    : (type)(a))

/* Runs `call` with `name` a constant that equals `value`, if that is `code`. */
#define SPECIALISE(name, value, code, call)                                                        \
    if ((value) == (code)) {                                                                       \
        const int(name) = code;                                                                    \
        call;                                                                                      \
    }

#endif

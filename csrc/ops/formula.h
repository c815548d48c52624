/* From a formula and its arguments to nodes. */
#ifndef NG_FORMULA_H
#define NG_FORMULA_H

#include "internal.h"

typedef struct {
    const ng_term *term;
    int activation;
    ng_value leaves[NG_TERM_LEAVES];
    /* The type that each leaf is converted to. A number is rounded to it only if `exact`. */
    ng_dtype types[NG_TERM_LEAVES];
    bool exact;
} ng_expression;

/* An NG_OP_MAP that lacks only its output and its layout. */
typedef struct {
    ng_node node;
    ng_operands operands;
    ng_dtype type; /* of the result: a register's, or bool */
} ng_steps;

bool ng_steps_of(const ng_expression *expression, ng_steps *steps);
/* Converts the result for `out`, broadcasts the inputs to it, and emits the work. */
ng_tensor *ng_emit_steps(ng_steps *steps, ng_tensor *out);
/* Emits a node that has its steps, for inputs that broadcast to the output (loop.c). */
void ng_emit_loop(ng_node *node, const ng_operands *operands);

#endif

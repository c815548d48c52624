/* Putting together the steps of an NG_OP_MAP. Each function returns a register, or -1 if the node
 * is full or one of its arguments was -1. What the node has already is not added again. */
#ifndef NG_STEPS_H
#define NG_STEPS_H

#include "node.h"

/* Reads as many `arguments` as the function takes. Not for constants or casts. */
int ng_add_step(ng_map_params *p, int function, ng_dtype type, const int arguments[3]);
int ng_add_constant(ng_map_params *p, ng_dtype type, uint64_t bits);
int ng_add_cast(ng_map_params *p, ng_dtype from, ng_dtype to, int source);
/* What would come back from storing a register as `dtype`. */
int ng_add_rounding(ng_map_params *p, ng_dtype dtype, int source);
/* All the steps of another node, whose inputs are now in the registers `inputs`. */
int ng_add_steps_of(ng_map_params *p, const ng_map_params *other, const int *inputs);

#endif

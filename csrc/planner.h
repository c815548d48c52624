/* Gives values with known lifetimes their places in as little memory as it can. */
#ifndef NG_PLANNER_H
#define NG_PLANNER_H

#include "base.h"

typedef struct {
    size_t bytes;       /* 0 to be left out */
    size_t first, last; /* the steps at which it must be alive, both included */
    size_t offset;      /* the result */
} ng_lifetime;

#define NG_PLAN_ALIGNMENT 256

/* No value straddles a multiple of `arena_limit`, which must be a multiple of the alignment and
 * hold the largest value. */
bool ng_plan_memory(ng_lifetime *values, size_t count, size_t arena_limit);

#endif

/* Short loops that follow one another, run without going back to the caller in between.
 *
 * Handing a loop to the pool and collecting it moves about ten cache lines from core to core, one
 * after another. That can take as long as a small layer takes to decode a token. In a relay each
 * thread knows its part of every loop beforehand, and only has to hear that the others are done. */
#ifndef NG_RELAY_H
#define NG_RELAY_H

#include "pool.h"

/* One loop, as ng_parallel takes it, and the `upcoming` memory of its workers. Each thread gets an
 * even share in one piece, so its items should cost the same. */
typedef struct {
    ng_task *task;
    const void *context;
    int64_t count, grain;
    ng_region upcoming;
} ng_leg;

typedef struct ng_relay ng_relay;

ng_relay *ng_relay_new(const ng_leg *legs, size_t count);
void ng_relay_free(ng_relay *relay);

/* Runs the legs in order. One caller at a time. */
void ng_relay_run(ng_relay *relay, ng_worker *caller);

#endif

/* The persistent threads that kernels spread their work over. */
#ifndef NG_POOL_H
#define NG_POOL_H

#include "base.h"

#define CACHE_LINE 64
#define NG_MAX_THREADS 256
#define NG_WORKSPACE_FLOATS ((int64_t)1 << 20)

typedef struct {
    const char *start, *end;
} ng_region;

/* A thread at work: one of the pool's, or the caller's. */
typedef struct {
    int index;        /* below ng_pool_size(), and unique among the threads of one loop */
    float *workspace; /* NG_WORKSPACE_FLOATS of its own, on a 64-byte boundary */
    int64_t memo;     /* -1 as a loop starts; a task notes here what it left in the workspace */
    /* Memory that a coming loop will read in order, as two halves side by side. An idle thread
     * fetches its share, which starts at `next` in each half. */
    ng_region upcoming;
    const char *next[2];
    int64_t fetched, fetch_limit; /* bytes of each */
} ng_worker;

/* Does items `begin` to `end` - 1 of a loop. It may not start a loop itself. */
typedef void ng_task(const void *context, int64_t begin, int64_t end, ng_worker *worker);

/* Settles the number of threads, which start with the first loop that needs them. */
bool ng_pool_open(void);
int ng_pool_size(void);
void ng_pool_close(void);

/* Makes the calling thread a worker, with denormals flushed to zero, until ng_worker_leave. */
typedef struct {
    ng_worker worker;
    uint64_t float_mode;
} ng_caller;
bool ng_worker_enter(ng_caller *caller);
void ng_worker_leave(ng_caller *caller);

/* Sets a worker's upcoming memory. */
void ng_worker_expect(ng_worker *worker, ng_region upcoming);

/* One turn of a wait, which starts as zeros, for work that another thread is doing. */
typedef struct {
    int64_t spins;
    double deadline;
} ng_wait;
void ng_worker_wait(ng_worker *worker, ng_wait *wait);

/* Runs `task` over `count` items, in pieces that start on multiples of `grain`; one piece stays on
 * the calling thread. Each thread starts on its own even, contiguous share, so that like loops find
 * their data in its cache, and then helps the others. Where the cuts fall depends on the number of
 * threads, so no result may. */
void ng_parallel(ng_worker *caller, ng_task *task, const void *context, int64_t count,
                 int64_t grain);

/* The grain that makes a piece worth handing over, for items that each touch `elements` numbers. */
static inline int64_t ng_grain(int64_t elements) { return ng_ceil_div(16384, elements); }

#endif

/* Each thread's share of a loop is a range of grains in one atomic word. The owner takes pieces
 * from its front and others from its back, ever smaller so that all finish together. The caller
 * waits for pieces, never for threads, so one that is asleep or has lost its core holds nothing up.
 */
#include "pool.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "platform.h"
#include "processor.h"

#define PIECE_DIVISOR 4         /* a piece is this fraction of what is left of a share */
#define LONE_PIECES 64          /* of a loop whose caller is waiting for the pool */
#define FETCH_BYTES (64 * 1024) /* of each half of upcoming memory, at most */
#define FETCHES_PER_SPIN 4
#define SPINS_PER_YIELD 256
#define SECONDS_BEFORE_YIELD 2e-4
#define SECONDS_BEFORE_SLEEP 5e-4

typedef struct {
    _Alignas(128) _Atomic uint64_t share; /* end << 32 | first */
    _Alignas(128) ng_worker worker;
    uint64_t memo_loop; /* the loop that the worker's memo belongs to */
    ng_thread thread;
} member;

/* Valid for a thread while it holds a piece. */
typedef struct {
    ng_task *task;
    const void *context;
    int64_t begin, end, grain;
    ng_region upcoming;
    uint64_t serial;
} loop;

static struct {
    _Alignas(128) loop loop;
    _Alignas(128) _Atomic int64_t unfinished; /* grains */
    _Alignas(128) atomic_bool taken;          /* by a calling thread, which is then member 0 */
    uint64_t serial;                          /* of the last loop */
    _Alignas(128) atomic_int sleepers;
    atomic_int running; /* members, or 0 before they start */
    atomic_bool closing;
    int size;
    bool size_forced;
    ng_mutex mutex;
    ng_condition wake;
    member members[NG_MAX_THREADS];
} pool;

static _Atomic(float *) spare_workspace;

static bool has_pieces(uint64_t share) { return (uint32_t)share < share >> 32; }

/* Returns how many grains it took from `owner`'s share, and sets `first` to the first of them. */
static int64_t take_piece(member *owner, bool from_front, int64_t *first) {
    uint64_t share = atomic_load(&owner->share);
    while (has_pieces(share)) {
        int64_t front = (uint32_t)share, end = (int64_t)(share >> 32);
        int64_t grains = ng_ceil_div(end - front, PIECE_DIVISOR);
        *first = from_front ? front : end - grains;
        uint64_t rest = from_front ? share + grains : share - ((uint64_t)grains << 32);
        if (atomic_compare_exchange_weak(&owner->share, &share, rest)) return grains;
    }
    return 0;
}

void ng_worker_expect(ng_worker *worker, ng_region upcoming) {
    if (upcoming.start == worker->upcoming.start) return;
    worker->upcoming = upcoming;
    int64_t half = (upcoming.end - upcoming.start) / 2, share = half / pool.size;
    for (int i = 0; i < 2; i++)
        worker->next[i] = half ? upcoming.start + i * half + worker->index * share : NULL;
    worker->fetched = 0;
    worker->fetch_limit = NG_MIN(share, FETCH_BYTES);
}

static void join_loop(member *self, const loop *current) {
    self->memo_loop = current->serial;
    self->worker.memo = -1;
    ng_worker_expect(&self->worker, current->upcoming);
}

/* Decoding is bound by memory, which would otherwise rest whenever a thread waits. */
static void spin(ng_worker *worker) {
    if (worker->fetched >= worker->fetch_limit) {
        ng_spin_pause();
        return;
    }
    for (int i = 0; i < FETCHES_PER_SPIN; i++, worker->fetched += CACHE_LINE) {
        __builtin_prefetch(worker->next[0] + worker->fetched, 0, 2);
        __builtin_prefetch(worker->next[1] + worker->fetched, 0, 2);
    }
}

static void drain(member *self, member *owner) {
    int64_t done = 0;
    for (int64_t first, grains; (grains = take_piece(owner, owner == self, &first));
         done += grains) {
        const loop *current = &pool.loop;
        if (self->memo_loop != current->serial) join_loop(self, current);
        int64_t begin = current->begin + first * current->grain;
        current->task(current->context, begin,
                      NG_MIN(begin + grains * current->grain, current->end), &self->worker);
    }
    if (done) atomic_fetch_sub(&pool.unfinished, done);
}

static void work(member *self) {
    drain(self, self);
    int running = atomic_load(&pool.running);
    /* New pieces of its own mean that the next loop has begun. */
    for (int i = 1; i < running && !has_pieces(atomic_load(&self->share)); i++)
        drain(self, &pool.members[(self->worker.index + i) % running]);
}

static bool is_wanted(member *self) {
    return has_pieces(atomic_load(&self->share)) || atomic_load(&pool.closing);
}

/* Whether `seconds` have passed since the first call with `deadline`, which starts at 0. */
static bool has_waited(double *deadline, double seconds) {
    double now = ng_seconds();
    if (*deadline == 0) *deadline = now + seconds;
    return now > *deadline;
}

/* Spins across the gaps between ops, offering the core to whoever else needs it, then sleeps. */
static void await_work(member *self) {
    double deadline = 0;
    for (;;) {
        for (int i = 0; i < SPINS_PER_YIELD; i++) {
            if (is_wanted(self)) return;
            spin(&self->worker);
        }
        if (has_waited(&deadline, SECONDS_BEFORE_SLEEP)) break;
        ng_thread_yield();
    }
    ng_lock(&pool.mutex);
    atomic_fetch_add(&pool.sleepers, 1);
    if (!is_wanted(self)) ng_condition_wait(&pool.wake, &pool.mutex);
    ng_unlock(&pool.mutex);
}

static void wake_sleepers(void) {
    ng_lock(&pool.mutex);
    atomic_store(&pool.sleepers, 0);
    ng_condition_wake_all(&pool.wake);
    ng_unlock(&pool.mutex);
}

static void *member_main(void *self) {
    ng_flush_denormals();
    while (!atomic_load(&pool.closing)) {
        await_work(self);
        work(self);
    }
    return NULL;
}

static float *new_workspace(void) { return ng_aligned_alloc(NG_WORKSPACE_FLOATS * sizeof(float)); }

/* Starts as many threads as the system grants; fewer only make loops slower. */
static void start_members(void) {
    int wanted = pool.size_forced ? pool.size : NG_MIN(pool.size, ng_usable_processors());
    int running = 1;
    for (; running < wanted; running++) {
        member *next = &pool.members[running];
        next->worker.index = running;
        if (!next->worker.workspace) next->worker.workspace = new_workspace();
        if (!next->worker.workspace) {
            ng_clear_error();
            break;
        }
        if (!ng_thread_start(&next->thread, member_main, next)) break;
    }
    atomic_store(&pool.running, running);
}

/* Also runs in a forked child, which has none of the threads and may have been cut off mid-loop. */
static void reset(void) {
    ng_mutex_init(&pool.mutex);
    ng_condition_init(&pool.wake);
    for (int i = 0; i < pool.size; i++) atomic_store(&pool.members[i].share, 0);
    atomic_store(&pool.running, 0);
    atomic_store(&pool.sleepers, 0);
    atomic_store(&pool.taken, false);
}

bool ng_pool_open(void) {
    const char *text = getenv("NANOGPT_THREADS");
    pool.size_forced = text && *text;
    if (pool.size_forced) {
        char *end;
        long size = strtol(text, &end, 10);
        if (*end || size < 1 || size > NG_MAX_THREADS)
            return ng_fail(NG_VALUE_ERROR, "NANOGPT_THREADS is '%s'; it must be from 1 to %d", text,
                           NG_MAX_THREADS);
        pool.size = (int)size;
    } else {
        int processors = ng_usable_processors();
        pool.size = NG_MIN(processors, NG_MAX_THREADS);
    }
    reset();
    ng_after_fork(reset);
    return true;
}

int ng_pool_size(void) { return pool.size; }

/* The pool stays taken, so a thread that is still computing carries on alone. */
void ng_pool_close(void) {
    if (!pool.size || atomic_exchange(&pool.taken, true)) return;
    atomic_store(&pool.closing, true);
    wake_sleepers();
    for (int i = 1; i < atomic_load(&pool.running); i++) ng_thread_join(pool.members[i].thread);
}

bool ng_worker_enter(ng_caller *caller) {
    float *workspace = atomic_exchange(&spare_workspace, NULL);
    if (!workspace) workspace = new_workspace();
    if (!workspace) return false;
    *caller = (ng_caller){{.workspace = workspace}, ng_flush_denormals()};
    return true;
}

void ng_worker_leave(ng_caller *caller) {
    ng_set_float_mode(caller->float_mode);
    ng_aligned_free(atomic_exchange(&spare_workspace, caller->worker.workspace));
}

/* Yielding may give a whole time slice to another process, so it waits until the last piece seems
 * to have lost its core. */
void ng_worker_wait(ng_worker *worker, ng_wait *wait) {
    spin(worker);
    if (++wait->spins % SPINS_PER_YIELD == 0 && has_waited(&wait->deadline, SECONDS_BEFORE_YIELD))
        ng_thread_yield();
}

static void share_out(const ng_worker *caller, loop next) {
    if (!atomic_load(&pool.running)) start_members();
    int64_t grains = ng_ceil_div(next.end - next.begin, next.grain);
    int64_t threads = atomic_load(&pool.running);
    threads = NG_MIN(threads, grains);
    next.serial = ++pool.serial;
    pool.loop = next;
    member *self = &pool.members[0];
    self->worker.workspace = caller->workspace;
    atomic_store_explicit(&pool.unfinished, grains, memory_order_relaxed);
    for (int64_t i = threads - 1; i >= 0; i--) {
        uint64_t first = grains * i / threads, end = grains * (i + 1) / threads;
        atomic_store_explicit(&pool.members[i].share, end << 32 | first, memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst);
    if (atomic_load(&pool.sleepers)) wake_sleepers();

    work(self);
    for (ng_wait wait = {0}; atomic_load(&pool.unfinished);) ng_worker_wait(&self->worker, &wait);
}

void ng_parallel(ng_worker *caller, ng_task *task, const void *context, int64_t count,
                 int64_t grain) {
    caller->memo = -1;
    if (count <= grain || pool.size == 1) {
        task(context, 0, count, caller);
        return;
    }
    /* While another calling thread has the pool, this one makes headway alone. */
    int64_t piece = ng_round_up(ng_ceil_div(count, LONE_PIECES), grain);
    for (int64_t begin = 0; begin < count; begin += piece) {
        if (!atomic_exchange(&pool.taken, true)) {
            share_out(caller, (loop){task, context, begin, count, grain, caller->upcoming, 0});
            atomic_store_explicit(&pool.taken, false, memory_order_release);
            return;
        }
        task(context, begin, NG_MIN(begin + piece, count), caller);
    }
}

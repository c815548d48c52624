/* A lane is one thread's shares of all the legs. Whoever claims a share does it, which is the
 * lane's own thread unless that is late: as in the pool, nobody waits for a thread that has not
 * begun. */
#include "relay.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "platform.h"

/* Spins before a thread looks for shares to take over. Looking costs their owners a cache miss. */
#define PATIENCE 256

/* Each is the serial number of a leg, which goes on rising from one run to the next. Only
 * `finished` is watched by the other threads, so a claim stays within its core. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t claimed;
    char apart[2 * CACHE_LINE - sizeof(int64_t)]; /* processors fetch lines in pairs */
    _Atomic int64_t finished;
    char after[2 * CACHE_LINE - sizeof(int64_t)];
} lane;

struct ng_relay {
    ng_leg *legs; /* in which a grain is a whole share */
    lane *lanes;
    int64_t leg_count, lane_count, runs;
};

ng_relay *ng_relay_new(const ng_leg *legs, size_t count) {
    ng_relay *relay = ng_calloc(1, sizeof *relay);
    if (!relay) return NULL;
    relay->legs = ng_calloc(count, sizeof *legs);
    relay->lanes = ng_aligned_alloc(ng_pool_size() * sizeof(lane));
    if (!relay->legs || !relay->lanes) {
        ng_relay_free(relay);
        return NULL;
    }
    memset(relay->lanes, 0, ng_pool_size() * sizeof(lane));
    relay->leg_count = (int64_t)count;
    for (size_t i = 0; i < count; i++) {
        ng_leg leg = legs[i];
        leg.grain = ng_round_up(ng_ceil_div(leg.count, ng_pool_size()), leg.grain);
        relay->lane_count = NG_MAX(relay->lane_count, ng_ceil_div(leg.count, leg.grain));
        relay->legs[i] = leg;
    }
    return relay;
}

void ng_relay_free(ng_relay *relay) {
    if (!relay) return;
    free(relay->legs);
    ng_aligned_free(relay->lanes);
    free(relay);
}

static bool has_share(const ng_leg *leg, int64_t index) { return index * leg->grain < leg->count; }

/* Does a lane's share of a leg, unless it is claimed already. */
static bool try_share(const ng_leg *leg, int64_t serial, lane *lanes, int64_t index,
                      ng_worker *worker) {
    int64_t last = atomic_load(&lanes[index].claimed), begin = index * leg->grain;
    if (last >= serial || !atomic_compare_exchange_strong(&lanes[index].claimed, &last, serial))
        return false;
    worker->memo = -1;
    leg->task(leg->context, begin, NG_MIN(begin + leg->grain, leg->count), worker);
    atomic_store_explicit(&lanes[index].finished, serial, memory_order_release);
    return true;
}

/* Returns once a leg is finished, and whether this thread had to take over some of it. */
static bool finish_leg(const ng_leg *leg, int64_t serial, lane *lanes, int64_t patience,
                       ng_worker *worker) {
    bool took_over = false;
    ng_wait wait = {0};
    for (int64_t i = 0; has_share(leg, i); i++) {
        while (atomic_load_explicit(&lanes[i].finished, memory_order_acquire) < serial) {
            if (wait.spins == patience) {
                for (int64_t late = i; has_share(leg, late); late++)
                    took_over |= try_share(leg, serial, lanes, late, worker);
            }
            ng_worker_wait(worker, &wait);
        }
    }
    return took_over;
}

/* An item is a lane. The first one that a thread gets takes it to the end of the relay. */
static void run_lane(const void *context, int64_t own, int64_t end, ng_worker *worker) {
    (void)end;
    const ng_relay *relay = context;
    bool took_over = false;
    for (int64_t i = 0; i < relay->leg_count; i++) {
        const ng_leg *leg = &relay->legs[i];
        int64_t serial = relay->runs * relay->leg_count + i + 1;
        ng_worker_expect(worker, leg->upcoming);
        if (has_share(leg, own)) try_share(leg, serial, relay->lanes, own, worker);
        took_over = finish_leg(leg, serial, relay->lanes, took_over ? 0 : PATIENCE, worker);
    }
}

void ng_relay_run(ng_relay *relay, ng_worker *caller) {
    relay->runs++;
    ng_parallel(caller, run_lane, relay, relay->lane_count, 1);
}

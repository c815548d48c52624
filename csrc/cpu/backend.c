/* The CPU back end: picks a tier of kernels, and runs nodes one after another on the pool. */
#include "../backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../platform.h"
#include "../processor.h"
#include "memory.h"
#include "tier.h"

#define NODES_AHEAD 2

/* Successive nodes that run as one relay. */
typedef struct {
    ng_relay *relay;
    size_t count;
} stretch;

struct ng_plan {
    const ng_node *nodes;
    size_t count, commit;
    stretch stretches[]; /* the one that starts at each node, if any */
};

static ng_mutex mutex = NG_MUTEX_INIT; /* guards the setting up of what follows */
static ng_device cpu;
static const ng_cpu_tier *tier; /* NULL if NANOGPT_CPU_TIER names none that works here */
static char tier_names[64];
static bool is_open;

/* The tiers that this processor runs, the best last. */
static int supported_tiers(const ng_cpu_tier *tiers[3]) {
    int count = 0;
    tiers[count++] = &ng_tier_portable;
#if defined(__x86_64__)
    /* Every processor with AVX2 has F16C. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return count;
    tiers[count++] = &ng_tier_avx2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq"))
        tiers[count++] = &ng_tier_avx512;
#elif defined(__aarch64__)
    tiers[count++] = &ng_tier_neon;
#endif
    return count;
}

static void choose_tier(void) {
    const ng_cpu_tier *tiers[3];
    int count = supported_tiers(tiers), length = 0;
    const char *forced = getenv("NANOGPT_CPU_TIER");
    for (int i = 0; i < count; i++) {
        if (!forced || !*forced || strcmp(forced, tiers[i]->name) == 0) tier = tiers[i];
        length += snprintf(tier_names + length, sizeof tier_names - length, "%s%s", i ? ", " : "",
                           tiers[i]->name);
    }
    snprintf(cpu.details, sizeof cpu.details, "tiers: %s\nprocessors: %d", tier_names,
             ng_usable_processors());
    snprintf(cpu.features, sizeof cpu.features, "%s", (tier ? tier : tiers[count - 1])->name);
}

static void unlock_in_child(void) { ng_mutex_init(&mutex); }

static void describe(void) {
    cpu = (ng_device){
        .backend = &ng_cpu_backend,
        .id = "cpu",
        .kind = NG_CPU,
        .memory = ng_usable_memory(),
        .alignment = 1,
        .max_buffer = PTRDIFF_MAX / 2,
        .max_operand = PTRDIFF_MAX / 2,
        .host_memory = true,
        .half_storage = true,
        .int8_products = true,
        .strided_filters = true,
        .fastest_matmul = NG_F32,
    };
    ng_processor_name(cpu.name, sizeof cpu.name);
    choose_tier();
    ng_after_fork(unlock_in_child);
}

static ng_device *cpu_device(int index) {
    if (index != 0) return NULL;
    ng_lock(&mutex);
    if (!cpu.backend) describe();
    ng_unlock(&mutex);
    return &cpu;
}

static const char *cpu_absence(void) { return ""; }

static bool cpu_open(ng_device *device) {
    (void)device;
    if (!tier)
        return ng_fail(NG_VALUE_ERROR, "NANOGPT_CPU_TIER is '%s'; this processor runs %s",
                       getenv("NANOGPT_CPU_TIER"), tier_names);
    ng_lock(&mutex);
    if (!is_open) is_open = ng_pool_open();
    bool opened = is_open;
    ng_unlock(&mutex);
    return opened;
}

static bool cpu_write(ng_device *device, ng_buffer *buffer, size_t offset, const void *data,
                      size_t bytes) {
    (void)device;
    memmove((char *)buffer + offset, data, bytes);
    return true;
}

static bool cpu_read(ng_device *device, ng_buffer *buffer, size_t offset, void *data,
                     size_t bytes) {
    (void)device;
    memmove(data, (const char *)buffer + offset, bytes);
    return true;
}

static bool cpu_synchronize(ng_device *device) {
    (void)device;
    return true;
}

static size_t cpu_scratch(ng_device *device, const ng_node *node) {
    (void)device;
    const ng_cpu_kernel *kernel = &tier->kernels[node->op];
    return kernel->scratch ? kernel->scratch(node) : 0;
}

static size_t cpu_pack_conv(ng_device *device, const ng_conv_params *params,
                            const ng_conv_layer *layers, void *packed) {
    (void)device;
    return tier->pack_conv(params, layers, packed);
}

static bool run_node(const ng_node *node, ng_region upcoming) {
    bool profiling = ng_profiling();
    double start = profiling ? ng_seconds() : 0;
    ng_caller caller;
    if (!ng_worker_enter(&caller)) return false;
    ng_worker_expect(&caller.worker, upcoming);
    tier->kernels[node->op].run(node, &caller.worker);
    ng_worker_leave(&caller);
    if (profiling) ng_profile_add(node, ng_op_name(node->op), true, ng_seconds() - start);
    return true;
}

static bool cpu_execute(ng_device *device, const ng_node *node) {
    (void)device;
    return run_node(node, (ng_region){0});
}

/* The weights that one of the next few nodes will stream, if any. */
static ng_region upcoming_weights(const ng_plan *plan, size_t at) {
    for (size_t i = at + 1; i < NG_MIN(at + 1 + NODES_AHEAD, plan->count); i++) {
        if (plan->nodes[i].op != NG_OP_MATVEC) continue;
        const ng_operand *w = &plan->nodes[i].operands[NG_MATVEC_W];
        const char *start = (const char *)w->buffer + w->offset;
        return (ng_region){start, start + w->bytes};
    }
    return (ng_region){0};
}

static void cpu_free_plan(ng_device *device, ng_plan *plan) {
    (void)device;
    for (size_t i = 0; plan && i < plan->count; i++) ng_relay_free(plan->stretches[i].relay);
    free(plan);
}

/* Returns how many nodes from `first` on can be legs of a relay. */
static size_t gather_legs(const ng_plan *plan, size_t first, ng_leg *legs) {
    size_t at = first;
    for (; at < plan->count; at++, legs++) {
        const ng_node *node = &plan->nodes[at];
        if (!tier->as_leg[node->op] || !tier->as_leg[node->op](node, legs)) break;
        legs->upcoming = upcoming_weights(plan, at);
    }
    return at - first;
}

static bool plan_relays(ng_plan *plan) {
    ng_leg *legs = ng_calloc(plan->count + 1, sizeof *legs);
    bool planned = legs;
    for (size_t i = 0, count; planned && i < plan->count; i += NG_MAX(count, 1)) {
        count = gather_legs(plan, i, legs);
        if (count < 2) continue;
        plan->stretches[i] = (stretch){ng_relay_new(legs, count), count};
        planned = plan->stretches[i].relay;
    }
    free(legs);
    return planned;
}

static ng_plan *cpu_plan(ng_device *device, const ng_node *nodes, size_t count, size_t commit) {
    ng_plan *plan = ng_calloc(1, sizeof *plan + count * sizeof(stretch));
    if (!plan) return NULL;
    *plan = (ng_plan){nodes, count, commit};
    if (plan_relays(plan)) return plan;
    cpu_free_plan(device, plan);
    return NULL;
}

static bool run_relay(ng_relay *relay) {
    ng_caller caller;
    if (!ng_worker_enter(&caller)) return false;
    ng_relay_run(relay, &caller.worker);
    ng_worker_leave(&caller);
    return true;
}

static bool cpu_run(ng_device *device, ng_plan *plan, int times) {
    (void)device;
    for (int time = 0; time < times; time++) {
        for (size_t i = 0; i < plan->count;) {
            bool may_stop = time == 0 && i <= plan->commit;
            if (may_stop && ng_interrupted()) return false;
            /* The profiler times each node by itself. */
            stretch next = ng_profiling() ? (stretch){0} : plan->stretches[i];
            if (next.relay ? !run_relay(next.relay)
                           : !run_node(&plan->nodes[i], upcoming_weights(plan, i)))
                return false;
            i += next.relay ? next.count : 1;
        }
    }
    return true;
}

static void cpu_shutdown(void) {
    ng_pool_close();
    ng_cpu_trim();
}

const ng_backend ng_cpu_backend = {
    .device = cpu_device,
    .absence = cpu_absence,
    .open = cpu_open,
    .alloc = ng_cpu_alloc,
    .free = ng_cpu_free,
    .write = cpu_write,
    .read = cpu_read,
    .synchronize = cpu_synchronize,
    .scratch = cpu_scratch,
    .pack_conv = cpu_pack_conv,
    .execute = cpu_execute,
    .plan = cpu_plan,
    .run = cpu_run,
    .free_plan = cpu_free_plan,
    .shutdown = cpu_shutdown,
};

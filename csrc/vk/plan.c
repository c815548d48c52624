/* Plans: steps sorted into levels and recorded once into command buffers.
 *
 * A step's level is one more than that of the latest step it has a hazard with. Steps of one level
 * have no barrier between them, so the device overlaps them. A group of products (`share` in
 * NG_OP_MATMUL) is kept at one level. */
#include <stdlib.h>

#include "runtime.h"

/* As much of a plan as fits one submission. */
typedef struct {
    VkCommandBuffer commands;
    double cost;
    bool commits; /* holds a step after which the run cannot stop */
} chunk;

struct ng_plan {
    const ng_node *nodes;
    size_t count, commit;
    ng_vk_steps steps;
    ng_buffer scratch;  /* of fused steps; without a handle if they need none */
    VkCommandPool pool; /* NULL unless recorded */
    VkDescriptorPool descriptors;
    NG_LIST(chunk) chunks;
    double cost, budget; /* in all, and for each chunk when it was recorded */
    uint64_t users;      /* how many batches must finish before its commands are idle */
    int runners;         /* threads part of the way through it */
};

typedef struct {
    const ng_vk_step *step;
    size_t level, range_count;
    ng_vk_range ranges[NG_VK_MAX_BINDINGS];
} slot;

static bool commits(const ng_plan *plan, const ng_vk_step *step) {
    return step->node >= plan->nodes + plan->commit;
}

static bool starts_with_group(const ng_vk_step *step) {
    return step->first && ng_node_in_group(step->node);
}

static int by_level(const void *left, const void *right) {
    const slot *a = left, *b = right;
    if (a->level != b->level) return a->level < b->level ? -1 : 1;
    return (a->step > b->step) - (a->step < b->step);
}

/* The steps in the order to record them. */
static slot *schedule(const ng_plan *plan) {
    slot *slots = ng_calloc(plan->steps.count, sizeof *slots);
    if (!slots) return NULL;
    size_t last_stoppable = 0, group_level = 0;
    for (size_t i = 0; i < plan->steps.count; i++) {
        slot *next = &slots[i];
        next->step = &plan->steps.items[i];
        next->range_count = (size_t)ng_vk_step_ranges(next->step, next->ranges);
        if (commits(plan, next->step)) next->level = last_stoppable;
        if (starts_with_group(next->step)) next->level = NG_MAX(next->level, group_level);
        for (size_t j = i; j-- > 0;)
            if (slots[j].level >= next->level &&
                ng_vk_conflict(slots[j].ranges, slots[j].range_count, next->ranges,
                               next->range_count))
                next->level = slots[j].level + 1;
        if (!commits(plan, next->step)) last_stoppable = NG_MAX(last_stoppable, next->level);
        if (starts_with_group(next->step)) group_level = next->level;
    }
    qsort(slots, plan->steps.count, sizeof *slots, by_level);
    return slots;
}

/* Records slots into a new chunk until it is full. Returns how many it took, or 0 on failure. */
static size_t record_chunk(ng_vk_device *device, ng_plan *plan, const slot *slots, size_t count) {
    chunk part = {0};
    if (!ng_vk_check(device, ng_vk_allocate_commands(device, plan->pool, &part.commands),
                     "record commands") ||
        !ng_vk_begin_commands(device, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT, part.commands))
        return 0;
    ng_vk_barrier(part.commands, NG_VK_BETWEEN_ANY);
    size_t taken = 0;
    for (; taken < count; taken++) {
        const ng_vk_step *step = slots[taken].step;
        if (taken && part.cost + step->cost > plan->budget) break;
        if (taken && slots[taken].level != slots[taken - 1].level)
            ng_vk_barrier(part.commands, NG_VK_BETWEEN_SHADERS);
        if (!ng_vk_record_step(device, part.commands, plan->descriptors, step)) return 0;
        part.cost += step->cost;
        part.commits |= commits(plan, step);
    }
    plan->cost += part.cost;
    bool ok = ng_vk_check(device, vkEndCommandBuffer(part.commands), "record commands") &&
              NG_PUSH(plan->chunks, part);
    return ok ? taken : 0;
}

static bool record_chunks(ng_vk_device *device, ng_plan *plan) {
    size_t count = plan->steps.count;
    slot *slots = schedule(plan);
    bool ok =
        slots && ng_vk_create_descriptor_pool(device, NG_MAX(count, 1), &plan->descriptors) &&
        ng_vk_check(device, ng_vk_create_command_pool(device, &plan->pool), "record commands");
    for (size_t done = 0, taken; ok && done < count; done += taken) {
        taken = record_chunk(device, plan, slots + done, count - done);
        ok = taken;
    }
    free(slots);
    return ok;
}

/* The commands must be idle. */
static void discard_commands(ng_vk_device *device, ng_plan *plan) {
    vkDestroyCommandPool(device->handle, plan->pool, NULL);
    vkDestroyDescriptorPool(device->handle, plan->descriptors, NULL);
    plan->pool = VK_NULL_HANDLE;
    plan->descriptors = VK_NULL_HANDLE;
    plan->steps.count = plan->chunks.count = 0;
    plan->cost = 0;
}

static bool record(ng_vk_device *device, ng_plan *plan) {
    if (!ng_vk_wait(device, plan->users)) return false;
    discard_commands(device, plan);
    plan->budget = ng_vk_budget(device);
    bool ok =
        ng_vk_add_fused_steps(device, plan->nodes, plan->count, &plan->scratch, &plan->steps) &&
        ng_vk_find_pipelines(device, &plan->steps) && record_chunks(device, plan);
    if (!ok) discard_commands(device, plan);
    return ok;
}

/* A plan is cut by the speed known at the time, which at first is only a low guess. */
static bool needs_recording(const ng_vk_device *device, const ng_plan *plan) {
    double budget = ng_vk_budget(device);
    if (plan->runners) return false;
    return !plan->pool || (budget > 2 * plan->budget && plan->chunks.count > 1) ||
           (budget < plan->budget / 3 && plan->cost > 3 * budget);
}

ng_plan *ng_vk_plan(ng_vk_device *device, const ng_node *nodes, size_t count, size_t commit) {
    ng_plan *plan = ng_calloc(1, sizeof *plan);
    if (!plan || !NG_PUSH(device->plans, plan)) {
        free(plan);
        return NULL;
    }
    *plan = (ng_plan){.nodes = nodes, .count = count, .commit = NG_MIN(commit, count)};
    if (record(device, plan)) return plan;
    ng_vk_free_plan(device, plan);
    return NULL;
}

static bool keep_going(ng_vk_device *device) {
    ng_unlock(&device->lock);
    bool interrupted = ng_interrupted();
    ng_lock(&device->lock);
    return !interrupted && ng_vk_usable(device);
}

static bool submit_chunks(ng_vk_device *device, ng_plan *plan, size_t times) {
    size_t count = plan->chunks.count, total = count * times;
    bool committed = false;
    for (size_t next = 0; next < total;) {
        if (next && !committed && !keep_going(device)) return false;
        VkCommandBuffer buffers[NG_VK_MAX_PRERECORDED];
        size_t taken = 0;
        double cost = 0;
        for (; next < total && taken < NG_VK_MAX_PRERECORDED; next++) {
            const chunk *part = &plan->chunks.items[next % count];
            if (taken && cost + part->cost > ng_vk_budget(device)) break;
            buffers[taken++] = part->commands;
            cost += part->cost;
            committed |= part->commits;
        }
        bool submitted = ng_vk_submit(device, buffers, taken, cost);
        plan->users = device->queue.submitted;
        if (!submitted) return false;
    }
    return true;
}

static bool profile(ng_vk_device *device, const ng_plan *plan, int times) {
    for (int i = 0; i < times; i++)
        if (!ng_vk_enqueue(device, &plan->steps)) return false;
    return true;
}

bool ng_vk_run(ng_vk_device *device, ng_plan *plan, int times) {
    if (needs_recording(device, plan) && !record(device, plan)) return false;
    if (ng_profiling()) return profile(device, plan, times);
    plan->runners++;
    bool ok = submit_chunks(device, plan, (size_t)NG_MAX(times, 0));
    plan->runners--;
    return ok;
}

void ng_vk_free_plan(ng_vk_device *device, ng_plan *plan) {
    if (device->handle) {
        bool failed_before = ng_failed();
        if (!device->lost && !ng_vk_wait(device, plan->users) && !failed_before) ng_clear_error();
        discard_commands(device, plan);
        if (plan->scratch.handle) ng_vk_free(device, &plan->scratch);
    }
    size_t index = 0;
    while (device->plans.items[index] != plan) index++;
    device->plans.items[index] = device->plans.items[--device->plans.count];
    free(plan->steps.items);
    free(plan->chunks.items);
    free(plan);
}

void ng_vk_abandon_plans(ng_vk_device *device) {
    for (size_t i = 0; i < device->plans.count; i++)
        discard_commands(device, device->plans.items[i]);
}

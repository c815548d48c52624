/* Submission. Eager work collects in a batch until something needs it done. Batches are kept short
 * by the device's measured speed: a watchdog resets a GPU that does not yield for 2 seconds. */
#include <math.h>
#include <stdlib.h>

#include "runtime.h"

#define SUBMISSION_SECONDS 0.1
#define IN_FLIGHT_SECONDS 0.25
#define SHORTEST_TIMED_SECONDS 0.01 /* a shorter submission shows latency more than speed */
#define SPIN_SECONDS 0.005          /* waking from a blocked wait costs tens of microseconds */

/* Until it has been measured, each kind of device is taken to be among the slowest of its kind. */
static const double FIRST_SPEED[] = {
    [NG_DISCRETE] = 1e12, [NG_INTEGRATED] = 1e11, [NG_SOFTWARE] = 2e9};

double ng_vk_budget(const ng_vk_device *device) { return device->queue.speed * SUBMISSION_SECONDS; }

static ng_vk_batch *batch_number(ng_vk_device *device, uint64_t number) {
    return &device->queue.batches[number % NG_VK_BATCHES];
}

/* A timer is a pair of timestamps. There is one for each batch, then one for each profiled step. */

static void start_timer(ng_vk_device *device, VkCommandBuffer commands, uint32_t timer) {
    VkQueryPool pool = device->queue.timestamps;
    vkCmdResetQueryPool(commands, pool, 2 * timer, 2);
    vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool, 2 * timer);
}

static void stop_timer(ng_vk_device *device, VkCommandBuffer commands, uint32_t timer) {
    vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, device->queue.timestamps,
                        2 * timer + 1);
}

static VkResult create_batch(const ng_vk_device *device, ng_vk_batch *batch) {
    const VkFenceCreateInfo fence = {.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    VkResult result = ng_vk_create_command_pool(device, &batch->pool);
    if (result == VK_SUCCESS)
        result = ng_vk_allocate_commands(device, batch->pool, &batch->commands);
    if (result == VK_SUCCESS)
        result = ng_vk_allocate_commands(device, batch->pool, &batch->opening);
    if (result == VK_SUCCESS)
        result = ng_vk_allocate_commands(device, batch->pool, &batch->closing);
    if (result == VK_SUCCESS) result = vkCreateFence(device->handle, &fence, NULL, &batch->fence);
    return result;
}

bool ng_vk_create_queue(ng_vk_device *device) {
    ng_vk_queue *queue = &device->queue;
    vkGetDeviceQueue(device->handle, device->physical.queue_family, 0, &queue->handle);
    queue->speed = FIRST_SPEED[device->base.kind];
    for (ng_vk_batch *batch = queue->batches; batch < queue->batches + NG_VK_BATCHES; batch++)
        if (!ng_vk_check(device, create_batch(device, batch), "make command buffers") ||
            !ng_vk_create_descriptor_pool(device, NG_VK_BATCH_STEPS, &batch->descriptors))
            return false;
    const VkQueryPoolCreateInfo queries = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                           .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                           .queryCount = 2 * (NG_VK_BATCHES + NG_VK_BATCH_STEPS)};
    return ng_vk_check(device,
                       vkCreateQueryPool(device->handle, &queries, NULL, &queue->timestamps),
                       "make timers") &&
           ng_vk_create_block(device, NG_VK_STAGING_MEMORY,
                              (size_t)NG_VK_BATCHES * NG_VK_BATCH_STAGING, &queue->staging);
}

void ng_vk_destroy_queue(ng_vk_device *device) {
    ng_vk_queue *queue = &device->queue;
    for (ng_vk_batch *batch = queue->batches; batch < queue->batches + NG_VK_BATCHES; batch++) {
        vkDestroyCommandPool(device->handle, batch->pool, NULL);
        vkDestroyDescriptorPool(device->handle, batch->descriptors, NULL);
        vkDestroyFence(device->handle, batch->fence, NULL);
    }
    vkDestroyQueryPool(device->handle, queue->timestamps, NULL);
    ng_vk_destroy_block(device, &queue->staging);
    free(queue->unordered.items);
    *queue = (ng_vk_queue){0};
}

/* Once work has been dropped, what is on the device can no longer be trusted. */
static bool check_or_lose(ng_vk_device *device, VkResult result, const char *action) {
    if (result < VK_SUCCESS) {
        device->lost = true;
        /* Nothing waits for it again, and earlier work may still be using what will be freed. */
        (void)vkDeviceWaitIdle(device->handle);
    }
    return ng_vk_check(device, result, action);
}

static double read_timer(const ng_vk_device *device, uint32_t timer) {
    uint64_t ticks[2];
    if (vkGetQueryPoolResults(device->handle, device->queue.timestamps, 2 * timer, 2, sizeof ticks,
                              ticks, sizeof *ticks, VK_QUERY_RESULT_64_BIT) != VK_SUCCESS)
        return 0;
    uint64_t elapsed = (ticks[1] - ticks[0]) & UINT64_MAX >> (64 - device->physical.timestamp_bits);
    return (double)elapsed * device->physical.properties.limits.timestampPeriod * 1e-9;
}

static VkResult wait_for_fence(const ng_vk_device *device, VkFence fence) {
    VkResult result = vkGetFenceStatus(device->handle, fence);
    /* A software device needs the processor itself. */
    if (device->base.kind != NG_SOFTWARE)
        for (double end = ng_seconds() + SPIN_SECONDS;
             result == VK_NOT_READY && ng_seconds() < end;)
            result = vkGetFenceStatus(device->handle, fence);
    while (result == VK_NOT_READY || result == VK_TIMEOUT)
        result = vkWaitForFences(device->handle, 1, &fence, VK_TRUE, UINT64_MAX);
    return result;
}

bool ng_vk_wait(ng_vk_device *device, uint64_t batches) {
    ng_vk_queue *queue = &device->queue;
    for (; queue->finished < batches; queue->finished++) {
        ng_vk_batch *batch = batch_number(device, queue->finished);
        VkResult result = wait_for_fence(device, batch->fence);
        if (result == VK_SUCCESS) result = vkResetFences(device->handle, 1, &batch->fence);
        if (!check_or_lose(device, result, "finish its work")) return false;
        double seconds = batch->timed ? read_timer(device, queue->finished % NG_VK_BATCHES) : 0;
        /* One odd measurement, such as a driver compiling on first use, must not count for much. */
        if (seconds > 0)
            queue->speed = fmin(fmax(batch->cost / seconds, queue->speed / 4), queue->speed * 4);
        batch->cost = 0;
    }
    return true;
}

/* Frees a batch to fill next, and keeps the host from running far ahead of the device. */
static bool throttle(ng_vk_device *device) {
    ng_vk_queue *queue = &device->queue;
    for (;;) {
        double cost = 0;
        for (uint64_t i = queue->finished; i < queue->submitted; i++)
            cost += batch_number(device, i)->cost;
        uint64_t in_flight = queue->submitted - queue->finished;
        if (in_flight < NG_VK_BATCHES && cost <= queue->speed * IN_FLIGHT_SECONDS) return true;
        if (!ng_vk_wait(device, queue->finished + 1)) return false;
    }
}

static ng_vk_batch *begin_batch(ng_vk_device *device) {
    ng_vk_queue *queue = &device->queue;
    ng_vk_batch *batch = batch_number(device, queue->submitted);
    if (batch->begun) return batch;
    VkResult result = vkResetCommandPool(device->handle, batch->pool, 0);
    if (result == VK_SUCCESS && batch->steps)
        result = vkResetDescriptorPool(device->handle, batch->descriptors, 0);
    if (!ng_vk_check(device, result, "record commands") ||
        !ng_vk_begin_commands(device, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT, batch->commands))
        return NULL;
    batch->begun = true;
    batch->opened = false;
    batch->steps = batch->staged_bytes = queue->unordered.count = 0;
    ng_vk_barrier(batch->commands, NG_VK_BETWEEN_ANY);
    return batch;
}

static bool record_timer(ng_vk_device *device, ng_vk_batch *batch) {
    const VkCommandBufferUsageFlags once = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
    uint32_t timer = device->queue.submitted % NG_VK_BATCHES;
    if (!batch->opened) { /* it stays recorded if there is then no memory for the closing */
        if (!ng_vk_begin_commands(device, once, batch->opening)) return false;
        ng_vk_barrier(batch->opening, NG_VK_BETWEEN_ANY);
        start_timer(device, batch->opening, timer);
        if (!check_or_lose(device, vkEndCommandBuffer(batch->opening), "record commands"))
            return false;
        batch->opened = true;
    }
    if (!ng_vk_begin_commands(device, once, batch->closing)) return false;
    stop_timer(device, batch->closing, timer);
    return check_or_lose(device, vkEndCommandBuffer(batch->closing), "record commands");
}

bool ng_vk_submit(ng_vk_device *device, const VkCommandBuffer *prerecorded, size_t count,
                  double cost) {
    ng_vk_queue *queue = &device->queue;
    ng_vk_batch *batch = batch_number(device, queue->submitted);
    if (!batch->begun && !count) return true;
    batch->timed = device->physical.timestamp_bits &&
                   batch->cost + cost >= queue->speed * SHORTEST_TIMED_SECONDS;
    if (batch->timed && !(begin_batch(device) && record_timer(device, batch))) return false;

    VkCommandBuffer buffers[NG_VK_MAX_PRERECORDED + 3];
    VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .pCommandBuffers = buffers};
    if (batch->timed) buffers[info.commandBufferCount++] = batch->opening;
    if (batch->begun) {
        if (!check_or_lose(device, vkEndCommandBuffer(batch->commands), "record commands"))
            return false;
        buffers[info.commandBufferCount++] = batch->commands;
    }
    for (size_t i = 0; i < count; i++) buffers[info.commandBufferCount++] = prerecorded[i];
    if (batch->timed) buffers[info.commandBufferCount++] = batch->closing;
    if (!check_or_lose(device, vkQueueSubmit(queue->handle, 1, &info, batch->fence), "start work"))
        return false;
    batch->begun = false;
    batch->cost += cost;
    queue->submitted++;
    return throttle(device);
}

bool ng_vk_finish(ng_vk_device *device) {
    return ng_vk_submit(device, NULL, 0, 0) && ng_vk_wait(device, device->queue.submitted);
}

ng_vk_batch *ng_vk_batch_with_room(ng_vk_device *device, double cost, size_t staged_bytes) {
    const ng_vk_batch *batch = batch_number(device, device->queue.submitted);
    bool full = batch->steps == NG_VK_BATCH_STEPS || batch->cost + cost > ng_vk_budget(device) ||
                batch->staged_bytes + staged_bytes > NG_VK_BATCH_STAGING;
    if (full && !ng_vk_submit(device, NULL, 0, 0)) return NULL;
    return begin_batch(device);
}

bool ng_vk_order(ng_vk_device *device, const ng_vk_range *ranges, size_t count) {
    ng_vk_queue *queue = &device->queue;
    if (ng_vk_conflict(queue->unordered.items, queue->unordered.count, ranges, count)) {
        ng_vk_barrier(batch_number(device, queue->submitted)->commands, NG_VK_BETWEEN_ANY);
        queue->unordered.count = 0;
    }
    for (size_t i = 0; i < count; i++)
        if (!NG_PUSH(queue->unordered, ranges[i])) return false;
    return true;
}

/* With a timer, the step runs alone. Timer 0 means none, as that one is a batch's. */
static bool enqueue_step(ng_vk_device *device, const ng_vk_step *step, uint32_t timer) {
    ng_vk_range ranges[NG_VK_MAX_BINDINGS];
    int count = ng_vk_step_ranges(step, ranges);
    ng_vk_batch *batch = ng_vk_batch_with_room(device, step->cost, 0);
    if (!batch || !ng_vk_order(device, ranges, (size_t)count)) return false;
    batch->steps++;
    batch->cost += step->cost;
    if (timer) {
        ng_vk_barrier(batch->commands, NG_VK_BETWEEN_ANY);
        start_timer(device, batch->commands, timer);
    }
    bool recorded = ng_vk_record_step(device, batch->commands, batch->descriptors, step);
    if (timer) stop_timer(device, batch->commands, timer);
    return recorded;
}

static bool profile(ng_vk_device *device, const ng_vk_step *steps, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        if (!enqueue_step(device, &steps[i], NG_VK_BATCHES + i)) return false;
    if (!ng_vk_finish(device)) return false;
    for (uint32_t i = 0; i < count; i++)
        if (steps[i].node)
            ng_profile_add(steps[i].node, steps[i].dispatch.shader, steps[i].first,
                           read_timer(device, NG_VK_BATCHES + i));
    return true;
}

bool ng_vk_enqueue(ng_vk_device *device, const ng_vk_steps *steps) {
    bool ok = true;
    if (ng_profiling() && device->physical.timestamp_bits) {
        for (size_t i = 0; ok && i < steps->count; i += NG_VK_BATCH_STEPS)
            ok = profile(device, steps->items + i,
                         (uint32_t)NG_MIN(steps->count - i, NG_VK_BATCH_STEPS));
    } else {
        for (size_t i = 0; ok && i < steps->count; i++)
            ok = enqueue_step(device, &steps->items[i], 0);
    }
    return ok;
}

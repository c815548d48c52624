/* Copies between host and device, through staging memory. A small one joins the open batch. A large
 * one goes in slices, so that the host fills or empties one while the device moves another. */
#include <string.h>

#include "../pool.h"
#include "runtime.h"

#define SLICE_BYTES ((size_t)8 << 20)
#define COPY_GRAIN ((int64_t)128 << 10) /* bytes */
#define MOST_INLINE_BYTES 8192          /* beyond this a copy is quicker */
#define PAGE_BYTES 4096

typedef enum { UPLOAD, DOWNLOAD } direction;

/* Records a copy between a range of `buffer` and staging memory, in the open batch. */
static bool record_copy(ng_vk_device *device, const ng_vk_batch *batch, direction way,
                        const ng_buffer *buffer, size_t offset, VkBuffer staging, size_t staged_at,
                        size_t bytes) {
    size_t begin = buffer->offset + offset;
    const ng_vk_range range = {buffer->handle, begin, begin + bytes, way == UPLOAD};
    if (!ng_vk_order(device, &range, 1)) return false;
    if (way == UPLOAD) {
        vkCmdCopyBuffer(batch->commands, staging, buffer->handle, 1,
                        &(VkBufferCopy){staged_at, begin, bytes});
    } else {
        vkCmdCopyBuffer(batch->commands, buffer->handle, staging, 1,
                        &(VkBufferCopy){begin, staged_at, bytes});
        ng_vk_barrier(batch->commands, NG_VK_BEFORE_HOST);
    }
    return true;
}

/* Records a small copy, and returns the staging memory that it uses. */
static char *copy_in_batch(ng_vk_device *device, direction way, const ng_buffer *buffer,
                           size_t offset, size_t bytes) {
    const ng_vk_queue *queue = &device->queue;
    size_t taken = (size_t)ng_round_up((int64_t)bytes, NG_VK_ALIGNMENT);
    ng_vk_batch *batch = ng_vk_batch_with_room(device, 0, taken);
    if (!batch) return NULL;
    size_t at = (size_t)(batch - queue->batches) * NG_VK_BATCH_STAGING + batch->staged_bytes;
    batch->staged_bytes += taken;
    if (!record_copy(device, batch, way, buffer, offset, queue->staging.buffer, at, bytes))
        return NULL;
    return queue->staging.mapped + at;
}

typedef struct {
    char *to;
    const char *from;
} host_copy;

static void copy_part(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const host_copy *copy = context;
    (void)worker;
    memcpy(copy->to + begin, copy->from + begin, (size_t)(end - begin));
}

static void touch_part(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const host_copy *copy = context;
    (void)worker;
    for (int64_t i = begin; i < end; i += PAGE_BYTES) copy->to[i] = 0;
}

/* One core copies several times slower than the bus does, so this borrows the CPU's threads. */
static bool on_host(ng_task *task, host_copy copy, size_t bytes) {
    ng_caller caller;
    if (!ng_cpu_backend.open(ng_cpu_backend.device(0)) || !ng_worker_enter(&caller)) return false;
    ng_parallel(&caller.worker, task, &copy, (int64_t)bytes, COPY_GRAIN);
    ng_worker_leave(&caller);
    return true;
}

/* The staging memory for slice number `index` of a transfer, once the device is done with it. */
static char *await_slice(ng_vk_device *device, size_t index) {
    ng_vk_block *block = &device->slices[index % NG_VK_SLICES];
    if (!block->mapped && !ng_vk_create_block(device, NG_VK_STAGING_MEMORY, SLICE_BYTES, block))
        return NULL;
    return ng_vk_wait(device, device->slice_users[index % NG_VK_SLICES]) ? block->mapped : NULL;
}

static size_t slice_bytes(size_t index, size_t total) {
    return NG_MIN(SLICE_BYTES, total - index * SLICE_BYTES);
}

static bool submit_slice(ng_vk_device *device, direction way, const ng_buffer *buffer,
                         size_t offset, size_t total, size_t index) {
    const ng_vk_batch *batch = ng_vk_batch_with_room(device, 0, 0);
    if (!batch ||
        !record_copy(device, batch, way, buffer, offset + index * SLICE_BYTES,
                     device->slices[index % NG_VK_SLICES].buffer, 0, slice_bytes(index, total)) ||
        !ng_vk_submit(device, NULL, 0, 0))
        return false;
    device->slice_users[index % NG_VK_SLICES] = device->queue.submitted;
    return true;
}

/* The data travels among the commands, which spares the device a read of host memory. */
static bool write_inline(ng_vk_device *device, const ng_buffer *buffer, size_t offset,
                         const void *data, size_t bytes) {
    size_t begin = buffer->offset + offset;
    const ng_vk_range range = {buffer->handle, begin, begin + bytes, true};
    size_t taken = (size_t)ng_round_up((int64_t)bytes, NG_VK_ALIGNMENT);
    ng_vk_batch *batch = ng_vk_batch_with_room(device, 0, taken);
    if (!batch || !ng_vk_order(device, &range, 1)) return false;
    batch->staged_bytes += taken;
    vkCmdUpdateBuffer(batch->commands, buffer->handle, begin, bytes, data);
    return true;
}

bool ng_vk_write(ng_vk_device *device, ng_buffer *buffer, size_t offset, const void *data,
                 size_t bytes) {
    if (bytes <= MOST_INLINE_BYTES && (offset | bytes) % 4 == 0)
        return write_inline(device, buffer, offset, data, bytes);
    if (bytes <= NG_VK_BATCH_STAGING) {
        char *staging = copy_in_batch(device, UPLOAD, buffer, offset, bytes);
        if (staging) memcpy(staging, data, bytes);
        return staging;
    }
    for (size_t i = 0; i * SLICE_BYTES < bytes; i++) {
        char *staging = await_slice(device, i);
        const host_copy copy = {staging, (const char *)data + i * SLICE_BYTES};
        if (!staging || !on_host(copy_part, copy, slice_bytes(i, bytes)) ||
            !submit_slice(device, UPLOAD, buffer, offset, bytes, i))
            return false;
    }
    return true;
}

bool ng_vk_read(ng_vk_device *device, ng_buffer *buffer, size_t offset, void *data, size_t bytes) {
    if (bytes <= NG_VK_BATCH_STAGING) {
        const char *staging = copy_in_batch(device, DOWNLOAD, buffer, offset, bytes);
        if (!staging || !ng_vk_finish(device)) return false;
        memcpy(data, staging, bytes);
        return true;
    }
    size_t slices = (bytes + SLICE_BYTES - 1) / SLICE_BYTES, asked = 0;
    for (size_t i = 0; i < slices; i++) {
        for (; asked < NG_MIN(slices, i + NG_VK_SLICES); asked++)
            if (!await_slice(device, asked) ||
                !submit_slice(device, DOWNLOAD, buffer, offset, bytes, asked))
                return false;
        /* A fresh array's page faults are taken while the device is still at work. */
        if (i == 0 && !on_host(touch_part, (host_copy){data, NULL}, bytes)) return false;
        const host_copy copy = {(char *)data + i * SLICE_BYTES, await_slice(device, i)};
        if (!copy.from || !on_host(copy_part, copy, slice_bytes(i, bytes))) return false;
    }
    return true;
}

/* A few large buffers are kept for reuse, because the system takes longer to clear fresh pages than
 * an elementwise op takes to fill them. They raise the peak by SLACK at most: beyond that, a
 * request that none of them fits first gives as much back. */
#include "memory.h"

#include <stdatomic.h>

#include "../platform.h"

#define PADDING 256
#define HEADER 64 /* holds the size, and keeps the alignment */
#define SMALLEST_KEPT ((size_t)256 << 10)
#define MOST_KEPT ((size_t)256 << 20)
#define SLACK ((size_t)48 << 20)
#define PLACES 16

static _Atomic(size_t *) kept[PLACES];
static atomic_size_t kept_bytes;

static size_t *take(int place) {
    size_t *block = atomic_exchange(&kept[place], NULL);
    if (block) kept_bytes -= *block;
    return block;
}

/* Frees whatever was there. */
static void put(int place, size_t *block) {
    kept_bytes += *block;
    block = atomic_exchange(&kept[place], block);
    if (block) kept_bytes -= *block;
    ng_aligned_free(block);
}

static void give_back(size_t bytes) {
    for (int place = 0; place < PLACES && bytes; place++) {
        size_t *block = take(place);
        if (block) bytes -= NG_MIN(*block, bytes);
        ng_aligned_free(block);
    }
}

static size_t *reuse(size_t bytes) {
    for (int place = 0; place < PLACES; place++) {
        size_t *block = atomic_load(&kept[place]) ? take(place) : NULL;
        if (block && *block >= bytes && *block - bytes <= bytes / 8) return block;
        if (block) put(place, block);
    }
    size_t total = kept_bytes + bytes;
    if (total > SLACK) give_back(NG_MIN(total - SLACK, bytes));
    return NULL;
}

ng_buffer *ng_cpu_alloc(ng_device *device, size_t bytes) {
    (void)device;
    bytes = (size_t)ng_round_up((int64_t)bytes, PADDING);
    size_t *block = bytes >= SMALLEST_KEPT ? reuse(bytes) : NULL;
    if (!block && (block = ng_aligned_alloc(HEADER + bytes))) *block = bytes;
    return block ? (ng_buffer *)((char *)block + HEADER) : NULL;
}

void ng_cpu_free(ng_device *device, ng_buffer *buffer) {
    (void)device;
    size_t *block = (size_t *)((char *)buffer - HEADER);
    if (*block < SMALLEST_KEPT || *block > MOST_KEPT) {
        ng_aligned_free(block);
        return;
    }
    size_t wanted = kept_bytes + *block;
    if (wanted > MOST_KEPT) give_back(wanted - MOST_KEPT);
    int place = 0;
    while (place < PLACES - 1 && atomic_load(&kept[place])) place++;
    put(place, block);
}

void ng_cpu_trim(void) { give_back(SIZE_MAX); }

/* Device memory. Drivers allow few allocations, so buffers are cut from arenas. A freed range can
 * be handed out again at once, because hazards are tracked by address and not by buffer. */
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

#define SMALLEST_ARENA ((size_t)16 << 20)
#define LARGEST_SHARED_ARENA ((size_t)256 << 20)

typedef struct {
    size_t begin, end;
} span;

struct ng_vk_arena {
    ng_vk_block block;
    NG_LIST(span) used; /* in address order */
};

typedef struct {
    VkMemoryPropertyFlags wanted, unwanted;
} wish;

#define LOCAL VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
#define VISIBLE VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT
#define MAPPABLE (VISIBLE | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)
#define CACHED VK_MEMORY_PROPERTY_HOST_CACHED_BIT
#define ORDINARY (LOCAL | MAPPABLE | CACHED)

/* Best first. Host-visible video memory is scarce or slow, and so is reading uncached memory. */
static const wish WISHES[][3] = {
    [NG_VK_DEVICE_MEMORY] = {{LOCAL, VISIBLE}, {LOCAL, 0}, {0, 0}},
    [NG_VK_STAGING_MEMORY] = {{MAPPABLE | CACHED, 0}, {MAPPABLE, LOCAL}, {MAPPABLE, 0}},
};

static VkResult allocate(ng_vk_device *device, ng_vk_memory_use use,
                         const VkMemoryRequirements *needs, bool addressable,
                         VkDeviceMemory *memory) {
    const VkPhysicalDeviceMemoryProperties *offered = &device->physical.memory;
    const VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                             .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    /* A discrete GPU that spilled to system memory would crawl without saying why. */
    int wishes = use == NG_VK_DEVICE_MEMORY && device->base.kind == NG_DISCRETE ? 2 : 3;
    for (const wish *w = WISHES[use]; w < WISHES[use] + wishes; w++) {
        for (uint32_t i = 0; i < offered->memoryTypeCount; i++) {
            const VkMemoryType *type = &offered->memoryTypes[i];
            if (!(needs->memoryTypeBits >> i & 1) || (type->propertyFlags & ~ORDINARY) ||
                (type->propertyFlags & (w->wanted | w->unwanted)) != w->wanted ||
                needs->size > offered->memoryHeaps[type->heapIndex].size)
                continue;
            const VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                               .pNext = addressable ? &flags : NULL,
                                               .allocationSize = needs->size,
                                               .memoryTypeIndex = i};
            VkResult result = vkAllocateMemory(device->handle, &info, NULL, memory);
            if (result != VK_SUCCESS) *memory = VK_NULL_HANDLE;
            if (result != VK_ERROR_OUT_OF_DEVICE_MEMORY) return result;
        }
    }
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static VkResult create_block(ng_vk_device *device, ng_vk_memory_use use, size_t bytes,
                             ng_vk_block *block) {
    bool addressable = use == NG_VK_DEVICE_MEMORY && device->caps.tier >= NG_VK_MATRIX2;
    const VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = bytes,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                 VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                 (addressable ? VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT : 0)};
    *block = (ng_vk_block){.bytes = bytes};
    VkResult result = vkCreateBuffer(device->handle, &info, NULL, &block->buffer);
    if (result != VK_SUCCESS) {
        *block = (ng_vk_block){0};
        return result;
    }
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device->handle, block->buffer, &needs);
    result = allocate(device, use, &needs, addressable, &block->memory);
    if (result == VK_SUCCESS)
        result = vkBindBufferMemory(device->handle, block->buffer, block->memory, 0);
    if (result == VK_SUCCESS && use == NG_VK_STAGING_MEMORY)
        result = vkMapMemory(device->handle, block->memory, 0, bytes, 0, (void **)&block->mapped);
    if (result != VK_SUCCESS) ng_vk_destroy_block(device, block);
    return result;
}

bool ng_vk_create_block(ng_vk_device *device, ng_vk_memory_use use, size_t bytes,
                        ng_vk_block *block) {
    return ng_vk_check(device, create_block(device, use, bytes, block), "make a working buffer");
}

void ng_vk_destroy_block(ng_vk_device *device, ng_vk_block *block) {
    vkDestroyBuffer(device->handle, block->buffer, NULL);
    vkFreeMemory(device->handle, block->memory, NULL);
    *block = (ng_vk_block){0};
}

static void destroy_arena(ng_vk_device *device, size_t index) {
    ng_vk_arena *arena = device->arenas.items[index];
    device->arenas.items[index] = device->arenas.items[--device->arenas.count];
    device->arena_bytes -= arena->block.bytes;
    ng_vk_destroy_block(device, &arena->block);
    free(arena->used.items);
    free(arena);
}

void ng_vk_destroy_arenas(ng_vk_device *device) {
    while (device->arenas.count) destroy_arena(device, 0);
}

static size_t empty_arena_bytes(const ng_vk_device *device) {
    size_t bytes = 0;
    for (size_t i = 0; i < device->arenas.count; i++)
        if (!device->arenas.items[i]->used.count) bytes += device->arenas.items[i]->block.bytes;
    return bytes;
}

static bool release_empty_arenas(ng_vk_device *device) {
    if (!ng_vk_finish(device)) return false;
    for (size_t i = device->arenas.count; i-- > 0;)
        if (!device->arenas.items[i]->used.count) destroy_arena(device, i);
    return true;
}

/* Some drivers would rather page than refuse, so the heap's size is enforced here. */
static VkResult create_arena_block(ng_vk_device *device, size_t bytes, ng_vk_block *block) {
    if (device->arena_bytes + bytes > device->base.memory) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    return create_block(device, NG_VK_DEVICE_MEMORY, bytes, block);
}

/* Arenas grow with what is in use, and a large buffer gets one of its own size. */
static ng_vk_arena *add_arena(ng_vk_device *device, size_t bytes) {
    size_t shared = NG_MIN(NG_MAX(device->arena_bytes / 4, SMALLEST_ARENA), LARGEST_SHARED_ARENA);
    shared -= shared % NG_VK_ALIGNMENT;
    ng_vk_block block = {0};
    VkResult result = create_arena_block(device, bytes > shared / 2 ? bytes : shared, &block);
    if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY) {
        if (!release_empty_arenas(device)) return NULL;
        result = create_arena_block(device, bytes, &block);
    }
    if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY)
        ng_fail(NG_OUT_OF_MEMORY, "%s cannot hold %zu more bytes: we use %zu of its %zu",
                device->base.name, bytes, device->arena_bytes, device->base.memory);
    if (!ng_vk_check(device, result, "allocate a buffer")) return NULL;

    ng_vk_arena *arena = ng_calloc(1, sizeof *arena);
    if (!arena || !NG_PUSH(device->arenas, arena)) {
        ng_vk_destroy_block(device, &block);
        free(arena);
        return NULL;
    }
    arena->block = block;
    device->arena_bytes += block.bytes;
    return arena;
}

/* The gap before used span number `index` of an arena. */
typedef struct {
    ng_vk_arena *arena;
    size_t index, begin, bytes;
} gap;

static gap tightest_gap(const ng_vk_device *device, size_t bytes) {
    gap best = {.bytes = SIZE_MAX};
    for (size_t a = 0; a < device->arenas.count; a++) {
        ng_vk_arena *arena = device->arenas.items[a];
        for (size_t i = 0; i <= arena->used.count; i++) {
            size_t begin = i ? arena->used.items[i - 1].end : 0;
            size_t end = i < arena->used.count ? arena->used.items[i].begin : arena->block.bytes;
            if (end - begin >= bytes && end - begin < best.bytes)
                best = (gap){arena, i, begin, end - begin};
        }
    }
    return best;
}

ng_buffer *ng_vk_alloc(ng_vk_device *device, size_t bytes) {
    if (bytes > device->base.max_buffer) {
        ng_fail(NG_OUT_OF_MEMORY, "%zu bytes is more than the %zu that one buffer on %s can hold",
                bytes, device->base.max_buffer, device->base.name);
        return NULL;
    }
    bytes = (size_t)ng_round_up((int64_t)NG_MAX(bytes, 1), NG_VK_ALIGNMENT);
    gap place = tightest_gap(device, bytes);
    if (!place.arena) place.arena = add_arena(device, bytes);
    ng_vk_arena *arena = place.arena;
    ng_buffer *buffer = arena ? ng_calloc(1, sizeof *buffer) : NULL;
    if (!buffer || !NG_PUSH(arena->used, (span){0})) {
        free(buffer);
        return NULL;
    }
    span *at = arena->used.items + place.index;
    memmove(at + 1, at, (arena->used.count - 1 - place.index) * sizeof *at);
    *at = (span){place.begin, place.begin + bytes};
    *buffer = (ng_buffer){arena, arena->block.buffer, place.begin, bytes};
    return buffer;
}

void ng_vk_free(ng_vk_device *device, const ng_buffer *buffer) {
    ng_vk_arena *arena = buffer->arena;
    span *at = arena->used.items;
    while (at->begin != buffer->offset) at++;
    span *last = arena->used.items + --arena->used.count;
    memmove(at, at + 1, (size_t)(last - at) * sizeof *at);
    /* Empty arenas are kept for the next round of a loop, up to a share of the device. */
    if (arena->used.count || device->lost || empty_arena_bytes(device) <= device->base.memory / 8)
        return;
    bool failed_before = ng_failed();
    if (!release_empty_arenas(device) && !failed_before) ng_clear_error();
}

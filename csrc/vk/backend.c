/* The Vulkan back end's entry points: the list of devices, locking, fork and exit. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "conv_weights.h"
#include "runtime.h"

#define MAX_DEVICES 32

static ng_mutex list_lock = NG_MUTEX_INIT;
static bool listed, forked;
static VkInstance instance;
static ng_vk_device *devices[MAX_DEVICES];
static int device_count;
static char absence[512];

#define FORKED                                                                                     \
    "Vulkan cannot be used in a process that was forked after its parent used it; start worker "   \
    "processes with the 'spawn' method"

/* The child has none of the driver's threads, and locks may have been held. Nor may it run the
 * driver's exit handlers, which can hang it or take the device away from the parent. */
static void note_fork(void) {
    forked = true;
    ng_skip_exit_handlers();
    (void)snprintf(absence, sizeof absence, FORKED);
}

static bool same_card(const ng_vk_physical *a, const ng_vk_physical *b) {
    return a->driver.driverID != b->driver.driverID &&
           memcmp(a->identity.deviceUUID, b->identity.deviceUUID, VK_UUID_SIZE) == 0;
}

static void add_device(ng_vk_device *device, VkPhysicalDevice handle,
                       const ng_vk_settings *settings) {
    const char *fault = ng_vk_probe(device, handle, settings);
    if (fault) {
        (void)snprintf(absence, sizeof absence, "%s is left out: %s", device->base.name, fault);
        return;
    }
    int index = 0;
    while (index < device_count && !same_card(&devices[index]->physical, &device->physical))
        index++;
    if (index < device_count && !ng_vk_preferred_driver(&device->physical)) return;
    devices[index] = device;
    device_count = NG_MAX(device_count, index + 1);
    device->base.backend = &ng_vulkan_backend;
    (void)snprintf(device->base.id, sizeof device->base.id, "vulkan:%d", (uint8_t)index);
    ng_mutex_init(&device->lock);
}

/* This happens only once, so it allocates nothing: a failure would hide a GPU for good. */
static void find_devices(void) {
    static ng_vk_device found[MAX_DEVICES];
    ng_vk_settings settings;
    instance = ng_vk_create_instance(&settings, absence, sizeof absence);
    if (!instance) return;
    ng_after_fork(note_fork);
    VkPhysicalDevice handles[MAX_DEVICES];
    uint32_t count = MAX_DEVICES;
    VkResult result = vkEnumeratePhysicalDevices(instance, &count, handles);
    if (result < 0) {
        (void)snprintf(absence, sizeof absence, "no Vulkan driver found a GPU (VkResult %d)",
                       result);
        return;
    }
    for (uint32_t i = 0; i < count; i++) add_device(&found[i], handles[i], &settings);

    bool any_gpu = false;
    for (int i = 0; i < device_count; i++) any_gpu |= devices[i]->base.kind != NG_SOFTWARE;
    if (!any_gpu && !*absence)
        (void)snprintf(absence, sizeof absence, "no Vulkan driver found a GPU");
}

static void list_once(void) {
    if (forked) return;
    ng_lock(&list_lock);
    if (!listed) find_devices();
    listed = true;
    ng_unlock(&list_lock);
}

static ng_device *device_number(int index) {
    list_once();
    return !forked && index >= 0 && index < device_count ? &devices[index]->base : NULL;
}

static const char *explain_absence(void) {
    list_once();
    return absence;
}

static bool open_device(ng_device *base) {
    ng_vk_device *device = (ng_vk_device *)base;
    if (forked) return ng_fail(NG_DEVICE_ERROR, FORKED);
    ng_lock(&device->lock);
    bool fresh = !device->handle && !device->lost && instance;
    bool ok = fresh ? ng_vk_open(device) : ng_vk_usable(device);
    if (fresh && !ok && ng_failed() == NG_DEVICE_ERROR && !base->broken) {
        (void)snprintf(absence, sizeof absence, "%.500s", ng_error_message());
        base->broken = true;
    }
    ng_unlock(&device->lock);
    return ok && ng_vk_check_validation();
}

/* Locks the device, or returns NULL if it cannot be used. */
static ng_vk_device *enter(ng_device *base) {
    ng_vk_device *device = (ng_vk_device *)base;
    if (forked) {
        ng_fail(NG_DEVICE_ERROR, FORKED);
        return NULL;
    }
    ng_lock(&device->lock);
    if (ng_vk_usable(device)) return device;
    ng_unlock(&device->lock);
    return NULL;
}

static bool leave(ng_vk_device *device, bool ok) {
    ng_unlock(&device->lock);
    return ok && ng_vk_check_validation();
}

static ng_buffer *alloc_buffer(ng_device *base, size_t bytes) {
    ng_vk_device *device = enter(base);
    if (!device) return NULL;
    ng_buffer *buffer = ng_vk_alloc(device, bytes);
    ng_unlock(&device->lock);
    return buffer;
}

static void free_buffer(ng_device *base, ng_buffer *buffer) {
    ng_vk_device *device = (ng_vk_device *)base;
    if (forked || !buffer) return;
    ng_lock(&device->lock);
    if (device->handle) ng_vk_free(device, buffer);
    ng_unlock(&device->lock);
    free(buffer);
}

static bool write_buffer(ng_device *base, ng_buffer *buffer, size_t offset, const void *data,
                         size_t bytes) {
    ng_vk_device *device = enter(base);
    return device && leave(device, !bytes || ng_vk_write(device, buffer, offset, data, bytes));
}

static bool read_buffer(ng_device *base, ng_buffer *buffer, size_t offset, void *data,
                        size_t bytes) {
    ng_vk_device *device = enter(base);
    return device && leave(device, !bytes || ng_vk_read(device, buffer, offset, data, bytes));
}

static bool synchronize(ng_device *base) {
    ng_vk_device *device = enter(base);
    return device && leave(device, ng_vk_finish(device));
}

static size_t scratch_bytes(ng_device *base, const ng_node *node) {
    ng_vk_lowering lowering = {.caps = &((ng_vk_device *)base)->caps, .node = node};
    bool lowered = ng_vk_lower(&lowering);
    free(lowering.dispatches.items);
    return lowered ? lowering.scratch_bytes : 0;
}

static size_t pack_conv(ng_device *base, const ng_conv_params *params, const ng_conv_layer *layers,
                        void *packed) {
    return ng_vk_pack_conv(&((ng_vk_device *)base)->caps, params, layers, packed);
}

static bool execute(ng_device *base, const ng_node *node) {
    ng_vk_device *device = enter(base);
    if (!device) return false;
    ng_vk_steps steps = {0};
    bool ok = ng_vk_add_steps(device, node, &steps) && ng_vk_find_pipelines(device, &steps) &&
              ng_vk_enqueue(device, &steps);
    free(steps.items);
    return leave(device, ok);
}

static ng_plan *make_plan(ng_device *base, const ng_node *nodes, size_t count, size_t commit) {
    ng_vk_device *device = enter(base);
    if (!device) return NULL;
    ng_plan *plan = ng_vk_plan(device, nodes, count, commit);
    ng_unlock(&device->lock);
    return plan;
}

static bool run_plan(ng_device *base, ng_plan *plan, int times) {
    ng_vk_device *device = enter(base);
    return device && leave(device, ng_vk_run(device, plan, times));
}

static void free_plan(ng_device *base, ng_plan *plan) {
    ng_vk_device *device = (ng_vk_device *)base;
    if (forked || !plan) return;
    ng_lock(&device->lock);
    ng_vk_free_plan(device, plan);
    ng_unlock(&device->lock);
}

/* From an exit hook, because some drivers crash if this is left to static destructors. */
static void shut_down(void) {
    if (forked) return;
    ng_lock(&list_lock);
    listed = true;
    for (int i = 0; i < device_count; i++) {
        ng_lock(&devices[i]->lock);
        ng_vk_close(devices[i]);
    }
    if (instance) ng_vk_destroy_instance(instance);
    instance = VK_NULL_HANDLE;
    for (int i = 0; i < device_count; i++) ng_unlock(&devices[i]->lock);
    ng_unlock(&list_lock);
}

const ng_backend ng_vulkan_backend = {
    .device = device_number,
    .absence = explain_absence,
    .open = open_device,
    .alloc = alloc_buffer,
    .free = free_buffer,
    .write = write_buffer,
    .read = read_buffer,
    .synchronize = synchronize,
    .scratch = scratch_bytes,
    .pack_conv = pack_conv,
    .execute = execute,
    .plan = make_plan,
    .run = run_plan,
    .free_plan = free_plan,
    .shutdown = shut_down,
};

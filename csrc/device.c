#include "device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ng_device *ng_device_at(int index) {
    return index == 0 ? ng_cpu_backend.device(0) : ng_vulkan_backend.device(index - 1);
}

/* One that works, then the most preferred kind, then the most memory. */
static bool is_better(const ng_device *a, const ng_device *b) {
    if (a->broken != b->broken) return b->broken;
    return a->kind != b->kind ? a->kind < b->kind : a->memory > b->memory;
}

static ng_device *best_from(int first) {
    ng_device *best = NULL, *device;
    for (int i = first; (device = ng_device_at(i)); i++)
        if (!best || is_better(device, best)) best = device;
    return best;
}

static ng_device *find(const char *name) {
    if (!name) return best_from(0);
    if (strcmp(name, "vulkan") == 0) return best_from(1);
    ng_device *device;
    for (int i = 0; (device = ng_device_at(i)); i++)
        if (strcmp(device->id, name) == 0) break;
    return device;
}

static void fail_to_find(const char *name) {
    if (strncmp(name, "vulkan", strlen("vulkan")) == 0 && !ng_device_at(1)) {
        ng_fail(NG_DEVICE_ERROR, "there is no device '%s': %s", name, ng_gpu_absence());
        return;
    }
    char known[256] = "";
    ng_device *device;
    for (int i = 0; (device = ng_device_at(i)); i++) {
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s'%s'", i ? ", " : "", device->id);
    }
    ng_fail(NG_VALUE_ERROR, "there is no device '%s'; this machine has %s", name, known);
}

ng_device *ng_device_open(const char *name) {
    const char *preferred = name ? NULL : getenv("NANOGPT_DEVICE");
    if (preferred && *preferred) name = preferred;
    for (ng_device *device; (device = find(name)); ng_clear_error()) {
        if (device->backend->open(device)) return device;
        if (find(name) == device) return NULL; /* or else it proved broken, and there is another */
    }
    fail_to_find(name ? name : "");
    return NULL;
}

const char *ng_gpu_absence(void) { return ng_vulkan_backend.absence(); }

void ng_devices_shutdown(void) {
    ng_vulkan_backend.shutdown();
    ng_cpu_backend.shutdown();
}

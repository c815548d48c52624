/* Stands in for the Vulkan loader named by REAL_LOADER. Once LOSE_DEVICE is set, each submission
 * reports that the device is lost. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define DEVICE_LOST (-4)

static int (*real_submit)(void *, unsigned, const void *, void *);

static int submit(void *queue, unsigned count, const void *submissions, void *fence) {
    return getenv("LOSE_DEVICE") ? DEVICE_LOST : real_submit(queue, count, submissions, fence);
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
    void *(*find)(void *, const char *) = dlsym(dlopen(getenv("REAL_LOADER"), RTLD_NOW), __func__);
    if (strcmp(name, "vkQueueSubmit") != 0) return find(instance, name);
    real_submit = find(instance, name);
    return submit;
}

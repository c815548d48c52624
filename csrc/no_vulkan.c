/* Lists no devices in a build without csrc/vk/backend.c. */
#include "backend.h"

static ng_device *device(int index) { return (void)index, NULL; }
static const char *absence(void) { return "this build has no Vulkan back end"; }
static void shutdown(void) {}

__attribute__((weak))
const ng_backend ng_vulkan_backend = {.device = device, .absence = absence, .shutdown = shutdown};

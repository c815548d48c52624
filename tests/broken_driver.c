/* Stands in for the Vulkan loader named by REAL_LOADER, with a driver that runs no kernel. If FAULT
 * is "crash NAME" or "hang NAME", the command of that name does so. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int do_nothing(void) { return 0; }
static int crash(void) { abort(); }
static int hang(void) { return pause(); }

void *vkGetInstanceProcAddr(void *instance, const char *name) {
    const char *fault = getenv("FAULT"), *command = strchr(fault, ' ');
    if (command && strcmp(name, command + 1) == 0) return *fault == 'c' ? crash : hang;
    if (strstr(name, "CreateComputePipelines") || strstr(name, "CmdBindPipeline") ||
        strstr(name, "CmdDispatch"))
        return do_nothing;
    void *(*find)(void *, const char *) = dlsym(dlopen(getenv("REAL_LOADER"), RTLD_NOW), __func__);
    return find(instance, name);
}

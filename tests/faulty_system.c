/* Comes between the extension and the system, to count what it allocates and to make that fail.
 *
 * `attach` rewrites the extension's table of imported functions, so no other library's calls come
 * here. Vulkan's commands are wrapped as the extension looks them up. For 64-bit Linux. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define OUT_OF_DEVICE_MEMORY (-2)
#define DISCRETE_GPU 2
#define LARGE (256 << 10) /* the CPU back end keeps a few such blocks for reuse */

/* For the tests to read. */
atomic_long small_blocks, large_blocks, large_bytes, device_objects, failures;
/* For them to set. */
long armed;         /* whether the next allocation that has never failed is to fail */
long lasting;       /* whether all the rest of an attempt's then fail too */
long most_alike;    /* how many calls of a Vulkan command from one place are to fail */
long step;          /* which call of a job is being attempted */
long no_loader;     /* whether opening a library fails */
long pose_as_gpu;   /* whether a software device claims to be a discrete GPU */
long broken_result; /* what the command of this name returns */
char broken_name[64];

/* Allocations of one size from one place. The first `failed` of them in an attempt have failed. */
static struct {
    uint64_t key;
    long attempt, seen, failed;
} kinds[1 << 14];
static long attempt, exhausted;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void begin_attempt(void) { attempt++, armed = 1; }
void end_attempt(void) { armed = exhausted = 0; }
void forget_failures(void) { memset(kinds, 0, sizeof kinds); }

/* A plain countdown would skip an allocation whenever an earlier one has gone into a cache. */
static bool fails(const void *place, uint64_t size) {
    if (!armed) return exhausted;
    uint64_t key = ((uintptr_t)place * 1000003 + size) * 1009 + (uint64_t)step;
    pthread_mutex_lock(&lock);
    size_t i = key * 0x9E3779B97F4A7C15U >> 50;
    while (kinds[i].key && kinds[i].key != key) i = (i + 1) % COUNT(kinds);
    if (kinds[i].attempt != attempt) kinds[i].seen = 0;
    kinds[i].key = key, kinds[i].attempt = attempt;
    bool fail =
        armed && ++kinds[i].seen > kinds[i].failed && (size || kinds[i].failed < most_alike);
    if (fail) {
        kinds[i].failed++;
        failures++;
        armed = 0;
        exhausted = lasting;
    }
    pthread_mutex_unlock(&lock);
    return fail;
}

#define FAILS(size) fails(__builtin_return_address(0), size)

static void *counted(void *memory, int sign) {
    long size = (long)malloc_usable_size(memory);
    if (size >= LARGE) {
        large_blocks += sign;
        large_bytes += sign * size;
    } else if (memory) {
        small_blocks += sign;
    }
    return memory;
}

static void *our_malloc(size_t size) { return FAILS(size) ? NULL : counted(malloc(size), 1); }
static void our_free(void *memory) { free(counted(memory, -1)); }

static void *our_calloc(size_t count, size_t size) {
    return FAILS(size) ? NULL : counted(calloc(count, size), 1);
}

static void *our_realloc(void *memory, size_t size) {
    return FAILS(size) ? NULL : counted(realloc(counted(memory, -1), size), 1);
}

static int our_posix_memalign(void **memory, size_t alignment, size_t size) {
    int error = FAILS(size) ? ENOMEM : posix_memalign(memory, alignment, size);
    if (!error) counted(*memory, 1);
    return error;
}

/* Each command's name, whether it may run out of memory, and how many objects it makes. */
#define COMMANDS(X)                                                                                \
    X(vkCreateInstance, 0, 0)                                                                      \
    X(vkEnumeratePhysicalDevices, 0, 0)                                                            \
    X(vkEnumerateDeviceExtensionProperties, 0, 0)                                                  \
    X(vkGetPhysicalDeviceProperties, 0, 0)                                                         \
    X(vkQueueSubmit, 0, 0)                                                                         \
    X(vkGetFenceStatus, 0, 0)                                                                      \
    X(vkCreateDevice, 1, 0)                                                                        \
    X(vkBindBufferMemory, 1, 0)                                                                    \
    X(vkMapMemory, 1, 0)                                                                           \
    X(vkAllocateCommandBuffers, 1, 0)                                                              \
    X(vkAllocateDescriptorSets, 1, 0)                                                              \
    X(vkBeginCommandBuffer, 1, 0)                                                                  \
    X(vkResetCommandPool, 1, 0)                                                                    \
    X(vkAllocateMemory, 1, 1)                                                                      \
    X(vkFreeMemory, 0, -1)                                                                         \
    X(vkCreateComputePipelines, 1, 1)                                                              \
    X(vkDestroyPipeline, 0, -1)                                                                    \
    OBJECT(X, Buffer)                                                                              \
    OBJECT(X, CommandPool)                                                                         \
    OBJECT(X, DescriptorPool)                                                                      \
    OBJECT(X, DescriptorSetLayout)                                                                 \
    OBJECT(X, Fence)                                                                               \
    OBJECT(X, PipelineLayout)                                                                      \
    OBJECT(X, QueryPool)                                                                           \
    OBJECT(X, ShaderModule)
#define OBJECT(X, type) X(vkCreate##type, 1, 1) X(vkDestroy##type, 0, -1)

/* None has more than six arguments, and all are passed as pointers are. */
typedef int command(void *, void *, void *, void *, void *, void *);

static void note_success(const char *name, int objects, void *second) {
    if (objects > 0 || second) device_objects += objects;
    if (pose_as_gpu && strcmp(name, "vkGetPhysicalDeviceProperties") == 0)
        ((uint32_t *)second)[4] = DISCRETE_GPU;
}

#define WRAP(name, allocates, objects)                                                             \
    static command *real_##name;                                                                   \
    static int our_##name(void *a, void *b, void *c, void *d, void *e, void *f) {                  \
        if (strcmp(broken_name, #name) == 0) return (int)broken_result;                            \
        if (allocates && FAILS(0)) return OUT_OF_DEVICE_MEMORY;                                    \
        int result = real_##name(a, b, c, d, e, f);                                                \
        if (!allocates || result == 0) note_success(#name, objects, b);                            \
        return result;                                                                             \
    }
COMMANDS(WRAP)

static void *(*real_find)(void *, const char *);

static void *our_find(void *instance, const char *wanted) {
    void *found = real_find(instance, wanted);
#define SUBSTITUTE(name, ...)                                                                      \
    if (found && strcmp(wanted, #name) == 0) return real_##name = found, our_##name;
    COMMANDS(SUBSTITUTE)
    return found;
}

static void *our_dlopen(const char *name, int flags) {
    return no_loader ? NULL : dlopen(name, flags);
}

static void *our_dlsym(void *library, const char *name) {
    void *found = dlsym(library, name);
    if (!found || strcmp(name, "vkGetInstanceProcAddr") != 0) return found;
    real_find = found;
    return our_find;
}

static const struct {
    const char *name;
    void *ours;
} IMPORTS[] = {
    {"malloc", our_malloc}, {"calloc", our_calloc}, {"realloc", our_realloc},
    {"free", our_free},     {"dlopen", our_dlopen}, {"posix_memalign", our_posix_memalign},
    {"dlsym", our_dlsym},
};

static uintptr_t dynamic_entry(const struct link_map *library, int tag) {
    for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_ptr;
    return 0;
}

static void redirect(const struct link_map *library, int table_tag, int size_tag) {
    const ElfW(Sym) *symbols = (void *)dynamic_entry(library, DT_SYMTAB);
    const char *names = (void *)dynamic_entry(library, DT_STRTAB);
    const ElfW(Rela) *table = (void *)dynamic_entry(library, table_tag);
    for (size_t i = 0; i < dynamic_entry(library, size_tag) / sizeof *table; i++) {
        const char *name = names + symbols[ELF64_R_SYM(table[i].r_info)].st_name;
        uintptr_t slot = library->l_addr + table[i].r_offset, page = (uintptr_t)getpagesize();
        for (size_t j = 0; j < COUNT(IMPORTS); j++) {
            if (strcmp(name, IMPORTS[j].name) != 0) continue;
            mprotect((void *)(slot - slot % page), page, PROT_READ | PROT_WRITE);
            *(void **)slot = IMPORTS[j].ours;
        }
    }
}

void attach(const char *extension) {
    struct link_map *library;
    dlinfo(dlopen(extension, RTLD_NOW), RTLD_DI_LINKMAP, &library);
    redirect(library, DT_JMPREL, DT_PLTRELSZ);
    redirect(library, DT_RELA, DT_RELASZ);
}

__attribute__((destructor)) static void check_that_devices_closed(void) {
    if (device_objects) fprintf(stderr, "%ld Vulkan objects are left\n", (long)device_objects);
}

/* All else that the process has from malloc, with Python's, NumPy's and the driver's. */
long process_bytes(void) {
    struct mallinfo2 use = mallinfo2();
    return (long)(use.uordblks + use.hblkhd) - large_bytes;
}

#include "processor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "platform.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>

void ng_processor_name(char *name, size_t size) {
    unsigned words[13] = {0};
    for (size_t i = 0; i < 3; i++) {
        unsigned *part = words + 4 * i;
        __get_cpuid(0x80000002 + i, part, part + 1, part + 2, part + 3);
    }
    const char *brand = (const char *)words + strspn((const char *)words, " ");
    int length = (int)strlen(brand);
    while (length && brand[length - 1] == ' ') length--;
    snprintf(name, size, "%.*s", length, brand);
}

void ng_set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }

uint64_t ng_flush_denormals(void) {
    const unsigned denormals_are_zero = 0x40;
    unsigned mode = _mm_getcsr();
    _mm_setcsr((mode & _MM_EXCEPT_MASK) | _MM_MASK_MASK | _MM_FLUSH_ZERO_ON | denormals_are_zero);
    return mode;
}

#elif defined(__aarch64__)

void ng_processor_name(char *name, size_t size) { snprintf(name, size, "ARM64 processor"); }

void ng_set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }

uint64_t ng_flush_denormals(void) {
    const uint64_t flush_to_zero = 1 << 24;
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    ng_set_float_mode(flush_to_zero);
    return mode;
}

#else

void ng_processor_name(char *name, size_t size) { snprintf(name, size, "processor"); }
void ng_set_float_mode(uint64_t mode) { (void)mode; }
uint64_t ng_flush_denormals(void) { return 0; }

#endif

#ifdef __linux__

/* Number `index` on a file's first line, or 0 if there is none. */
static long read_number(const char *path, int index) {
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    char line[64], *at = fgets(line, sizeof line, file);
    fclose(file);
    long number = 0;
    for (int i = 0; at && i <= index; i++) number = strtol(at, &at, 10);
    return number;
}

int ng_usable_processors(void) {
    /* A container sees its own control group at the root, in version 2 or version 1. */
    long quota = read_number("/sys/fs/cgroup/cpu.max", 0);
    long period = read_number("/sys/fs/cgroup/cpu.max", 1);
    if (quota <= 0) {
        quota = read_number("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", 0);
        period = read_number("/sys/fs/cgroup/cpu/cpu.cfs_period_us", 0);
    }
    int allowed = ng_processor_count();
    return quota > 0 && period > 0 ? (int)NG_MIN(allowed, ng_ceil_div(quota, period)) : allowed;
}

size_t ng_usable_memory(void) {
    long limit = read_number("/sys/fs/cgroup/memory.max", 0);
    if (limit <= 0) limit = read_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", 0);
    size_t physical = ng_physical_memory();
    return limit > 0 ? NG_MIN(physical, (size_t)limit) : physical;
}

#else

int ng_usable_processors(void) { return ng_processor_count(); }
size_t ng_usable_memory(void) { return ng_physical_memory(); }

#endif

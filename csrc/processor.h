/* Facts about the processor, and its few instructions that are not arithmetic. */
#ifndef NG_PROCESSOR_H
#define NG_PROCESSOR_H

#include "base.h"

/* As its maker calls it. */
void ng_processor_name(char *name, size_t size);
/* Processors that the affinity mask and the control group's quota leave to this process. */
int ng_usable_processors(void);
/* Bytes of memory, within the control group's limit. */
size_t ng_usable_memory(void);

/* Gives this thread round-to-nearest arithmetic that treats denormals, which can be a hundred times
 * slower, as zero. Returns the mode to go back to. */
uint64_t ng_flush_denormals(void);
void ng_set_float_mode(uint64_t mode);

static inline void ng_spin_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

#endif

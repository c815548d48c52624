/* The CPU's buffers. */
#ifndef NG_CPU_MEMORY_H
#define NG_CPU_MEMORY_H

#include "../backend.h"

ng_buffer *ng_cpu_alloc(ng_device *device, size_t bytes);
void ng_cpu_free(ng_device *device, ng_buffer *buffer);
/* Gives the kept buffers back to the system. */
void ng_cpu_trim(void);

#endif

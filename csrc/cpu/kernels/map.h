/* What the two files of NG_OP_MAP share. */
#ifndef NG_CPU_MAP_H
#define NG_CPU_MAP_H

#include "kernels.h"

/* Any step but a constant, on `count` elements. Arguments that it lacks repeat the first. The
 * type may also be u8, for a comparison or a step on two integers. */
void TIERED(map_step)(ng_map_step step, void *out, const void *const in[3], int64_t count);

#endif

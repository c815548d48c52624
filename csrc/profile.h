/* Totals of the kernel times that back ends report. */
#ifndef NG_PROFILE_H
#define NG_PROFILE_H

#include "backend.h"

typedef struct {
    char kernel[48], shape[48];
    int64_t calls;
    double seconds, flops, bytes;
} ng_profile_row;

void ng_profile_enable(bool on);
/* Hands over the rows gathered so far, for free(), and starts afresh. */
ng_profile_row *ng_profile_take(size_t *count);

#endif

/* Largest first, each at the lowest offset that is free for its whole life. */
#include "planner.h"

#include <stdlib.h>
#include <string.h>

static size_t end_of(const ng_lifetime *value) {
    return value->offset + (size_t)ng_round_up((int64_t)value->bytes, NG_PLAN_ALIGNMENT);
}

static int largest_first(const void *left, const void *right) {
    const ng_lifetime *a = *(ng_lifetime *const *)left, *b = *(ng_lifetime *const *)right;
    if (a->bytes != b->bytes) return a->bytes > b->bytes ? -1 : 1;
    return (a > b) - (a < b);
}

/* `placed` is in order of offset. */
static void place(ng_lifetime *value, ng_lifetime *const *placed, size_t count, size_t limit) {
    value->offset = 0;
    for (size_t i = 0; i < count && placed[i]->offset < end_of(value); i++) {
        if (placed[i]->last < value->first || placed[i]->first > value->last) continue;
        value->offset = NG_MAX(value->offset, end_of(placed[i]));
        size_t room = limit - value->offset % limit;
        if (value->bytes > room) value->offset += room;
    }
}

bool ng_plan_memory(ng_lifetime *values, size_t count, size_t arena_limit) {
    ng_lifetime **order = (ng_lifetime **)ng_calloc(count, sizeof *order);
    if (!order) return false;
    for (size_t i = 0; i < count; i++) order[i] = &values[i];
    qsort((void *)order, count, sizeof *order, largest_first);
    for (size_t done = 0; done < count && order[done]->bytes; done++) {
        ng_lifetime *value = order[done];
        place(value, order, done, arena_limit);
        size_t at = done;
        for (; at > 0 && order[at - 1]->offset > value->offset; at--) order[at] = order[at - 1];
        order[at] = value;
    }
    free((void *)order);
    return true;
}

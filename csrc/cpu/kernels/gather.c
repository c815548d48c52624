/* NG_OP_GATHER and NG_OP_SCATTER, in runs along the last axis, or along m if inner is 1. A task of
 * a gather owns a range of the values. One of a scatter owns a range of the table's rows in one
 * slab, and goes through the indices in order. */
#include "folds.h"
#include "kernels.h"

#define WIDE_ROW 16 /* long enough to be worth a branch on whether it is this task's */
#define GATHER (-1) /* in the place of a scatter's function */

/* Element i of a run is values[i steps[2]], and its partner is table[i steps[0] + p row_step], with
 * p from index[i steps[1]]. Only p from `low` to before `high` count. */
typedef struct {
    void *table, *values;
    const void *index;
    int64_t count, steps[3], row_step, n, low, high;
    bool long_index;
} run;

INLINE int64_t position(const run *r, bool long_index, int64_t i) {
    int64_t at = i * r->steps[1];
    int64_t p = long_index ? ((const int64_t *)r->index)[at] : ((const int32_t *)r->index)[at];
    return p < 0 ? p + r->n : p;
}

INLINE bool is_owned(const run *r, int64_t p) { return (p >= r->low) & (p < r->high); }

// NOLINTBEGIN(bugprone-macro-parentheses,misc-redundant-expression): types are arguments
#define RUNS(name, type, ring)                                                                     \
    INLINE void name##_pair(int function, type *cell, type *value) {                               \
        if (function == GATHER)                                                                    \
            *value = *cell;                                                                        \
        else                                                                                       \
            *cell = function == NG_REDUCE_LAST ? *value                                            \
                                               : COMBINED(function, type, ring, *cell, *value);    \
    }                                                                                              \
    INLINE void name##_each(int function, bool long_index, run r) {                                \
        type *table = r.table, *values = r.values;                                                 \
        for (int64_t i = 0; i < r.count; i++) {                                                    \
            int64_t p = position(&r, long_index, i);                                               \
            if (function == GATHER) p = (uint64_t)p < (uint64_t)r.n ? p : 0;                       \
            if (function == GATHER || is_owned(&r, p))                                             \
                name##_pair(function, table + i * r.steps[0] + p * r.row_step,                     \
                            values + i * r.steps[2]);                                              \
        }                                                                                          \
    }                                                                                              \
    INLINE void name(int function, const run *r) {                                                 \
        if (r->steps[1] || r->steps[0] != 1 || r->steps[2] != 1) {                                 \
            SPECIALISE(long_index, r->long_index, true, name##_each(function, long_index, *r))     \
            SPECIALISE(long_index, r->long_index, false, name##_each(function, long_index, *r))    \
            return;                                                                                \
        }                                                                                          \
        int64_t p = position(r, r->long_index, 0), count = r->count;                               \
        if (!is_owned(r, p) && function != GATHER) return;                                         \
        type *restrict row = (type *)r->table + (is_owned(r, p) ? p * r->row_step : 0);            \
        type *restrict values = r->values;                                                         \
        for (int64_t i = 0; i < count; i++) name##_pair(function, row + i, values + i);            \
    }
RUNS(run_8, uint8_t, uint8_t)
RUNS(run_16, uint16_t, uint16_t)
RUNS(run_32, int32_t, uint32_t)
RUNS(run_64, int64_t, uint64_t)
RUNS(run_floats, float, float)
// NOLINTEND(bugprone-macro-parentheses,misc-redundant-expression)

INLINE void move_bits(int function, ng_dtype dtype, const run *r) {
    switch (ng_dtype_size(dtype)) {
    case 1: run_8(function, r); break;
    case 2: run_16(function, r); break;
    case 4: run_32(function, r); break;
    default: run_64(function, r);
    }
}

INLINE void combine_numbers(int function, ng_dtype dtype, const run *r) {
    switch (dtype) {
    case NG_F32: run_floats(function, r); break;
    case NG_I32: run_32(function, r); break;
    default: run_64(function, r);
    }
}

INLINE void *element_of(const ng_node *node, int which, const ng_walk *walk, int64_t i, int64_t j,
                        int64_t k) {
    int64_t at = walk->start + i * walk->strides[0] + j * walk->strides[1] + k * walk->strides[2];
    return (void *)element_at(operand(node, which), dtype_of(node, which), at);
}

/* Values `begin` to before `end` of a slab, counted row by row, for the table's rows from `low`. */
INLINE void in_runs(int function, const ng_node *node, int64_t slab, int64_t begin, int64_t end,
                    int64_t low, int64_t high) {
    const ng_index_params *p = &node->index;
    ng_dtype dtype = dtype_of(node, NG_INDEX_TABLE);
    int axis = p->inner == 1 ? 1 : 2;
    run r = {.steps = {axis == 2 ? p->table.strides[2] : 0, p->index.strides[axis],
                       p->values.strides[axis]},
             .row_step = p->table.strides[1],
             .n = p->n,
             .low = low,
             .high = high,
             .long_index = dtype_of(node, NG_INDEX_INDEX) == NG_I64};
    for (int64_t j = begin / p->inner, k = begin % p->inner; begin < end; j++, k = 0) {
        r.count = axis == 1 ? end - begin : NG_MIN(end - begin, p->inner - k);
        r.table = element_of(node, NG_INDEX_TABLE, &p->table, slab, 0, k);
        r.index = element_of(node, NG_INDEX_INDEX, &p->index, slab, j, k);
        r.values = element_of(node, NG_INDEX_VALUES, &p->values, slab, j, k);
        if (function == GATHER || function == NG_REDUCE_LAST)
            move_bits(function, dtype, &r);
        else
            combine_numbers(function, dtype, &r);
        begin += r.count;
    }
}

static void gather_items(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    int64_t size = node->index.m * node->index.inner;
    for (int64_t slab = begin / size; slab * size < end; slab++)
        in_runs(GATHER, node, slab, NG_MAX(begin - slab * size, 0), NG_MIN(end - slab * size, size),
                0, node->index.n);
}

void TIERED(gather)(const ng_node *node, ng_worker *caller) {
    const ng_index_params *p = &node->index;
    ng_parallel(caller, gather_items, node, p->outer * p->m * p->inner, ng_grain(1));
}

/* Of each slab's rows. */
static int64_t shares(const ng_index_params *p) {
    bool worth = !p->index.strides[2] && p->inner >= WIDE_ROW && p->m * p->inner > ng_grain(1);
    return worth ? ng_ceil_div(ng_pool_size(), p->outer) : 1;
}

static void scatter_items(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_index_params *p = &node->index;
    for (int64_t item = begin, count = shares(p); item < end; item++) {
        int64_t slab = item / count, share = item % count, size = p->m * p->inner;
        int64_t low = p->n * share / count, high = p->n * (share + 1) / count;
        SPECIALISE(f, p->function, NG_REDUCE_LAST, in_runs(f, node, slab, 0, size, low, high))
        SPECIALISE(f, p->function, NG_REDUCE_SUM, in_runs(f, node, slab, 0, size, low, high))
        SPECIALISE(f, p->function, NG_REDUCE_MAX, in_runs(f, node, slab, 0, size, low, high))
        SPECIALISE(f, p->function, NG_REDUCE_MIN, in_runs(f, node, slab, 0, size, low, high))
    }
}

void TIERED(scatter)(const ng_node *node, ng_worker *caller) {
    const ng_index_params *p = &node->index;
    ng_parallel(caller, scatter_items, node, p->outer * shares(p), ng_grain(p->m * p->inner));
}

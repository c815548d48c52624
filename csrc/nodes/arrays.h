/* Element types, and the nodes that map, reduce, sort and index arrays. See also node.h. */
#ifndef NG_NODES_ARRAYS_H
#define NG_NODES_ARRAYS_H

#include "../base.h"
#include "../codes.h"

typedef int ng_dtype; /* NG_F32, ... */
static inline size_t ng_dtype_size(ng_dtype dtype) { return NG_BYTES(dtype); }

/* One step of an NG_OP_MAP. It has arguments of `type` (f32, i32, i64 or c64) in the registers a, b
 * and c. A cast goes between the first three, or rounds an f32 to f16 or bf16; from a float it
 * truncates and saturates, and NaN gives 0. */
typedef struct {
    unsigned function : 8, type : 4, a : 6, b : 6, c : 6;
} ng_map_step;

/* out = register `result` after the steps, element by element. The first NG_MAP_INPUTS registers
 * hold the inputs, and each step fills the next. A register has its operand's ng_register_type; u8
 * and bool store its low byte. With no steps, equal types are copied bit for bit.
 *
 * Element (i0, i1, ...) of operand j is at start[j] + sum(i strides[j]), counted in elements from
 * the operand's offset; input strides may be zero or negative. `out` may be exactly an input. */
enum { NG_MAP_OUT = NG_MAP_INPUTS };
#define NG_MAP_CONSTANTS 16
typedef struct {
    int ndim; /* at least 1 */
    int input_count, step_count, constant_count, result;
    int32_t shape[NG_MAP_DIMS];
    int32_t strides[NG_MAP_INPUTS + 1][NG_MAP_DIMS], start[NG_MAP_INPUTS + 1];
    uint32_t constants[NG_MAP_CONSTANTS];
    ng_map_step steps[NG_MAP_STEPS];
} ng_map_params;

static inline ng_dtype ng_register_type(ng_dtype dtype) {
    if (dtype == NG_F16 || dtype == NG_BF16) return NG_F32;
    return ng_dtype_size(dtype) == 1 ? NG_I32 : dtype;
}
/* How many of a step's arguments are registers. */
int ng_map_arity(int function);
/* At most NG_MAP_WORDS. */
static inline int ng_map_words(const ng_map_params *p) {
    return (p->input_count + 1) * (p->ndim + 1) + p->ndim + p->constant_count;
}

/* out[outer, inner] = function over n of x[outer, n, inner] (float, i32, i64, u8 or bool). out is
 * i64 for integers and positions, and otherwise f32 and divided by `divisor`.
 *
 * NG_OP_SCAN takes no 16-bit floats, and keeps each running sum or product in out[outer, n, inner].
 * With NG_REDUCE_NONZERO, x is bool [n], and out gets the positions of as many true ones as fit. */
enum { NG_REDUCE_X, NG_REDUCE_OUT };
typedef struct {
    int function;
    int64_t outer, n, inner;
    float divisor;
} ng_reduce_params;

/* out[rows, keep] (i64) = the positions of the first `keep` elements of each row of x[rows, n] (as
 * in NG_OP_REDUCE), in sorted order. Equal ones keep their order, and NaN counts as the largest. */
enum { NG_SORT_X, NG_SORT_OUT };
typedef struct {
    int64_t rows, n, keep;
    bool descending;
} ng_sort_params;

/* out[count] (i64) = how many of sorted[n] are less than each of x[count], or with `right` are not
 * greater. Both have the same type, and the order is that of NG_OP_SORT. */
enum { NG_SEARCH_SORTED, NG_SEARCH_X, NG_SEARCH_OUT };
typedef struct {
    int64_t n, count;
    bool right;
} ng_search_params;

/* Element (i, j, k) of an operand is at start + the sum of those times strides, in elements. */
typedef struct {
    int64_t start, strides[3];
} ng_walk;

/* With table[outer, n, inner] and values[outer, m, inner] of any one type, and with p =
 * index[i, j, k] (i32 or i64), plus n if that is negative:
 *   NG_OP_GATHER:   values[i, j, k] = table[i, p, k], or table[i, 0, k] if p is out of range.
 *                   values is dense, and the whole of its storage.
 *   NG_OP_SCATTER:  table[i, p, k] = function(table[i, p, k], values[i, j, k]) for j = 0, 1, ...,
 *                   unless p is out of range. All but NG_REDUCE_LAST need f32, i32 or i64.
 *                   `distinct` promises that no p repeats along j, or that the order is no matter.
 */
enum { NG_INDEX_TABLE, NG_INDEX_INDEX, NG_INDEX_VALUES };
typedef struct {
    int function;
    bool distinct;
    int64_t outer, n, m, inner;
    ng_walk table, index, values;
} ng_index_params;

#endif

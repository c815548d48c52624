/* Ops on arrays; layers.h and images.h have the others. Each checks its arguments, emits nodes, and
 * has a gradient unless it says not. Ownership and errors are as in tensor.h. */
#ifndef NG_OPS_H
#define NG_OPS_H

#include "../tensor.h"
#include "functions.h"

/* ---- Views (view.c) ---- */

/* Copies if it must. One size may be -1. */
ng_tensor *ng_reshape(ng_tensor *t, ng_shape shape);
ng_tensor *ng_permute(ng_tensor *t, ng_shape axes);
/* Swaps the last two axes. */
ng_tensor *ng_transpose(ng_tensor *t);
ng_tensor *ng_slice(ng_tensor *t, int axis, int64_t start, int64_t count, int64_t step);
ng_tensor *ng_broadcast(ng_tensor *t, ng_shape shape);
/* The same bits as another type of their size. No gradient. */
ng_tensor *ng_reinterpret(ng_tensor *t, ng_dtype dtype);
/* Between c64 and f32 with a last axis of 2 parts. The way back copies if it must. */
ng_tensor *ng_as_real(ng_tensor *t);
ng_tensor *ng_as_complex(ng_tensor *t);
/* One after another along an axis, in their promoted type (concat.c). */
ng_tensor *ng_concat(ng_tensor *const *parts, size_t count, int axis);
bool ng_broadcast_shapes(ng_shape a, ng_shape b, ng_shape *out);
/* Uninitialised and dense, with t's shape and its order of axes in memory. */
ng_tensor *ng_empty_like(const ng_tensor *t, ng_dtype dtype);
/* The same for another shape of as many axes. */
ng_tensor *ng_empty_in_order(const ng_tensor *t, ng_dtype dtype, ng_shape shape);
bool ng_is_column_major(const ng_tensor *t);

/* ---- Element by element (map.c) ---- */

typedef struct {
    int function, activation; /* NG_MAP_... (codes.h and functions.h), NG_ACT_... */
    ng_value a, b, c;
} ng_formula;
#define NG_FORMULA(function_name, ...) ((ng_formula){.function = function_name, __VA_ARGS__})

/* The type in which two types meet: that of the higher kind (bool, integer, float, complex), and
 * within a kind the smallest that holds both. */
ng_dtype ng_promote(ng_dtype a, ng_dtype b);
/* A number only counts where its kind is higher than the tensors'. */
ng_dtype ng_promote_with_number(ng_dtype of_tensors, ng_dtype of_numbers);
/* Broadcasts and promotes. The result is laid out like the first input of its shape. */
ng_tensor *ng_map(ng_formula formula);
/* Into an existing tensor of any type, which is exactly an input or overlaps none. No gradient. */
ng_tensor *ng_map_into(ng_tensor *out, ng_formula formula);
/* The same for any target that may be changed: see ng_assign. Fails if it would lose a kind. */
bool ng_update(ng_tensor *target, ng_formula formula);
ng_tensor *ng_add(ng_tensor *a, ng_tensor *b);
ng_tensor *ng_mul(ng_tensor *a, ng_tensor *b);
ng_tensor *ng_scaled(ng_tensor *t, float factor);
ng_tensor *ng_full(ng_device *device, ng_dtype dtype, ng_shape shape, float number);
/* A new tensor laid out as by ng_empty_like. */
ng_tensor *ng_copy(ng_tensor *t, ng_dtype dtype);
/* These return t itself if it already is as asked, and NULL for NULL. */
ng_tensor *ng_cast(ng_tensor *t, ng_dtype dtype);
ng_tensor *ng_dense(ng_tensor *t, ng_dtype dtype); /* row-major and aligned */
/* Overwrites `target`, which may overlap the value. No gradient. */
bool ng_assign(ng_tensor *target, ng_value value);

/* ---- Between devices (transfer.c) ---- */

ng_tensor *ng_to(ng_tensor *t, ng_device *device);

/* ---- Reductions (reduce.c) ---- */

/* Over the axes whose bits are set; they stay, with size 1. The result is f32 for floats and means,
 * and i64 for integers and positions. A position counts through those axes, which are adjacent. */
ng_tensor *ng_reduce(ng_tensor *t, int function, unsigned axes);
/* Sums away what broadcasting from `shape` added. */
ng_tensor *ng_sum_to(ng_tensor *t, ng_shape shape);
/* Running sums or products, in the types of ng_reduce. */
ng_tensor *ng_scan(ng_tensor *t, int function, int axis);
/* The flat positions of the first `count` true elements. It must have that many. */
ng_tensor *ng_nonzero(ng_tensor *mask, int64_t count);

/* ---- Order (sort.c). No gradients. ---- */

/* See NG_OP_SORT. `keep` is at most the size of the axis. */
ng_tensor *ng_argsort(ng_tensor *t, int axis, int64_t keep, bool descending);
/* See NG_OP_SEARCH. */
ng_tensor *ng_search(ng_tensor *sorted, ng_tensor *x, bool right);

/* ---- Indexing (gather.c) ---- */

/* Positions along `axis`, in an integer tensor with as many axes as the one that it indexes. The
 * others broadcast. Negative ones count from the end. Those out of range do no harm, but callers
 * check them where they enter. `distinct` promises that none repeats along the axis. */
typedef struct {
    ng_tensor *at;
    int axis;
    bool distinct;
} ng_index;

ng_tensor *ng_gather(ng_tensor *t, ng_index index);
/* Here the positions have any shape, which takes the place of the axis. */
ng_tensor *ng_take(ng_tensor *t, ng_index index);
/* A copy of t with the values put in by NG_REDUCE_LAST, SUM, MAX or MIN. */
ng_tensor *ng_scatter(ng_tensor *t, ng_index index, ng_tensor *values, int function);
/* The same in place, and then returns t. No gradient. */
ng_tensor *ng_scatter_into(ng_tensor *t, ng_index index, ng_tensor *values, int function);

#endif

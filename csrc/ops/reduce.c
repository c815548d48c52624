/* Reductions over axes, and running sums and products along one. */
#include <stdlib.h>

#include "internal.h"

static const char *const NAMES[] = {[NG_REDUCE_PROD] = "product",
                                    [NG_REDUCE_MAX] = "maximum",
                                    [NG_REDUCE_MIN] = "minimum",
                                    [NG_REDUCE_ARGMAX] = "maximum",
                                    [NG_REDUCE_ARGMIN] = "minimum"};

/* A node for the adjacent axes from `begin` to before `end`. */
static ng_node fold_node(ng_op op, int function, ng_shape shape, int begin, int end) {
    ng_node node = {.op = op, .reduce = {function, 1, 1, 1, 1}};
    ng_reduce_params *p = &node.reduce;
    for (int i = 0; i < shape.ndim; i++)
        *(i < begin ? &p->outer : i < end ? &p->n : &p->inner) *= shape.dims[i];
    return node;
}

static ng_dtype result_type(const ng_tensor *t, int function) {
    return ng_is_float(t->dtype) && !NG_REDUCE_IS_ARG(function) ? NG_F32 : NG_I64;
}

static ng_tensor *reduce_run(ng_tensor *t, int function, int begin, int end, float divisor) {
    ng_node node = fold_node(NG_OP_REDUCE, function, t->shape, begin, end);
    node.reduce.divisor = divisor;
    ng_shape shape = t->shape;
    for (int i = begin; i < end; i++) shape.dims[i] = 1;
    if (!node.reduce.n)
        return ng_full(t->device, result_type(t, function), shape,
                       function == NG_REDUCE_PROD ? 1 : 0 / divisor);
    ng_tensor *out = ng_empty(t->device, result_type(t, function), shape);
    ng_emit(node, (ng_operands){{[NG_REDUCE_X] = ng_as_numbers(t), [NG_REDUCE_OUT] = out}});
    return ng_failed() ? NULL : out;
}

/* One run of adjacent axes at a time, from the last. Axes of size 1 go with their neighbours. */
static ng_tensor *reduce_runs(ng_tensor *t, int function, unsigned axes, float divisor) {
    unsigned ones = 0;
    for (int i = 0; i < t->shape.ndim; i++) ones |= (unsigned)(t->shape.dims[i] == 1) << i;
    axes &= ~ones;
    int end = t->shape.ndim;
    while (end > 0 && !(axes >> (end - 1) & 1)) end--;
    int begin = end;
    while (begin > 0 && (axes | ones) >> (begin - 1) & 1) begin--;
    axes &= (1u << begin) - 1;
    t = reduce_run(t, function, begin, end, axes ? 1 : divisor);
    return t && axes ? reduce_runs(t, function, axes, divisor) : t;
}

/* With the axes in the order of their strides, so that a transposed tensor needs no copy. */
static ng_tensor *reduce_as_stored(ng_tensor *t, int function, unsigned axes, float divisor) {
    bool flattens = NG_REDUCE_IS_ARG(function) && axes & (axes - 1);
    if (flattens || ng_is_row_major(t)) return reduce_runs(t, function, axes, divisor);
    ng_shape order = t->shape, back = t->shape;
    unsigned moved = 0;
    for (int i = 0; i < order.ndim; i++) {
        int place = 0;
        for (int j = 0; j < order.ndim; j++)
            place += llabs(t->strides[j]) + (j < i) > llabs(t->strides[i]);
        order.dims[place] = i;
        back.dims[i] = place;
        moved |= (axes >> i & 1) << place;
    }
    t = ng_permute(t, order);
    return t ? ng_permute(reduce_runs(t, function, moved, divisor), back) : NULL;
}

static float count_along(const ng_tensor *t, unsigned axes) {
    int64_t count = 1;
    for (int i = 0; i < t->shape.ndim; i++) count *= axes >> i & 1 ? t->shape.dims[i] : 1;
    return (float)count;
}

/* Each element's slope is the product of the others, which with zeros is not result / element. */
static ng_tensor *product_gradient(ng_tensor *x, unsigned axes, ng_tensor *dy) {
    ng_value zero = NG_TENSOR(ng_binary(NG_MAP_EQUAL, NG_TENSOR(x), NG_NUMBER(0)));
    ng_tensor *rest = ng_select(zero.tensor, NG_NUMBER(1), NG_TENSOR(x));
    ng_value zeros = NG_TENSOR(ng_reduce(zero.tensor, NG_REDUCE_SUM, axes));
    ng_value product = NG_TENSOR(ng_mul(ng_reduce(rest, NG_REDUCE_PROD, axes), dy));
    return ng_select(ng_binary(NG_MAP_EQUAL, zeros, zero),
                     NG_TENSOR(ng_binary(NG_MAP_DIV, product, NG_TENSOR(rest))), NG_NUMBER(0));
}

ng_tensor *ng_attains(ng_tensor *x, ng_tensor *extreme) {
    ng_value a = NG_TENSOR(x);
    return ng_binary(NG_MAP_OR, NG_TENSOR(ng_binary(NG_MAP_EQUAL, a, NG_TENSOR(extreme))),
                     NG_TENSOR(ng_binary(NG_MAP_NOT_EQUAL, a, a)));
}

/* Ties share the gradient. */
static ng_tensor *extreme_gradient(ng_tensor *x, ng_tensor *extreme, unsigned axes, ng_tensor *dy) {
    ng_tensor *winners = ng_attains(x, extreme);
    ng_tensor *ties = ng_cast(ng_reduce(winners, NG_REDUCE_SUM, axes), NG_F32);
    return ng_select(winners, NG_TENSOR(ng_binary(NG_MAP_DIV, NG_TENSOR(dy), NG_TENSOR(ties))),
                     NG_NUMBER(0));
}

static void reduce_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *x = origin->inputs[0];
    int64_t function = origin->numbers[0];
    unsigned axes = (unsigned)origin->numbers[1];
    if (function == NG_REDUCE_PROD)
        dy = product_gradient(origin->saved[0], axes, dy);
    else if (function == NG_REDUCE_MEAN)
        dy = ng_binary(NG_MAP_DIV, NG_TENSOR(dy), NG_NUMBER(count_along(x, axes)));
    else if (function != NG_REDUCE_SUM)
        dy = extreme_gradient(origin->saved[0], origin->saved[1], axes, dy);
    ng_add_gradient(pass, x, ng_broadcast(ng_cast(dy, x->dtype), x->shape));
}

static bool check_real(const ng_tensor *t, int function) {
    return t->dtype != NG_C64 ||
           ng_fail(NG_TYPE_ERROR, "a complex64 tensor has no %s here", NAMES[function]);
}

ng_tensor *ng_reduce(ng_tensor *t, int function, unsigned axes) {
    if (ng_failed()) return NULL;
    axes &= (1u << t->shape.ndim) - 1;
    bool mean = function == NG_REDUCE_MEAN, adds = mean || function == NG_REDUCE_SUM;
    if (adds && t->dtype == NG_C64) return ng_as_complex(ng_reduce(ng_as_real(t), function, axes));
    if (!adds && !check_real(t, function)) return NULL;
    float count = count_along(t, axes);
    if (!count && !adds && function != NG_REDUCE_PROD) {
        ng_fail(NG_VALUE_ERROR, "an empty axis of shape %s has no %s", ng_shape_text(t->shape).text,
                NAMES[function]);
        return NULL;
    }
    if (mean && t->dtype == NG_I64) t = ng_cast(t, NG_F32); /* its sum could overflow */
    if (mean && t && !ng_is_float(t->dtype))
        return ng_binary(NG_MAP_DIV, NG_TENSOR(ng_cast(ng_reduce(t, NG_REDUCE_SUM, axes), NG_F32)),
                         NG_NUMBER(count));

    ng_tensor *x = ng_tracks(t) ? ng_detach(t) : t;
    ng_tensor *out =
        x ? reduce_as_stored(x, mean ? NG_REDUCE_SUM : function, axes, mean ? count : 1) : NULL;
    if (x == t) return out;
    bool extreme = function == NG_REDUCE_MAX || function == NG_REDUCE_MIN;
    return ng_derive(out, (ng_origin){.backward = reduce_backward,
                                      .inputs = {t},
                                      .saved = {adds ? NULL : t, extreme ? out : NULL},
                                      .numbers = {function, axes}});
}

ng_tensor *ng_sum_to(ng_tensor *t, ng_shape shape) {
    if (ng_failed()) return NULL;
    unsigned axes = 0;
    int added = t->shape.ndim - shape.ndim;
    for (int i = 0; i < t->shape.ndim; i++)
        if (t->shape.dims[i] != (i < added ? 1 : shape.dims[i - added])) axes |= 1u << i;
    return ng_reshape(axes ? ng_reduce(t, NG_REDUCE_SUM, axes) : t, shape);
}

static ng_tensor *flipped(ng_tensor *t, int axis) {
    return t ? ng_slice(t, axis, ng_dim(t, axis) - 1, ng_dim(t, axis), -1) : NULL;
}

/* The sum of each element and all that follow it. */
static ng_tensor *sums_to_end(ng_tensor *t, int axis) {
    return flipped(ng_scan(flipped(t, axis), NG_REDUCE_SUM, axis), axis);
}

/* Before the first zero it is the sum of later dy y, over x. That zero's own is the same sum with a
 * one in its place, and after it there is none. */
static ng_tensor *running_product_gradient(ng_tensor *x, ng_tensor *y, int axis, ng_tensor *dy) {
    ng_tensor *zero = ng_binary(NG_MAP_EQUAL, NG_TENSOR(x), NG_NUMBER(0));
    ng_value zeros = NG_TENSOR(ng_scan(zero, NG_REDUCE_SUM, axis));
    ng_tensor *first =
        ng_select(zero, NG_TENSOR(ng_binary(NG_MAP_EQUAL, zeros, NG_NUMBER(1))), NG_TENSOR(zero));
    ng_tensor *without =
        ng_scan(ng_select(first, NG_NUMBER(1), NG_TENSOR(x)), NG_REDUCE_PROD, axis);
    ng_tensor *at_zero =
        ng_select(first, NG_TENSOR(sums_to_end(ng_mul(dy, without), axis)), NG_NUMBER(0));
    ng_tensor *before =
        ng_binary(NG_MAP_DIV, NG_TENSOR(sums_to_end(ng_mul(dy, y), axis)), NG_TENSOR(x));
    return ng_select(ng_binary(NG_MAP_EQUAL, zeros, NG_NUMBER(0)), NG_TENSOR(before),
                     NG_TENSOR(at_zero));
}

static void scan_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    int axis = (int)origin->numbers[0];
    ng_add_gradient(pass, origin->inputs[0],
                    origin->saved[0]
                        ? running_product_gradient(origin->saved[0], origin->saved[1], axis, dy)
                        : sums_to_end(dy, axis));
}

ng_tensor *ng_scan(ng_tensor *t, int function, int axis) {
    if (ng_failed()) return NULL;
    bool sum = function == NG_REDUCE_SUM;
    if (sum && t->dtype == NG_C64) return ng_as_complex(ng_scan(ng_as_real(t), function, axis));
    if (!sum && !check_real(t, function)) return NULL;
    ng_tensor *x = ng_is_half(t->dtype) ? ng_dense(t, NG_F32) : ng_as_numbers(t);
    ng_tensor *out = ng_empty(t->device, result_type(t, function), t->shape);
    ng_emit(fold_node(NG_OP_SCAN, function, t->shape, axis, axis + 1),
            (ng_operands){{[NG_REDUCE_X] = x, [NG_REDUCE_OUT] = out}});
    return ng_derive(out, (ng_origin){.backward = scan_backward,
                                      .inputs = {x},
                                      .saved = {sum ? NULL : x, sum ? NULL : out},
                                      .numbers = {axis}});
}

ng_tensor *ng_nonzero(ng_tensor *mask, int64_t count) {
    if (ng_failed()) return NULL;
    ng_tensor *out = ng_empty(mask->device, NG_I64, NG_SHAPE(count));
    ng_emit(fold_node(NG_OP_SCAN, NG_REDUCE_NONZERO, mask->shape, 0, mask->shape.ndim),
            (ng_operands){{[NG_REDUCE_X] = ng_dense(mask, NG_BOOL), [NG_REDUCE_OUT] = out}});
    return ng_failed() ? NULL : out;
}

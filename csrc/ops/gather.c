/* Reading and writing at the positions that a tensor gives. Each is the other's gradient. */
#include "internal.h"

/* Finds t's strides as [before, axis, after]. Fails, with no error, if axes do not merge. */
static bool merge_axes(const ng_tensor *t, int axis, int64_t strides[3]) {
    int64_t sizes[3] = {1, 1, 1};
    strides[0] = strides[1] = strides[2] = 0;
    for (int i = t->shape.ndim - 1; i >= 0; i--) {
        int group = i < axis ? 0 : i == axis ? 1 : 2;
        if (t->shape.dims[i] == 1) continue;
        if (sizes[group] == 1) strides[group] = t->strides[i];
        if (t->strides[i] != strides[group] * sizes[group]) return false;
        sizes[group] *= t->shape.dims[i];
    }
    return true;
}

/* The operand that `walk` counts in: all that t spans, or a copy of t if its axes do not merge. */
static ng_tensor *walked(ng_tensor *t, int axis, ng_walk *walk) {
    if (t && !merge_axes(t, axis, walk->strides)) t = ng_dense(t, t->dtype);
    if (!t) return NULL;
    merge_axes(t, axis, walk->strides);
    int64_t begin, end, size = (int64_t)ng_dtype_size(t->dtype);
    ng_extent(t, &begin, &end);
    begin -= begin * size % (int64_t)t->device->alignment / size;
    walk->start = t->offset - begin;
    return ng_view(t, NG_SHAPE(end - begin), NULL, begin);
}

static void emit(ng_op op, ng_index_params p, ng_tensor *table, ng_index index, ng_tensor *values) {
    if (ng_failed() || !ng_size(table) || !ng_size(values)) return;
    p.outer = p.inner = 1;
    p.n = ng_dim(table, index.axis);
    p.m = ng_dim(values, index.axis);
    for (int i = 0; i < table->shape.ndim; i++)
        if (i != index.axis) *(i < index.axis ? &p.outer : &p.inner) *= table->shape.dims[i];
    ng_tensor *at = index.at->dtype == NG_I64 ? index.at : ng_cast(index.at, NG_I32);
    ng_operands operands = {
        {[NG_INDEX_TABLE] = walked(table, index.axis, &p.table),
         [NG_INDEX_INDEX] = walked(ng_broadcast(at, values->shape), index.axis, &p.index),
         [NG_INDEX_VALUES] = walked(values, index.axis, &p.values)}};
    /* Equal words can be stored in any order, but narrower elements are not simply stored. */
    p.distinct =
        index.distinct || p.m == 1 ||
        (p.function == NG_REDUCE_LAST && !p.values.strides[1] && ng_dtype_size(table->dtype) >= 4);
    ng_emit((ng_node){.op = op, .index = p}, operands);
}

static ng_shape with_size(ng_shape shape, int axis, int64_t size) {
    shape.dims[axis] = size;
    return shape;
}

/* Of the elements that the index picks from t. */
static bool picked_shape(const ng_tensor *t, ng_index index, ng_shape *shape) {
    if (ng_failed()) return false;
    if (ng_is_inexact(index.at->dtype) || index.at->dtype == NG_BOOL)
        return ng_fail(NG_TYPE_ERROR, "indices must be integers, not %s",
                       ng_dtype_name(index.at->dtype));
    *shape = index.at->shape;
    bool fits = shape->ndim == t->shape.ndim;
    for (int i = 0; fits && i < shape->ndim; i++) {
        if (i == index.axis || t->shape.dims[i] == 1) continue;
        fits = shape->dims[i] == 1 || shape->dims[i] == t->shape.dims[i];
        shape->dims[i] = t->shape.dims[i];
    }
    return fits ||
           ng_fail(NG_VALUE_ERROR, "indices of shape %s do not fit shape %s along axis %d",
                   ng_shape_text(index.at->shape).text, ng_shape_text(t->shape).text, index.axis);
}

static ng_index saved_index(const ng_origin *origin) {
    return (ng_index){origin->saved[0], (int)origin->numbers[0], origin->numbers[1]};
}

static ng_tensor *number_like(const ng_tensor *t, ng_dtype dtype, float number) {
    return ng_full(t->device, dtype, NG_SCALAR, number);
}

static void gather_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *t = origin->inputs[0];
    ng_tensor *zeros = ng_full(t->device, ng_is_half(t->dtype) ? NG_F32 : t->dtype, t->shape, 0);
    ng_add_gradient(pass, t, ng_scatter_into(zeros, saved_index(origin), dy, NG_REDUCE_SUM));
}

ng_tensor *ng_gather(ng_tensor *t, ng_index index) {
    ng_shape shape = NG_SCALAR;
    if (!picked_shape(t, index, &shape)) return NULL;
    ng_tensor *out = ng_empty(t->device, t->dtype, shape);
    t = ng_broadcast(t, with_size(shape, index.axis, ng_dim(t, index.axis)));
    emit(NG_OP_GATHER, (ng_index_params){0}, t, index, out);
    return ng_derive(out, (ng_origin){.backward = gather_backward,
                                      .inputs = {t},
                                      .saved = {index.at},
                                      .numbers = {index.axis, index.distinct}});
}

ng_tensor *ng_take(ng_tensor *t, ng_index index) {
    if (ng_failed()) return NULL;
    ng_shape given = index.at->shape, line = t->shape, shape = NG_SCALAR;
    if (line.ndim - 1 + given.ndim > NG_MAX_DIMS) {
        ng_fail(NG_VALUE_ERROR, "indices of shape %s in shape %s give more than %d axes",
                ng_shape_text(given).text, ng_shape_text(line).text, NG_MAX_DIMS);
        return NULL;
    }
    for (int i = 0; i < line.ndim; i++) {
        if (i != index.axis) shape.dims[shape.ndim++] = line.dims[i];
        for (int j = 0; i == index.axis && j < given.ndim; j++)
            shape.dims[shape.ndim++] = given.dims[j];
        line.dims[i] = i == index.axis ? ng_count(given) : 1;
    }
    index.at = ng_reshape(index.at, line);
    return ng_reshape(ng_gather(t, index), shape);
}

static ng_tensor *apart_from(const ng_tensor *target, ng_tensor *t) {
    return t && ng_may_overlap(target->storage, t->storage) ? ng_copy(t, t->dtype) : t;
}

/* The type that the kernels can work in. */
static ng_dtype working_type(ng_dtype dtype, int function) {
    if (function == NG_REDUCE_LAST || ng_dtype_size(dtype) >= 4) return dtype;
    return ng_is_half(dtype) ? NG_F32 : NG_I32;
}

ng_tensor *ng_scatter_into(ng_tensor *t, ng_index index, ng_tensor *values, int function) {
    ng_shape shape = NG_SCALAR;
    /* Assigning t to itself only checks that it may be changed. */
    if (!picked_shape(t, index, &shape) || !ng_assign(t, NG_TENSOR(t))) return NULL;
    if (!ng_same_shape(with_size(shape, index.axis, ng_dim(t, index.axis)), t->shape))
        ng_fail(NG_VALUE_ERROR, "indices of shape %s reach outside shape %s",
                ng_shape_text(index.at->shape).text, ng_shape_text(t->shape).text);
    ng_dtype dtype = working_type(t->dtype, function);
    values = ng_broadcast(apart_from(t, ng_cast(values, dtype)), shape);
    index.at = apart_from(t, index.at);
    if (ng_failed()) return NULL;

    ng_tensor *target = t;
    if (dtype == NG_C64 && function != NG_REDUCE_LAST) {
        if (function != NG_REDUCE_SUM) ng_fail(NG_TYPE_ERROR, "complex64 numbers have no order");
        target = ng_as_real(t);
        values = ng_as_real(values);
        if (ng_failed()) return NULL;
        ng_shape column = index.at->shape;
        column.dims[column.ndim++] = 1;
        index.at = ng_reshape(index.at, column);
    }
    int64_t strides[3];
    bool direct = dtype == t->dtype && merge_axes(target, index.axis, strides);
    ng_tensor *table =
        direct ? target : ng_dense(target, dtype == t->dtype ? target->dtype : dtype);
    emit(NG_OP_SCATTER, (ng_index_params){.function = function}, table, index, values);
    if (!direct) ng_assign(target, NG_TENSOR(table));
    return ng_failed() ? NULL : t;
}

/* Which of the values were not overwritten by later ones. */
static ng_tensor *survivors(const ng_tensor *t, ng_index index, ng_shape picked) {
    ng_shape line = picked, places = with_size(index.at->shape, index.axis, ng_dim(t, index.axis));
    for (int i = 0; i < line.ndim; i++) line.dims[i] = i == index.axis ? line.dims[i] : 1;
    ng_tensor *turns = ng_scan(ng_full(t->device, NG_I32, line, 1), NG_REDUCE_SUM, index.axis);
    ng_tensor *last =
        ng_scatter_into(ng_full(t->device, NG_I32, places, 0), index, turns, NG_REDUCE_LAST);
    return ng_binary(NG_MAP_EQUAL, NG_TENSOR(ng_gather(last, index)), NG_TENSOR(turns));
}

enum { TABLE, VALUES };

static void scatter_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *t = origin->inputs[TABLE], *values = origin->inputs[VALUES];
    ng_index index = saved_index(origin);
    int64_t function = origin->numbers[2];
    ng_tensor *dt = dy, *counted = NULL;
    if (function == NG_REDUCE_LAST) {
        if (ng_wants(t)) dt = ng_scatter(dy, index, number_like(t, dy->dtype, 0), NG_REDUCE_LAST);
        if (ng_wants(values) && !index.distinct) counted = survivors(t, index, values->shape);
    } else if (function != NG_REDUCE_SUM) { /* ties share the gradient */
        ng_tensor *out = origin->saved[3], *kept = ng_attains(origin->saved[1], out);
        counted = ng_attains(origin->saved[2], ng_gather(out, index));
        ng_tensor *ties = ng_scatter(ng_cast(kept, NG_F32), index, counted, NG_REDUCE_SUM);
        dy = ng_binary(NG_MAP_DIV, NG_TENSOR(dy), NG_TENSOR(ties));
        dt = ng_select(kept, NG_TENSOR(dy), NG_NUMBER(0));
    }
    if (ng_wants(t)) ng_add_gradient(pass, t, dt);
    if (!ng_wants(values)) return;
    ng_tensor *picked = ng_gather(dy, index);
    ng_add_gradient(pass, values,
                    counted ? ng_select(counted, NG_TENSOR(picked), NG_NUMBER(0)) : picked);
}

ng_tensor *ng_scatter(ng_tensor *t, ng_index index, ng_tensor *values, int function) {
    ng_shape shape = NG_SCALAR;
    if (!picked_shape(t, index, &shape)) return NULL;
    values = ng_broadcast(ng_cast(values, t->dtype), shape);
    ng_tensor *out = ng_empty(t->device, t->dtype, t->shape);
    ng_assign(out, NG_TENSOR(ng_detach(t)));
    ng_scatter_into(out, index, ng_detach(values), function);
    bool extreme = function == NG_REDUCE_MAX || function == NG_REDUCE_MIN;
    return ng_derive(out, (ng_origin){.backward = scatter_backward,
                                      .inputs = {t, values},
                                      .saved = {index.at, extreme ? t : NULL,
                                                extreme ? values : NULL, extreme ? out : NULL},
                                      .numbers = {index.axis, index.distinct, function}});
}

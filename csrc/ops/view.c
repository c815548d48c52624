/* Ops that only change how storage is indexed. */
#include <stdlib.h>

#include "internal.h"

static void reshape_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_add_gradient(pass, origin->inputs[0], ng_reshape(dy, origin->inputs[0]->shape));
}

/* Fills in a size of -1. */
static bool resolve_shape(const ng_tensor *t, ng_shape *shape) {
    ng_shape asked = *shape;
    int64_t *unknown = NULL;
    double known = 1;
    for (int i = 0; i < shape->ndim; i++) {
        if (shape->dims[i] == -1 && !unknown)
            unknown = &shape->dims[i];
        else
            known *= (double)shape->dims[i];
    }
    if (unknown && known > 0) known *= (double)(*unknown = (int64_t)((double)ng_size(t) / known));
    return known == (double)ng_size(t) ||
           ng_fail(NG_VALUE_ERROR, "cannot reshape %s to %s", ng_shape_text(t->shape).text,
                   ng_shape_text(asked).text);
}

/* Strides for `shape` over t's memory, if each new axis lies within a run of axes that t walks as
 * one. t is not empty. */
static bool keep_strides(const ng_tensor *t, ng_shape shape, int64_t *strides) {
    int from = t->shape.ndim;
    int64_t left = 1, stride = 1; /* of the run */
    for (int i = shape.ndim - 1; i >= 0; i--) {
        if (shape.dims[i] < 1) return false;
        while (left % shape.dims[i]) {
            if (--from < 0) return false;
            if (t->shape.dims[from] == 1) continue;
            if (left == 1) stride = t->strides[from];
            if (t->strides[from] != stride * left) return false;
            left *= t->shape.dims[from];
        }
        strides[i] = stride;
        stride *= shape.dims[i];
        left /= shape.dims[i];
    }
    return true;
}

ng_tensor *ng_reshape(ng_tensor *t, ng_shape shape) {
    if (ng_failed() || !resolve_shape(t, &shape)) return NULL;
    if (ng_same_shape(t->shape, shape)) return t;
    int64_t strides[NG_MAX_DIMS];
    bool strided = !ng_is_row_major(t) && keep_strides(t, shape, strides);
    if (!strided && !ng_is_row_major(t) && !(t = ng_dense(t, t->dtype))) return NULL;
    return ng_derive(ng_view(t, shape, strided ? strides : NULL, t->offset),
                     (ng_origin){.backward = reshape_backward, .inputs = {t}});
}

static void permute_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_shape inverse = {.ndim = dy->shape.ndim};
    for (int i = 0; i < inverse.ndim; i++) inverse.dims[origin->numbers[i]] = i;
    ng_add_gradient(pass, origin->inputs[0], ng_permute(dy, inverse));
}

ng_tensor *ng_permute(ng_tensor *t, ng_shape axes) {
    if (ng_failed()) return NULL;
    ng_origin origin = {.backward = permute_backward, .inputs = {t}};
    ng_shape shape = t->shape;
    int64_t strides[NG_MAX_DIMS];
    unsigned seen = 0;
    for (int i = 0; i < axes.ndim; i++) {
        int64_t axis = axes.dims[i] < 0 ? axes.dims[i] + shape.ndim : axes.dims[i];
        if (axis < 0 || axis >= shape.ndim) break;
        seen |= 1u << axis;
        origin.numbers[i] = axis;
        shape.dims[i] = t->shape.dims[axis];
        strides[i] = t->strides[axis];
    }
    if (axes.ndim != shape.ndim || seen != (1u << shape.ndim) - 1) {
        ng_fail(NG_VALUE_ERROR, "%s is not an order of the axes of shape %s",
                ng_shape_text(axes).text, ng_shape_text(t->shape).text);
        return NULL;
    }
    return ng_derive(ng_view(t, shape, strides, t->offset), origin);
}

ng_tensor *ng_transpose(ng_tensor *t) {
    if (!t || !ng_check_ndim(t, 2, NG_MAX_DIMS, "a tensor to transpose")) return NULL;
    ng_shape axes = {.ndim = t->shape.ndim};
    for (int i = 0; i < axes.ndim; i++)
        axes.dims[i] = i < axes.ndim - 2 ? i : 2 * axes.ndim - 3 - i;
    return ng_permute(t, axes);
}

ng_tensor *ng_transposed_from(const ng_tensor *t) {
    const ng_origin *origin = t->origin;
    bool transposed =
        origin && origin->backward == permute_backward && t->shape.ndim == 2 && origin->numbers[0];
    return transposed ? origin->inputs[0] : NULL;
}

static void slice_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *t = origin->inputs[0];
    ng_tensor *dx =
        ng_map_into(ng_empty_like(t, t->dtype), NG_FORMULA(NG_MAP_COPY, .a = NG_NUMBER(0)));
    const int64_t *n = origin->numbers;
    ng_assign(ng_slice(dx, (int)n[0], n[1], n[2], n[3]), NG_TENSOR(dy));
    ng_add_gradient(pass, t, dx);
}

ng_tensor *ng_slice(ng_tensor *t, int axis, int64_t start, int64_t count, int64_t step) {
    if (ng_failed()) return NULL;
    int64_t size = axis >= 0 && axis < t->shape.ndim ? t->shape.dims[axis] : -1;
    double last = (double)start + (double)(count - 1) * (double)step;
    if (size < 0 || count < 0 ||
        (count > 0 && (start < 0 || start >= size || last < 0 || last >= (double)size))) {
        ng_fail(NG_VALUE_ERROR, "the slice does not fit axis %d of shape %s", axis,
                ng_shape_text(t->shape).text);
        return NULL;
    }
    ng_tensor *view = ng_detach(t);
    if (!view) return NULL;
    view->shape.dims[axis] = count;
    if (count > 0) view->offset += start * t->strides[axis];
    if (count > 1) view->strides[axis] *= step;
    return ng_derive(view, (ng_origin){.backward = slice_backward,
                                       .inputs = {t},
                                       .numbers = {axis, start, count, step}});
}

bool ng_broadcast_shapes(ng_shape a, ng_shape b, ng_shape *out) {
    ng_shape result = {.ndim = NG_MAX(a.ndim, b.ndim)};
    for (int back = 1; back <= result.ndim; back++) {
        int64_t x = back <= a.ndim ? a.dims[a.ndim - back] : 1;
        int64_t y = back <= b.ndim ? b.dims[b.ndim - back] : 1;
        if (x != y && x != 1 && y != 1)
            return ng_fail(NG_VALUE_ERROR, "shapes %s and %s do not broadcast together",
                           ng_shape_text(a).text, ng_shape_text(b).text);
        result.dims[result.ndim - back] = x == 1 ? y : x;
    }
    *out = result;
    return true;
}

static void broadcast_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_add_gradient(pass, origin->inputs[0], ng_sum_to(dy, origin->inputs[0]->shape));
}

ng_tensor *ng_broadcast(ng_tensor *t, ng_shape shape) {
    if (ng_failed()) return NULL;
    if (ng_same_shape(t->shape, shape)) return t;
    if (!ng_check_broadcast(t, shape)) return NULL;
    int64_t strides[NG_MAX_DIMS] = {0};
    for (int i = 0, added = shape.ndim - t->shape.ndim; i < t->shape.ndim; i++)
        strides[added + i] = t->shape.dims[i] == 1 ? 0 : t->strides[i];
    return ng_derive(ng_view(t, shape, strides, t->offset),
                     (ng_origin){.backward = broadcast_backward, .inputs = {t}});
}

ng_tensor *ng_reinterpret(ng_tensor *t, ng_dtype dtype) {
    if (t && ng_dtype_size(t->dtype) != ng_dtype_size(dtype))
        ng_fail(NG_TYPE_ERROR, "cannot read %s as %s", ng_dtype_name(t->dtype),
                ng_dtype_name(dtype));
    ng_tensor *view = ng_detach(t);
    if (view) view->dtype = dtype;
    return view;
}

bool ng_is_column_major(const ng_tensor *t) {
    return t->shape.ndim == 2 && (t->shape.dims[0] == 1 || t->strides[0] == 1) &&
           (t->shape.dims[1] == 1 || t->strides[1] == t->shape.dims[0]);
}

ng_tensor *ng_empty_like(const ng_tensor *t, ng_dtype dtype) {
    return ng_failed() ? NULL : ng_empty_in_order(t, dtype, t->shape);
}

ng_tensor *ng_empty_in_order(const ng_tensor *t, ng_dtype dtype, ng_shape shape) {
    ng_tensor *out = ng_empty(t->device, dtype, shape);
    if (!out || ng_is_row_major(t)) return out;
    const int64_t *dims = shape.dims;
    for (int i = 0; i < t->shape.ndim; i++)
        if (dims[i] > 1 && !t->strides[i]) return out;
    for (int i = 0; i < t->shape.ndim; i++) {
        out->strides[i] = 1;
        for (int j = 0; j < t->shape.ndim; j++) {
            int64_t gap = llabs(t->strides[i]) - llabs(t->strides[j]);
            if (gap > 0 || (gap == 0 && j > i)) out->strides[i] *= dims[j];
        }
    }
    return out;
}

static void as_real_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_add_gradient(pass, origin->inputs[0], ng_as_complex(dy));
}

ng_tensor *ng_as_real(ng_tensor *t) {
    if (ng_failed() || !ng_check_dtype(t, NG_C64, "a tensor to split into parts")) return NULL;
    if (t->shape.ndim == NG_MAX_DIMS) {
        ng_fail(NG_VALUE_ERROR, "this needs a complex tensor of under %d axes", NG_MAX_DIMS);
        return NULL;
    }
    ng_shape shape = t->shape;
    int64_t strides[NG_MAX_DIMS];
    for (int i = 0; i < shape.ndim; i++) strides[i] = 2 * t->strides[i];
    strides[shape.ndim] = 1;
    shape.dims[shape.ndim++] = 2;
    ng_tensor *view = ng_view(t, shape, strides, 2 * t->offset);
    if (view) view->dtype = NG_F32;
    return ng_derive(view, (ng_origin){.backward = as_real_backward, .inputs = {t}});
}

static void as_complex_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_add_gradient(pass, origin->inputs[0], ng_as_real(dy));
}

ng_tensor *ng_as_complex(ng_tensor *t) {
    if (ng_failed() || !ng_check_ndim(t, 1, NG_MAX_DIMS, "a tensor of parts") ||
        !ng_check_shape(t, ng_with_last(t->shape, 2), "a tensor of parts"))
        return NULL;
    ng_shape shape = t->shape;
    bool paired = t->dtype == NG_F32 && t->strides[shape.ndim - 1] == 1 && t->offset % 2 == 0;
    for (int i = 0; i < t->shape.ndim - 1; i++)
        paired &= t->strides[i] % 2 == 0 || shape.dims[i] < 2;
    if (!paired && !(t = ng_copy_into(ng_empty(t->device, NG_F32, t->shape), t))) return NULL;
    shape.ndim = t->shape.ndim - 1;
    int64_t strides[NG_MAX_DIMS];
    for (int i = 0; i < shape.ndim; i++) strides[i] = t->strides[i] / 2;
    ng_tensor *view = ng_view(t, shape, strides, t->offset / 2);
    if (view) view->dtype = NG_C64;
    return ng_derive(view, (ng_origin){.backward = as_complex_backward, .inputs = {t}});
}

/* Joining tensors along an axis. */
#include "internal.h"

/* An origin has few inputs, so each stands for some parts, and the origin before it for the rest.
 */
#define PARTS_PER_ORIGIN (NG_ORIGIN_INPUTS - 1)

static void concat_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    int axis = (int)origin->numbers[PARTS_PER_ORIGIN];
    for (int i = 0; i < PARTS_PER_ORIGIN; i++) {
        ng_tensor *part = origin->inputs[i];
        if (ng_wants(part))
            ng_add_gradient(pass, part,
                            ng_slice(dy, axis, origin->numbers[i], ng_dim(part, axis), 1));
    }
    if (ng_wants(origin->inputs[PARTS_PER_ORIGIN]))
        ng_add_gradient(pass, origin->inputs[PARTS_PER_ORIGIN], dy);
}

static bool joined_shape(ng_tensor *const *parts, size_t count, int axis, ng_shape *shape) {
    *shape = parts[0]->shape;
    if (axis < 0 || axis >= shape->ndim)
        return ng_fail(NG_VALUE_ERROR, "shape %s has no axis %d to join along",
                       ng_shape_text(*shape).text, axis);
    for (size_t i = 1; i < count; i++) {
        ng_shape other = parts[i]->shape;
        other.dims[axis] = shape->dims[axis];
        if (!ng_same_shape(other, *shape))
            return ng_fail(NG_VALUE_ERROR, "cannot join shapes %s and %s along axis %d",
                           ng_shape_text(parts[0]->shape).text, ng_shape_text(parts[i]->shape).text,
                           axis);
        shape->dims[axis] += parts[i]->shape.dims[axis];
    }
    return true;
}

ng_tensor *ng_concat(ng_tensor *const *parts, size_t count, int axis) {
    if (!count) ng_fail(NG_VALUE_ERROR, "there must be at least one tensor to join");
    ng_shape shape;
    if (ng_failed() || !joined_shape(parts, count, axis, &shape)) return NULL;
    ng_dtype dtype = parts[0]->dtype;
    for (size_t i = 1; i < count; i++) dtype = ng_promote(dtype, parts[i]->dtype);
    ng_tensor *memory = ng_empty_in_order(parts[0], dtype, shape), *out = NULL;
    int64_t at = 0;
    for (size_t first = 0; first < count && !ng_failed(); first += PARTS_PER_ORIGIN) {
        ng_origin origin = {.backward = concat_backward,
                            .inputs = {[PARTS_PER_ORIGIN] = out},
                            .numbers = {[PARTS_PER_ORIGIN] = axis}};
        for (size_t i = 0; i < NG_MIN(count - first, PARTS_PER_ORIGIN); i++) {
            ng_tensor *part = origin.inputs[i] = parts[first + i];
            origin.numbers[i] = at;
            ng_map_into(ng_slice(memory, axis, at, ng_dim(part, axis), 1),
                        NG_FORMULA(NG_MAP_COPY, .a = NG_TENSOR(part)));
            at += ng_dim(part, axis);
        }
        out = ng_derive(ng_detach(memory), origin);
    }
    return out;
}

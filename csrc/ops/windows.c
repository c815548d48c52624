#include "windows.h"

#include <inttypes.h>

bool ng_check_along(const ng_shape *list, int rank, int64_t least, const char *what) {
    if (list->ndim != 1 && list->ndim != rank)
        return ng_fail(NG_VALUE_ERROR, "%s must be one number, or one for each of %d axes, not %s",
                       what, rank, ng_shape_text(*list).text);
    for (int i = 0; i < list->ndim; i++)
        if (list->dims[i] < least || list->dims[i] > NG_WINDOW_REACH)
            return ng_fail(NG_VALUE_ERROR, "%s must be from %" PRId64 " to %d, not %" PRId64, what,
                           least, NG_WINDOW_REACH, list->dims[i]);
    return true;
}

ng_tensor *ng_window_input(ng_tensor *x, const ng_window *window) {
    int rank = window->rank;
    if (ng_failed() || !ng_check_float(x, "the input") ||
        !ng_check_along(&window->stride, rank, 1, "stride") ||
        !ng_check_along(&window->padding, rank, 0, "padding") ||
        !ng_check_along(&window->dilation, rank, 1, "dilation"))
        return NULL;
    if (x->shape.ndim == rank + 2) return x;
    if (x->shape.ndim != rank + 1) {
        static const char *const names[] = {"length", "height, width", "depth, height, width"};
        ng_fail(NG_VALUE_ERROR, "the input must be [batch, channels, %s] or [channels, %s], not %s",
                names[rank - 1], names[rank - 1], ng_shape_text(x->shape).text);
        return NULL;
    }
    ng_shape shape = {rank + 2, {1}};
    for (int i = 0; i <= rank; i++) shape.dims[i + 1] = x->shape.dims[i];
    return ng_reshape(x, shape);
}

ng_tensor *ng_window_result(ng_tensor *out, const ng_tensor *x) {
    if (!out || out->shape.ndim == x->shape.ndim) return out;
    ng_shape shape = {.ndim = x->shape.ndim};
    for (int i = 0; i < shape.ndim; i++) shape.dims[i] = out->shape.dims[i + 1];
    return ng_reshape(out, shape);
}

bool ng_window_axes(ng_window_axis *axes, const ng_window *window, const ng_shape *taps) {
    if (!ng_check_along(taps, window->rank, 1, "the kernel's size")) return false;
    const int unused = NG_WINDOW_AXES - window->rank;
    for (int i = 0; i < unused; i++)
        axes[i] = (ng_window_axis){.size = 1, .places = 1, .taps = 1, .stride = 1, .dilation = 1};
    for (int i = 0; i < window->rank; i++)
        axes[unused + i] = (ng_window_axis){.taps = (int)ng_along(taps, i),
                                            .stride = (int)ng_along(&window->stride, i),
                                            .dilation = (int)ng_along(&window->dilation, i),
                                            .padding = (int)ng_along(&window->padding, i)};
    return true;
}

bool ng_set_window_extent(ng_window_axis *axis, int64_t size, int64_t places, const ng_tensor *x) {
    int64_t span = ng_window_span(axis);
    if (size < 1 || places < 1)
        return ng_fail(NG_VALUE_ERROR,
                       "an input of shape %s is too small for a kernel that spans %" PRId64
                       " with padding %d",
                       ng_shape_text(x->shape).text, span, axis->padding);
    if (NG_MAX(size + 2 * (int64_t)axis->padding, span) > NG_WINDOW_REACH)
        return ng_fail(NG_VALUE_ERROR,
                       "an axis of %" PRId64 " with padding %d, or a kernel that spans %" PRId64
                       ", is longer than the limit of %d",
                       size, axis->padding, span, NG_WINDOW_REACH);
    axis->size = (int)size;
    axis->places = (int)places;
    return true;
}

static void channels_last_strides(ng_shape shape, int64_t *strides) {
    int64_t step = shape.dims[1];
    strides[1] = 1;
    for (int i = shape.ndim - 1; i >= 2; step *= shape.dims[i--]) strides[i] = step;
    strides[0] = step;
}

static ng_tensor *empty_channels_last(ng_device *device, ng_dtype dtype, ng_shape shape) {
    ng_tensor *t = ng_empty(device, dtype, shape);
    if (t && ng_size(t)) channels_last_strides(shape, t->strides);
    return t;
}

ng_tensor *ng_empty_image(const ng_tensor *like, ng_dtype dtype, int64_t channels,
                          const ng_window_axis *axes, bool grid) {
    ng_shape shape = {like->shape.ndim, {like->shape.dims[0], channels}};
    for (int i = 2; i < shape.ndim; i++) {
        const ng_window_axis *axis = &axes[NG_WINDOW_AXES - shape.ndim + i];
        shape.dims[i] = grid ? axis->places : axis->size;
    }
    return empty_channels_last(like->device, dtype, shape);
}

ng_tensor *ng_channels_last(ng_tensor *t, ng_dtype dtype) {
    if (ng_failed()) return NULL;
    int64_t strides[NG_MAX_DIMS];
    channels_last_strides(t->shape, strides);
    bool ready = t->dtype == dtype && ng_is_aligned(t);
    for (int i = 0; i < t->shape.ndim; i++)
        ready &= t->shape.dims[i] == 1 || t->strides[i] == strides[i];
    if (ready) return t;
    ng_tensor *copy = empty_channels_last(t->device, dtype, t->shape);
    return copy && ng_assign(copy, NG_TENSOR(ng_detach(t))) ? copy : NULL;
}

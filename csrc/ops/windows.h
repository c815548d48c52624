/* What convolution and pooling share: the checks of a window, and images with channels last. */
#ifndef NG_OPS_WINDOWS_H
#define NG_OPS_WINDOWS_H

#include "images.h"
#include "internal.h"

/* Nodes always have NG_WINDOW_AXES axes. A lower rank uses the last of them. */
static inline int ng_window_rank(const ng_tensor *batch) { return batch->shape.ndim - 2; }

/* Entry `axis` of one of a window's lists. */
static inline int64_t ng_along(const ng_shape *list, int axis) {
    return list->dims[list->ndim == 1 ? 0 : axis];
}
bool ng_check_along(const ng_shape *list, int rank, int64_t least, const char *what);

/* x as [batch, channels, axes...], once it and the window are checked. */
ng_tensor *ng_window_input(ng_tensor *x, const ng_window *window);
/* A result of that, without its batch axis if x has none. */
ng_tensor *ng_window_result(ng_tensor *out, const ng_tensor *x);

/* Fills in all but `size` and `places`. */
bool ng_window_axes(ng_window_axis *axes, const ng_window *window, const ng_shape *taps);
static inline int64_t ng_window_span(const ng_window_axis *axis) {
    return (int64_t)(axis->taps - 1) * axis->dilation + 1;
}
/* Sets those two for an axis of the input x, if they are in range. */
bool ng_set_window_extent(ng_window_axis *axis, int64_t size, int64_t places, const ng_tensor *x);

/* Uninitialised, with channels last, and with the batch and rank of `like`. */
ng_tensor *ng_empty_image(const ng_tensor *like, ng_dtype dtype, int64_t channels,
                          const ng_window_axis *axes, bool grid);
/* t itself if it is dense, aligned and of that type with its channels last, or else such a copy.
 * No gradient. */
ng_tensor *ng_channels_last(ng_tensor *t, ng_dtype dtype);

#endif

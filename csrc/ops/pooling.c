/* Maxima and means over sliding windows. */
#include "windows.h"

static void pooling_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    const ng_pooling_params *p = &origin->node.pooling;
    ng_tensor *dx = ng_empty_image(dy, dy->dtype, p->channels, p->axes, false);
    ng_emit((ng_node){.op = NG_OP_POOLING_GRAD, .pooling = *p},
            (ng_operands){{[NG_POOLING_X] = ng_channels_last(dy, dy->dtype),
                           [NG_POOLING_CHOSEN] = origin->saved[0],
                           [NG_POOLING_OUT] = dx}});
    ng_add_gradient(pass, origin->inputs[0], dx);
}

static bool set_extent(ng_window_axis *axis, const ng_tensor *x, int i, bool ceil_mode) {
    if (axis->padding > axis->taps / 2)
        return ng_fail(NG_VALUE_ERROR, "padding %d must be at most half of the kernel's size %d",
                       axis->padding, axis->taps);
    int64_t size = ng_dim(x, i + 2), rounding = ceil_mode ? axis->stride - 1 : 0;
    int64_t slack = size + 2 * (int64_t)axis->padding - ng_window_span(axis) + rounding;
    int64_t places = slack < 0 ? 0 : slack / axis->stride + 1;
    /* Rounding up adds no window that starts after the image. */
    if (ceil_mode && (places - 1) * axis->stride >= size + axis->padding) places--;
    return ng_set_window_extent(axis, size, places, x);
}

ng_tensor *ng_pooling(ng_tensor *x, const ng_pooling_options *options, ng_tensor **chosen) {
    ng_pooling_params p = {.function = options->function,
                           .divisor = options->divisor,
                           .count_padding = options->count_padding};
    const int rank = options->window.rank;
    if (!ng_check_along(&options->taps, rank, 1, "kernel_size")) return NULL;
    ng_tensor *batch = ng_window_input(x, &options->window);
    if (!batch || !ng_window_axes(p.axes, &options->window, &options->taps)) return NULL;
    for (int i = 0; i < rank; i++)
        if (!set_extent(&p.axes[NG_WINDOW_AXES - rank + i], batch, i, options->ceil_mode))
            return NULL;
    p.batch = (int)ng_dim(batch, 0);
    p.channels = (int)ng_dim(batch, 1);

    ng_dtype dtype = ng_act_type(x->device, x->dtype);
    ng_tensor *out = ng_empty_image(batch, dtype, p.channels, p.axes, true), *pixels = NULL;
    if (p.function == NG_WINDOW_MAX && (chosen || ng_tracks(x)))
        pixels = ng_empty_image(batch, NG_I32, p.channels, p.axes, true);
    ng_node node = {.op = NG_OP_POOLING, .pooling = p};
    ng_emit(node, (ng_operands){{[NG_POOLING_X] = ng_channels_last(batch, dtype),
                                 [NG_POOLING_CHOSEN] = pixels,
                                 [NG_POOLING_OUT] = out}});
    out = ng_derive(
        out, (ng_origin){
                 .backward = pooling_backward, .inputs = {batch}, .saved = {pixels}, .node = node});
    if (chosen) *chosen = ng_window_result(pixels, x);
    return ng_window_result(ng_cast(out, x->dtype), x);
}

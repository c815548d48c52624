/* Convolution and its transpose. Each is the other's gradient for the input. */
#include <inttypes.h>

#include "windows.h"

enum { X, WEIGHT, BIAS };

/* t as the kernels can read it. No gradient. */
static ng_tensor *readable(ng_tensor *t, ng_dtype dtype) {
    bool in_place = t->device->strided_filters && t->dtype == dtype;
    for (int i = 0; i < t->shape.ndim; i++) in_place &= t->strides[i] >= 0;
    return in_place ? t : ng_channels_last(t, dtype);
}

static void note_strides(int *strides, const ng_tensor *t) {
    int64_t all[NG_MAX_DIMS] = {0};
    for (int i = 0; i < t->shape.ndim; i++) all[i] = t->shape.dims[i] > 1 ? t->strides[i] : 0;
    strides[0] = (int)all[0];
    strides[NG_WINDOW_AXES + 1] = (int)all[1];
    for (int i = 0, unused = NG_WINDOW_AXES - ng_window_rank(t); i < NG_WINDOW_AXES; i++)
        strides[i + 1] = i < unused ? 0 : (int)all[i - unused + 2];
}

static ng_tensor *emit_filter(ng_filter_params p, ng_tensor *x, ng_tensor *weight,
                              ng_tensor *bias) {
    if (ng_failed()) return NULL;
    int64_t channels = (int64_t)p.groups * (p.transposed ? p.inputs : p.outputs);
    ng_tensor *out = ng_empty_image(x, x->dtype, channels, p.axes, !p.transposed);
    note_strides(p.transposed ? p.grid_strides : p.image_strides, x);
    ng_emit((ng_node){.op = NG_OP_FILTER, .filter = p}, (ng_operands){{[NG_FILTER_X] = x,
                                                                       [NG_FILTER_W] = weight,
                                                                       [NG_FILTER_BIAS] = bias,
                                                                       [NG_FILTER_OUT] = out}});
    return out;
}

/* An empty batch runs no kernel. */
static ng_tensor *gradient_for(const ng_tensor *parameter, int batch) {
    return batch ? ng_empty(parameter->device, NG_F32, parameter->shape)
                 : ng_full(parameter->device, NG_F32, parameter->shape, 0);
}

static ng_tensor *channel_sums(ng_tensor *t) {
    if (ng_failed()) return NULL;
    ng_shape shape = {t->shape.ndim - 1, {t->shape.dims[1], 1, 1, 1}};
    return ng_reshape(ng_sum_to(t, shape), NG_SHAPE(t->shape.dims[1]));
}

static void filter_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_filter_params p = origin->node.filter;
    ng_tensor *weight = origin->inputs[WEIGHT], *bias = origin->inputs[BIAS], *dbias = NULL;
    if (!(dy = readable(dy, dy->dtype))) return;
    if (ng_wants(weight)) {
        ng_tensor *x = origin->saved[X], *dweight = gradient_for(weight, p.batch);
        ng_tensor *image = p.transposed ? dy : x, *grid = p.transposed ? x : dy;
        if (ng_wants(bias) && !p.transposed) dbias = gradient_for(bias, p.batch);
        ng_node node = {.op = NG_OP_FILTER_GRAD, .filter = p};
        node.filter.transposed = false;
        note_strides(node.filter.image_strides, image);
        note_strides(node.filter.grid_strides, grid);
        ng_emit(node, (ng_operands){{[NG_FILTER_GRAD_IMAGE] = image,
                                     [NG_FILTER_GRAD_GRID] = grid,
                                     [NG_FILTER_GRAD_DW] = dweight,
                                     [NG_FILTER_GRAD_DBIAS] = dbias}});
        ng_add_gradient(pass, weight, dweight);
    }
    if (ng_wants(bias)) ng_add_gradient(pass, bias, dbias ? dbias : channel_sums(dy));
    p.transposed = !p.transposed;
    if (ng_wants(origin->inputs[X]))
        ng_add_gradient(pass, origin->inputs[X], emit_filter(p, dy, origin->saved[WEIGHT], NULL));
}

static bool set_channels(ng_filter_params *p, const ng_tensor *x, const ng_tensor *weight,
                         const ng_tensor *bias, int64_t groups) {
    if (!ng_check_float(weight, "the weight") || !ng_check_float(bias, "the bias") ||
        !ng_check_ndim(weight, x->shape.ndim, x->shape.ndim, "the weight"))
        return false;
    int64_t rows = ng_dim(weight, 0), columns = ng_dim(weight, 1);
    if (!ng_size(weight))
        return ng_fail(NG_VALUE_ERROR, "the weight cannot have the empty shape %s",
                       ng_shape_text(weight->shape).text);
    if (groups < 1 || rows % groups)
        return ng_fail(NG_VALUE_ERROR,
                       "groups must divide the first axis of a weight of shape %s, and is %" PRId64,
                       ng_shape_text(weight->shape).text, groups);
    int64_t taken = p->transposed ? rows : groups * columns;
    if (ng_dim(x, 1) != taken)
        return ng_fail(NG_VALUE_ERROR,
                       "a weight of shape %s with groups=%" PRId64 " takes %" PRId64
                       " channels, but an input of shape %s has %" PRId64,
                       ng_shape_text(weight->shape).text, groups, taken,
                       ng_shape_text(x->shape).text, ng_dim(x, 1));
    p->batch = (int)ng_dim(x, 0);
    p->groups = (int)groups;
    p->inputs = (int)columns;
    p->outputs = (int)(rows / groups);
    return ng_check_shape(bias, NG_SHAPE(p->transposed ? groups * columns : rows), "the bias");
}

static bool set_extent(ng_window_axis *axis, const ng_tensor *x, int i,
                       const ng_filter_options *options) {
    int64_t given = ng_dim(x, i + 2), span = ng_window_span(axis);
    int64_t margins = 2 * (int64_t)axis->padding;
    if (options->transposed) {
        int64_t extra = ng_along(&options->output_padding, i);
        if (extra >= NG_MAX(axis->stride, axis->dilation))
            return ng_fail(NG_VALUE_ERROR,
                           "output_padding %" PRId64 " must be less than stride %d or dilation %d",
                           extra, axis->stride, axis->dilation);
        return ng_set_window_extent(axis, (given - 1) * axis->stride + span - margins + extra,
                                    given, x);
    }
    if (options->same_padding) {
        if (axis->stride > 1)
            return ng_fail(NG_VALUE_ERROR, "padding='same' needs stride 1, not %d", axis->stride);
        axis->padding = (int)NG_MIN((span - 1) / 2, NG_WINDOW_REACH);
        return ng_set_window_extent(axis, given, given, x);
    }
    int64_t slack = given + margins - span;
    return ng_set_window_extent(axis, given, slack < 0 ? 0 : slack / axis->stride + 1, x);
}

static bool set_axes(ng_filter_params *p, const ng_tensor *x, const ng_tensor *weight,
                     const ng_filter_options *options) {
    const int rank = options->window.rank;
    ng_shape taps = {.ndim = rank};
    for (int i = 0; i < rank; i++) taps.dims[i] = ng_dim(weight, i + 2);
    if (!ng_window_axes(p->axes, &options->window, &taps) ||
        (p->transposed && !ng_check_along(&options->output_padding, rank, 0, "output_padding")))
        return false;
    for (int i = 0; i < rank; i++)
        if (!set_extent(&p->axes[NG_WINDOW_AXES - rank + i], x, i, options)) return false;
    return true;
}

ng_tensor *ng_filter(ng_tensor *x, ng_tensor *weight, ng_tensor *bias,
                     const ng_filter_options *options) {
    ng_filter_params p = {.transposed = options->transposed};
    ng_tensor *batch = ng_window_input(x, &options->window);
    if (!batch || !set_channels(&p, batch, weight, bias, options->groups) ||
        !set_axes(&p, batch, weight, options))
        return NULL;
    ng_tensor *in = readable(batch, ng_act_type(x->device, x->dtype));
    weight = ng_dense(weight, ng_act_type(x->device, weight->dtype));
    bias = ng_dense(bias, NG_F32);
    ng_tensor *out = ng_derive(
        emit_filter(p, in, weight, bias),
        (ng_origin){.backward = filter_backward,
                    .inputs = {batch, weight, bias},
                    .saved = {ng_wants(weight) ? in : NULL, ng_wants(batch) ? weight : NULL},
                    .node = {.op = NG_OP_FILTER, .filter = p}});
    return ng_window_result(ng_cast(out, x->dtype), x);
}

/* Stages of 3x3 convolutions. */
#include <stdlib.h>

#include "images.h"
#include "internal.h"

static bool check_stage(const ng_device *device, const ng_conv_params *p) {
    if (p->dtype != NG_F32 && !(p->dtype == NG_F16 && device->half_activations))
        return ng_fail(NG_TYPE_ERROR, "%s has no %s convolution", device->id,
                       ng_dtype_name(p->dtype));
    if (p->layers < 1 || p->layers > NG_CONV_LAYERS)
        return ng_fail(NG_VALUE_ERROR, "a stage has 1 to %d layers, not %d", NG_CONV_LAYERS,
                       p->layers);
    for (int i = -2; i < p->layers; i++) {
        int channels = i >= 0 ? p->channels[i] : i == -1 ? p->x_channels : p->skip_channels;
        if (channels < (i > -2) || channels > NG_CONV_MOST_CHANNELS)
            return ng_fail(NG_VALUE_ERROR, "an image has 1 to %d channels, not %d",
                           NG_CONV_MOST_CHANNELS, channels);
    }
    return true;
}

ng_tensor *ng_pack_conv(ng_device *device, const ng_conv_params *params,
                        const ng_conv_layer *layers) {
    if (ng_failed() || !check_stage(device, params)) return NULL;
    size_t bytes = device->backend->pack_conv(device, params, layers, NULL);
    ng_tensor *weights = ng_allocated(device, NG_I32, NG_SHAPE((int64_t)bytes / 4));
    void *packed = weights ? ng_calloc(bytes, 1) : NULL;
    if (!packed) return NULL;
    device->backend->pack_conv(device, params, layers, packed);
    bool ok = ng_write(weights, packed);
    free(packed);
    return ok ? weights : NULL;
}

static bool check_image(const ng_tensor *image, const ng_conv_params *p, int shrink, int channels,
                        const char *what) {
    ng_shape shape = NG_SHAPE(p->height / shrink, p->width / shrink, ng_conv_padded(channels));
    return ng_check_dtype(image, p->dtype, what) && ng_check_shape(image, shape, what);
}

ng_tensor *ng_conv(const ng_conv_stage *stage, ng_tensor *x, ng_tensor *skip) {
    if (ng_failed() || !ng_check_ndim(x, 3, 3, "a convolution's input")) return NULL;
    ng_conv_params p = stage->params;
    int grow = p.upsample ? 2 : 1, shrink = p.pool ? 2 : 1;
    p.height = ng_dim(x, 0) * grow;
    p.width = ng_dim(x, 1) * grow;
    if (!skip != !p.skip_channels)
        ng_fail(NG_VALUE_ERROR, "this stage takes %s skip connection", skip ? "no" : "a");
    if (p.height % shrink || p.width % shrink)
        ng_fail(NG_VALUE_ERROR, "pooling needs an even height and width, not shape %s",
                ng_shape_text(x->shape).text);
    if (ng_failed() || !check_image(x, &p, grow, p.x_channels, "a convolution's input") ||
        !check_image(skip, &p, 1, p.skip_channels, "a skip connection"))
        return NULL;
    ng_tensor *out = ng_empty(
        x->device, p.dtype, NG_SHAPE(p.height / shrink, p.width / shrink, ng_conv_out_padded(&p)));
    bool ok = ng_emit((ng_node){.op = NG_OP_CONV, .conv = p},
                      (ng_operands){{[NG_CONV_X] = ng_dense(x, p.dtype),
                                     [NG_CONV_SKIP] = ng_dense(skip, p.dtype),
                                     [NG_CONV_WEIGHTS] = stage->weights,
                                     [NG_CONV_OUT] = out}});
    return ok ? out : NULL;
}

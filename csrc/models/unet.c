#include "unet.h"

#include <stdio.h>
#include <stdlib.h>

#include "tza.h"

/* The layers of each stage, in the small and base networks and then in the large one. The stages
 * before the middle one end by pooling. Those after it begin by upsampling, and also read what went
 * into the stage of their size on the way down. Widths come from the file. */
static const char *const LAYERS[NG_UNET_STAGES][2][NG_CONV_LAYERS] = {
    {{"enc_conv0", "enc_conv1"}, {"enc_conv1a", "enc_conv1b"}},
    {{"enc_conv2"}, {"enc_conv2a", "enc_conv2b"}},
    {{"enc_conv3"}, {"enc_conv3a", "enc_conv3b"}},
    {{"enc_conv4"}, {"enc_conv4a", "enc_conv4b"}},
    {{"enc_conv5a", "enc_conv5b"}, {"enc_conv5a", "enc_conv5b"}},
    {{"dec_conv4a", "dec_conv4b"}, {"dec_conv4a", "dec_conv4b"}},
    {{"dec_conv3a", "dec_conv3b"}, {"dec_conv3a", "dec_conv3b"}},
    {{"dec_conv2a", "dec_conv2b"}, {"dec_conv2a", "dec_conv2b"}},
    {{"dec_conv1a", "dec_conv1b", "dec_conv0"}, {"dec_conv1a", "dec_conv1b", "dec_conv1c"}},
};

const char *ng_unet_layer(bool large, int stage, int index) {
    return index < NG_CONV_LAYERS ? LAYERS[stage][large][index] : NULL;
}

static int mirror_of(int stage) { return NG_UNET_STAGES - 1 - stage; }

ng_tensor *ng_unet_forward(const ng_unet *unet, ng_tensor *x) {
    ng_tensor *inputs[NG_UNET_STAGES];
    for (int i = 0; i < NG_UNET_STAGES; i++) {
        inputs[i] = x;
        x = ng_conv(&unet->stages[i], x, i > NG_UNET_LEVELS ? inputs[mirror_of(i)] : NULL);
    }
    return x;
}

static const ng_tza_tensor *find(const ng_tza *archive, const char *layer, const char *part) {
    char name[32];
    (void)snprintf(name, sizeof name, "%s.%s", layer, part);
    const ng_tza_tensor *found = ng_tza_find(archive, name);
    if (!found) ng_fail(NG_FORMAT_ERROR, "it is not a whole U-Net: it has no tensor %s", name);
    return found;
}

static float *values_of(const ng_tza *archive, const char *layer, const char *part,
                        ng_shape shape) {
    const ng_tza_tensor *t = find(archive, layer, part);
    if (t && !ng_same_shape(t->shape, shape))
        ng_fail(NG_FORMAT_ERROR, "its layers do not fit together: %s.%s has shape %s, not %s",
                layer, part, ng_shape_text(t->shape).text, ng_shape_text(shape).text);
    return ng_failed() ? NULL : ng_tza_floats(t);
}

/* The size of one axis of a layer's weight. */
static int width_of(const ng_tza *archive, const char *layer, int axis) {
    const ng_tza_tensor *t = find(archive, layer, "weight");
    int64_t width = t ? t->shape.dims[axis] : 0;
    if (width > NG_CONV_MOST_CHANNELS)
        ng_fail(NG_FORMAT_ERROR, "%s.weight has shape %s, and a layer has at most %d channels",
                layer, ng_shape_text(t->shape).text, NG_CONV_MOST_CHANNELS);
    return ng_failed() ? 0 : (int)width;
}

/* Adds the layers to a stage whose inputs are known. */
static void load_stage(ng_conv_stage *stage, const char *const *names, const ng_tza *archive,
                       ng_device *device) {
    ng_conv_params *p = &stage->params;
    ng_conv_layer layers[NG_CONV_LAYERS] = {0};
    for (int i = 0; i < NG_CONV_LAYERS && names[i]; p->layers = ++i) {
        int outputs = p->channels[i] = width_of(archive, names[i], 0);
        ng_shape shape = NG_SHAPE(outputs, ng_conv_inputs(p, i), 3, 3);
        layers[i].weight = values_of(archive, names[i], "weight", shape);
        layers[i].bias = values_of(archive, names[i], "bias", NG_SHAPE(outputs));
    }
    stage->weights = ng_retain(ng_pack_conv(device, p, layers));
    for (int i = 0; i < p->layers; i++) {
        free((void *)layers[i].weight);
        free((void *)layers[i].bias);
    }
}

static bool load_stages(ng_unet *unet, const ng_tza *archive, ng_device *device, ng_dtype dtype) {
    unet->large = ng_tza_find(archive, "enc_conv1b.weight");
    int channels = width_of(archive, LAYERS[0][unet->large][0], 1);
    if (channels != 3 && channels != 6 && channels != 9)
        return ng_fail(NG_FORMAT_ERROR, "its network takes %d channels, not 3, 6 or 9", channels);
    for (int i = 0; i < NG_UNET_STAGES && !ng_failed(); i++) {
        ng_conv_stage *stage = &unet->stages[i];
        bool up = i > NG_UNET_LEVELS;
        stage->params =
            (ng_conv_params){.x_channels = channels,
                             .skip_channels = up ? unet->stages[mirror_of(i)].params.x_channels : 0,
                             .upsample = up,
                             .pool = i < NG_UNET_LEVELS,
                             .dtype = dtype};
        load_stage(stage, LAYERS[i][unet->large], archive, device);
        channels = stage->params.channels[stage->params.layers - 1];
        if (i + 1 < NG_UNET_STAGES ? channels <= 4 : channels != 3)
            return ng_fail(NG_FORMAT_ERROR, "its layer %s cannot have %d channels",
                           LAYERS[i][unet->large][stage->params.layers - 1], channels);
    }
    return !ng_failed();
}

bool ng_unet_load(ng_unet *unet, const uint8_t *file, size_t size, ng_device *device,
                  ng_dtype dtype) {
    ng_tza archive = {0};
    bool ok = ng_tza_read(&archive, file, size) && load_stages(unet, &archive, device, dtype);
    free(archive.items);
    return ok;
}

void ng_unet_free(ng_unet *unet) {
    for (int i = 0; i < NG_UNET_STAGES; i++) ng_release(unet->stages[i].weights);
}

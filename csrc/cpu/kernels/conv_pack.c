/* Takes each filter g to G g G', in the order that conv.h gives. */
#include "conv.h"

static const double G[PATCH][3] = {
    {1. / 4, 0, 0},
    {-1. / 6, -1. / 6, -1. / 6},
    {-1. / 6, 1. / 6, -1. / 6},
    {1. / 24, 1. / 12, 1. / 6},
    {1. / 24, -1. / 12, 1. / 6},
    {0, 0, 1},
};

/* The factors that the transform of an upsampled input leaves to the weights. */
static const double UPSAMPLED_FACTORS[PATCH] = {1, 2, 0, 3, -1, 1};

static void transform_filter(const float *filter, bool upsampled, float points[POINTS]) {
    for (int i = 0; i < PATCH; i++) {
        double row[3];
        for (int s = 0; s < 3; s++)
            row[s] = G[i][0] * filter[s] + G[i][1] * filter[3 + s] + G[i][2] * filter[6 + s];
        for (int j = 0; j < PATCH; j++) {
            double factor = upsampled ? UPSAMPLED_FACTORS[i] * UPSAMPLED_FACTORS[j] : 1;
            points[i * PATCH + j] =
                (float)(factor * (G[j][0] * row[0] + G[j][1] * row[1] + G[j][2] * row[2]));
        }
    }
}

/* Appends to each point's `rows` the terms of x, or those of skip, for the panel at `first`. */
static void pack_terms(const layer_shape *shape, const float *weight, int outputs, int first,
                       bool of_x, float *rows[POINTS]) {
    const int width = NG_MIN(PANEL, shape->columns - first), step = term_channels(shape->narrow);
    const int channels = of_x ? shape->x_channels : shape->skip_channels;
    const int64_t inputs = shape->x_channels + shape->skip_channels;
    const int64_t first_input = of_x ? 0 : shape->x_channels;
    for (int channel = 0; channel < channels; channel += step) {
        float points[PANEL][POINTS] = {{0}};
        for (int j = 0; j < width; j++) {
            int output = first + j / step, input = channel + j % step;
            if (output < outputs && input < channels)
                transform_filter(weight + (output * inputs + first_input + input) * 9,
                                 of_x && shape->upsample, points[j]);
        }
        for (int point = 0; point < POINTS; point++) {
            if (of_x && !x_terms_at(shape, point)) continue;
            for (int j = 0; j < width; j++) *rows[point]++ = points[j][point];
        }
    }
}

static void pack_layer(const layer_shape *shape, ng_conv_layer source, int outputs, float *packed) {
    for (int j = 0; j < shape->columns; j++) packed[j] = j < outputs ? source.bias[j] : 0;
    for (int first = 0; first < shape->columns; first += PANEL) {
        float *rows[POINTS];
        for (int point = 0; point < POINTS; point++)
            rows[point] = packed + weights_offset(shape, point) + first * terms_at(shape, point);
        pack_terms(shape, source.weight, outputs, first, true, rows);
        pack_terms(shape, source.weight, outputs, first, false, rows);
    }
}

size_t TIERED(pack_conv)(const ng_conv_params *params, const ng_conv_layer *layers, void *packed) {
    int64_t floats = 0;
    for (int i = 0; i < params->layers; i++) {
        layer_shape shape = shape_of_layer(params, i);
        if (packed) pack_layer(&shape, layers[i], params->channels[i], (float *)packed + floats);
        floats += weights_offset(&shape, POINTS);
    }
    return (size_t)floats * sizeof(float);
}

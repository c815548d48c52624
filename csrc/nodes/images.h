/* The nodes that convolve, pool and convert images. See also node.h. */
#ifndef NG_NODES_IMAGES_H
#define NG_NODES_IMAGES_H

#include "../window.h"
#include "arrays.h"

/* General convolution, between an image [batch, pixels along the axes, groups inputs] and a grid
 * [batch, places along the axes, groups outputs] as in window.h. W (float) is [groups, outputs,
 * inputs, taps along the axes], and pixels outside the image are zeros. x and out are act:
 *   out (the grid)[o, g, n] = bias?[g, n] (f32) + sum(W[g, n, c, t] x[tap t at o, g, c])
 * With `transposed`, x is the grid, and out is the image: bias?[g, c] plus the transpose of that
 * sum. On a device with `strided_filters`, an image or grid that is read lies as its strides say,
 * of which none is negative. */
enum { NG_FILTER_X, NG_FILTER_W, NG_FILTER_BIAS, NG_FILTER_OUT };
/* dW[g, n, c, t] (f32) = sum(grid[o, g, n] image[tap t at o, g, c]), both of one act type, and
 * dbias?[g, n] (f32) = sum(grid[o, g, n]). */
enum { NG_FILTER_GRAD_IMAGE, NG_FILTER_GRAD_GRID, NG_FILTER_GRAD_DW, NG_FILTER_GRAD_DBIAS };
typedef struct {
    int batch, groups, inputs, outputs;
    ng_window_axis axes[NG_WINDOW_AXES];
    int image_strides[NG_WINDOW_AXES + 2], grid_strides[NG_WINDOW_AXES + 2];
    bool transposed;
} ng_filter_params;

static inline int64_t ng_filter_taps(const ng_filter_params *p) {
    return (int64_t)p->axes[0].taps * p->axes[1].taps * p->axes[2].taps;
}
static inline int64_t ng_filter_places(const ng_filter_params *p) {
    return (int64_t)p->batch * p->axes[0].places * p->axes[1].places * p->axes[2].places;
}
static inline bool ng_filter_is_depthwise(const ng_filter_params *p) {
    return p->inputs == 1 && p->outputs == 1;
}

/* out, a grid, = a function of the pixels of the image x under each window. Both are act, with
 * `channels` last.
 *   NG_WINDOW_MAX: the first of the largest, or the last NaN. chosen? (i32, like out) is its
 *     pixel's number within the image. A window that has no pixels gives -infinity and -1.
 *   NG_WINDOW_MEAN: the sum over `divisor`, or if that is 0 over the number of taps on the image,
 *     and with `count_padding` on its padding. There is no dilation.
 * In NG_OP_POOLING_GRAD, x is the grid's gradient, out is the image's, and `chosen` is read. */
enum { NG_POOLING_X, NG_POOLING_CHOSEN, NG_POOLING_OUT };
typedef struct {
    int function, batch, channels, divisor;
    ng_window_axis axes[NG_WINDOW_AXES];
    bool count_padding;
} ng_pooling_params;

/* A stage of a U-Net: `layers` 3x3 convolutions in a row, each with a bias and then ReLU, and each
 * seeing zeros outside the image:
 *   out[y, x, o] = max(0, bias[o] + sum(w[o, i, r, s] in[y + r - 1, x + s - 1, i]))
 * The first layer's input is x's channels followed by those of skip?. Images are [height, width,
 * channels], all f32, or all f16 on a device with `half_activations`; results between layers may be
 * held in that type. With `upsample`, x has half the height and width, and each of its pixels is
 * repeated 2x2. With `pool`, out has half the height and width, and holds the maxima of 2x2 blocks.
 * Either way height and width are even; otherwise they are arbitrary.
 *
 * An image's channels are stored padded with zeros: to a multiple of NG_CONV_CHANNELS, or to 4 in
 * an `out` of at most 4. `weights` (i32) holds the bytes that the back end's pack_conv gave for
 * these parameters; they do not depend on height and width. */
enum { NG_CONV_X, NG_CONV_SKIP, NG_CONV_WEIGHTS, NG_CONV_OUT };
typedef struct {
    int64_t height, width;
    int x_channels, skip_channels; /* all channel counts are without padding */
    int layers, channels[NG_CONV_LAYERS];
    bool upsample, pool;
    ng_dtype dtype;
} ng_conv_params;

/* A layer in host memory: weight [outputs, inputs, 3, 3] and bias [outputs]. */
typedef struct {
    const float *weight, *bias;
} ng_conv_layer;

static inline int ng_conv_inputs(const ng_conv_params *p, int layer) {
    return layer ? p->channels[layer - 1] : p->x_channels + p->skip_channels;
}
static inline int ng_conv_padded(int channels) {
    return (int)ng_round_up(channels, NG_CONV_CHANNELS);
}
static inline int ng_conv_out_padded(const ng_conv_params *p) {
    int channels = p->channels[p->layers - 1];
    return channels <= 4 ? 4 : ng_conv_padded(channels);
}

/* Where an image lies in an operand of any type: element (y, x, channel) is at start + the sum of
 * those times strides, counted in elements of `format`. A grey image has a channel stride of 0. */
typedef struct {
    int format; /* a float type, NG_U8, NG_U16 or NG_F64 */
    int64_t start, strides[3];
} ng_image_layout;

static inline int64_t ng_format_size(int format) { return NG_BYTES(format); }

/* The arguments of to_network and to_stored in pixels.h. Where an op has the operands scale? and
 * encoded? (f32 [1]), they take the place of these. */
typedef struct {
    int curve;
    float scale;
    bool encoded;
} ng_pixel_coding;

/* out (f32 [1]) = survey_result (pixels.h) over an image cut into near-equal bins. */
enum { NG_SURVEY_IMAGE, NG_SURVEY_OUT };
typedef struct {
    int function;
    int64_t height, width;
    ng_image_layout image;
} ng_survey_params;

/* out (act) [out_height, out_width, NG_CONV_CHANNELS] = to_network of the three channels of main,
 * then of albedo? (with no curve or scale), then of normal? (signed, with no scale; it comes with
 * albedo). The other channels, and the pixels outside the images, are 0. */
enum { NG_FROM_MAIN, NG_FROM_ALBEDO, NG_FROM_NORMAL, NG_FROM_SCALE, NG_FROM_ENCODED, NG_FROM_OUT };
typedef struct {
    int64_t height, width, out_height, out_width;
    ng_image_layout images[3];
    ng_pixel_coding coding;
} ng_from_images_params;

/* out, a dense image [height, width, channels] in `format`, = to_stored(from_network) of the window
 * at (top, left) of result (act [any, result_width, 4]). With 1 or 2 channels the colour is the
 * mean of three. With 2 or 4 the last is alpha: clear? (like result) by NG_CURVE_CLEAR, or else the
 * bits of the same window of alpha?. Up to 15 bytes after out may be overwritten on a GPU. */
enum { NG_TO_RESULT, NG_TO_CLEAR, NG_TO_ALPHA, NG_TO_SCALE, NG_TO_ENCODED, NG_TO_OUT };
typedef struct {
    int64_t height, width, top, left, result_width;
    int channels, format;
    ng_image_layout alpha;
    ng_pixel_coding coding;
} ng_to_image_params;

#endif

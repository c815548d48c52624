/* The ops on images. They keep to the rules of ops.h. */
#ifndef NG_OPS_IMAGES_H
#define NG_OPS_IMAGES_H

#include "ops.h"

/* ---- Convolution and pooling (filter.c, pooling.c) ---- */

/* As PyTorch's arguments, for images [batch?, channels, `rank` axes]. Each list has one number, or
 * one for each axis. Results have their channels last in memory. */
typedef struct {
    int rank;
    ng_shape stride, padding, dilation;
} ng_window;

typedef struct {
    ng_window window;
    int64_t groups;
    bool same_padding, transposed;
    ng_shape output_padding;
} ng_filter_options;

/* The weight is [outputs, inputs / groups, taps...], or transposed [inputs, outputs / groups,
 * taps...]. The result has x's type. */
ng_tensor *ng_filter(ng_tensor *x, ng_tensor *weight, ng_tensor *bias,
                     const ng_filter_options *options);

typedef struct {
    ng_window window;
    ng_shape taps;
    int function; /* NG_WINDOW_MAX or NG_WINDOW_MEAN */
    int divisor;  /* see NG_OP_POOLING */
    bool ceil_mode, count_padding;
} ng_pooling_options;

/* `chosen`, unless it is NULL, gets the pixels that the maxima come from. */
ng_tensor *ng_pooling(ng_tensor *x, const ng_pooling_options *options, ng_tensor **chosen);

/* ---- The denoiser's stages of convolutions (conv.c) ---- */

#define NG_CONV_MOST_CHANNELS 1024

/* See NG_OP_CONV. The parameters' height and width are not used: they come from the input. */
typedef struct {
    ng_conv_params params;
    ng_tensor *weights; /* from ng_pack_conv */
} ng_conv_stage;

ng_tensor *ng_pack_conv(ng_device *device, const ng_conv_params *params,
                        const ng_conv_layer *layers);
/* The images' channels are padded. No gradient. */
ng_tensor *ng_conv(const ng_conv_stage *stage, ng_tensor *x, ng_tensor *skip);

/* ---- Images (pixels.c). No gradients. ---- */

/* Grey, grey and alpha, RGB or RGBA pixels in the storage of `data`, from the start of which the
 * layout counts. They lie within it. */
typedef struct {
    ng_tensor *data;
    int64_t shape[3];
    ng_image_layout layout;
} ng_image;

/* The range of elements that an image touches. */
void ng_image_extent(const ng_image *image, int64_t *begin, int64_t *end);

/* Its last channel, as a grey image. */
static inline ng_image ng_image_alpha(ng_image image) {
    image.layout.start += (image.shape[2] - 1) * image.layout.strides[2];
    image.shape[2] = 1;
    return image;
}

/* As ng_pixel_coding, with numbers that may come from ng_survey. */
typedef struct {
    int curve;
    ng_value scale, encoded;
} ng_coding;

ng_tensor *ng_survey(const ng_image *image, int function);
/* Fills `out` from one to three images: see NG_OP_FROM_IMAGES. */
bool ng_from_images(ng_tensor *out, const ng_image *images, int count, ng_coding coding);
/* Fills `out`, the whole of its storage: see NG_OP_TO_IMAGE. Without `clear`, any alpha is that of
 * `source`. */
bool ng_to_image(const ng_image *out, ng_tensor *result, ng_tensor *clear, const ng_image *source,
                 int64_t top, int64_t left, ng_coding coding);

#endif

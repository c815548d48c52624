/* The denoiser's way from images to its network and back. */
#include <inttypes.h>

#include "images.h"
#include "internal.h"

void ng_image_extent(const ng_image *image, int64_t *begin, int64_t *end) {
    *begin = *end = image->layout.start;
    for (int i = 0; i < 3; i++) {
        int64_t stride = image->layout.strides[i];
        *(stride < 0 ? begin : end) += (image->shape[i] - 1) * stride;
    }
    ++*end;
}

static bool check_image(const ng_image *image) {
    const int64_t *shape = image->shape;
    if (shape[0] < 1 || shape[1] < 1 || shape[2] < 1 || shape[2] > 4)
        return ng_fail(NG_VALUE_ERROR, "an image has pixels of 1 to 4 channels, not shape %s",
                       ng_shape_text(NG_SHAPE(shape[0], shape[1], shape[2])).text);
    return true;
}

/* The part of an image's storage that it lies in, and its layout within that. */
static ng_tensor *operand_of(const ng_image *image, ng_image_layout *layout) {
    if (ng_failed() || !check_image(image)) return NULL;
    const ng_tensor *data = image->data;
    int64_t size = ng_format_size(image->layout.format), unit = (int64_t)ng_dtype_size(data->dtype);
    int64_t alignment = NG_MAX((int64_t)data->device->alignment, NG_MAX(size, unit)), begin, end;
    ng_image_extent(image, &begin, &end);
    int64_t first_byte = begin * size / alignment * alignment;
    *layout = image->layout;
    layout->start -= first_byte / size;
    if (image->shape[2] < 3) layout->strides[2] = 0;
    if (!data->device->host_memory && end - begin > INT32_MAX - alignment)
        ng_fail(NG_OUT_OF_MEMORY, "an image on %s spans fewer than 2^31 elements",
                data->device->id);
    return ng_view(data, NG_SHAPE(ng_ceil_div(end * size - first_byte, unit)), NULL,
                   first_byte / unit);
}

static ng_tensor *number_operand(ng_value value) {
    bool ok = ng_check_shape(value.tensor, NG_SHAPE(1), "the result of a survey");
    return ok ? ng_dense(value.tensor, NG_F32) : NULL;
}

static ng_pixel_coding fixed_part(ng_coding coding) {
    return (ng_pixel_coding){coding.curve, ng_real_of(coding.scale),
                             ng_real_of(coding.encoded) != 0};
}

static bool check_activations(const ng_tensor *t, int channels, const char *what) {
    return !t ||
           (ng_check_ndim(t, 3, 3, what) &&
            ng_check_shape(t, ng_with_last(t->shape, channels), what) && ng_check_float(t, what) &&
            ng_check_in_place(t, ng_act_type(t->device, t->dtype), what));
}

static bool check_window(const ng_tensor *t, int64_t top, int64_t left, int64_t height,
                         int64_t width) {
    return (top >= 0 && left >= 0 && top <= ng_dim(t, 0) - height &&
            left <= ng_dim(t, 1) - width) ||
           ng_fail(NG_VALUE_ERROR, "%" PRId64 "x%" PRId64 " pixels at %s are outside shape %s",
                   height, width, ng_shape_text(NG_SHAPE(top, left)).text,
                   ng_shape_text(t->shape).text);
}

ng_tensor *ng_survey(const ng_image *image, int function) {
    ng_survey_params p = {function, image->shape[0], image->shape[1], {0}};
    ng_tensor *data = operand_of(image, &p.image);
    ng_tensor *out = ng_empty(image->data->device, NG_F32, NG_SHAPE(1));
    bool ok = ng_emit((ng_node){.op = NG_OP_SURVEY, .survey = p},
                      (ng_operands){{[NG_SURVEY_IMAGE] = data, [NG_SURVEY_OUT] = out}});
    return ok ? out : NULL;
}

bool ng_from_images(ng_tensor *out, const ng_image *images, int count, ng_coding coding) {
    int64_t height = images->shape[0], width = images->shape[1];
    if (ng_failed() || !check_activations(out, NG_CONV_CHANNELS, "the network's input") ||
        !check_window(out, 0, 0, height, width))
        return false;
    ng_from_images_params p = {height, width, ng_dim(out, 0), ng_dim(out, 1),
                               .coding = fixed_part(coding)};
    ng_operands operands = {{[NG_FROM_SCALE] = number_operand(coding.scale),
                             [NG_FROM_ENCODED] = number_operand(coding.encoded),
                             [NG_FROM_OUT] = out}};
    for (int i = 0; i < count; i++) {
        if (images[i].shape[0] != height || images[i].shape[1] != width)
            return ng_fail(NG_VALUE_ERROR, "the images differ in size");
        operands.at[NG_FROM_MAIN + i] = operand_of(&images[i], &p.images[i]);
    }
    return ng_emit((ng_node){.op = NG_OP_FROM_IMAGES, .from_images = p}, operands);
}

static bool check_dense(const ng_image *image) {
    int64_t step = 1;
    bool dense = image->layout.start == 0;
    for (int i = 2; i >= 0; step *= image->shape[i--])
        dense &= image->shape[i] == 1 || image->layout.strides[i] == step;
    return dense || ng_fail(NG_VALUE_ERROR, "the image to write must be contiguous");
}

/* The last channel of `source`, which must cover the window and be stored as `out` is. */
static ng_tensor *alpha_of(const ng_image *source, const ng_image *out, ng_to_image_params *p) {
    if (source->layout.format != out->layout.format || source->shape[0] < p->top + p->height ||
        source->shape[1] < p->left + p->width) {
        ng_fail(NG_VALUE_ERROR, "the image to write has alpha, and its source has none to match");
        return NULL;
    }
    ng_image alpha = ng_image_alpha(*source);
    return operand_of(&alpha, &p->alpha);
}

bool ng_to_image(const ng_image *out, ng_tensor *result, ng_tensor *clear, const ng_image *source,
                 int64_t top, int64_t left, ng_coding coding) {
    if (ng_failed() || !check_image(out) || !check_dense(out) ||
        !check_activations(result, 4, "the network's result") ||
        !ng_check_in_place(clear, result->dtype, "the result for alpha") ||
        !ng_check_shape(clear, result->shape, "the result for alpha") ||
        !check_window(result, top, left, out->shape[0], out->shape[1]))
        return false;
    ng_to_image_params p = {.height = out->shape[0],
                            .width = out->shape[1],
                            .top = top,
                            .left = left,
                            .result_width = ng_dim(result, 1),
                            .channels = (int)out->shape[2],
                            .format = out->layout.format,
                            .coding = fixed_part(coding)};
    bool has_alpha = p.channels % 2 == 0;
    ng_operands operands = {{[NG_TO_RESULT] = result,
                             [NG_TO_CLEAR] = has_alpha ? clear : NULL,
                             [NG_TO_ALPHA] = has_alpha && !clear ? alpha_of(source, out, &p) : NULL,
                             [NG_TO_SCALE] = number_operand(coding.scale),
                             [NG_TO_ENCODED] = number_operand(coding.encoded),
                             [NG_TO_OUT] = operand_of(out, &(ng_image_layout){0})}};
    return ng_emit((ng_node){.op = NG_OP_TO_IMAGE, .to_image = p}, operands);
}

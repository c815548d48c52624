/* NG_OP_SURVEY, NG_OP_FROM_IMAGES and NG_OP_TO_IMAGE. A task owns rows, which it takes in runs of
 * pixels, with each channel of a run in a plane of floats. */
#include "kernels.h"
#include "reals.h"
#include "rows.h"

#include "../../pixels.h"

#define RUN_BINS 16
#define RUN (RUN_BINS * NG_SURVEY_BIN)

typedef struct {
    _Alignas(CACHE_LINE) float at[RUN];
} plane;

/* Runs its statement for each pixel i of a run, with `at` its offset. Compilers vectorise it once
 * they know the step. */
#define FOR_PIXELS(count, step, ...)                                                               \
    do {                                                                                           \
        if ((step) == 3)                                                                           \
            for (int64_t i = 0, at = 0; i < (count); i++, at += 3) __VA_ARGS__;                    \
        else                                                                                       \
            for (int64_t i = 0, at = 0; i < (count); i++, at += (step)) __VA_ARGS__;               \
    } while (0)

static const char *pixel_at(const void *image, const ng_image_layout *layout, int64_t y, int64_t x,
                            int channel) {
    int64_t index = layout->start + y * layout->strides[0] + x * layout->strides[1] +
                    channel * layout->strides[2];
    return (const char *)image + index * ng_format_size(layout->format);
}

/* Fills the rest of the last vector with zeros. */
static void read_plane(float *restrict out, const void *restrict from, int format, int64_t step,
                       int64_t count) {
    uint16_t halves[RUN];
    vec_store(out + (count - 1) / LANES * LANES, vec_splat(0));
    switch (format) {
    case NG_F32: FOR_PIXELS(count, step, out[i] = ((const float *)from)[at]); break;
    case NG_F64: FOR_PIXELS(count, step, out[i] = (float)((const double *)from)[at]); break;
    case NG_U8: FOR_PIXELS(count, step, out[i] = ((const uint8_t *)from)[at]); break;
    case NG_U16: FOR_PIXELS(count, step, out[i] = ((const uint16_t *)from)[at]); break;
    default:
        FOR_PIXELS(count, step, halves[i] = ((const uint16_t *)from)[at]);
        row_widen(out, halves, format, 0, count);
    }
    if (white_of(format) > 0) row_scale(out, out, count, 1 / white_of(format), 0);
}

static void write_plane(void *restrict to, int format, int64_t step, const float *restrict values,
                        int64_t count) {
    uint16_t halves[RUN];
    switch (format) {
    case NG_F32: FOR_PIXELS(count, step, ((float *)to)[at] = values[i]); break;
    case NG_F64: FOR_PIXELS(count, step, ((double *)to)[at] = values[i]); break;
    case NG_U8: FOR_PIXELS(count, step, ((uint8_t *)to)[at] = (uint8_t)values[i]); break;
    case NG_U16: FOR_PIXELS(count, step, ((uint16_t *)to)[at] = (uint16_t)values[i]); break;
    default:
        row_narrow(halves, format, 0, values, count);
        FOR_PIXELS(count, step, ((uint16_t *)to)[at] = halves[i]);
    }
}

static void read_run(plane rgb[3], const void *image, const ng_image_layout *layout, int64_t y,
                     int64_t x, int64_t count) {
    for (int c = 0; c < 3; c++)
        read_plane(rgb[c].at, pixel_at(image, layout, y, x, c), layout->format, layout->strides[1],
                   count);
}

/* The coding, with what the optional operands say. */
static ng_pixel_coding coding_of(const ng_node *node, ng_pixel_coding coding, int scale_operand,
                                 int encoded_operand) {
    const float *scale = operand(node, scale_operand), *encoded = operand(node, encoded_operand);
    if (scale) coding.scale = *scale;
    if (encoded) coding.encoded = *encoded != 0;
    return coding;
}

/* ---- NG_OP_SURVEY. Its scratch holds each bin's term, and then each bin's weight. ---- */

static int bins_in(int64_t size) { return (int)ng_ceil_div(size, NG_SURVEY_BIN); }

static void survey_run(const ng_node *node, int row, int first, int bins) {
    const ng_survey_params *p = &node->survey;
    int rows = bins_in(p->height), columns = bins_in(p->width), width = (int)p->width;
    int top = bin_edge(row, rows, (int)p->height), bottom = bin_edge(row + 1, rows, (int)p->height);
    int left = bin_edge(first, columns, width),
        count = bin_edge(first + bins, columns, width) - left;
    plane rgb[3], sums = {0};
    for (int y = top; y < bottom; y++) {
        read_run(rgb, operand(node, NG_SURVEY_IMAGE), &p->image, y, left, count);
        for (int i = 0; i < count; i += LANES) {
            vec part =
                survey_pixel(p->function, vec_load(rgb[0].at + i), vec_load(rgb[1].at + i),
                             vec_load(rgb[2].at + i), 1.0f / (NG_SURVEY_BIN * NG_SURVEY_BIN));
            vec_store(sums.at + i, vec_load(sums.at + i) + part);
        }
    }
    float *terms = scratch_of(node) + (int64_t)row * columns;
    float *weights = terms + (int64_t)rows * columns;
    for (int bin = first; bin < first + bins; bin++) {
        int begin = bin_edge(bin, columns, width), size = bin_edge(bin + 1, columns, width) - begin;
        float stretch = (float)(NG_SURVEY_BIN * NG_SURVEY_BIN) / (float)(size * (bottom - top));
        vec mean = vec_splat(row_sum(sums.at + (begin - left), size) * stretch);
        terms[bin] = survey_term(p->function, mean)[0];
        weights[bin] = survey_weight(mean)[0];
    }
}

static void survey_rows(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    int columns = bins_in(node->survey.width);
    for (int64_t row = begin; row < end; row++)
        for (int first = 0; first < columns; first += RUN_BINS)
            survey_run(node, (int)row, first, NG_MIN(columns - first, RUN_BINS));
}

size_t TIERED(survey_scratch)(const ng_node *node) {
    return 2 * sizeof(float) * bins_in(node->survey.height) * bins_in(node->survey.width);
}

void TIERED(survey)(const ng_node *node, ng_worker *caller) {
    const ng_survey_params *p = &node->survey;
    ng_parallel(caller, survey_rows, node, bins_in(p->height),
                ng_grain(3 * p->width * NG_SURVEY_BIN));
    int64_t bins = (int64_t)bins_in(p->height) * bins_in(p->width);
    double terms = 0, weights = 0;
    for (int64_t i = 0; i < bins; i++) {
        terms += scratch_of(node)[i];
        weights += scratch_of(node)[bins + i];
    }
    vec result = survey_result(p->function, vec_splat((float)terms), vec_splat((float)weights));
    *(float *)operand(node, NG_SURVEY_OUT) = result[0];
}

/* ---- NG_OP_FROM_IMAGES ---- */

static void encode_run(plane rgb[3], ng_pixel_coding coding, int64_t count) {
    for (int c = 0; c < 3; c++)
        for (float *at = rgb[c].at; at < rgb[c].at + count; at += LANES)
            vec_store(at, to_network(coding.curve, vec_load(at), coding.scale, coding.encoded));
}

/* Stores `count` pixels, with zeros in the channels that have no plane. */
static void interleave(float *out, const plane *planes, int channels, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        for (int first = 0; first < NG_CONV_CHANNELS; first += LANES) {
            vec block[LANES];
            UNROLL for (int c = 0; c < LANES; c++) block[c] =
                first + c < channels ? vec_load(planes[first + c].at + i) : vec_splat(0);
            vec_transpose(block);
            UNROLL for (int j = 0; j < LANES; j++) if (i + j < count)
                vec_store(out + (i + j) * NG_CONV_CHANNELS + first, block[j]);
        }
    }
}

static void read_rows(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_from_images_params *p = &node->from_images;
    ng_pixel_coding main = coding_of(node, p->coding, NG_FROM_SCALE, NG_FROM_ENCODED);
    const ng_pixel_coding codings[] = {
        main, {NG_CURVE_NONE, 1, false}, {NG_CURVE_SIGNED, 1, main.encoded}};
    plane planes[9];
    for (int64_t y = begin; y < end; y++) {
        float *row = (float *)operand(node, NG_FROM_OUT) + y * p->out_width * NG_CONV_CHANNELS;
        int64_t width = y < p->height ? p->width : 0;
        for (int64_t x = 0; x < width; x += RUN) {
            int64_t count = NG_MIN(width - x, RUN);
            int channels = 0;
            for (int i = 0; i < 3 && operand(node, i); i++, channels += 3) {
                read_run(planes + channels, operand(node, i), &p->images[i], y, x, count);
                encode_run(planes + channels, codings[i], count);
            }
            interleave(row + x * NG_CONV_CHANNELS, planes, channels, count);
        }
        memset(row + width * NG_CONV_CHANNELS, 0,
               (size_t)(p->out_width - width) * NG_CONV_CHANNELS * sizeof *row);
    }
}

void TIERED(from_images)(const ng_node *node, ng_worker *caller) {
    const ng_from_images_params *p = &node->from_images;
    ng_parallel(caller, read_rows, node, p->out_height, ng_grain(p->out_width * NG_CONV_CHANNELS));
}

/* ---- NG_OP_TO_IMAGE ---- */

/* Writes one or three channels of a run of pixels, from the network's four. */
static void decode_run(char *out, const ng_to_image_params *p, ng_pixel_coding coding,
                       const float *result, int channels, int64_t count) {
    plane rgb[3];
    for (int c = 0; c < 3; c++) vec_store(rgb[c].at + (count - 1) / LANES * LANES, vec_splat(0));
    for (int64_t i = 0; i < count; i++)
        for (int c = 0; c < 3; c++) rgb[c].at[i] = result[4 * i + c];
    for (int c = 0; c < channels; c++) {
        for (int64_t i = 0; i < count; i += LANES) {
            vec y = from_network(coding.curve, vec_load(rgb[c].at + i));
            if (channels == 1)
                y = (y + from_network(coding.curve, vec_load(rgb[1].at + i)) +
                     from_network(coding.curve, vec_load(rgb[2].at + i))) /
                    3;
            y = to_stored(coding.curve, y, coding.scale, coding.encoded);
            vec_store(rgb[c].at + i, fit_format(p->format, y));
        }
        write_plane(out + c * ng_format_size(p->format), p->format, p->channels, rgb[c].at, count);
    }
}

INLINE void copy_elements(char *to, int64_t to_step, const char *from, int64_t from_step,
                          int64_t size, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_step * size, from + i * from_step * size, (size_t)size);
}

static void keep_alpha(char *out, const ng_to_image_params *p, const char *alpha, int64_t count) {
    int64_t step = p->alpha.strides[1];
    switch (ng_format_size(p->format)) {
    case 1: copy_elements(out, p->channels, alpha, step, 1, count); break;
    case 2: copy_elements(out, p->channels, alpha, step, 2, count); break;
    case 4: copy_elements(out, p->channels, alpha, step, 4, count); break;
    default: copy_elements(out, p->channels, alpha, step, 8, count);
    }
}

static void write_rows(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_to_image_params *p = &node->to_image;
    const float *result = operand(node, NG_TO_RESULT), *clear = operand(node, NG_TO_CLEAR);
    const void *alpha = operand(node, NG_TO_ALPHA);
    ng_pixel_coding coding = coding_of(node, p->coding, NG_TO_SCALE, NG_TO_ENCODED);
    int64_t size = ng_format_size(p->format);
    int colors = p->channels < 3 ? 1 : 3;
    for (int64_t y = begin; y < end; y++) {
        for (int64_t x = 0; x < p->width; x += RUN) {
            int64_t count = NG_MIN(p->width - x, RUN);
            int64_t from = 4 * ((p->top + y) * p->result_width + p->left + x);
            char *out = (char *)operand(node, NG_TO_OUT) + (y * p->width + x) * p->channels * size;
            decode_run(out, p, coding, result + from, colors, count);
            if (clear)
                decode_run(out + colors * size, p, (ng_pixel_coding){NG_CURVE_CLEAR, 1, false},
                           clear + from, 1, count);
            else if (alpha)
                keep_alpha(out + colors * size, p,
                           pixel_at(alpha, &p->alpha, p->top + y, p->left + x, 0), count);
        }
    }
}

void TIERED(to_image)(const ng_node *node, ng_worker *caller) {
    ng_parallel(caller, write_rows, node, node->to_image.height,
                ng_grain(4 * node->to_image.width));
}

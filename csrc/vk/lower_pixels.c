/* The denoiser's way from images to its network and back. */
#include "lower_chunks.h"

/* An image's `place` in spirv/images.glsl. */
#define PLACE(layout) (layout).strides[0], (layout).strides[1], (layout).strides[2], (layout).start
#define CODING(coding, scale_operand, encoded_operand)                                             \
    ng_vk_float_bits((coding).scale), (coding).encoded, ng_vk_present(scale_operand),              \
        ng_vk_present(encoded_operand)

bool ng_vk_lower_survey(ng_vk_lowering *lowering) {
    const ng_survey_params *p = &lowering->node->survey;
    const ng_operand *o = lowering->node->operands;
    int64_t rows = ng_ceil_div(p->height, NG_SURVEY_BIN);
    int64_t columns = ng_ceil_div(p->width, NG_SURVEY_BIN);
    ng_operand parts = ng_vk_scratch(lowering, NG_F32, 2 * rows * columns);
    ng_vk_dispatch bins = {
        .shader = NG_VK_VARIANT(lowering->caps, "survey"),
        .constants = {ng_vk_threads(lowering->caps, 32), 0, p->function, p->image.format, false},
        .push = {PLACE(p->image), p->width, p->height, columns, rows},
        .bindings = {o[NG_SURVEY_IMAGE], parts},
        .full_subgroups = true};
    ng_vk_dispatch total = {
        .shader = bins.shader,
        .constants = {ng_vk_threads(lowering->caps, 1024), 0, p->function, NG_F32, true},
        .push = {PLACE(p->image), p->width, p->height, columns, rows},
        .bindings = {[1] = parts, o[NG_SURVEY_OUT]},
        .full_subgroups = true};
    return ng_vk_chunked(lowering, &bins, rows * columns) && ng_vk_chunked(lowering, &total, 1);
}

bool ng_vk_lower_from_images(ng_vk_lowering *lowering) {
    const ng_from_images_params *p = &lowering->node->from_images;
    const ng_operand *o = lowering->node->operands;
    uint32_t images = 1 + ng_vk_present(o[NG_FROM_ALBEDO]) + ng_vk_present(o[NG_FROM_NORMAL]);
    ng_vk_dispatch dispatch = {
        .shader = NG_VK_VARIANT(lowering->caps, "from_images"),
        .constants = {0, 0, p->coding.curve, images, p->images[0].format, p->images[1].format,
                      p->images[2].format, ng_vk_type(o[NG_FROM_OUT])},
        .push = {PLACE(p->images[0]), PLACE(p->images[1]), PLACE(p->images[2]), p->width, p->height,
                 p->out_width, p->out_height,
                 CODING(p->coding, o[NG_FROM_SCALE], o[NG_FROM_ENCODED])},
        .bindings = {o[0], o[1], o[2], o[3], o[4], o[5]}};
    return ng_vk_by_items(lowering, &dispatch, p->out_height * p->out_width);
}

bool ng_vk_lower_to_image(ng_vk_lowering *lowering) {
    const ng_to_image_params *p = &lowering->node->to_image;
    const ng_operand *o = lowering->node->operands;
    int64_t count = p->height * p->width * p->channels;
    ng_vk_dispatch dispatch = {.shader = NG_VK_VARIANT(lowering->caps, "to_image"),
                               .constants = {0, 0, p->coding.curve, p->channels, p->format,
                                             ng_vk_type(o[NG_TO_RESULT]),
                                             ng_vk_present(o[NG_TO_CLEAR])},
                               .push = {PLACE(p->alpha), p->left, p->top, p->width, p->result_width,
                                        count, CODING(p->coding, o[NG_TO_SCALE], o[NG_TO_ENCODED])},
                               .bindings = {o[0], o[1], o[2], o[3], o[4], o[5]}};
    return ng_vk_by_items(lowering, &dispatch, ng_vk_chunks(count));
}

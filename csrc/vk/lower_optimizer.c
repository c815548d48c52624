/* The optimiser's ops: the gradient's norm, clipping and the update. */
#include "lower_chunks.h"

bool ng_vk_lower_squares(ng_vk_lowering *lowering) {
    const ng_squares_params *p = &lowering->node->squares;
    const ng_operand *o = lowering->node->operands;
    int64_t part_chunks = ng_ceil_div(ng_vk_chunks(p->count), p->parts);
    ng_vk_dispatch dispatch = {.shader = NG_VK_VARIANT(lowering->caps, "squares"),
                               .constants = {ng_vk_threads(lowering->caps, 128), true},
                               .push = {p->count, p->parts, part_chunks},
                               .bindings = {o[NG_SQUARES_X], o[NG_SQUARES_PARTIALS]}};
    return ng_vk_chunked(lowering, &dispatch, p->parts);
}

bool ng_vk_lower_clip(ng_vk_lowering *lowering) {
    const ng_clip_params *p = &lowering->node->clip;
    const ng_operand *o = lowering->node->operands;
    ng_vk_dispatch dispatch = {
        .shader = NG_VK_VARIANT(lowering->caps, "clip"),
        .constants = {ng_vk_threads(lowering->caps, 512), true},
        .push = {p->parts, p->dynamic_scale},
        .bindings = {o[NG_CLIP_PARTIALS], o[NG_CLIP_SETTINGS], o[NG_CLIP_STATE]}};
    return ng_vk_chunked(lowering, &dispatch, 1);
}

bool ng_vk_lower_adamw(ng_vk_lowering *lowering) {
    const ng_adamw_params *p = &lowering->node->adamw;
    const ng_operand *o = lowering->node->operands;
    ng_vk_dispatch dispatch = {.shader = "adamw",
                               .constants = {0, true},
                               .push = {p->count, p->decay},
                               .bindings = {o[NG_ADAMW_GRAD], o[NG_ADAMW_SETTINGS],
                                            o[NG_ADAMW_STATE], o[NG_ADAMW_W], o[NG_ADAMW_M],
                                            o[NG_ADAMW_V]}};
    return ng_vk_by_items(lowering, &dispatch, ng_vk_chunks(p->count));
}

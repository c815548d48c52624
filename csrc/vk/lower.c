/* The table of lowerings, and what they share. */
#include "lower_chunks.h"

#define SCRATCH_ALIGNMENT 256

static bool (*const LOWERINGS[NG_OP_COUNT])(ng_vk_lowering *) = {
    [NG_OP_MAP] = ng_vk_lower_map,
    [NG_OP_REDUCE] = ng_vk_lower_reduce,
    [NG_OP_SCAN] = ng_vk_lower_scan,
    [NG_OP_SORT] = ng_vk_lower_sort,
    [NG_OP_SEARCH] = ng_vk_lower_search,
    [NG_OP_GATHER] = ng_vk_lower_gather,
    [NG_OP_SCATTER] = ng_vk_lower_scatter,
    [NG_OP_MATMUL] = ng_vk_lower_matmul,
    [NG_OP_MATVEC] = ng_vk_lower_matvec,
    [NG_OP_NORM] = ng_vk_lower_norm,
    [NG_OP_NORM_GRAD] = ng_vk_lower_norm_grad,
    [NG_OP_ATTENTION] = ng_vk_lower_attention,
    [NG_OP_ATTENTION_GRAD] = ng_vk_lower_attention_grad,
    [NG_OP_EMBED] = ng_vk_lower_embed,
    [NG_OP_EMBED_GRAD] = ng_vk_lower_embed_grad,
    [NG_OP_SURVEY] = ng_vk_lower_survey,
    [NG_OP_FROM_IMAGES] = ng_vk_lower_from_images,
    [NG_OP_TO_IMAGE] = ng_vk_lower_to_image,
    [NG_OP_XENT] = ng_vk_lower_xent,
    [NG_OP_DROPOUT] = ng_vk_lower_dropout,
    [NG_OP_SQUARES] = ng_vk_lower_squares,
    [NG_OP_CLIP] = ng_vk_lower_clip,
    [NG_OP_ADAMW] = ng_vk_lower_adamw,
    [NG_OP_SAMPLE] = ng_vk_lower_sample,
    [NG_OP_FILTER] = ng_vk_lower_filter,
    [NG_OP_FILTER_GRAD] = ng_vk_lower_filter_grad,
    [NG_OP_POOLING] = ng_vk_lower_pooling,
    [NG_OP_POOLING_GRAD] = ng_vk_lower_pooling,
    [NG_OP_CONV] = ng_vk_lower_conv,
};

bool ng_vk_lower(ng_vk_lowering *lowering) {
    ng_op op = lowering->node->op;
    if (!LOWERINGS[op]) return ng_fail(NG_DEVICE_ERROR, "no Vulkan kernel for %s", ng_op_name(op));
    return LOWERINGS[op](lowering);
}

ng_operand ng_vk_scratch(ng_vk_lowering *lowering, ng_dtype dtype, int64_t count) {
    /* While the node is unplaced, what it takes must still look present. */
    static char unplaced;
    ng_operand taken = lowering->node->scratch;
    if (!taken.buffer) taken.buffer = (ng_buffer *)&unplaced;
    taken.offset += lowering->scratch_bytes;
    taken.bytes = (size_t)count * ng_dtype_size(dtype);
    taken.dtype = dtype;
    taken.written = true;
    lowering->scratch_bytes += (size_t)ng_round_up((int64_t)taken.bytes, SCRATCH_ALIGNMENT);
    return taken;
}

bool ng_vk_emit(ng_vk_lowering *lowering, const ng_vk_dispatch *dispatch) {
    const ng_vk_caps *caps = lowering->caps;
    const char *op = ng_op_name(lowering->node->op);
    for (int axis = 0; axis < 3; axis++)
        if (dispatch->groups[axis] > caps->max_groups[axis])
            return ng_fail(NG_VALUE_ERROR, "this %s needs %u workgroups, but the device allows %u",
                           op, dispatch->groups[axis], caps->max_groups[axis]);
    for (int i = 0; i < NG_VK_MAX_BINDINGS; i++)
        if (dispatch->bindings[i].buffer && dispatch->bindings[i].bytes > caps->max_operand)
            return ng_fail(NG_OUT_OF_MEMORY,
                           "this %s needs %zu bytes in one array, but the device allows %zu", op,
                           dispatch->bindings[i].bytes, caps->max_operand);
    return NG_PUSH(lowering->dispatches, *dispatch);
}

uint32_t ng_vk_power_of_two(int64_t wanted, uint32_t least, uint32_t most) {
    uint32_t power = 1;
    while ((power < wanted || power < least) && 2 * power <= most) power *= 2;
    return power;
}

uint32_t ng_vk_threads(const ng_vk_caps *caps, int64_t wanted) {
    /* 32 bytes of shared memory for each are enough for all of these kernels. */
    uint32_t most = NG_MIN(NG_MIN(caps->max_invocations, caps->shared_bytes / 32), 1024);
    return ng_vk_power_of_two(wanted, NG_MAX(caps->subgroup_size, 32), most);
}

bool ng_vk_chunked(ng_vk_lowering *lowering, ng_vk_dispatch *dispatch, int64_t groups) {
    bool fold = groups > lowering->caps->max_groups[0];
    dispatch->groups[0] = fold ? NG_GRID_FOLD : (uint32_t)groups;
    dispatch->groups[1] = fold ? (uint32_t)ng_ceil_div(groups, NG_GRID_FOLD) : 1;
    dispatch->groups[2] = NG_MAX(dispatch->groups[2], 1);
    return ng_vk_emit(lowering, dispatch);
}

bool ng_vk_by_items(ng_vk_lowering *lowering, ng_vk_dispatch *dispatch, int64_t items) {
    dispatch->constants[0] = ng_vk_threads(lowering->caps, 256);
    return ng_vk_chunked(lowering, dispatch, ng_ceil_div(items, dispatch->constants[0]));
}

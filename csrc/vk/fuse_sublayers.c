/* Decoding a token is mostly dispatch time. So the layer that ends a block's attention or its MLP
 * is done by the workgroups that make its input, and the residual stream goes on in parts: see
 * spirv/projection.glsl. In a small model without gains or biases, for which there would be too few
 * bindings, they also do the layer before. All of this takes 16-bit weights. */
#include "fuse.h"

#include <stdlib.h>

#define LANES 8
#define MOST_SLICE 64
/* A whole sublayer's weights for one slice must fit in a workgroup's registers. */
#define MOST_WIDTH_IN_SLICES 8
#define MOST_ATTENTION_WIDTH 384

/* Specialisation constants; those that are left out here are attention.glsl's. */
enum {
    THREADS,
    HEAD = 4,
    SHUFFLES = 8,
    W_TYPE = 10,
    WIDTH,
    INNER,
    PARTS,
    NORM_EPSILON,
    ACTIVATION,
    HAS_BIAS = ACTIVATION,
};
enum { BIAS, STREAM, RESULT = 5, FIRST_W, RESIDUAL = FIRST_W, PROJECTION }; /* bindings */

static bool is(const ng_vk_fusion *fusion, const ng_node *node, ng_op op) {
    return node < fusion->end && node->op == op;
}

static bool is_half_layer(const ng_vk_fusion *fusion, const ng_node *node) {
    return is(fusion, node, NG_OP_MATVEC) && !node->matvec.gated && node->matvec.k % 8 == 0 &&
           ng_dtype_size(node->operands[NG_MATVEC_W].dtype) == 2;
}

/* Where a layer would leave its result. The parts take turns in the two halves of the scratch. */
static ng_operand parts_of(const ng_vk_fusion *fusion, const ng_node *layer, int64_t slice) {
    return (ng_operand){.buffer = fusion->scratch,
                        .offset = fusion->handovers % 2 * NG_VK_FUSION_SCRATCH / 2,
                        .bytes = ng_ceil_div(layer->matvec.k, slice) *
                                 layer->operands[NG_MATVEC_OUT].bytes,
                        .dtype = NG_F32};
}

/* Whether the node after a layer can add up its parts, and needs its result in no other way. */
static bool is_handed_on(const ng_vk_fusion *fusion, const ng_node *layer, ng_operand parts) {
    const ng_node *next = layer + 1;
    ng_operand result = layer->operands[NG_MATVEC_OUT];
    if (!is(fusion, next, NG_OP_MATVEC) || next->matvec.m != layer->matvec.m) return false;
    for (int i = NG_MATVEC_X + 1; i <= NG_MATVEC_OUT; i++)
        if (ng_vk_overlap(result, next->operands[i])) return false;
    ng_vk_dispatch unused;
    return ng_vk_same_place(result, next->operands[NG_MATVEC_X]) &&
           parts.bytes <= NG_VK_FUSION_SCRATCH / 2 &&
           ng_vk_matvec_by_row(fusion->caps, next, parts, &unused);
}

/* Whether spirv/projection.glsl can do the layer that reads `inner`. Each row reads the weights
 * anew, so more of them need a larger device. */
static bool is_projection(const ng_vk_fusion *fusion, const ng_node *layer, ng_operand inner,
                          int64_t slice) {
    if (!is_half_layer(fusion, layer) || slice % 8 || slice > MOST_SLICE) return false;
    const ng_matvec_params *p = &layer->matvec;
    const ng_operand *o = layer->operands;
    return !p->normalize && p->activation == NG_ACT_NONE && o[NG_MATVEC_RESIDUAL].buffer &&
           p->m <= NG_MAX(fusion->caps->compute_units / 8, 2) &&
           ng_vk_handed_over(inner, o[NG_MATVEC_X]) &&
           is_handed_on(fusion, layer, parts_of(fusion, layer, slice));
}

static void add_projection(ng_vk_fusion *fusion, const ng_node *layer, int64_t slice,
                           ng_vk_dispatch *dispatch) {
    fusion->parts = parts_of(fusion, layer, slice);
    fusion->handovers++;
    dispatch->constants[HEAD] = slice;
    dispatch->constants[SHUFFLES] = true;
    dispatch->constants[W_TYPE] = layer->operands[NG_MATVEC_W].dtype;
    dispatch->constants[WIDTH] = layer->matvec.n;
    dispatch->constants[INNER] = layer->matvec.k;
    dispatch->bindings[RESULT] = ng_vk_writing(fusion->parts);
    dispatch->bindings[PROJECTION] = layer->operands[NG_MATVEC_W];
    dispatch->groups[1] = ng_ceil_div(layer->matvec.k, slice);
    dispatch->groups[2] = layer->matvec.m;
}

/* Whether the two layers are a residual branch that spirv/sublayer.glsl can do. */
static bool is_sublayer(const ng_vk_fusion *fusion, const ng_node *first, const ng_node *second,
                        int64_t slice) {
    const ng_operand *o = first->operands, residual = second->operands[NG_MATVEC_RESIDUAL];
    return first->matvec.normalize && !first->matvec.center && !o[NG_MATVEC_GAIN].buffer &&
           !o[NG_MATVEC_SHIFT].buffer && !o[NG_MATVEC_BIAS].buffer &&
           !o[NG_MATVEC_RESIDUAL].buffer && !second->operands[NG_MATVEC_BIAS].buffer &&
           o[NG_MATVEC_W].dtype == second->operands[NG_MATVEC_W].dtype &&
           first->matvec.m == second->matvec.m && first->matvec.k <= MOST_WIDTH_IN_SLICES * slice &&
           LANES * slice <= fusion->caps->max_invocations &&
           ng_vk_same_place(o[NG_MATVEC_X], residual) &&
           (!fusion->parts.buffer || residual.last_use);
}

static void add_sublayer(ng_vk_fusion *fusion, const ng_node *first, const ng_node *second,
                         int64_t slice, ng_vk_dispatch *dispatch) {
    ng_operand x = first->operands[NG_MATVEC_X], stream = fusion->parts.buffer ? fusion->parts : x;
    dispatch->constants[THREADS] = LANES * slice;
    dispatch->constants[PARTS] = stream.bytes / x.bytes;
    dispatch->constants[NORM_EPSILON] = ng_vk_float_bits(first->matvec.epsilon);
    dispatch->constants[ACTIVATION] = first->matvec.activation;
    dispatch->bindings[STREAM] = stream;
    dispatch->bindings[FIRST_W] = first->operands[NG_MATVEC_W];
    dispatch->groups[0] = 1;
    add_projection(fusion, second, slice, dispatch);
}

/* The attention's own dispatch, if it is of one new token, and a projection follows. Over a long
 * cache it has several dispatches, and is left alone. */
static bool start_from_attention(const ng_vk_fusion *fusion, const ng_node *node,
                                 ng_vk_dispatch *dispatch) {
    if (!is(fusion, node, NG_OP_ATTENTION)) return false;
    const ng_attention_params *p = &node->attention;
    const ng_operand *o = node->operands;
    /* At most what the shared arrays add up to, with the most teams that either kernel has. */
    int64_t shared_bytes = NG_MAX(p->head_size, 32) * 4 * (MOST_SLICE + 8 + MOST_WIDTH_IN_SLICES);
    if (p->length != 1 || !o[NG_ATTENTION_KEYS].buffer || o[NG_ATTENTION_LSE].buffer ||
        shared_bytes > fusion->caps->shared_bytes ||
        !is_projection(fusion, node + 1, o[NG_ATTENTION_OUT], p->head_size) ||
        node[1].matvec.m != p->batch)
        return false;
    ng_vk_lowering lowering = {.caps = fusion->caps, .node = node};
    bool alone = ng_vk_lower(&lowering) && lowering.dispatches.count == 1;
    if (alone) *dispatch = lowering.dispatches.items[0];
    free(lowering.dispatches.items);
    return alone;
}

static bool fuse_whole_attention(ng_vk_fusion *fusion, const ng_node *first,
                                 ng_vk_dispatch *dispatch) {
    const ng_node *node = first + 1;
    if (!is_half_layer(fusion, first) || !start_from_attention(fusion, node, dispatch))
        return false;
    const ng_attention_params *p = &node->attention;
    if (!is_sublayer(fusion, first, node + 1, p->head_size) || p->heads != p->kv_heads ||
        first->matvec.k > MOST_ATTENTION_WIDTH || first->matvec.activation != NG_ACT_NONE ||
        !ng_vk_handed_over(first->operands[NG_MATVEC_OUT], node->operands[NG_ATTENTION_QKV]))
        return false;
    dispatch->shader = "sublayer_attention";
    add_sublayer(fusion, first, node + 1, p->head_size, dispatch);
    return true;
}

static bool fuse_mlp(ng_vk_fusion *fusion, const ng_node *first, ng_vk_dispatch *dispatch) {
    int64_t slice = NG_MIN(MOST_SLICE, (int64_t)fusion->caps->max_invocations / 64 * LANES);
    if (!is_half_layer(fusion, first) ||
        !is_projection(fusion, first + 1, first->operands[NG_MATVEC_OUT], slice) ||
        !is_sublayer(fusion, first, first + 1, slice))
        return false;
    *dispatch = (ng_vk_dispatch){.shader = "sublayer_mlp"};
    add_sublayer(fusion, first, first + 1, slice, dispatch);
    return true;
}

static bool fuse_attention_and_projection(ng_vk_fusion *fusion, const ng_node *node,
                                          ng_vk_dispatch *dispatch) {
    if (!start_from_attention(fusion, node, dispatch)) return false;
    const ng_node *layer = node + 1;
    const ng_attention_params *p = &node->attention;
    ng_operand bias = layer->operands[NG_MATVEC_BIAS];
    int64_t runs = ng_ceil_div(layer->matvec.n / 4, dispatch->constants[THREADS] / LANES);
    if ((bias.buffer && node->operands[NG_ATTENTION_TURNS].buffer) ||
        runs * p->heads * p->batch > NG_MAX(fusion->caps->compute_units, 16))
        return false;
    dispatch->shader = "attention_project";
    dispatch->constants[HAS_BIAS] = bias.buffer != NULL;
    if (bias.buffer) dispatch->bindings[BIAS] = bias;
    dispatch->bindings[RESIDUAL] = layer->operands[NG_MATVEC_RESIDUAL];
    dispatch->groups[0] = runs;
    add_projection(fusion, layer, p->head_size, dispatch);
    return true;
}

size_t ng_vk_fuse_sublayer(ng_vk_fusion *fusion, const ng_node *first, ng_vk_dispatch *dispatch) {
    if (fusion->caps->subgroup_size < LANES) return 0;
    if (fuse_whole_attention(fusion, first, dispatch)) return 3;
    if (fuse_mlp(fusion, first, dispatch) || fuse_attention_and_projection(fusion, first, dispatch))
        return 2;
    ng_operand parts = fusion->parts;
    fusion->parts = (ng_operand){0};
    return parts.buffer && ng_vk_matvec_by_row(fusion->caps, first, parts, dispatch);
}

/* Facts about ops that hold on every back end. */
#include "node.h"

#define BIT(i) (1u << (i))

static const struct {
    const char *name;
    unsigned outputs;
} ops[NG_OP_COUNT] = {
    [NG_OP_MAP] = {"map", BIT(NG_MAP_OUT)},
    [NG_OP_REDUCE] = {"reduce", BIT(NG_REDUCE_OUT)},
    [NG_OP_SCAN] = {"scan", BIT(NG_REDUCE_OUT)},
    [NG_OP_SORT] = {"sort", BIT(NG_SORT_OUT)},
    [NG_OP_SEARCH] = {"search", BIT(NG_SEARCH_OUT)},
    [NG_OP_GATHER] = {"gather", BIT(NG_INDEX_VALUES)},
    [NG_OP_SCATTER] = {"scatter", BIT(NG_INDEX_TABLE)},
    [NG_OP_MATMUL] = {"matmul", BIT(NG_MATMUL_PRE) | BIT(NG_MATMUL_OUT)},
    [NG_OP_MATVEC] = {"matvec", BIT(NG_MATVEC_OUT)},
    [NG_OP_NORM] = {"norm", BIT(NG_NORM_OUT)},
    [NG_OP_NORM_GRAD] = {"norm_grad",
                         BIT(NG_NORM_GRAD_DX) | BIT(NG_NORM_GRAD_DGAIN) | BIT(NG_NORM_GRAD_DSHIFT)},
    [NG_OP_ATTENTION] = {"attention", BIT(NG_ATTENTION_KEYS) | BIT(NG_ATTENTION_VALUES) |
                                          BIT(NG_ATTENTION_OUT) | BIT(NG_ATTENTION_LSE)},
    [NG_OP_ATTENTION_GRAD] = {"attention_grad", BIT(NG_ATTENTION_GRAD_DQKV)},
    [NG_OP_EMBED] = {"embed", BIT(NG_EMBED_OUT)},
    [NG_OP_EMBED_GRAD] = {"embed_grad", BIT(NG_EMBED_GRAD_DTABLE)},
    [NG_OP_XENT] = {"cross_entropy", BIT(NG_XENT_LOSSES) | BIT(NG_XENT_GRAD)},
    [NG_OP_DROPOUT] = {"dropout", BIT(NG_DROPOUT_OUT)},
    [NG_OP_SQUARES] = {"squares", BIT(NG_SQUARES_PARTIALS)},
    [NG_OP_CLIP] = {"clip", BIT(NG_CLIP_STATE)},
    [NG_OP_ADAMW] = {"adamw", BIT(NG_ADAMW_W) | BIT(NG_ADAMW_M) | BIT(NG_ADAMW_V)},
    [NG_OP_SAMPLE] = {"sample", ~0u},
    [NG_OP_FILTER] = {"filter", BIT(NG_FILTER_OUT)},
    [NG_OP_FILTER_GRAD] = {"filter_grad", BIT(NG_FILTER_GRAD_DW) | BIT(NG_FILTER_GRAD_DBIAS)},
    [NG_OP_POOLING] = {"pooling", BIT(NG_POOLING_CHOSEN) | BIT(NG_POOLING_OUT)},
    [NG_OP_POOLING_GRAD] = {"pooling_grad", BIT(NG_POOLING_OUT)},
    [NG_OP_CONV] = {"conv", BIT(NG_CONV_OUT)},
    [NG_OP_SURVEY] = {"survey", BIT(NG_SURVEY_OUT)},
    [NG_OP_FROM_IMAGES] = {"from_images", BIT(NG_FROM_OUT)},
    [NG_OP_TO_IMAGE] = {"to_image", BIT(NG_TO_OUT)},
};

const char *ng_op_name(ng_op op) { return ops[op].name; }

bool ng_node_writes(const ng_node *node, int operand) {
    if (node->op == NG_OP_MATMUL && operand == NG_MATMUL_PRE) return !node->matmul.slope;
    return ops[node->op].outputs & BIT(operand);
}

int ng_map_arity(int function) {
    switch (function) {
    case NG_MAP_CONSTANT: return 0;
    case NG_MAP_SELECT: return 3;
    case NG_MAP_COMPLEX:
    case NG_MAP_COPYSIGN:
    case NG_MAP_NEXTAFTER:
    case NG_MAP_HYPOT:
    case NG_MAP_ATAN2: return 2;
    case NG_MAP_ABS: return 1;
    default: return function >= NG_MAP_ADD && function <= NG_MAP_SHIFT_RIGHT ? 2 : 1;
    }
}

/* With a cache the position is on the device, so the window is taken to be half full. */
static double attention_flops(const ng_attention_params *p, bool cached) {
    double keys = (double)(cached ? NG_MAX(p->length, p->window) + 1 : p->length + 1) / 2;
    return 4 * (double)(p->batch * p->heads * p->length * p->head_size) * keys;
}

/* Of the plain formula, however few a kernel needs. */
static double conv_flops(const ng_conv_params *p) {
    double pairs = 0;
    for (int i = 0; i < p->layers; i++) pairs += (double)ng_conv_inputs(p, i) * p->channels[i];
    return 18 * pairs * (double)(p->height * p->width);
}

double ng_node_flops(const ng_node *node) {
    switch (node->op) {
    case NG_OP_MATMUL:
        return 2 * (double)(node->matmul.batch * node->matmul.m * node->matmul.n) *
               (double)node->matmul.k;
    case NG_OP_MATVEC:
        return (node->matvec.gated ? 4 : 2) *
               (double)(node->matvec.m * node->matvec.n * node->matvec.k);
    case NG_OP_ATTENTION:
        return attention_flops(&node->attention, node->operands[NG_ATTENTION_KEYS].buffer);
    case NG_OP_ATTENTION_GRAD: return 2.5 * attention_flops(&node->attention, false);
    case NG_OP_FILTER:
    case NG_OP_FILTER_GRAD:
        return 2.0 * node->filter.groups * node->filter.inputs * node->filter.outputs *
               (double)(ng_filter_taps(&node->filter) * ng_filter_places(&node->filter));
    case NG_OP_CONV: return conv_flops(&node->conv);
    default: return 0;
    }
}

double ng_node_bytes(const ng_node *node) {
    if (node->op == NG_OP_EMBED) return 2 * (double)node->operands[NG_EMBED_OUT].bytes;
    if (node->op == NG_OP_GATHER) return 2 * (double)node->operands[NG_INDEX_VALUES].bytes;
    double bytes = 0;
    for (int i = 0; i < NG_MAX_OPERANDS; i++) {
        const ng_operand *operand = &node->operands[i];
        bool updated = node->op == NG_OP_ADAMW && operand->written;
        if (operand->buffer) bytes += (double)operand->bytes * (updated ? 2 : 1);
    }
    return bytes;
}

/* The op set, as back ends see it. Each op's operands, parameters and formula are in nodes/.
 *
 * What holds for every op:
 *  - Shapes and types are checked before a node is made, and no size is zero. No operand has 2^31
 *    elements or more.
 *  - Operands are dense and row-major unless the op has strides, and start on a multiple of the
 *    device's `alignment`. An operand marked "?" may be absent (its buffer is NULL).
 *  - Arithmetic is fp32; stores round to nearest even and do not clamp. Only the inputs of matrix
 *    products (in attention too) may be held in a 16-bit type on the way.
 *  - "float" is f32, f16 or bf16. "act" is the same on a device with `half_activations`, and f32
 *    on others.
 *  - Outputs do not overlap inputs, unless the op says so.
 *  - The same inputs give the same bits on the same device. */
#ifndef NG_NODE_H
#define NG_NODE_H

#include "nodes/arrays.h"
#include "nodes/images.h"
#include "nodes/layers.h"
#include "nodes/optimizer.h"

/* A back end's allocation. On a device with `host_memory` it is the address itself. */
typedef struct ng_buffer ng_buffer;

typedef struct {
    ng_buffer *buffer;
    size_t offset, bytes; /* the range of the buffer that the op may touch */
    ng_dtype dtype;
    bool written;
    bool last_use; /* in a plan: no other operand or later node needs what the range holds */
} ng_operand;

typedef enum {
    NG_OP_MAP,
    NG_OP_REDUCE,
    NG_OP_SCAN,
    NG_OP_SORT,
    NG_OP_SEARCH,
    NG_OP_GATHER,
    NG_OP_SCATTER,
    NG_OP_MATMUL,
    NG_OP_MATVEC,
    NG_OP_NORM,
    NG_OP_NORM_GRAD,
    NG_OP_ATTENTION,
    NG_OP_ATTENTION_GRAD,
    NG_OP_EMBED,
    NG_OP_EMBED_GRAD,
    NG_OP_XENT,
    NG_OP_DROPOUT,
    NG_OP_SQUARES,
    NG_OP_CLIP,
    NG_OP_ADAMW,
    NG_OP_SAMPLE,
    NG_OP_FILTER,
    NG_OP_FILTER_GRAD,
    NG_OP_POOLING,
    NG_OP_POOLING_GRAD,
    NG_OP_CONV,
    NG_OP_SURVEY,
    NG_OP_FROM_IMAGES,
    NG_OP_TO_IMAGE,
    NG_OP_COUNT
} ng_op;

#define NG_MAX_OPERANDS 8

typedef struct {
    ng_op op;
    ng_operand operands[NG_MAX_OPERANDS];
    ng_operand scratch; /* as many bytes as the back end asked for, uninitialised */
    union {
        ng_map_params map;
        ng_reduce_params reduce;
        ng_sort_params sort;
        ng_search_params search;
        ng_index_params index;
        ng_matmul_params matmul;
        ng_matvec_params matvec;
        ng_norm_params norm;
        ng_attention_params attention;
        ng_embed_params embed;
        ng_xent_params xent;
        ng_dropout_params dropout;
        ng_squares_params squares;
        ng_clip_params clip;
        ng_adamw_params adamw;
        ng_sample_params sample;
        ng_filter_params filter;
        ng_pooling_params pooling;
        ng_conv_params conv;
        ng_survey_params survey;
        ng_from_images_params from_images;
        ng_to_image_params to_image;
    };
} ng_node;

const char *ng_op_name(ng_op op);
bool ng_node_writes(const ng_node *node, int operand);
static inline bool ng_node_in_group(const ng_node *node) {
    return node->op == NG_OP_MATMUL && node->matmul.share > 0;
}
/* Estimates, for profiles and for cutting work into pieces. */
double ng_node_flops(const ng_node *node);
double ng_node_bytes(const ng_node *node);

#endif

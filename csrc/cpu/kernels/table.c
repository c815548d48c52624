/* This tier's kernel for each op. */
#include "kernels.h"

#define QUOTE(word) #word
#define NAME_OF(tier) QUOTE(tier)

const ng_cpu_tier TIERED(tier) = {
    NAME_OF(NG_TIER),
    {
        [NG_OP_MAP] = {TIERED(map), NULL},
        [NG_OP_REDUCE] = {TIERED(reduce), TIERED(reduce_scratch)},
        [NG_OP_SCAN] = {TIERED(scan), NULL},
        [NG_OP_SORT] = {TIERED(sort), TIERED(sort_scratch)},
        [NG_OP_SEARCH] = {TIERED(search), NULL},
        [NG_OP_GATHER] = {TIERED(gather), NULL},
        [NG_OP_SCATTER] = {TIERED(scatter), NULL},
        [NG_OP_MATMUL] = {TIERED(matmul), TIERED(matmul_scratch)},
        [NG_OP_MATVEC] = {TIERED(matvec), TIERED(matvec_scratch)},
        [NG_OP_NORM] = {TIERED(norm), NULL},
        [NG_OP_NORM_GRAD] = {TIERED(norm_grad), TIERED(norm_grad_scratch)},
        [NG_OP_ATTENTION] = {TIERED(attention), TIERED(attention_scratch)},
        [NG_OP_ATTENTION_GRAD] = {TIERED(attention_grad), TIERED(attention_grad_scratch)},
        [NG_OP_EMBED] = {TIERED(embed), NULL},
        [NG_OP_EMBED_GRAD] = {TIERED(embed_grad), NULL},
        [NG_OP_SURVEY] = {TIERED(survey), TIERED(survey_scratch)},
        [NG_OP_FROM_IMAGES] = {TIERED(from_images), NULL},
        [NG_OP_TO_IMAGE] = {TIERED(to_image), NULL},
        [NG_OP_XENT] = {TIERED(xent), NULL},
        [NG_OP_DROPOUT] = {TIERED(dropout), NULL},
        [NG_OP_SQUARES] = {TIERED(squares), NULL},
        [NG_OP_CLIP] = {TIERED(clip), NULL},
        [NG_OP_ADAMW] = {TIERED(adamw), NULL},
        [NG_OP_SAMPLE] = {TIERED(sample), NULL},
        [NG_OP_FILTER] = {TIERED(filter), TIERED(filter_scratch)},
        [NG_OP_FILTER_GRAD] = {TIERED(filter_grad), TIERED(filter_grad_scratch)},
        [NG_OP_POOLING] = {TIERED(pooling), NULL},
        [NG_OP_POOLING_GRAD] = {TIERED(pooling), NULL},
        [NG_OP_CONV] = {TIERED(conv), TIERED(conv_scratch)},
    },
    TIERED(pack_conv),
    {[NG_OP_MATVEC] = TIERED(matvec_leg), [NG_OP_ATTENTION] = TIERED(attention_leg)},
};

/* What every kernel file starts from, and the kernels that table.c lists. */
#ifndef NG_CPU_KERNELS_H
#define NG_CPU_KERNELS_H

#include "../tier.h"
#include "functions.h"

/* A name that files of one tier share: ng_NAME_avx2. */
#define TIERED(name) TIERED_AS(name, NG_TIER)
#define TIERED_AS(name, tier) TIERED_JOIN(name, tier)
#define TIERED_JOIN(name, tier) ng_##name##_##tier

/* An operand's first element, or NULL if it is absent. */
INLINE void *operand(const ng_node *node, int index) {
    const ng_operand *found = &node->operands[index];
    return found->buffer ? (char *)found->buffer + found->offset : NULL;
}

INLINE ng_dtype dtype_of(const ng_node *node, int index) { return node->operands[index].dtype; }

/* Only for a node that asked for some. */
INLINE float *scratch_of(const ng_node *node) {
    return (float *)((char *)node->scratch.buffer + node->scratch.offset);
}

/* Steps into an array that may be absent. */
INLINE float *advance(const float *array, int64_t count) {
    return array ? (float *)array + count : NULL;
}

typedef void kernel(const ng_node *node, ng_worker *caller);
typedef size_t kernel_scratch(const ng_node *node);

kernel TIERED(map), TIERED(reduce), TIERED(matmul), TIERED(matvec), TIERED(norm), TIERED(norm_grad),
    TIERED(attention), TIERED(attention_grad), TIERED(embed), TIERED(embed_grad), TIERED(xent),
    TIERED(dropout), TIERED(squares), TIERED(clip), TIERED(adamw), TIERED(sample);
kernel_scratch TIERED(reduce_scratch), TIERED(matmul_scratch), TIERED(matvec_scratch),
    TIERED(norm_grad_scratch), TIERED(attention_scratch), TIERED(attention_grad_scratch);

kernel TIERED(filter), TIERED(filter_grad), TIERED(pooling);
kernel_scratch TIERED(filter_scratch), TIERED(filter_grad_scratch);

kernel TIERED(scan), TIERED(sort), TIERED(search), TIERED(gather), TIERED(scatter);
kernel_scratch TIERED(sort_scratch);

kernel TIERED(conv);
kernel_scratch TIERED(conv_scratch);
size_t TIERED(pack_conv)(const ng_conv_params *params, const ng_conv_layer *layers, void *packed);
kernel TIERED(survey), TIERED(from_images), TIERED(to_image);
kernel_scratch TIERED(survey_scratch);

bool TIERED(matvec_leg)(const ng_node *node, ng_leg *leg);
bool TIERED(attention_leg)(const ng_node *node, ng_leg *leg);

/* One row of NG_OP_NORM, which NG_OP_MATVEC starts with too. */
void TIERED(norm_row)(const ng_norm_params *params, const float *x, const float *gain,
                      const float *shift, float *out);

#endif

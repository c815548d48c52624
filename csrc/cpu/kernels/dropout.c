/* NG_OP_DROPOUT. A task owns a run of elements. */
#include "kernels.h"

static void drop_elements(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const float *x = operand(node, NG_DROPOUT_X), *residual = operand(node, NG_DROPOUT_RESIDUAL);
    float *out = operand(node, NG_DROPOUT_OUT);
    const uint32_t key = random_key(operand(node, NG_DROPOUT_SEED), node->dropout.stream);
    const float rate = node->dropout.rate, gain = 1 / (1 - rate);
    for (int64_t i = begin; i < end; i += LANES) {
        ivec kept = vec_uniform(key, (uint32_t)i) >= rate;
        vec y = vec_select(kept, vec_load_some(x + i, end - i) * gain, vec_splat(0));
        if (residual) y += vec_load_some(residual + i, end - i);
        vec_store_some(out + i, y, end - i);
    }
}

void TIERED(dropout)(const ng_node *node, ng_worker *caller) {
    ng_parallel(caller, drop_elements, node, node->dropout.count, ng_grain(2));
}

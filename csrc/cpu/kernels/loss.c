/* NG_OP_XENT. A task owns whole rows, which stay in the cache between its passes. */
#include "kernels.h"
#include "rows.h"

/* Returns the loss. */
static float xent_row(const ng_xent_params *p, const float *logits, int32_t target, float *grad) {
    if (target < 0 || target >= p->vocab) {
        if (grad) memset(grad, 0, p->vocab * sizeof(float));
        return 0;
    }
    float top = row_max(logits, p->vocab), kept = 1 - p->smoothing, vocab = (float)p->vocab;
    float loss = kept * (top - logits[target]);
    if (p->smoothing != 0) loss += p->smoothing * (top - row_sum(logits, p->vocab) / vocab);
    float total = row_exp(grad, logits, p->vocab, top, 1);
    if (grad) {
        row_scale(grad, grad, p->vocab, p->grad_scale / total,
                  -p->grad_scale * p->smoothing / vocab);
        grad[target] -= p->grad_scale * kept;
    }
    return loss + logf(total);
}

static void xent_rows(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_xent_params *p = &node->xent;
    const float *logits = operand(node, NG_XENT_LOGITS);
    const int32_t *targets = operand(node, NG_XENT_TARGETS);
    float *losses = operand(node, NG_XENT_LOSSES), *grad = operand(node, NG_XENT_GRAD);
    for (int64_t row = begin; row < end; row++)
        losses[row] = xent_row(p, logits + row * p->ld, targets[row], advance(grad, row * p->ld));
}

void TIERED(xent)(const ng_node *node, ng_worker *caller) {
    ng_parallel(caller, xent_rows, node, node->xent.rows, ng_grain(2 * node->xent.vocab));
}

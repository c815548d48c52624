/* Dropout. The mask is never stored: the gradient draws the same random numbers again. */
#include "internal.h"

static void dropout_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    const ng_dropout_params *p = &origin->node.dropout;
    if (ng_wants(origin->inputs[0]))
        ng_add_gradient(pass, origin->inputs[0],
                        ng_dropout(dy, p->rate, origin->saved[0], p->stream, NULL));
    ng_add_gradient(pass, origin->inputs[1], dy);
}

ng_tensor *ng_dropout(ng_tensor *x, float rate, ng_tensor *seed, uint32_t stream,
                      ng_tensor *residual) {
    if (!(rate >= 0 && rate < 1))
        ng_fail(NG_VALUE_ERROR, "the dropout rate must be at least 0 and below 1, not %g", rate);
    if (!seed) ng_fail(NG_VALUE_ERROR, "dropout needs a seed");
    if (ng_failed() || !ng_check_float(x, "dropout's input") ||
        !ng_check_dtype(seed, NG_I32, "the seed") ||
        !ng_check_shape(seed, NG_SHAPE(2), "the seed") ||
        !ng_check_float(residual, "the residual") ||
        !ng_check_shape(residual, x->shape, "the residual"))
        return NULL;
    ng_dtype dtype = residual ? residual->dtype : x->dtype;
    ng_node node = {.op = NG_OP_DROPOUT, .dropout = {ng_size(x), stream, rate}};
    ng_tensor *out = ng_empty(x->device, ng_act_type(x->device, dtype), x->shape);
    ng_emit(node, (ng_operands){{[NG_DROPOUT_X] = ng_as_act(x),
                                 [NG_DROPOUT_SEED] = ng_dense(seed, NG_I32),
                                 [NG_DROPOUT_RESIDUAL] = ng_as_act(residual),
                                 [NG_DROPOUT_OUT] = out}});
    return ng_cast(ng_derive(out, (ng_origin){.backward = dropout_backward,
                                              .inputs = {x, residual},
                                              .saved = {seed},
                                              .node = node}),
                   dtype);
}

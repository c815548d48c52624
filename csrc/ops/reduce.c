/* Sums and maxima over axes. */
#include "internal.h"

static void reduce_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *x = origin->inputs[0];
    if (origin->node.reduce.function == NG_REDUCE_SUM) {
        ng_add_gradient(pass, x, ng_broadcast(ng_scaled(dy, origin->node.reduce.scale), x->shape));
        return;
    }
    /* Ties share the gradient. */
    ng_tensor *winners = ng_map(NG_FORMULA(NG_MAP_AT_LEAST, .a = NG_TENSOR(origin->saved[0]),
                                           .b = NG_TENSOR(origin->saved[1])));
    ng_tensor *ties = ng_sum_to(ng_cast(winners, NG_F32), dy->shape);
    ng_tensor *share = ng_map(NG_FORMULA(NG_MAP_DIV, .a = NG_TENSOR(dy), .b = NG_TENSOR(ties)));
    ng_add_gradient(pass, x, ng_mul(winners, share));
}

/* Over the adjacent axes from `begin` to before `end`. */
static ng_tensor *reduce_run(ng_tensor *t, int function, int begin, int end, float scale) {
    ng_node node = {.op = NG_OP_REDUCE, .reduce = {function, 1, 1, 1, scale}};
    ng_shape shape = t->shape;
    for (int i = 0; i < shape.ndim; i++) {
        ng_reduce_params *p = &node.reduce;
        *(i < begin ? &p->outer : i < end ? &p->n : &p->inner) *= shape.dims[i];
        if (i >= begin && i < end) shape.dims[i] = 1;
    }
    if (!node.reduce.n && function == NG_REDUCE_MAX) {
        ng_fail(NG_VALUE_ERROR, "an empty axis of shape %s has no maximum",
                ng_shape_text(t->shape).text);
        return NULL;
    }
    ng_tensor *x = ng_as_act(t);
    ng_tensor *out = node.reduce.n ? ng_empty(t->device, NG_F32, shape)
                                   : ng_full(t->device, NG_F32, shape, 0 * scale);
    ng_emit(node, (ng_operands){{[NG_REDUCE_X] = x, [NG_REDUCE_OUT] = out}});
    bool sum = function == NG_REDUCE_SUM;
    return ng_derive(out, (ng_origin){.backward = reduce_backward,
                                      .inputs = {x},
                                      .saved = {sum ? NULL : x, sum ? NULL : out},
                                      .node = node});
}

ng_tensor *ng_reduce(ng_tensor *t, int function, unsigned axes, float scale) {
    if (ng_failed() || !ng_check_float(t, "a tensor to reduce")) return NULL;
    axes &= (1u << t->shape.ndim) - 1;
    if (!axes) return ng_scaled(ng_cast(t, NG_F32), scale);
    for (int end = t->shape.ndim; t && axes; end--) {
        int begin = end;
        while (begin > 0 && axes >> (begin - 1) & 1) axes ^= 1u << --begin;
        if (begin < end) t = reduce_run(t, function, begin, end, axes ? 1 : scale);
    }
    return t;
}

ng_tensor *ng_sum_to(ng_tensor *t, ng_shape shape) {
    if (ng_failed()) return NULL;
    if (t->dtype == NG_C64 && !ng_same_shape(t->shape, shape)) {
        ng_tensor *parts = ng_as_real(t);
        if (!parts) return NULL;
        shape.dims[shape.ndim++] = 2;
        return ng_as_complex(ng_sum_to(parts, shape));
    }
    unsigned axes = 0;
    int added = t->shape.ndim - shape.ndim;
    for (int i = 0; i < t->shape.ndim; i++)
        if (t->shape.dims[i] != (i < added ? 1 : shape.dims[i - added])) axes |= 1u << i;
    return ng_reshape(axes ? ng_reduce(t, NG_REDUCE_SUM, axes, 1) : t, shape);
}

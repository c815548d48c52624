/* RMS and layer norm. */
#include "internal.h"

enum { X, GAIN, SHIFT };

static ng_tensor *gradient_for(const ng_tensor *parameter) {
    if (!ng_wants(parameter)) return NULL;
    return ng_empty(parameter->device, NG_F32, parameter->shape);
}

static void norm_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *x = origin->inputs[X], *dx = ng_empty(x->device, x->dtype, x->shape);
    ng_tensor *dgain = gradient_for(origin->inputs[GAIN]);
    ng_tensor *dshift = gradient_for(origin->inputs[SHIFT]);
    ng_emit((ng_node){.op = NG_OP_NORM_GRAD, .norm = origin->node.norm},
            (ng_operands){{[NG_NORM_GRAD_X] = origin->saved[X],
                           [NG_NORM_GRAD_GAIN] = origin->saved[GAIN],
                           [NG_NORM_GRAD_DY] = ng_as_act(dy),
                           [NG_NORM_GRAD_RESIDUAL] = ng_as_act(ng_gradient_so_far(pass, x)),
                           [NG_NORM_GRAD_DX] = dx,
                           [NG_NORM_GRAD_DGAIN] = dgain,
                           [NG_NORM_GRAD_DSHIFT] = dshift}});
    ng_set_gradient(pass, x, dx);
    ng_add_gradient(pass, origin->inputs[GAIN], dgain);
    ng_add_gradient(pass, origin->inputs[SHIFT], dshift);
}

static ng_tensor *emit_norm(ng_node node, ng_tensor *const inputs[3], ng_dtype dtype) {
    if (ng_failed()) return NULL;
    ng_tensor *out = ng_empty(inputs[X]->device, dtype, inputs[X]->shape);
    ng_emit(node, (ng_operands){{[NG_NORM_X] = inputs[X],
                                 [NG_NORM_GAIN] = inputs[GAIN],
                                 [NG_NORM_SHIFT] = inputs[SHIFT],
                                 [NG_NORM_OUT] = out}});
    return out;
}

ng_tensor *ng_norm_again(const ng_tensor *t) {
    const ng_origin *origin = t->origin;
    if (!origin || origin->backward != norm_backward || !ng_saved_unchanged(origin)) return NULL;
    return emit_norm(origin->node, origin->saved, t->dtype);
}

bool ng_check_norm(const ng_tensor *x, ng_norm_layer norm) {
    if (!ng_check_float(x, "a norm's input") || !ng_check_ndim(x, 1, NG_MAX_DIMS, "a norm's input"))
        return false;
    if (!ng_size(x))
        return ng_fail(NG_VALUE_ERROR, "cannot normalise the empty shape %s",
                       ng_shape_text(x->shape).text);
    return ng_check_float(norm.gain, "a norm's gain") &&
           ng_check_shape(norm.gain, NG_SHAPE(ng_dim(x, -1)), "a norm's gain") &&
           ng_check_float(norm.shift, "a norm's shift") &&
           ng_check_shape(norm.shift, NG_SHAPE(ng_dim(x, -1)), "a norm's shift");
}

ng_tensor *ng_norm(ng_tensor *x, ng_norm_layer norm, ng_dtype dtype) {
    if (ng_failed() || !ng_check_norm(x, norm)) return NULL;
    int64_t width = ng_dim(x, -1);
    ng_node node = {.op = NG_OP_NORM,
                    .norm = {ng_size(x) / width, width, norm.center, norm.epsilon}};
    ng_tensor *in = ng_as_act(x), *gain = ng_dense(norm.gain, NG_F32);
    ng_tensor *shift = ng_dense(norm.shift, NG_F32);
    ng_tensor *out =
        emit_norm(node, (ng_tensor *[]){in, gain, shift}, ng_act_type(x->device, dtype));
    return ng_cast(ng_derive(out, (ng_origin){.backward = norm_backward,
                                              .inputs = {in, gain, shift},
                                              .saved = {in, gain, shift},
                                              .node = node}),
                   dtype);
}

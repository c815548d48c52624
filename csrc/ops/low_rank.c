/* LoRA's weight + a @ b. */
#include "internal.h"

enum { WEIGHT, A, B };

static ng_tensor *times(ng_tensor *a, ng_tensor *b, ng_dtype dtype, ng_tensor *scale, float alpha) {
    if (ng_failed()) return NULL;
    ng_tensor *out = ng_empty(a->device, dtype, NG_SHAPE(ng_dim(a, 0), ng_dim(b, 1)));
    return ng_emit_product(
        (ng_product){.a = a, .b = b, .scale = scale, .alpha = alpha, .out = out});
}

static void low_rank_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_add_gradient(pass, origin->inputs[WEIGHT], dy);
    ng_add_gradient(pass, origin->inputs[A],
                    times(dy, ng_transpose(origin->saved[B]), NG_F32, NULL, 1));
    ng_add_gradient(pass, origin->inputs[B],
                    times(ng_transpose(origin->saved[A]), dy, NG_F32, NULL, 1));
}

/* With the sum's gradient x^T dy left unmultiplied: da = x^T (dy b^T) and db = (x a)^T dy. */
bool ng_add_low_rank_gradient(ng_backward *pass, const ng_tensor *weight, ng_tensor *x,
                              ng_tensor *dy, ng_tensor *scale, float alpha) {
    const ng_origin *origin = weight->origin;
    if (ng_failed() || !origin || origin->backward != low_rank_backward ||
        ng_wants(origin->inputs[WEIGHT]) || !ng_saved_unchanged(origin))
        return false;
    ng_dtype dtype = x->dtype;
    ng_tensor *dy_b = times(dy, ng_transpose(ng_cast(origin->saved[B], dtype)), dtype, NULL, 1);
    ng_tensor *x_a = times(x, ng_cast(origin->saved[A], dtype), dtype, NULL, 1);
    ng_add_gradient(pass, origin->inputs[A], times(ng_transpose(x), dy_b, NG_F32, scale, alpha));
    ng_add_gradient(pass, origin->inputs[B], times(ng_transpose(x_a), dy, NG_F32, scale, alpha));
    return true;
}

ng_tensor *ng_low_rank_sum(ng_tensor *weight, ng_tensor *a, ng_tensor *b, ng_dtype dtype) {
    if (ng_failed() || !ng_check_float(weight, "the weight") || !ng_check_dtype(a, NG_F32, "A") ||
        !ng_check_dtype(b, NG_F32, "B") || !ng_check_ndim(weight, 2, 2, "the weight") ||
        !ng_check_ndim(a, 2, 2, "A") ||
        !ng_check_shape(a, NG_SHAPE(ng_dim(weight, 0), ng_dim(a, 1)), "A") ||
        !ng_check_shape(b, NG_SHAPE(ng_dim(a, 1), ng_dim(weight, 1)), "B"))
        return NULL;
    ng_tensor *out = ng_empty_like(weight, ng_act_type(weight->device, dtype));
    ng_product p = {
        .a = ng_detach(a), .b = ng_detach(b), .residual = ng_detach(weight), .out = out};
    if (out && ng_is_column_major(out))
        p = (ng_product){.a = ng_transpose(p.b),
                         .b = ng_transpose(p.a),
                         .residual = ng_transpose(p.residual),
                         .out = ng_transpose(out)};
    ng_emit_product(p);
    return ng_derive(out, (ng_origin){.backward = low_rank_backward,
                                      .inputs = {weight, a, b},
                                      .saved = {NULL, a, b}});
}

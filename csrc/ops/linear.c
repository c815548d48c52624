/* Layers: a product with its norm, bias, activation and residual fused in. */
#include "internal.h"

enum { X, WEIGHT, BIAS, RESIDUAL };            /* inputs */
enum { SAVED_X, SAVED_WEIGHT, PRE, PRE_OF_X }; /* saved */
enum { OWN_SLOPE, SLOPE_OF_X };                /* numbers: activations to undo in the gradient */

/* Between the two layers of an MLP. The second layer's gradient applies the first one's slope in
 * its epilogue, which is right because nothing else can see the tensor between them. */
typedef struct {
    int activation;
    ng_tensor *pre;
} handover;

bool ng_check_layer(const ng_tensor *x, ng_layer layer) {
    if (ng_failed() || !ng_check_float(x, "a layer's input") ||
        !ng_check_ndim(layer.weight, 2, 2, "a layer's weight"))
        return false;
    if (!x->shape.ndim || ng_dim(x, -1) != ng_dim(layer.weight, 0))
        return ng_fail(NG_VALUE_ERROR, "an input of shape %s does not fit weights of shape %s",
                       ng_shape_text(x->shape).text, ng_shape_text(layer.weight->shape).text);
    int64_t outputs = ng_dim(layer.weight, 1);
    return ng_check_weights(layer.weight, layer.scales, outputs, ng_dim(x, -1)) &&
           ng_check_float(layer.bias, "the bias") &&
           ng_check_shape(layer.bias, NG_SHAPE(outputs), "the bias");
}

ng_tensor *ng_product_weights(ng_layer layer, ng_dtype compute) {
    ng_tensor *weight = ng_detach(layer.weight);
    if (!layer.scales) return ng_is_half(compute) ? ng_cast(weight, compute) : weight;
    ng_embedding rows = {.table = ng_transpose(weight), .scales = layer.scales};
    return ng_transpose(ng_embed(rows, NULL, compute));
}

void ng_add_weight_gradient(ng_backward *pass, ng_tensor *weight, ng_tensor *x, ng_tensor *dy,
                            ng_tensor *scale, float alpha) {
    if (!ng_wants(weight) || ng_add_low_rank_gradient(pass, weight, x, dy, scale, alpha)) return;
    /* Through a view, such as a tied embedding's, the product could not wait for its group. */
    ng_tensor *viewed = ng_transposed_from(weight);
    if (viewed) {
        ng_add_weight_gradient(pass, viewed, dy, x, scale, alpha);
        return;
    }
    ng_tensor *so_far = ng_gradient_so_far(pass, weight), *total = ng_empty_like(weight, NG_F32);
    bool columns = total && ng_is_column_major(total);
    ng_product product = {.a = ng_transpose(columns ? dy : x),
                          .b = columns ? x : dy,
                          .scale = scale,
                          .alpha = alpha,
                          .residual = columns ? ng_transpose(so_far) : so_far,
                          .out = columns ? ng_transpose(total) : total};
    ng_set_gradient_later(pass, weight, total, product);
}

/* Beside f32 products, repeating a norm costs next to nothing, and a program then need not keep its
 * result from the forward pass: an eighth of a training step's memory. In 16 bits it makes up for
 * what a group of weight gradients holds, unless x is too small to be worth a dispatch. */
static ng_tensor *saved_input(const ng_origin *origin) {
    const ng_tensor *x = origin->inputs[X];
    int64_t room = x->device->products_at_once;
    bool grouped = ng_size(origin->inputs[WEIGHT]) < room && ng_size(x) >= room / 8;
    bool repeat = (x->dtype == NG_F32 || grouped) && ng_is_recording();
    ng_tensor *again = repeat ? ng_norm_again(x) : NULL;
    return again ? again : origin->saved[SAVED_X];
}

static void layer_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *x = origin->inputs[X], *bias = origin->inputs[BIAS];
    ng_add_gradient(pass, origin->inputs[RESIDUAL], dy);
    ng_tensor *du = ng_dense(dy, x->dtype);
    int own = (int)origin->numbers[OWN_SLOPE], earlier = (int)origin->numbers[SLOPE_OF_X];
    if (own)
        du = ng_map(NG_FORMULA(NG_MAP_SLOPE, .activation = own, .a = NG_TENSOR(origin->saved[PRE]),
                               .b = NG_TENSOR(du), .c = NG_NUMBER(1)));
    du = ng_rows(ng_cast(du, x->dtype));
    if (ng_wants(x)) {
        ng_tensor *dx = ng_empty(x->device, x->dtype, x->shape);
        ng_emit_product((ng_product){.a = du,
                                     .b = ng_transpose(origin->saved[SAVED_WEIGHT]),
                                     .slope = earlier != NG_ACT_NONE,
                                     .activation = earlier,
                                     .pre = origin->saved[PRE_OF_X],
                                     .residual = ng_gradient_so_far(pass, x),
                                     .out = ng_rows(dx)});
        ng_set_gradient(pass, x, dx);
    }
    ng_add_weight_gradient(pass, origin->inputs[WEIGHT], ng_rows(saved_input(origin)), du, NULL, 1);
    if (ng_wants(bias)) ng_add_gradient(pass, bias, ng_sum_to(du, bias->shape));
}

static bool tracks_any(const ng_tensor *x, ng_layer layer, const ng_linear_options *o) {
    return ng_tracks(x) || ng_tracks(layer.weight) || ng_tracks(layer.bias) ||
           ng_tracks(o->residual) ||
           (o->norm && (ng_tracks(o->norm->gain) || ng_tracks(o->norm->shift)));
}

static ng_dtype result_type(const ng_linear_options *o) {
    return o->residual ? o->residual->dtype : o->exact_result ? NG_F32 : o->compute;
}

static ng_shape result_shape(const ng_tensor *x, ng_layer layer, bool gated) {
    return ng_with_last(x->shape, ng_dim(layer.weight, 1) / (gated ? 2 : 1));
}

/* Decoding: activations stay f32, as they cost nothing beside the weights. */
static bool suits_matvec(const ng_tensor *x, ng_layer layer, const ng_linear_options *o) {
    return ng_size(x) && ng_size(x) <= NG_FEW_ROWS * ng_dim(x, -1) && x->dtype == NG_F32 &&
           (!o->residual || o->residual->dtype == NG_F32) && ng_is_column_major(layer.weight) &&
           ng_is_aligned(layer.weight) && !tracks_any(x, layer, o);
}

static ng_tensor *matvec(ng_tensor *x, ng_layer layer, const ng_linear_options *o) {
    ng_norm_layer norm = o->norm ? *o->norm : (ng_norm_layer){0};
    if (o->norm && !ng_check_norm(x, norm)) return NULL;
    ng_tensor *out = ng_empty(x->device, NG_F32, result_shape(x, layer, o->gated));
    if (!out) return NULL;
    ng_node node = {.op = NG_OP_MATVEC,
                    .matvec = {.m = ng_size(x) / ng_dim(x, -1),
                               .n = ng_dim(out, -1),
                               .k = ng_dim(x, -1),
                               .activation = o->activation,
                               .gated = o->gated,
                               .normalize = o->norm,
                               .center = norm.center,
                               .epsilon = norm.epsilon}};
    bool ok = ng_emit(node, (ng_operands){{[NG_MATVEC_X] = ng_dense(x, NG_F32),
                                           [NG_MATVEC_W] = layer.weight,
                                           [NG_MATVEC_SCALES] = ng_dense(layer.scales, NG_F32),
                                           [NG_MATVEC_GAIN] = ng_dense(norm.gain, NG_F32),
                                           [NG_MATVEC_SHIFT] = ng_dense(norm.shift, NG_F32),
                                           [NG_MATVEC_BIAS] = ng_dense(layer.bias, NG_F32),
                                           [NG_MATVEC_RESIDUAL] = ng_dense(o->residual, NG_F32),
                                           [NG_MATVEC_OUT] = out}});
    return ok ? out : NULL;
}

/* `give` is set for an MLP's first layer, and `take` for its second. */
static ng_tensor *product(ng_tensor *x, ng_layer layer, const ng_linear_options *o, handover *give,
                          handover take) {
    ng_device *device = x->device;
    ng_dtype compute = ng_act_type(device, o->compute);
    bool tracked = tracks_any(x, layer, o);
    ng_shape shape = result_shape(x, layer, false);
    bool scaled = layer.scales && device->int8_products && !tracked &&
                  ng_is_column_major(layer.weight) && ng_dim(layer.weight, 1) > 1;
    ng_tensor *weight = scaled ? layer.weight : ng_product_weights(layer, compute);
    /* Straight before the product, which a back end may then join it to. */
    x = o->norm ? ng_norm(x, *o->norm, compute) : ng_cast(x, compute);
    ng_tensor *rows = ng_rows(ng_detach(x));
    ng_tensor *out = ng_empty(device, ng_act_type(device, result_type(o)), shape);
    bool slope_from_result = give && o->activation == NG_ACT_RELU2;
    ng_tensor *pre =
        tracked && o->activation && !slope_from_result ? ng_empty(device, compute, shape) : NULL;
    ng_emit_product((ng_product){.a = rows,
                                 .b = weight,
                                 .b_scales = scaled ? layer.scales : NULL,
                                 .bias = layer.bias,
                                 .activation = o->activation,
                                 .residual = o->residual,
                                 .pre = pre,
                                 .out = ng_rows(out)});
    if (give && tracked) *give = (handover){o->activation, slope_from_result ? out : pre};
    return ng_derive(out, (ng_origin){.backward = layer_backward,
                                      .inputs = {x, layer.weight, layer.bias, o->residual},
                                      .saved = {x, weight, pre, take.pre},
                                      .numbers = {give ? 0 : o->activation, take.activation}});
}

/* act(gates) values for u = [gates, values]. */
static void gate_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *u = origin->saved[0], *du = ng_empty(u->device, u->dtype, u->shape);
    int axis = u->shape.ndim - 1, activation = (int)origin->numbers[0];
    int64_t n = ng_dim(dy, -1);
    ng_value gates = NG_TENSOR(ng_slice(u, axis, 0, n, 1));
    ng_value values = NG_TENSOR(ng_slice(u, axis, n, n, 1));
    ng_map_into(ng_slice(du, axis, 0, n, 1),
                (ng_formula){NG_MAP_SLOPE, activation, gates, NG_TENSOR(dy), values});
    ng_map_into(ng_slice(du, axis, n, n, 1),
                (ng_formula){NG_MAP_ACT, activation, gates, NG_TENSOR(dy), NG_NUMBER(0)});
    ng_add_gradient(pass, origin->inputs[0], du);
}

static ng_tensor *gated_product(ng_tensor *x, ng_layer layer, const ng_linear_options *o) {
    ng_linear_options plain = {.norm = o->norm, .compute = o->compute};
    ng_tensor *u = product(x, layer, &plain, NULL, (handover){0}), *halves = ng_detach(u);
    if (!halves) return NULL;
    int axis = u->shape.ndim - 1;
    int64_t n = ng_dim(u, -1) / 2;
    ng_tensor *out = ng_map(NG_FORMULA(NG_MAP_ACT, .activation = o->activation,
                                       .a = NG_TENSOR(ng_slice(halves, axis, 0, n, 1)),
                                       .b = NG_TENSOR(ng_slice(halves, axis, n, n, 1))));
    out = ng_derive(out, (ng_origin){.backward = gate_backward,
                                     .inputs = {u},
                                     .saved = {u},
                                     .numbers = {o->activation}});
    return o->residual ? ng_add(out, o->residual) : out;
}

static ng_tensor *apply(ng_tensor *x, ng_layer layer, const ng_linear_options *o, handover *give,
                        handover take) {
    if (!ng_check_layer(x, layer) || !ng_check_float(o->residual, "the residual") ||
        !ng_check_shape(o->residual, result_shape(x, layer, o->gated), "the residual"))
        return NULL;
    if (o->gated && ng_dim(layer.weight, 1) % 2) {
        ng_fail(NG_VALUE_ERROR, "gated weights need an even number of outputs, not shape %s",
                ng_shape_text(layer.weight->shape).text);
        return NULL;
    }
    if (suits_matvec(x, layer, o)) return matvec(x, layer, o);
    ng_tensor *out = o->gated ? gated_product(x, layer, o) : product(x, layer, o, give, take);
    return give ? out : ng_cast(out, result_type(o));
}

ng_tensor *ng_linear(ng_tensor *x, ng_layer layer, ng_linear_options options) {
    if (!ng_check_layer(x, layer)) return NULL;
    int64_t cut = options.gated || options.residual ? 0 : ng_cut_point(layer.weight, 1);
    if (!cut) return apply(x, layer, &options, NULL, (handover){0});
    ng_tensor *parts[2];
    for (int i = 0; i < 2; i++) {
        ng_layer part = {ng_part(layer.weight, 1, cut, i), ng_part(layer.scales, 0, cut, i),
                         ng_part(layer.bias, 0, cut, i)};
        parts[i] = ng_linear(x, part, options);
    }
    return ng_join(parts[0], parts[1], x->shape.ndim - 1);
}

ng_tensor *ng_mlp(ng_tensor *x, ng_layer hidden, ng_layer out, ng_linear_options options) {
    ng_linear_options first = options, second = options;
    first.residual = NULL;
    first.exact_result = second.gated = false;
    second.norm = NULL;
    second.activation = NG_ACT_NONE;
    handover between = {0};
    ng_tensor *h = apply(x, hidden, &first, &between, (handover){0});
    return apply(h, out, &second, NULL, between);
}

/* Cross-entropy. One pass over the logits gives both the loss and its gradient for them, which is
 * kept unnormalised; the backward pass then only has to scale it. */
#include "internal.h"

/* Keeps small probabilities above fp16's smallest normal number. */
#define F16_GRAD_SCALE 1024.0f
/* Logits are made this many bytes at a time at most, in rows padded for wide loads. A CPU
 * takes half, since Ctrl-C waits for a chunk's product. */
#define CHUNK_BYTES ((size_t)1 << 29)
#define ROW_PADDING 8

static bool check_targets(const ng_tensor *x, const ng_tensor *targets, float smoothing) {
    if (!(smoothing >= 0 && smoothing <= 1))
        return ng_fail(NG_VALUE_ERROR, "label smoothing must be from 0 to 1, not %g", smoothing);
    if (!x->shape.ndim || !ng_size(x))
        return ng_fail(NG_VALUE_ERROR, "there is no loss for shape %s",
                       ng_shape_text(x->shape).text);
    ng_shape shape = x->shape;
    shape.ndim--;
    return ng_check_dtype(targets, NG_I32, "targets") && ng_check_shape(targets, shape, "targets");
}

static ng_tensor *total(ng_tensor *t) { return ng_sum_to(t, NG_SCALAR); }

static ng_tensor *divide(ng_tensor *a, ng_tensor *b) {
    return ng_binary(NG_MAP_DIV, NG_TENSOR(a), NG_TENSOR(b));
}

/* How many targets count; at least 1. */
static ng_tensor *count_targets(ng_tensor *targets) {
    if (ng_failed()) return NULL;
    ng_tensor *counted = ng_map_into(ng_empty(targets->device, NG_F32, targets->shape),
                                     NG_FORMULA(NG_MAP_AT_LEAST, .a = NG_TENSOR(targets)));
    return ng_binary(NG_MAP_MAX, NG_TENSOR(total(counted)), NG_NUMBER(1));
}

/* `logits` is [rows, ld]. Returns the sum of the losses. */
static ng_tensor *emit_loss(ng_tensor *logits, int64_t vocab, ng_tensor *targets, float smoothing,
                            ng_tensor *grad) {
    if (ng_failed()) return NULL;
    float scale = logits->dtype == NG_F16 ? F16_GRAD_SCALE : 1;
    ng_tensor *losses = ng_empty(logits->device, NG_F32, NG_SHAPE(ng_dim(logits, 0)));
    ng_emit((ng_node){.op = NG_OP_XENT,
                      .xent = {ng_dim(logits, 0), vocab, ng_dim(logits, 1), smoothing, scale}},
            (ng_operands){{[NG_XENT_LOGITS] = logits,
                           [NG_XENT_TARGETS] = ng_dense(targets, NG_I32),
                           [NG_XENT_LOSSES] = losses,
                           [NG_XENT_GRAD] = grad}});
    ng_tensor *sum = total(losses);
    if (sum) sum->loss_scale = scale;
    return sum;
}

static float unscale(const ng_tensor *grad) {
    return grad->dtype == NG_F16 ? 1 / F16_GRAD_SCALE : 1;
}

static void logits_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *grad = origin->saved[0], *logits = origin->inputs[0];
    ng_add_gradient(pass, logits, ng_mul(grad, ng_scaled(dy, unscale(grad))));
}

static ng_tensor *summed_loss(ng_tensor *logits, ng_tensor *targets, float smoothing) {
    ng_tensor *rows = ng_as_act(ng_rows(logits));
    if (!rows) return NULL;
    ng_tensor *grad = ng_tracks(rows) ? ng_empty(rows->device, rows->dtype, rows->shape) : NULL;
    return ng_derive(emit_loss(rows, ng_dim(rows, 1), targets, smoothing, grad),
                     (ng_origin){.backward = logits_backward, .inputs = {rows}, .saved = {grad}});
}

ng_tensor *ng_cross_entropy(ng_tensor *logits, ng_tensor *targets, float smoothing) {
    if (ng_failed() || !ng_check_float(logits, "logits") ||
        !check_targets(logits, targets, smoothing))
        return NULL;
    ng_tensor *sum = summed_loss(logits, targets, smoothing);
    return divide(sum, count_targets(targets));
}

enum { X, WEIGHT, GRAD };

static void layer_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *x = origin->inputs[X], *weight = origin->saved[WEIGHT];
    float alpha = unscale(origin->saved[GRAD]);
    ng_tensor *grad = ng_slice(origin->saved[GRAD], 1, 0, ng_dim(weight, 1), 1);
    if (ng_wants(x))
        ng_add_gradient(
            pass, x,
            ng_emit_product((ng_product){.a = grad,
                                         .b = ng_transpose(weight),
                                         .scale = dy,
                                         .alpha = alpha,
                                         .out = ng_empty(x->device, x->dtype, x->shape)}));
    ng_add_weight_gradient(pass, origin->inputs[WEIGHT], origin->saved[X], grad, dy, alpha);
}

/* The summed loss of some rows. `factor` holds `weight`'s values, ready for the product. */
static ng_tensor *chunk_loss(ng_tensor *x, ng_tensor *weight, ng_tensor *factor, ng_tensor *targets,
                             float smoothing) {
    if (ng_failed()) return NULL;
    int64_t vocab = ng_dim(weight, 1);
    ng_tensor *logits =
        ng_empty(x->device, x->dtype, NG_SHAPE(ng_dim(x, 0), ng_round_up(vocab, ROW_PADDING)));
    ng_emit_product((ng_product){.a = x, .b = factor, .out = logits});
    bool tracked = ng_tracks(x) || ng_tracks(weight);
    return ng_derive(emit_loss(logits, vocab, targets, smoothing, tracked ? logits : NULL),
                     (ng_origin){.backward = layer_backward,
                                 .inputs = {x, weight},
                                 .saved = {x, factor, logits}});
}

static int64_t rows_per_chunk(const ng_tensor *x, int64_t vocab) {
    size_t row_bytes = (size_t)ng_round_up(NG_MAX(vocab, 1), ROW_PADDING) * ng_dtype_size(x->dtype);
    size_t bytes = x->device->kind == NG_CPU ? CHUNK_BYTES / 2 : CHUNK_BYTES;
    int64_t most = (int64_t)NG_MAX(NG_MIN(bytes, x->device->max_operand) / row_bytes, 1);
    int64_t rows = ng_dim(x, 0);
    return ng_ceil_div(rows, ng_ceil_div(rows, most));
}

ng_tensor *ng_linear_cross_entropy(ng_tensor *x, const ng_norm_layer *norm, ng_layer layer,
                                   ng_tensor *targets, float smoothing, ng_dtype compute) {
    if (!ng_check_layer(x, layer) || !check_targets(x, targets, smoothing)) return NULL;
    bool fused = !layer.bias && ng_size(layer.weight) && !ng_cut_point(layer.weight, 1);
    compute = ng_act_type(x->device, compute);
    ng_tensor *factor = fused ? ng_product_weights(layer, compute) : NULL;
    ng_tensor *rows = ng_rows(norm ? ng_norm(x, *norm, compute) : ng_cast(x, compute));
    targets = ng_reshape(targets, NG_SHAPE(-1));
    if (ng_failed()) return NULL;
    int64_t count = ng_dim(rows, 0), chunk = rows_per_chunk(rows, ng_dim(layer.weight, 1));
    ng_tensor *sum = NULL;
    for (int64_t first = 0; first < count; first += chunk) {
        size_t scope = ng_scope_open();
        int64_t n = NG_MIN(chunk, count - first);
        ng_tensor *some = n == count ? rows : ng_slice(rows, 0, first, n, 1);
        ng_tensor *wanted = ng_slice(targets, 0, first, n, 1);
        ng_linear_options plain = {.compute = compute};
        ng_tensor *part = fused ? chunk_loss(some, layer.weight, factor, wanted, smoothing)
                                : summed_loss(ng_linear(some, layer, plain), wanted, smoothing);
        sum = ng_scope_return(scope, first ? ng_add(sum, part) : part);
    }
    return divide(sum, count_targets(targets));
}

/* Matrix products on tensors of any layout. */
#include "internal.h"

typedef struct {
    ng_tensor *tensor;
    bool transposed;
    int64_t ld, batch_stride;
} factor;

/* Whether t's matrices are rows of adjacent elements along axis `inner` (-1 or -2). */
static bool has_rows_along(const ng_tensor *t, int inner, int64_t *ld) {
    int ndim = t->shape.ndim, outer = -3 - inner;
    *ld = ng_dim(t, outer) == 1 ? ng_dim(t, inner) : t->strides[ndim + outer];
    return (ng_dim(t, inner) == 1 || t->strides[ndim + inner] == 1) && *ld >= ng_dim(t, inner);
}

/* Copies only what the kernels cannot read in place. */
static factor as_factor(ng_tensor *t, ng_dtype dtype) {
    factor f = {.tensor = ng_cast(t, dtype)};
    if (!f.tensor) return f;
    t = f.tensor;
    bool batched = t->shape.ndim == 3 && t->shape.dims[0] > 1;
    bool readable = has_rows_along(t, -1, &f.ld) || (f.transposed = has_rows_along(t, -2, &f.ld));
    if (!readable || !ng_is_aligned(t) || (batched && t->strides[0] < 0))
        f = (factor){.tensor = ng_dense(t, dtype), .ld = ng_dim(t, -1)};
    if (batched && f.tensor) f.batch_stride = f.tensor->strides[0];
    return f;
}

ng_tensor *ng_emit_product(ng_product p) {
    if (ng_failed()) return NULL;
    if (!ng_dim(p.a, -1)) { /* an empty sum is the same as one zero term */
        p.b = ng_full(p.a->device, NG_F32, NG_SHAPE(1, ng_dim(p.b, -1)), 0);
        p.a = ng_full(p.a->device, NG_F32, ng_with_last(p.a->shape, 1), 0);
        if (ng_failed()) return NULL;
    }
    factor a = as_factor(p.a, ng_act_type(p.a->device, p.a->dtype)), b = as_factor(p.b, p.b->dtype);
    ng_node node = {.op = NG_OP_MATMUL,
                    .matmul = {.batch = p.out->shape.ndim == 3 ? p.out->shape.dims[0] : 1,
                               .m = ng_dim(p.a, -2),
                               .n = ng_dim(p.b, -1),
                               .k = ng_dim(p.a, -1),
                               .lda = a.ld,
                               .ldb = b.ld,
                               .ldc = ng_dim(p.out, -1),
                               .batch_a = a.batch_stride,
                               .batch_b = b.batch_stride,
                               .transpose_a = a.transposed,
                               .transpose_b = b.transposed,
                               .slope = p.slope,
                               .activation = p.activation,
                               .alpha = p.alpha == 0 ? 1 : p.alpha,
                               .share = p.share}};
    bool ok = ng_emit(node, (ng_operands){{[NG_MATMUL_A] = a.tensor,
                                           [NG_MATMUL_B] = b.tensor,
                                           [NG_MATMUL_BIAS] = ng_dense(p.bias, NG_F32),
                                           [NG_MATMUL_SCALE] = ng_dense(p.scale, NG_F32),
                                           [NG_MATMUL_RESIDUAL] = ng_as_act(p.residual),
                                           [NG_MATMUL_PRE] = p.pre,
                                           [NG_MATMUL_OUT] = p.out,
                                           [NG_MATMUL_B_SCALES] = ng_dense(p.b_scales, NG_F32)}});
    return ok ? p.out : NULL;
}

static ng_tensor *batch_product(ng_tensor *a, ng_tensor *b) {
    if (ng_failed()) return NULL;
    ng_dtype dtype = a->dtype == b->dtype ? ng_act_type(a->device, a->dtype) : NG_F32;
    ng_tensor *out = ng_empty(a->device, dtype, ng_with_last(a->shape, ng_dim(b, -1)));
    return ng_emit_product((ng_product){.a = a, .b = b, .out = out});
}

static void batch_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_tensor *a = origin->saved[0], *b = origin->saved[1];
    if (ng_wants(origin->inputs[0]))
        ng_add_gradient(pass, origin->inputs[0], batch_product(dy, ng_transpose(b)));
    if (ng_wants(origin->inputs[1]))
        ng_add_gradient(pass, origin->inputs[1], batch_product(ng_transpose(a), dy));
}

/* t's matrices, broadcast over `batch`, as [count, rows, columns]. */
static ng_tensor *stack_of(ng_tensor *t, ng_shape batch) {
    int64_t count = ng_count(batch), rows = ng_dim(t, -2), columns = ng_dim(t, -1);
    if (ng_size(t) == rows * columns && ng_size(t) > 0)
        return ng_broadcast(ng_reshape(t, NG_SHAPE(rows, columns)), NG_SHAPE(count, rows, columns));
    batch.dims[batch.ndim++] = rows;
    batch.dims[batch.ndim++] = columns;
    return ng_reshape(ng_broadcast(t, batch), NG_SHAPE(count, rows, columns));
}

static ng_tensor *matrix_product(ng_tensor *a, ng_tensor *b) {
    if (ng_failed()) return NULL;
    ng_dtype dtype = a->dtype == b->dtype ? a->dtype : NG_F32;
    /* Kernels are quick with few rows rather than few columns. */
    if (a->shape.ndim == 2 && b->shape.ndim == 2 && ng_dim(b, 1) == 1 && ng_dim(a, 0) > 1)
        return ng_reshape(matrix_product(ng_transpose(b), ng_transpose(a)),
                          NG_SHAPE(ng_dim(a, 0), 1));
    if (b->shape.ndim == 2)
        return ng_linear(a, (ng_layer){.weight = b}, (ng_linear_options){.compute = dtype});
    ng_shape batch, a_batch = a->shape, b_batch = b->shape;
    a_batch.ndim -= 2;
    b_batch.ndim -= 2;
    if (!ng_broadcast_shapes(a_batch, b_batch, &batch)) return NULL;
    ng_tensor *left = stack_of(a, batch), *right = stack_of(b, batch);
    ng_tensor *out = ng_derive(
        batch_product(left, right),
        (ng_origin){.backward = batch_backward, .inputs = {left, right}, .saved = {left, right}});
    batch.dims[batch.ndim++] = ng_dim(a, -2);
    batch.dims[batch.ndim++] = ng_dim(b, -1);
    return ng_reshape(ng_cast(out, dtype), batch);
}

ng_tensor *ng_matmul(ng_tensor *a, ng_tensor *b) {
    if (ng_failed() || !ng_check_float(a, "a matrix") || !ng_check_float(b, "a matrix"))
        return NULL;
    bool row = a->shape.ndim == 1, column = b->shape.ndim == 1;
    if (!a->shape.ndim || !b->shape.ndim || ng_dim(a, -1) != ng_dim(b, column ? -1 : -2)) {
        ng_fail(NG_VALUE_ERROR, "cannot multiply shapes %s and %s as matrices",
                ng_shape_text(a->shape).text, ng_shape_text(b->shape).text);
        return NULL;
    }
    ng_tensor *out = matrix_product(row ? ng_reshape(a, NG_SHAPE(1, ng_dim(a, 0))) : a,
                                    column ? ng_reshape(b, NG_SHAPE(ng_dim(b, 0), 1)) : b);
    if (!out) return NULL;
    ng_shape shape = out->shape;
    shape.ndim -= 2;
    if (!row) shape.dims[shape.ndim++] = ng_dim(out, -2);
    if (!column) shape.dims[shape.ndim++] = ng_dim(out, -1);
    return ng_reshape(out, shape);
}

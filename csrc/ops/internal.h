/* What the op files share. */
#ifndef NG_OPS_INTERNAL_H
#define NG_OPS_INTERNAL_H

#include "../autograd.h"
#include "../program.h"
#include "checks.h"
#include "ops.h"

/* The nearest type to `dtype` that the device's kernels take for activations. */
static inline ng_dtype ng_act_type(const ng_device *device, ng_dtype dtype) {
    return device->half_activations ? dtype : NG_F32;
}

/* t as a kernel's activation operand. */
static inline ng_tensor *ng_as_act(ng_tensor *t) {
    return t ? ng_dense(t, ng_act_type(t->device, t->dtype)) : NULL;
}

/* One NG_OP_MATMUL, with no gradient (matmul.c): out = epilogue(alpha scale a @ b). The matrices
 * are all [rows, columns] or all [batch, rows, columns], with any strides. `out` and `pre` are
 * dense, and may have columns to spare as padding. */
typedef struct {
    ng_tensor *a, *b, *bias, *scale, *residual, *pre, *out;
    int activation;
    bool slope;
    float alpha; /* 0 means 1 */
} ng_product;
ng_tensor *ng_emit_product(ng_product product);

/* The layer's weights as a product's second factor, with no gradient (linear.c). */
ng_tensor *ng_product_weights(ng_layer layer, ng_dtype compute);
bool ng_check_layer(const ng_tensor *x, ng_layer layer);
/* Adds alpha scale x^T dy to the weight's gradient, in the weight's layout. */
void ng_add_weight_gradient(ng_backward *pass, ng_tensor *weight, ng_tensor *x, ng_tensor *dy,
                            ng_tensor *scale, float alpha);

/* t as a matrix with its last axis as columns. */
static inline ng_tensor *ng_rows(ng_tensor *t) {
    if (!t) return NULL;
    return ng_reshape(t, NG_SHAPE(ng_count(ng_with_last(t->shape, 1)), ng_dim(t, -1)));
}

#endif

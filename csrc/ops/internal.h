/* What the op files share. */
#ifndef NG_OPS_INTERNAL_H
#define NG_OPS_INTERNAL_H

#include "../autograd.h"
#include "../program.h"
#include "checks.h"
#include "layers.h"

/* The nearest type to `dtype` that the device's kernels take for activations. */
static inline ng_dtype ng_act_type(const ng_device *device, ng_dtype dtype) {
    return device->half_activations ? dtype : NG_F32;
}

/* t as a kernel's activation operand. */
static inline ng_tensor *ng_as_act(ng_tensor *t) {
    return t ? ng_dense(t, ng_act_type(t->device, t->dtype)) : NULL;
}

/* t as the operand of a reduction or a sort. */
static inline ng_tensor *ng_as_numbers(ng_tensor *t) {
    return t ? ng_dense(t, t->dtype == NG_I8 ? NG_I32 : t->dtype) : NULL;
}

static inline ng_tensor *ng_binary(int function, ng_value a, ng_value b) {
    return ng_map(NG_FORMULA(function, .a = a, .b = b));
}
static inline ng_tensor *ng_select(ng_tensor *condition, ng_value yes, ng_value no) {
    return ng_map(NG_FORMULA(NG_MAP_SELECT, .a = NG_TENSOR(condition), .b = yes, .c = no));
}

/* Where x is the maximum or minimum that it went into, NaN included (reduce.c). */
ng_tensor *ng_attains(ng_tensor *x, ng_tensor *extreme);

/* A device may bind as little as 128 MiB at once, which a vocabulary's table can exceed. Ops work
 * on such a tensor in two parts, cut along `axis` at this index; it is 0 if there is no need. */
static inline int64_t ng_cut_point(const ng_tensor *t, int axis) {
    if ((size_t)ng_size(t) * sizeof(float) <= t->device->max_operand) return 0;
    return ng_dim(t, axis) / 512 * 256; /* so that both parts stay aligned */
}

/* The first or second part. Accepts NULL. */
static inline ng_tensor *ng_part(ng_tensor *t, int axis, int64_t cut, bool second) {
    return t ? ng_slice(t, axis, second ? cut : 0, second ? ng_dim(t, axis) - cut : cut, 1) : NULL;
}

static inline ng_tensor *ng_join(ng_tensor *a, ng_tensor *b, int axis) {
    return ng_concat((ng_tensor *[]){a, b}, 2, axis);
}

/* Fills a new tensor, with a gradient (map.c). */
ng_tensor *ng_copy_into(ng_tensor *out, ng_tensor *t);

/* The matrix whose transpose t is, if its gradient is to go there, and else NULL (view.c). */
ng_tensor *ng_transposed_from(const ng_tensor *t);

/* t computed once more if a norm made it, and else NULL (norm.c). */
ng_tensor *ng_norm_again(const ng_tensor *t);

/* The layer's weights as a product's second factor, with no gradient (linear.c). */
ng_tensor *ng_product_weights(ng_layer layer, ng_dtype compute);
bool ng_check_layer(const ng_tensor *x, ng_layer layer);
/* Adds alpha scale x^T dy to the weight's gradient, in the weight's layout. */
void ng_add_weight_gradient(ng_backward *pass, ng_tensor *weight, ng_tensor *x, ng_tensor *dy,
                            ng_tensor *scale, float alpha);

/* Does that and returns true if the weight is a low-rank sum that allows a shortcut (low_rank.c).
 */
bool ng_add_low_rank_gradient(ng_backward *pass, const ng_tensor *weight, ng_tensor *x,
                              ng_tensor *dy, ng_tensor *scale, float alpha);

/* t as a matrix with its last axis as columns. */
static inline ng_tensor *ng_rows(ng_tensor *t) {
    if (!t) return NULL;
    return ng_reshape(t, NG_SHAPE(ng_count(ng_with_last(t->shape, 1)), ng_dim(t, -1)));
}

#endif

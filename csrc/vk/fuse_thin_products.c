/* A layer on more rows than NG_OP_MATVEC takes and too few for NG_OP_MATMUL's tiles, as when a few
 * dozen streams decode together. With its norm it is one dispatch of spirv/thin_product.comp. */
#include "fuse.h"
#include "lower_chunks.h"

#define SUBGROUPS 8
#define MOST_ROWS 64
#define MOST_ACROSS 3
#define MOST_DEPTH 4

/* Its specialisation constants. */
enum {
    THREADS,
    MATRIX_M,
    MATRIX_N,
    MATRIX_K,
    ACROSS,
    DEPTH,
    ONE_ROUND,
    SHARED_QUADS,
    ACTIVATION,
    OUT_TYPE,
    HAS_BIAS,
    HAS_RESIDUAL,
    NORMALIZE,
    CENTER,
    HAS_GAIN,
    HAS_SHIFT,
};
enum { X, W, GAIN, SHIFT, BIAS, RESIDUAL, RESULT }; /* bindings */
enum { M, N, K, EPSILON };                          /* push constants */

static bool is_dense_layer(const ng_node *node) {
    const ng_matmul_params *p = &node->matmul;
    const ng_operand *o = node->operands;
    ng_dtype type = o[NG_MATMUL_A].dtype;
    return node->op == NG_OP_MATMUL && (type == NG_F16 || type == NG_BF16) &&
           o[NG_MATMUL_B].dtype == type && p->batch == 1 && !p->transpose_a && p->transpose_b &&
           p->lda == p->k && p->ldb == p->k && p->ldc == p->n && p->alpha == 1 && !p->slope &&
           !o[NG_MATMUL_SCALE].buffer && !o[NG_MATMUL_PRE].buffer &&
           ng_vk_type(o[NG_MATMUL_RESIDUAL]) == NG_F32;
}

static int64_t shared_quads(const ng_vk_caps *caps, ng_vk_matrix_shape shape, int64_t across) {
    int64_t columns = across * shape.n;
    return NG_MAX((shape.m + columns) * (caps->subgroup_size + 1),
                  SUBGROUPS * shape.m * columns / 4);
}

static bool fits(const ng_vk_caps *caps, ng_vk_matrix_shape shape, int64_t across) {
    int64_t threads = (int64_t)SUBGROUPS * caps->subgroup_size;
    return shape.m && (shape.m | shape.n | shape.k) % 8 == 0 &&
           caps->subgroup_size % shape.k == 0 && threads <= caps->max_invocations &&
           across * shape.m * shape.n <= 4 * threads &&
           16 * shared_quads(caps, shape, across) <= caps->shared_bytes;
}

static bool lower_product(const ng_vk_caps *caps, const ng_node *node, ng_vk_dispatch *dispatch) {
    const ng_matmul_params *p = &node->matmul;
    const ng_operand *o = node->operands;
    if (!is_dense_layer(node) || p->m > MOST_ROWS || p->k % 8 || p->n % 4) return false;
    ng_vk_matrix_shape shape = caps->matrix[o[NG_MATMUL_A].dtype];
    if (!fits(caps, shape, 1)) return false;

    /* Wider tiles read x less often, but every compute unit should have one. Where each would have
     * many, the waits are hidden anyway and NG_OP_MATMUL's own tiles read less. */
    int64_t down = ng_ceil_div(p->m, shape.m), tiles = down * ng_ceil_div(p->n, shape.n),
            across = 1;
    if (tiles > 16 * NG_MAX(caps->compute_units, 8)) return false;
    while (across < MOST_ACROSS && tiles > across * caps->compute_units &&
           fits(caps, shape, across + 1))
        across++;
    int64_t steps = ng_ceil_div(p->k / 8, caps->subgroup_size);
    int64_t rounds = ng_ceil_div(steps, MOST_DEPTH);
    *dispatch = (ng_vk_dispatch){
        .shader = o[NG_MATMUL_A].dtype == NG_F16 ? "thin_product_f16" : "thin_product_bf16",
        .constants = {[THREADS] = SUBGROUPS * caps->subgroup_size,
                      [MATRIX_M] = shape.m,
                      [MATRIX_N] = shape.n,
                      [MATRIX_K] = shape.k,
                      [ACROSS] = across,
                      [DEPTH] = ng_ceil_div(steps, rounds),
                      [ONE_ROUND] = rounds == 1,
                      [SHARED_QUADS] = shared_quads(caps, shape, across),
                      [ACTIVATION] = p->activation,
                      [OUT_TYPE] = o[NG_MATMUL_OUT].dtype,
                      [HAS_BIAS] = ng_vk_present(o[NG_MATMUL_BIAS]),
                      [HAS_RESIDUAL] = ng_vk_present(o[NG_MATMUL_RESIDUAL])},
        .push = {[M] = p->m, [N] = p->n, [K] = p->k},
        .bindings = {[X] = o[NG_MATMUL_A],
                     [W] = o[NG_MATMUL_B],
                     [BIAS] = o[NG_MATMUL_BIAS],
                     [RESIDUAL] = o[NG_MATMUL_RESIDUAL],
                     [RESULT] = o[NG_MATMUL_OUT]},
        .groups = {down, ng_ceil_div(p->n, across * shape.n), 1},
        .full_subgroups = true};
    return true;
}

static bool add_norm(const ng_node *norm, ng_vk_dispatch *dispatch) {
    const ng_operand *o = norm->operands;
    if (!dispatch->constants[ONE_ROUND] || o[NG_NORM_X].dtype != NG_F32 ||
        norm->norm.width != dispatch->push[K] ||
        ng_vk_overlap(o[NG_NORM_X], dispatch->bindings[RESULT]) ||
        !ng_vk_handed_over(o[NG_NORM_OUT], dispatch->bindings[X]))
        return false;
    dispatch->constants[NORMALIZE] = true;
    dispatch->constants[CENTER] = norm->norm.center;
    dispatch->constants[HAS_GAIN] = ng_vk_present(o[NG_NORM_GAIN]);
    dispatch->constants[HAS_SHIFT] = ng_vk_present(o[NG_NORM_SHIFT]);
    dispatch->push[EPSILON] = ng_vk_float_bits(norm->norm.epsilon);
    dispatch->bindings[X] = o[NG_NORM_X];
    dispatch->bindings[GAIN] = o[NG_NORM_GAIN];
    dispatch->bindings[SHIFT] = o[NG_NORM_SHIFT];
    return true;
}

size_t ng_vk_fuse_thin_product(const ng_vk_fusion *fusion, const ng_node *first,
                               ng_vk_dispatch *dispatch) {
    if (first->op != NG_OP_NORM) return lower_product(fusion->caps, first, dispatch);
    bool fused = first + 1 < fusion->end && lower_product(fusion->caps, first + 1, dispatch) &&
                 add_norm(first, dispatch);
    return fused ? 2 : 0;
}

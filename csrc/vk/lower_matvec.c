/* NG_OP_MATVEC: shapes the workgroups of spirv/matvec.comp. */
#include "lower_chunks.h"

#define MAX_THREADS 256
#define MAX_AT_ONCE 4

/* Its specialisation constants. */
enum {
    THREADS,
    W_TYPE,
    ROWS,
    COLUMNS,
    AT_ONCE,
    ACTIVATION,
    GATED,
    NORMALIZE,
    CENTER,
    HAS_GAIN,
    HAS_SHIFT,
    HAS_BIAS,
    HAS_RESIDUAL,
    ALIGNED,
    ONE_ROUND,
};

typedef struct {
    int64_t threads, rows, columns, at_once;
} workgroup;

/* An upper bound: the norm adds at most two rows to each of x and W. */
static int64_t shared_bytes_of(const ng_matvec_params *p, const workgroup *group) {
    int64_t w_rows = group->columns * (p->gated ? 2 : 1);
    int64_t sums = group->rows * w_rows + (p->normalize ? 2 * (group->rows + w_rows) : 0);
    return sums * (group->threads + 4) * 4;
}

static workgroup choose(const ng_vk_caps *caps, const ng_matvec_params *p) {
    workgroup group = {.rows = 1, .columns = p->gated ? 2 : 4};
    while (group.rows < p->m) group.rows *= 2;
    while (group.columns > 1 && p->n / group.columns < caps->compute_units) group.columns /= 2;

    /* Three turns each, within the workgroup size and shared memory that the device has. */
    int64_t loads = ng_ceil_div(p->k, 4), most = NG_MIN(caps->max_invocations, MAX_THREADS);
    group.threads = NG_MIN(ng_round_up(ng_ceil_div(loads, 3), 32), most);
    while (shared_bytes_of(p, &group) > caps->shared_bytes) group.threads -= 32;
    int64_t turns = ng_ceil_div(loads, group.threads);
    group.at_once = ng_ceil_div(turns, ng_ceil_div(turns, MAX_AT_ONCE));
    return group;
}

bool ng_vk_lower_matvec(ng_vk_lowering *lowering) {
    const ng_matvec_params *p = &lowering->node->matvec;
    const ng_operand *operands = lowering->node->operands;
    workgroup group = choose(lowering->caps, p);
    int64_t groups = ng_ceil_div(p->n, group.columns);
    ng_vk_dispatch dispatch = {
        .shader = operands[NG_MATVEC_W].dtype == NG_F32 ? "matvec" : "matvec_half",
        .constants =
            {
                [THREADS] = group.threads,
                [W_TYPE] = operands[NG_MATVEC_W].dtype,
                [ROWS] = group.rows,
                [COLUMNS] = group.columns,
                [AT_ONCE] = group.at_once,
                [ACTIVATION] = p->activation,
                [GATED] = p->gated,
                [NORMALIZE] = p->normalize,
                [CENTER] = p->normalize && p->center,
                [HAS_GAIN] = p->normalize && operands[NG_MATVEC_GAIN].buffer,
                [HAS_SHIFT] = p->normalize && operands[NG_MATVEC_SHIFT].buffer,
                [HAS_BIAS] = operands[NG_MATVEC_BIAS].buffer != NULL,
                [HAS_RESIDUAL] = operands[NG_MATVEC_RESIDUAL].buffer != NULL,
                [ALIGNED] = p->k % 4 == 0,
                [ONE_ROUND] = 4 * group.threads * group.at_once >= p->k,
            },
        .push = {p->m, p->n, p->k, ng_vk_float_bits(p->epsilon)},
    };
    for (int i = 0; i <= NG_MATVEC_OUT; i++) dispatch.bindings[i] = operands[i];
    return ng_vk_chunked(lowering, &dispatch, groups);
}

/* NG_OP_MATVEC: shapes the workgroups of spirv/matvec.comp and spirv/matvec_row.comp. */
#include "fuse.h"
#include "lower_chunks.h"

#define MAX_THREADS 256
#define MAX_AT_ONCE 4

/* For matvec_row.comp, whose invocations hold all that they load in registers. */
#define ROW_SUBGROUPS 6
#define MOST_ROW_LOADS 16
#define MOST_PART_LOADS 32

/* matvec.comp's specialisation constants. */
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
enum { LANES = ROWS, WIDTH = AT_ONCE, PARTS = ALIGNED }; /* where matvec_row.comp's differ */
enum { WHOLE = NG_MATVEC_SCALES };                       /* and its binding */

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

/* What the two kernels have in common. */
static ng_vk_dispatch start_dispatch(const ng_node *node) {
    const ng_matvec_params *p = &node->matvec;
    const ng_operand *operands = node->operands;
    ng_vk_dispatch dispatch = {
        .constants =
            {
                [W_TYPE] = operands[NG_MATVEC_W].dtype,
                [ACTIVATION] = p->activation,
                [GATED] = p->gated,
                [NORMALIZE] = p->normalize,
                [CENTER] = p->normalize && p->center,
                [HAS_GAIN] = p->normalize && operands[NG_MATVEC_GAIN].buffer,
                [HAS_SHIFT] = p->normalize && operands[NG_MATVEC_SHIFT].buffer,
                [HAS_BIAS] = operands[NG_MATVEC_BIAS].buffer != NULL,
                [HAS_RESIDUAL] = operands[NG_MATVEC_RESIDUAL].buffer != NULL,
            },
        .push = {p->m, p->n, p->k, ng_vk_float_bits(p->epsilon)},
    };
    for (int i = 0; i <= NG_MATVEC_OUT; i++) dispatch.bindings[i] = operands[i];
    return dispatch;
}

bool ng_vk_matvec_by_row(const ng_vk_caps *caps, const ng_node *node, ng_operand parts,
                         ng_vk_dispatch *dispatch) {
    const ng_matvec_params *p = &node->matvec;
    ng_operand x = node->operands[NG_MATVEC_X];
    if (ng_dtype_size(node->operands[NG_MATVEC_W].dtype) != 2 || p->k % 8 ||
        caps->subgroup_size < 2)
        return false;
    int64_t lanes = caps->subgroup_size;
    int64_t part_count = parts.buffer ? (int64_t)(parts.bytes / x.bytes) : 0;
    int64_t subgroups = NG_MIN(ROW_SUBGROUPS, caps->max_invocations / lanes);
    int64_t loads = ng_ceil_div(p->k / 8, lanes) * (p->gated ? 2 : 1);
    /* More columns than two make the code longer, and fetching it costs more than they save. */
    int64_t columns = 2 * loads <= MOST_ROW_LOADS && p->n > subgroups * caps->compute_units ? 2 : 1;
    int64_t groups = ng_ceil_div(p->n, columns * subgroups);
    int64_t part_loads = part_count * ng_ceil_div(p->k / 4, subgroups * lanes);
    if (loads > MOST_ROW_LOADS || groups > caps->max_groups[0] || part_loads > MOST_PART_LOADS ||
        4 * p->k + 8 * subgroups > caps->shared_bytes)
        return false;
    *dispatch = start_dispatch(node);
    dispatch->shader = "matvec_row";
    dispatch->constants[THREADS] = subgroups * lanes;
    dispatch->constants[LANES] = lanes;
    dispatch->constants[WIDTH] = p->k;
    dispatch->constants[COLUMNS] = columns;
    dispatch->constants[PARTS] = part_count;
    dispatch->groups[0] = groups;
    dispatch->groups[1] = 1;
    dispatch->groups[2] = p->m;
    dispatch->full_subgroups = true;
    if (part_count) {
        dispatch->bindings[NG_MATVEC_X] = parts;
        dispatch->bindings[WHOLE] = ng_vk_writing(x);
    }
    return true;
}

bool ng_vk_lower_matvec(ng_vk_lowering *lowering) {
    const ng_node *node = lowering->node;
    const ng_matvec_params *p = &node->matvec;
    ng_vk_dispatch dispatch = start_dispatch(node);
    if (p->m == 1 && ng_vk_matvec_by_row(lowering->caps, node, (ng_operand){0}, &dispatch))
        return ng_vk_emit(lowering, &dispatch);
    workgroup group = choose(lowering->caps, p);
    dispatch.shader = node->operands[NG_MATVEC_W].dtype == NG_F32 ? "matvec" : "matvec_half";
    dispatch.constants[THREADS] = group.threads;
    dispatch.constants[ROWS] = group.rows;
    dispatch.constants[COLUMNS] = group.columns;
    dispatch.constants[AT_ONCE] = group.at_once;
    dispatch.constants[ALIGNED] = p->k % 4 == 0;
    dispatch.constants[ONE_ROUND] = 4 * group.threads * group.at_once >= p->k;
    return ng_vk_chunked(lowering, &dispatch, ng_ceil_div(p->n, group.columns));
}

/* Ops that work on whole rows: norms and cross-entropy. */
#include "lower_chunks.h"

#define MOST_HELD 8 /* chunks of a row that one invocation keeps in registers */

/* How spirv/rows.glsl shares out rows: a subgroup for each short one, else a workgroup. So few
 * rows that the device has room to spare get a lane for each chunk, which answers soonest. */
typedef struct {
    uint32_t threads, team;
    int64_t lane_chunks;
} row_teams;

static row_teams teams_for(const ng_vk_caps *caps, int64_t rows, int64_t width) {
    int64_t chunks = ng_vk_chunks(width);
    uint32_t lanes = caps->tier >= NG_VK_HALF ? caps->subgroup_size : 32;
    row_teams teams = {ng_vk_threads(caps, 128), lanes, 0};
    if (chunks > 2 * (int64_t)lanes && rows <= 4 * (int64_t)caps->compute_units)
        teams.threads = teams.team = ng_vk_threads(caps, NG_MIN(chunks, 512));
    else if (chunks > (int64_t)lanes * MOST_HELD)
        teams.threads = teams.team = ng_vk_threads(caps, NG_MIN(ng_ceil_div(chunks, 4), 512));
    teams.lane_chunks = ng_ceil_div(chunks, teams.team);
    return teams;
}

static bool by_rows(ng_vk_lowering *lowering, ng_vk_dispatch *dispatch, row_teams teams,
                    int64_t rows) {
    dispatch->constants[0] = teams.threads;
    dispatch->constants[2] = teams.team;
    dispatch->full_subgroups = true;
    return ng_vk_chunked(lowering, dispatch, ng_ceil_div(rows, teams.threads / teams.team));
}

/* Binding 2 is the shift or the residual. The last two are for the gradient alone. */
static bool norm_pass(ng_vk_lowering *lowering, const char *shader, const ng_operand b[6]) {
    const ng_norm_params *p = &lowering->node->norm;
    row_teams teams = teams_for(lowering->caps, p->rows, p->width);
    uint32_t held = teams.lane_chunks <= MOST_HELD ? (uint32_t)teams.lane_chunks : 0;
    ng_vk_dispatch dispatch = {.shader = shader,
                               .constants = {0, p->width % 4 == 0, 0, held, p->center,
                                             ng_vk_present(b[1]), ng_vk_present(b[2]),
                                             ng_vk_type(b[0]), ng_vk_type(b[2]), ng_vk_type(b[3]),
                                             ng_vk_type(b[4]), ng_vk_present(b[5])},
                               .push = {p->rows, p->width, ng_vk_float_bits(p->epsilon)},
                               .bindings = {b[0], b[1], b[2], b[3], b[4], b[5]}};
    return by_rows(lowering, &dispatch, teams, p->rows);
}

bool ng_vk_lower_norm(ng_vk_lowering *lowering) {
    const ng_operand *o = lowering->node->operands;
    const ng_operand bindings[6] = {o[NG_NORM_X], o[NG_NORM_GAIN], o[NG_NORM_SHIFT],
                                    o[NG_NORM_OUT]};
    return norm_pass(lowering, NG_VK_VARIANT(lowering->caps, "norm"), bindings);
}

/* The sums over rows are passes of their own, which nothing waits for until the optimiser. */
bool ng_vk_lower_norm_grad(ng_vk_lowering *lowering) {
    const ng_norm_params *p = &lowering->node->norm;
    const ng_operand *o = lowering->node->operands;
    ng_operand x = o[NG_NORM_GRAD_X], dy = o[NG_NORM_GRAD_DY], moments = {0};
    if (o[NG_NORM_GRAD_DGAIN].buffer) moments = ng_vk_scratch(lowering, NG_F32, 2 * p->rows);
    const ng_operand bindings[6] = {
        x, o[NG_NORM_GRAD_GAIN], o[NG_NORM_GRAD_RESIDUAL], o[NG_NORM_GRAD_DX], dy, moments};
    const ng_reduce_params over_rows = {NG_REDUCE_SUM, 1, p->rows, p->width, 1};
    const ng_vk_reduction dgain = {over_rows, dy, o[NG_NORM_GRAD_DGAIN], x, .moments = moments};
    const ng_vk_reduction dshift = {over_rows, .x = dy, .out = o[NG_NORM_GRAD_DSHIFT]};
    return norm_pass(lowering, NG_VK_VARIANT(lowering->caps, "norm_grad"), bindings) &&
           (!dgain.out.buffer || ng_vk_reduce(lowering, &dgain)) &&
           (!dshift.out.buffer || ng_vk_reduce(lowering, &dshift));
}

bool ng_vk_lower_xent(ng_vk_lowering *lowering) {
    const ng_xent_params *p = &lowering->node->xent;
    const ng_operand *o = lowering->node->operands;
    ng_operand logits = o[NG_XENT_LOGITS], grad = o[NG_XENT_GRAD];
    row_teams teams = teams_for(lowering->caps, p->rows, p->vocab);
    bool held = teams.lane_chunks <= MOST_HELD;
    ng_vk_dispatch dispatch = {.shader = NG_VK_VARIANT(lowering->caps, "xent"),
                               .constants = {0, p->ld % 4 == 0, 0, held ? teams.lane_chunks : 4,
                                             ng_vk_present(grad), p->smoothing != 0,
                                             ng_vk_type(logits), ng_vk_type(grad), held},
                               .push = {p->rows, p->vocab, p->ld, ng_vk_float_bits(p->smoothing),
                                        ng_vk_float_bits(p->grad_scale)},
                               .bindings = {logits, o[NG_XENT_TARGETS], o[NG_XENT_LOSSES], grad}};
    return by_rows(lowering, &dispatch, teams, p->rows);
}

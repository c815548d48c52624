/* Reductions and scans, whose kernels are built on spirv/folds.glsl. */
#include "lower_chunks.h"

#define BATCH 4 /* steps that an invocation takes at a time */

static bool is_along(const ng_vk_reduction *r) {
    return r->params.inner == 1 && !r->moments.buffer;
}

/* Fills in what folds.glsl declares, and emits the dispatch. */
static bool fold(ng_vk_lowering *lowering, ng_vk_dispatch dispatch, const ng_vk_reduction *r,
                 int64_t parts) {
    const ng_reduce_params *p = &r->params;
    bool along = is_along(r);
    int64_t part_steps = ng_ceil_div(along ? ng_vk_chunks(p->n) : p->n, parts);
    int64_t chunks = ng_vk_chunks(p->inner);
    uint32_t threads = ng_vk_threads(lowering->caps, 256);
    /* Neighbouring invocations should read at least a cache line between them. */
    uint32_t widest = threads / ng_vk_power_of_two(chunks, 1, 16);
    /* Joining the invocations' results is dear, unless it is adding: so where rows alone fill the
     * device, fewer share each. */
    bool cheap = p->function == NG_REDUCE_SUM && r->x.dtype == NG_F32;
    if (along && !cheap) {
        int64_t wanted = 4096 * (int64_t)lowering->caps->compute_units / (p->outer * parts);
        widest = ng_vk_power_of_two(wanted, 32, widest);
    }
    uint32_t span = ng_vk_power_of_two(ng_ceil_div(part_steps, BATCH), 1, widest);
    bool aligned = along ? p->n % 4 == 0 || p->outer == 1 : p->inner % 4 == 0;
    const uint32_t constants[] = {threads, aligned,     span,
                                  along,   p->function, r->x.dtype == NG_BOOL ? NG_U8 : r->x.dtype};
    const uint32_t push[] = {p->outer,
                             p->n,
                             p->inner,
                             parts,
                             part_steps,
                             ng_vk_float_bits(p->divisor),
                             r->out.bytes / ng_dtype_size(r->out.dtype)};
    for (int i = 0; i < NG_COUNT(constants); i++) dispatch.constants[i] = constants[i];
    for (int i = 0; i < NG_COUNT(push); i++) dispatch.push[i] = push[i];
    dispatch.bindings[0] = ng_vk_reading(r->x);
    dispatch.bindings[1] = r->out;
    return ng_vk_chunked(lowering, &dispatch,
                         ng_ceil_div(p->outer * parts * chunks, threads / span));
}

/* Leaves `parts` results for each output. */
static bool reduce_in_parts(ng_vk_lowering *lowering, const ng_vk_reduction *r, int64_t parts) {
    ng_vk_dispatch dispatch = {.shader = NG_VK_VARIANT(lowering->caps, "reduce"),
                               .constants = {[6] = ng_vk_present(r->moments),
                                             ng_vk_type(r->y),
                                             ng_vk_present(r->x_positions),
                                             is_along(r) && r->params.n <= 4},
                               .bindings = {[2] = r->y,
                                            ng_vk_reading(r->moments),
                                            ng_vk_reading(r->x_positions),
                                            r->out_positions}};
    return fold(lowering, dispatch, r, parts);
}

/* With few outputs and a long axis, a first pass over parts of it keeps the device busy. */
static int64_t parts_of(const ng_vk_caps *caps, const ng_reduce_params *p) {
    int64_t columns = NG_MIN(p->inner, 64), groups = p->outer * ng_ceil_div(p->inner, columns);
    int64_t parts = NG_MIN(8 * (int64_t)caps->compute_units / groups, p->n * columns / 8192);
    return parts < 4 ? 1 : parts;
}

static ng_operand partials(ng_vk_lowering *lowering, const ng_vk_reduction *r, int64_t parts) {
    bool floats = r->x.dtype == NG_F32 || r->x.dtype == NG_F16 || r->x.dtype == NG_BF16;
    return ng_vk_scratch(lowering, floats ? NG_F32 : NG_I64,
                         r->params.outer * parts * r->params.inner);
}

bool ng_vk_reduce(ng_vk_lowering *lowering, const ng_vk_reduction *reduction) {
    const ng_reduce_params *p = &reduction->params;
    int64_t parts = parts_of(lowering->caps, p);
    if (parts == 1) return reduce_in_parts(lowering, reduction, 1);

    ng_vk_reduction first = *reduction;
    first.params.divisor = 1;
    first.out = partials(lowering, reduction, parts);
    if (NG_REDUCE_IS_ARG(p->function))
        first.out_positions = ng_vk_scratch(lowering, NG_I32, p->outer * parts * p->inner);
    ng_vk_reduction second = {*p, .x = first.out, .out = reduction->out,
                              .x_positions = first.out_positions};
    second.params.n = parts;
    return reduce_in_parts(lowering, &first, parts) && reduce_in_parts(lowering, &second, 1);
}

static ng_vk_reduction reduction_of(const ng_node *node) {
    return (ng_vk_reduction){node->reduce, .x = node->operands[NG_REDUCE_X],
                             .out = node->operands[NG_REDUCE_OUT]};
}

bool ng_vk_lower_reduce(ng_vk_lowering *lowering) {
    ng_vk_reduction reduction = reduction_of(lowering->node);
    return ng_vk_reduce(lowering, &reduction);
}

/* Parts are totalled, the totals scanned, and then each part is scanned from where it starts. */
bool ng_vk_lower_scan(ng_vk_lowering *lowering) {
    ng_vk_reduction scan = reduction_of(lowering->node);
    bool lists = scan.params.function == NG_REDUCE_NONZERO;
    if (lists) scan.params.function = NG_REDUCE_SUM;
    int64_t parts = parts_of(lowering->caps, &scan.params);
    ng_vk_dispatch dispatch = {.shader = "scan"};
    if (parts > 1) {
        ng_vk_reduction totals = {scan.params, scan.x, .out = partials(lowering, &scan, parts)};
        ng_vk_reduction carries = {scan.params, totals.out,
                                   .out = partials(lowering, &scan, parts)};
        carries.params.n = parts;
        if (!reduce_in_parts(lowering, &totals, parts) || !fold(lowering, dispatch, &carries, 1))
            return false;
        dispatch.bindings[2] = ng_vk_reading(carries.out);
    }
    dispatch.constants[6] = lists;
    return fold(lowering, dispatch, &scan, parts);
}

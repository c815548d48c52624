/* Ops in which each output has one source: map, dropout and embedding, with its gradient. */
#include "lower_chunks.h"

/* Whether an operand's elements come in aligned fours along the last axis. */
static bool is_dense(const ng_map_params *p, int operand) {
    bool dense = p->strides[operand][p->ndim - 1] == 1 && p->start[operand] % 4 == 0;
    for (int axis = 0; axis < p->ndim - 1; axis++) dense &= p->strides[operand][axis] % 4 == 0;
    return dense && p->shape[p->ndim - 1] % 4 == 0;
}

bool ng_vk_lower_map(ng_vk_lowering *lowering) {
    const ng_map_params *p = &lowering->node->map;
    const ng_operand *o = lowering->node->operands;
    bool aligned = is_dense(p, NG_MAP_OUT);
    bool exact = p->function == NG_MAP_COPY && o[NG_MAP_A].buffer &&
                 o[NG_MAP_A].dtype == o[NG_MAP_OUT].dtype;
    uint32_t present = 0, dense = 0;
    for (int j = NG_MAP_A; j <= NG_MAP_C; j++) {
        present |= ng_vk_present(o[j]) << j;
        dense |= (uint32_t)(aligned && o[j].buffer && is_dense(p, j)) << j;
    }
    ng_vk_dispatch dispatch = {.shader = NG_VK_VARIANT(lowering->caps, "map"),
                               .constants = {0, aligned, p->function, p->activation, p->ndim,
                                             present, dense, ng_vk_type(o[0]), ng_vk_type(o[1]),
                                             ng_vk_type(o[2]), ng_vk_type(o[3]), exact},
                               .bindings = {o[0], o[1], o[2], o[3]}};

    uint32_t *start = dispatch.push, *strides = start + 4;
    uint32_t *shape = strides + (ptrdiff_t)4 * NG_MAP_DIMS, *constant = shape + NG_MAP_DIMS;
    int64_t count = 1;
    for (int i = 0, axis = p->ndim - 1; axis >= 0; i++, axis--) {
        shape[i] = (uint32_t)p->shape[axis];
        count *= p->shape[axis];
        for (int j = 0; j < 4; j++) strides[4 * i + j] = (uint32_t)p->strides[j][axis];
    }
    for (int j = 0; j < 4; j++) start[j] = (uint32_t)p->start[j];
    for (int j = 0; j < 3; j++) constant[j] = ng_vk_float_bits(p->constant[j]);
    return ng_vk_by_items(lowering, &dispatch, aligned ? count / 4 : count);
}

bool ng_vk_lower_dropout(ng_vk_lowering *lowering) {
    const ng_dropout_params *p = &lowering->node->dropout;
    const ng_operand *o = lowering->node->operands;
    ng_operand x = o[NG_DROPOUT_X], residual = o[NG_DROPOUT_RESIDUAL], out = o[NG_DROPOUT_OUT];
    ng_vk_dispatch dispatch = {.shader = NG_VK_VARIANT(lowering->caps, "dropout"),
                               .constants = {0, true, ng_vk_present(residual), ng_vk_type(x),
                                             ng_vk_type(residual), ng_vk_type(out)},
                               .push = {p->count, p->stream, ng_vk_float_bits(p->rate),
                                        ng_vk_float_bits(1 / (1 - p->rate))},
                               .bindings = {x, o[NG_DROPOUT_SEED], residual, out}};
    return ng_vk_by_items(lowering, &dispatch, ng_vk_chunks(p->count));
}

bool ng_vk_lower_embed(ng_vk_lowering *lowering) {
    const ng_embed_params *p = &lowering->node->embed;
    const ng_operand *o = lowering->node->operands;
    int64_t rows = p->batch * p->length;
    ng_vk_dispatch dispatch = {
        .shader = NG_VK_VARIANT(lowering->caps, "embed"),
        .constants = {0, p->width % 4 == 0, ng_vk_present(o[NG_EMBED_IDS]),
                      ng_vk_present(o[NG_EMBED_PLACES]), ng_vk_present(o[NG_EMBED_POSITIONS]),
                      ng_vk_type(o[NG_EMBED_TABLE]), ng_vk_type(o[NG_EMBED_OUT])},
        .push = {rows, p->length, p->width, p->vocab, p->place_count},
        .bindings = {o[NG_EMBED_TABLE], o[NG_EMBED_SCALES], o[NG_EMBED_IDS], o[NG_EMBED_PLACES],
                     o[NG_EMBED_POSITIONS], o[NG_EMBED_OUT]}};
    return ng_vk_by_items(lowering, &dispatch, rows * ng_vk_chunks(p->width));
}

/* A small vocabulary has too few ids to fill the device, and some of them have a great many rows.
 * Its rows are then cut into parts, whose sums are added afterwards. */
bool ng_vk_lower_embed_grad(ng_vk_lowering *lowering) {
    const ng_vk_caps *caps = lowering->caps;
    const ng_embed_params *p = &lowering->node->embed;
    const ng_operand *o = lowering->node->operands;
    int64_t rows = p->batch * p->length, table = p->vocab * p->width;
    int64_t most_parts = NG_MIN(16 * (int64_t)caps->compute_units / p->vocab,
                                (int64_t)caps->max_operand / 4 / table);
    int64_t part_rows = NG_MAX(ng_round_up(ng_ceil_div(rows, NG_MAX(most_parts, 1)), 4), 512);
    int64_t parts = ng_ceil_div(rows, part_rows), chunks = ng_vk_chunks(p->width);

    ng_operand dtable = o[NG_EMBED_GRAD_DTABLE], residual = o[NG_EMBED_GRAD_RESIDUAL];
    ng_operand sums = parts > 1 ? ng_vk_scratch(lowering, NG_F32, parts * table) : dtable;
    uint32_t threads = ng_vk_threads(caps, NG_MIN(chunks, 128));
    ng_vk_dispatch dispatch = {
        .shader = NG_VK_VARIANT(caps, "embed_grad"),
        .constants = {threads, p->width % 4 == 0, ng_vk_present(residual),
                      ng_vk_type(o[NG_EMBED_GRAD_DY])},
        .push = {rows, p->width, p->vocab, parts, part_rows},
        .bindings = {o[NG_EMBED_GRAD_IDS], o[NG_EMBED_GRAD_DY], residual, sums},
        .groups = {[2] = ng_ceil_div(chunks, threads)}};
    ng_vk_reduction total = {{NG_REDUCE_SUM, 1, parts, table, 1}, .x = sums, .out = dtable};
    return ng_vk_chunked(lowering, &dispatch, parts * p->vocab) &&
           (parts == 1 || ng_vk_reduce(lowering, &total));
}

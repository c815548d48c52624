/* Ops in which each output has one source: map, dropout and embedding, with its gradient. */
#include "lower_chunks.h"

#define FIRST_STEP_CONSTANT 16
#define WORTH_COMPILING 65536 /* elements; fewer are quick even if their steps are interpreted */

/* Whether an operand's elements come in aligned fours along the last axis. */
static bool in_quads(const ng_map_params *p, int operand) {
    bool dense = p->strides[operand][p->ndim - 1] == 1 && p->start[operand] % 4 == 0;
    for (int axis = 0; axis < p->ndim - 1; axis++) dense &= p->strides[operand][axis] % 4 == 0;
    return dense && (p->ndim == 1 || p->shape[p->ndim - 1] % 4 == 0);
}

/* Whether an input's elements are neighbours down the columns of a large enough matrix. */
static bool is_turned(const ng_map_params *p) {
    int last = p->ndim - 1;
    if (!last || NG_MIN(p->shape[last], p->shape[last - 1]) < NG_MAP_TILE / 2) return false;
    for (int j = 0; j < p->input_count; j++)
        if (p->strides[j][last - 1] == 1 && p->strides[j][last] > 1) return true;
    return false;
}

/* The size of the steps' loop once unrolled, in simple steps. Its body has each used function. */
static int loop_size(const ng_map_params *p, uint64_t used) {
    static const uint8_t sizes[NG_MAP_PRIMITIVES] = {
        [NG_MAP_QUOTIENT] = 2, [NG_MAP_FMOD] = 3, [NG_MAP_POW] = 3,   [NG_MAP_HYPOT] = 1,
        [NG_MAP_EXPM1] = 1,    [NG_MAP_LOG] = 1,  [NG_MAP_LOG1P] = 1, [NG_MAP_LOG2] = 1,
        [NG_MAP_LOG10] = 1,    [NG_MAP_SIN] = 3,  [NG_MAP_COS] = 3,   [NG_MAP_ATAN2] = 2,
        [NG_MAP_TANH] = 1,     [NG_MAP_ASINH] = 2};
    int body = 1;
    for (int f = 0; f < NG_MAP_PRIMITIVES; f++) body += used >> f & 1 ? sizes[f] : 0;
    return p->step_count * body;
}

static uint32_t *push_axes(uint32_t *word, const int32_t *values, int ndim) {
    for (int axis = ndim - 1; axis >= 0; axis--) *word++ = (uint32_t)values[axis];
    return word;
}

static void push_map(uint32_t *word, const ng_map_params *p) {
    word = push_axes(word, p->shape, p->ndim);
    for (int place = 0; place <= p->input_count; place++) {
        int j = place ? place - 1 : NG_MAP_OUT;
        *word++ = (uint32_t)p->start[j];
        word = push_axes(word, p->strides[j], p->ndim);
    }
    for (int i = 0; i < p->constant_count; i++) *word++ = p->constants[i];
}

bool ng_vk_lower_map(ng_vk_lowering *lowering) {
    const ng_map_params *p = &lowering->node->map;
    const ng_operand *o = lowering->node->operands;
    bool aligned = in_quads(p, NG_MAP_OUT), turned = is_turned(p);
    uint32_t types = 0, dense = 0;
    uint64_t used[2] = {0}; /* on floats, and on other types */
    for (int j = 0; j <= NG_MAP_OUT; j++) types |= ng_vk_type(o[j]) << 4 * j;
    for (int j = 0; j < p->input_count; j++) dense |= (uint32_t)(aligned && in_quads(p, j)) << j;
    for (int i = 0; i < p->step_count; i++)
        used[p->steps[i].type != NG_F32] |= (uint64_t)1 << p->steps[i].function;
    int64_t count = 1;
    for (int axis = 0; axis < p->ndim; axis++)
        count *= ng_round_up(p->shape[axis], turned && axis >= p->ndim - 2 ? NG_MAP_TILE : 1);
    const ng_vk_caps *caps = lowering->caps;
    bool written_out =
        count > WORTH_COMPILING && loop_size(p, used[0] | used[1]) > caps->unrolled_steps;
    ng_vk_dispatch dispatch = {
        .shader = written_out ? NG_VK_VARIANT(caps, "map_long") : NG_VK_VARIANT(caps, "map"),
        .constants = {0, aligned, p->ndim, p->input_count, p->step_count, p->result, types, dense,
                      (uint32_t)used[0], (uint32_t)(used[0] >> 32), (uint32_t)used[1], turned, 4}};
    for (int i = 0; i < p->step_count; i++) {
        ng_map_step s = p->steps[i];
        dispatch.constants[FIRST_STEP_CONSTANT + i] =
            (uint32_t)(s.function | s.type << 8 | s.a << 12 | s.b << 18 | s.c << 24);
    }
    for (int j = 0; j <= NG_MAP_OUT; j++) dispatch.bindings[j] = o[j];
    push_map(dispatch.push, p);
    return ng_vk_by_items(lowering, &dispatch, ng_vk_chunks(count));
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
    int64_t part_rows = NG_MAX(ng_round_up(ng_ceil_div(rows, NG_MAX(most_parts, 1)), 4), 1024);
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

/* Sort, search, gather and scatter. */
#include <string.h>

#include "lower_chunks.h"

static void push_walk(uint32_t *push, const ng_walk *walk) {
    for (int i = 0; i < 3; i++) push[i] = (uint32_t)walk->strides[i];
    push[3] = (uint32_t)walk->start;
}

/* See sort.comp. `table_rows` is its `size`, or 0. */
typedef struct {
    ng_sort_params params;
    ng_operand x, out;
    ng_walk walk;
    int64_t inner, table_rows;
} sorting;

static bool sort(ng_vk_lowering *lowering, const sorting *s) {
    const ng_sort_params *p = &s->params;
    bool wide = s->x.dtype == NG_I64 && !s->table_rows;
    int64_t run = ng_vk_power_of_two(p->n, 1, NG_SORT_TILE);
    ng_operand spare[2] = {0};
    for (int i = 0; i < 2 && run << i < p->n; i++)
        spare[i] = ng_vk_scratch(lowering, NG_I64, p->rows * p->n * (wide ? 2 : 1));

    ng_vk_dispatch dispatch = {
        .shader = NG_VK_VARIANT(lowering->caps, "sort"),
        .constants = {ng_vk_threads(lowering->caps, 256), 0, wide, s->table_rows > 0, s->x.dtype},
        .push = {[4] = p->rows, p->n, p->keep, run, s->inner, s->table_rows, -p->descending},
        .bindings = {s->x, run < p->n ? spare[0] : s->out}};
    push_walk(dispatch.push, &s->walk);
    int64_t tiles = ng_ceil_div(p->rows * ng_ceil_div(p->n, run), NG_SORT_TILE / run);
    bool ok = ng_vk_chunked(lowering, &dispatch, tiles);

    dispatch.shader = "sort_merge";
    dispatch.constants[4] = 0;
    for (int from = 0; ok && run < p->n; run *= 2, from ^= 1) {
        dispatch.push[7] = (uint32_t)run;
        dispatch.bindings[0] = ng_vk_reading(spare[from]);
        dispatch.bindings[1] = 2 * run < p->n ? spare[from ^ 1] : s->out;
        int64_t pieces = ng_ceil_div(NG_MIN(2 * run, p->keep), NG_SORT_MERGED);
        ok = ng_vk_by_items(lowering, &dispatch, p->rows * ng_ceil_div(p->n, 2 * run) * pieces);
    }
    return ok;
}

bool ng_vk_lower_sort(ng_vk_lowering *lowering) {
    const ng_node *node = lowering->node;
    return sort(lowering,
                &(sorting){node->sort, node->operands[NG_SORT_X], node->operands[NG_SORT_OUT],
                           .walk.strides = {node->sort.n, 1}, .inner = 1});
}

bool ng_vk_lower_search(ng_vk_lowering *lowering) {
    const ng_search_params *p = &lowering->node->search;
    const ng_operand *o = lowering->node->operands;
    ng_vk_dispatch dispatch = {.shader = NG_VK_VARIANT(lowering->caps, "search"),
                               .constants = {0, 0, o[NG_SEARCH_X].dtype},
                               .push = {p->n, p->count, p->right},
                               .bindings = {o[NG_SEARCH_SORTED], o[NG_SEARCH_X], o[NG_SEARCH_OUT]}};
    return ng_vk_by_items(lowering, &dispatch, p->count);
}

enum { PUSH_LEVEL = 17, PUSH_LEVELS };

/* What indices.glsl declares. */
static ng_vk_dispatch indexing(const char *shader, const ng_index_params *p, const ng_operand *o) {
    ng_vk_dispatch dispatch = {
        .shader = shader,
        .push = {[12] = p->outer, p->n, p->m, p->inner, o[NG_INDEX_INDEX].dtype == NG_I64},
        .bindings = {o[NG_INDEX_TABLE], o[NG_INDEX_INDEX], o[NG_INDEX_VALUES]}};
    push_walk(dispatch.push, &p->table);
    push_walk(dispatch.push + 4, &p->index);
    push_walk(dispatch.push + 8, &p->values);
    return dispatch;
}

bool ng_vk_lower_gather(ng_vk_lowering *lowering) {
    ng_index_params p = lowering->node->index;
    const ng_operand *o = lowering->node->operands;
    int64_t bytes = (int64_t)ng_dtype_size(o[NG_INDEX_TABLE].dtype), *strides = p.table.strides;
    /* Neighbours in a row move as one, as far as their alignment allows. */
    while (bytes < 16 && !p.index.strides[2] && strides[2] == 1 &&
           (p.inner | p.table.start | strides[0] | strides[1]) % 2 == 0) {
        bytes *= 2;
        p.inner /= 2;
        p.table = (ng_walk){p.table.start / 2, {strides[0] / 2, strides[1] / 2, 1}};
    }
    ng_vk_dispatch dispatch = indexing("gather", &p, o);
    dispatch.constants[2] = (uint32_t)bytes;
    return ng_vk_by_items(lowering, &dispatch,
                          ng_ceil_div(p.outer * p.m * p.inner, NG_MAX(4 / bytes, 1)));
}

/* p without the axes along which the index stays the same. */
static ng_index_params index_lines(ng_index_params p) {
    if (!p.index.strides[0]) p.outer = 1;
    if (!p.index.strides[2]) p.inner = 1;
    return p;
}

static int64_t blocks_at(const ng_index_params *p, int level) {
    return p->outer * ng_ceil_div(p->m, (int64_t)1 << NG_SCATTER_BITS * level) * p->inner;
}

static bool scatter_by_claims(ng_vk_lowering *lowering, ng_vk_dispatch *dispatch) {
    const ng_index_params *p = &lowering->node->index, lines = index_lines(*p);
    dispatch->constants[5] = true;
    dispatch->bindings[5] = ng_vk_scratch(lowering, NG_I32, lines.outer * p->n * lines.inner);
    ng_vk_dispatch claim = indexing("scatter", &lines, lowering->node->operands);
    memcpy(claim.constants, dispatch->constants, sizeof claim.constants);
    claim.bindings[5] = dispatch->bindings[5];
    for (claim.push[PUSH_LEVEL] = 1; claim.push[PUSH_LEVEL] <= 2; claim.push[PUSH_LEVEL]++)
        if (!ng_vk_by_items(lowering, &claim, blocks_at(&lines, 0))) return false;
    return ng_vk_by_items(lowering, dispatch, blocks_at(p, 0));
}

static bool scatter_by_sorting(ng_vk_lowering *lowering, ng_vk_dispatch *dispatch) {
    const ng_index_params *p = &lowering->node->index, lines = index_lines(*p);
    sorting rows = {.params = {lines.outer * lines.inner, p->m, p->m, false},
                    .x = lowering->node->operands[NG_INDEX_INDEX],
                    .out = ng_vk_scratch(lowering, NG_I64, blocks_at(&lines, 0)),
                    .walk = p->index,
                    .inner = lines.inner,
                    .table_rows = p->n};
    if (!sort(lowering, &rows)) return false;
    dispatch->constants[4] = true;
    dispatch->bindings[3] = ng_vk_reading(rows.out);
    int levels = 0;
    int64_t partials = 0;
    while (p->function != NG_REDUCE_LAST && p->m >> NG_SCATTER_BITS * (levels + 1) > 4)
        partials += blocks_at(p, ++levels);
    if (levels) dispatch->bindings[4] = ng_vk_scratch(lowering, NG_I64, partials);
    dispatch->push[PUSH_LEVELS] = levels;
    for (int pass = 1; pass <= levels + 1; pass++) {
        int level = pass % (levels + 1);
        dispatch->push[PUSH_LEVEL] = level;
        if (!ng_vk_by_items(lowering, dispatch, blocks_at(p, level))) return false;
    }
    return true;
}

bool ng_vk_lower_scatter(ng_vk_lowering *lowering) {
    const ng_index_params *p = &lowering->node->index;
    ng_vk_dispatch dispatch = indexing("scatter", p, lowering->node->operands);
    dispatch.constants[2] = p->function;
    dispatch.constants[3] = dispatch.bindings[0].dtype;
    if (p->distinct) return ng_vk_by_items(lowering, &dispatch, blocks_at(p, 0));
    /* A claim for each row should take no more memory than a sort would. */
    bool claims = p->function == NG_REDUCE_LAST && p->n <= 6 * p->m;
    return (claims ? scatter_by_claims : scatter_by_sorting)(lowering, &dispatch);
}

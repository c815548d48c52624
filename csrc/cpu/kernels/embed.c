/* NG_OP_EMBED, where a task owns some tokens, and its gradient, where a task owns some rows of the
 * table and adds their tokens' gradients in order. */
#include "kernels.h"
#include "rows.h"

static int64_t clamp_index(int64_t index, int64_t count) {
    return NG_MAX(NG_MIN(index, count - 1), 0);
}

static void embed_tokens(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_embed_params *p = &node->embed;
    const int64_t width = p->width, groups = ng_ceil_div(width, NG_QUANT_GROUP);
    const void *table = operand(node, NG_EMBED_TABLE);
    const ng_dtype dtype = dtype_of(node, NG_EMBED_TABLE);
    const float *scales = operand(node, NG_EMBED_SCALES), *places = operand(node, NG_EMBED_PLACES);
    const int32_t *ids = operand(node, NG_EMBED_IDS),
                  *positions = operand(node, NG_EMBED_POSITIONS);
    float *out = operand(node, NG_EMBED_OUT);
    for (int64_t token = begin; token < end; token++) {
        int64_t id = clamp_index(ids ? ids[token] : token, p->vocab);
        int64_t position = (positions ? positions[token / p->length] : 0) + token % p->length;
        const float *place = advance(places, clamp_index(position, p->place_count) * width);
        for (int64_t i = 0; i < width; i += LANES) {
            vec x = vec_load_as(table, dtype, id * width + i, width - i);
            if (scales) x *= scales[id * groups + i / NG_QUANT_GROUP];
            if (place) x += vec_load_some(place + i, width - i);
            vec_store_some(out + token * width + i, x, width - i);
        }
    }
}

void TIERED(embed)(const ng_node *node, ng_worker *caller) {
    const ng_embed_params *p = &node->embed;
    ng_parallel(caller, embed_tokens, node, p->batch * p->length, ng_grain(p->width));
}

static void gather_rows(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const int64_t width = node->embed.width, tokens = node->embed.batch * node->embed.length;
    const int32_t *ids = operand(node, NG_EMBED_GRAD_IDS);
    const float *dy = operand(node, NG_EMBED_GRAD_DY);
    const float *residual = operand(node, NG_EMBED_GRAD_RESIDUAL);
    float *dtable = operand(node, NG_EMBED_GRAD_DTABLE);
    size_t bytes = (size_t)((end - begin) * width) * sizeof(float);
    if (!residual)
        memset(dtable + begin * width, 0, bytes);
    else if (residual != dtable)
        memcpy(dtable + begin * width, residual + begin * width, bytes);
    for (int64_t token = 0; token < tokens; token++) {
        if ((uint64_t)(ids[token] - begin) < (uint64_t)(end - begin))
            row_add(dtable + ids[token] * width, dy + token * width, width);
    }
}

void TIERED(embed_grad)(const ng_node *node, ng_worker *caller) {
    const ng_embed_params *p = &node->embed;
    int64_t row_cost = (ng_ceil_div(p->batch * p->length, p->vocab) + 1) * p->width;
    /* Every task reads all the ids, so there are few of them. */
    int64_t grain = NG_MAX(ng_grain(row_cost), p->vocab / (4 * (int64_t)ng_pool_size()));
    ng_parallel(caller, gather_rows, node, p->vocab, grain);
}

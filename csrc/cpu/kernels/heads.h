/* What attention and its gradient share: RoPE and QK-norm of one head's row, and causal products.
 *
 * Both work on QUERY_BLOCK queries at a time and hold scores as [key, query]. With queries across
 * the lanes, a softmax needs no sums within a vector. */
#ifndef NG_CPU_HEADS_H
#define NG_CPU_HEADS_H

#include "reals.h"
#include "rows.h"
#include "tile.h"

#define QUERY_BLOCK 64

/* Floats in a head's row once it is padded with zeros. */
INLINE int64_t padded_head(const ng_attention_params *p) {
    return ng_round_up(p->head_size, LANES);
}

INLINE int64_t token_floats(const ng_attention_params *p) {
    return (p->heads + 2 * p->kv_heads) * p->head_size;
}

/* The index in qkv of a head (queries, keys, then values) of a sequence's first token. */
INLINE int64_t head_start(const ng_attention_params *p, int64_t sequence, int64_t head) {
    return sequence * p->length * token_floats(p) + head * p->head_size;
}

INLINE float score_scale(const ng_attention_params *p) { return 1 / sqrtf((float)p->head_size); }

/* A task's own `floats` of memory, which are scratch if the workspace is too small. */
INLINE size_t task_scratch(int64_t floats) {
    return floats > NG_WORKSPACE_FLOATS ? (size_t)(floats * ng_pool_size()) * sizeof(float) : 0;
}

INLINE float *task_memory(const ng_node *node, const ng_worker *worker, int64_t floats) {
    return floats > NG_WORKSPACE_FLOATS ? scratch_of(node) + worker->index * floats
                                        : worker->workspace;
}

INLINE float *carve(float **memory, int64_t floats) {
    *memory += floats;
    return *memory - floats;
}

/* For each of `count` positions, two padded rows such that a rotated x is
 * x rows[0] + swap_pairs(x) rows[1]. */
static inline void make_rotations(float *table, const ng_attention_params *p, const uint32_t *turns,
                                  int64_t first, int64_t count) {
    const int64_t padded = padded_head(p);
    for (int64_t i = 0; i < padded; i += LANES) {
        uvec turn;
        for (int lane = 0; lane < LANES; lane++)
            turn[lane] = i + lane < p->head_size ? turns[(i + lane) / 2] : 0;
        vec sign = vec_from_ints((vec_lanes() & 1) * 2 - 1);
        for (int64_t t = 0; t < count; t++) {
            vec sine, cosine;
            vec_sincos(turn * (uint32_t)(first + t), &sine, &cosine);
            vec_store(table + 2 * t * padded + i, cosine);
            vec_store(table + (2 * t + 1) * padded + i, sine * sign);
        }
    }
}

/* Fills padded rows with `count` queries or keys of successive tokens: rotated (by rotations?),
 * normed and multiplied by `factor`. norms? gets what the norm multiplied each by. */
static inline void prepare_rows(float *out, float *norms, const ng_attention_params *p,
                                const float *x, int64_t count, const float *rotations,
                                float factor) {
    const int64_t size = p->head_size, padded = padded_head(p), stride = token_floats(p);
    for (int64_t first = 0; first < count; first += LANES) {
        int64_t rows = NG_MIN(count - first, LANES);
        vec squares[LANES];
        for (int64_t r = 0, t = first; r < LANES; r++, t++) {
            vec sum = vec_splat(0);
            for (int64_t i = 0; r < rows && i < size; i += LANES) {
                vec y = vec_load_some(x + t * stride + i, size - i);
                if (rotations)
                    y = y * vec_load(rotations + 2 * t * padded + i) +
                        vec_swap_pairs(y) * vec_load(rotations + (2 * t + 1) * padded + i);
                sum += y * y;
                vec_store(out + t * padded + i, p->qk_norm ? y : y * factor);
            }
            squares[r] = sum;
        }
        if (!p->qk_norm) continue;
        vec scales = 1 / vec_sqrt(vec_sums(squares) / (float)size + p->epsilon);
        if (norms) vec_store_some(norms + first, scales, rows);
        for (int64_t r = 0; r < rows; r++) {
            float *row = out + (first + r) * padded, scale = scales[r] * factor;
            for (int64_t i = 0; i < padded; i += LANES)
                vec_store(row + i, vec_load(row + i) * scale);
        }
    }
}

/* One head's rows lie far apart, where the processor's own prefetching misses them. So a block
 * lists the runs of QUERY_BLOCK rows that will be wanted next, and fetches a few between tiles. */
#define MAX_WISHES 8
#define ROWS_PER_FETCH 8

typedef struct {
    const float *first;
    int64_t stride;
} wish;

typedef struct {
    wish runs[MAX_WISHES + 1]; /* up to an empty one */
    unsigned fetched;          /* rows */
} wish_list;

INLINE void fetch_wishes(wish_list *list, int64_t size) {
    wish run = list->runs[list->fetched / QUERY_BLOCK];
    if (!run.first) return;
    prefetch_rows(run.first + list->fetched % QUERY_BLOCK * run.stride, run.stride, ROWS_PER_FETCH,
                  size);
    list->fetched += ROWS_PER_FETCH;
}

/* What follows the block at `rows`, from token `first` on: the head's next, or the next head's
 * first. */
INLINE wish next_block(const ng_attention_params *p, const float *rows, int64_t stride,
                       int64_t first) {
    bool last = first + QUERY_BLOCK >= p->length;
    return (wish){last ? rows - first * stride + p->head_size : rows + QUERY_BLOCK * stride,
                  stride};
}

/* The index in qkv of the key that a query head uses; its value is kv_heads head_size further on.
 */
INLINE int64_t key_start(const ng_attention_params *p, int64_t sequence, int64_t head) {
    return head_start(p, sequence, p->heads + head / (p->heads / p->kv_heads));
}

/* In the products below, query q of a block sees keys up to `diagonal` + q. They skip most of the
 * pairs that it does not see. */
typedef struct {
    int64_t keys, queries, diagonal;
    wish_list *wishes;
} causal_block;

/* scores[key, query] = rows[key, :] . columns[:, query] */
static inline void score_pairs(float *scores, const ng_attention_params *p, causal_block block,
                               const float *rows, const float *columns) {
    product job = {.a_row = padded_head(p), .a_step = 1, .ldb = QUERY_BLOCK, .ldc = QUERY_BLOCK};
    job.depth = p->head_size;
    for (int64_t key = 0; key < block.keys; key += TILE_ROWS) {
        int64_t first = NG_MAX(key - block.diagonal, 0) / LANES * LANES;
        job.a = rows + key * job.a_row;
        job.b = columns + first;
        job.c = scores + key * QUERY_BLOCK + first;
        fetch_wishes(block.wishes, p->head_size);
        multiply(&job, NG_MIN(block.keys - key, TILE_ROWS), block.queries - first);
    }
}

/* out[query, :] = (or +=) the sum over keys of weights[key, query] rows[key, :] */
static inline void mix_keys(float *out, const ng_attention_params *p, causal_block block,
                            const float *weights, const float *rows, bool accumulate) {
    const int64_t padded = padded_head(p);
    product job = {.a_row = 1, .a_step = QUERY_BLOCK, .ldb = padded, .ldc = padded};
    job.accumulate = accumulate;
    for (int64_t query = 0; query < block.queries; query += TILE_ROWS) {
        int64_t count = NG_MIN(block.queries - query, TILE_ROWS);
        job.depth = NG_MIN(block.diagonal + query + count, block.keys);
        if (job.depth <= 0) continue; /* only after the first block of keys */
        job.a = weights + query;
        job.b = rows;
        job.c = out + query * padded;
        fetch_wishes(block.wishes, p->head_size);
        multiply(&job, count, padded);
    }
}

/* Keys that those products take at a time, so that their operands stay in the level 1 cache. */
#define KEY_BLOCK 60

INLINE causal_block key_block(causal_block whole, int64_t first) {
    return (causal_block){NG_MIN(whole.keys - first, KEY_BLOCK), whole.queries,
                          whole.diagonal - first, whole.wishes};
}

#endif

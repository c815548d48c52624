/* NG_OP_ATTENTION_GRAD. A task owns one key and value head of one sequence, and every query head
 * that uses it. With q already scaled, it works out block by block
 *   P = exp(q k^T - lse),  dS = P (dout v^T - dout . out)
 *   dv += P^T dout,  dk += dS^T q,  dq += dS k
 * and then takes dq and dk back through the norm and the rotation. Where that makes few tasks, each
 * head's blocks of queries are dealt out to several parts, whose dk and dv are added up in order.
 */
#include "heads.h"

#define WANTED_TASKS 16 /* not the number of threads, on which the bits may not depend */
#define LEAST_BLOCKS 4  /* of a part */

/* A thread's memory, in padded rows. */
typedef struct {
    float *rotations, *keys, *values, *dkeys, *dvalues, *key_norms;   /* for the whole sequence */
    float *queries, *douts, *dqueries, *query_columns, *dout_columns; /* for a block of queries */
    float *weights, *dscores;                                         /* P and dS of a block */
} grad_memory;

static int64_t task_floats(const ng_attention_params *p) {
    return (6 * p->length + 5 * QUERY_BLOCK) * padded_head(p) + ng_round_up(p->length, LANES) +
           2 * KEY_BLOCK * QUERY_BLOCK;
}

static int64_t count_parts(const ng_attention_params *p) {
    int64_t blocks = p->heads / p->kv_heads * ng_ceil_div(p->length, QUERY_BLOCK);
    return NG_MAX(NG_MIN(WANTED_TASKS / (p->batch * p->kv_heads), blocks / LEAST_BLOCKS), 1);
}

/* A part's dk and dv are [length, 2, head_size]. */
static int64_t part_floats(const ng_attention_params *p) { return 2 * p->length * p->head_size; }

size_t TIERED(attention_grad_scratch)(const ng_node *node) {
    const ng_attention_params *p = &node->attention;
    int64_t parts = count_parts(p), tasks = parts > 1 ? p->batch * p->kv_heads * parts : 0;
    return task_scratch(task_floats(p)) + (size_t)(tasks * part_floats(p)) * sizeof(float);
}

static float *part_of(const ng_node *node, int64_t task) {
    const ng_attention_params *p = &node->attention;
    float *first = (float *)((char *)scratch_of(node) + task_scratch(task_floats(p)));
    return first + task * part_floats(p);
}

static grad_memory lay_out(const ng_node *node, const ng_worker *worker) {
    const ng_attention_params *p = &node->attention;
    int64_t sequence = p->length * padded_head(p), block = QUERY_BLOCK * padded_head(p);
    float *memory = task_memory(node, worker, task_floats(p));
    grad_memory m;

    m.keys = carve(&memory, sequence);
    m.values = carve(&memory, sequence);
    m.dkeys = carve(&memory, sequence);
    m.dvalues = carve(&memory, sequence);
    m.key_norms = carve(&memory, ng_round_up(p->length, LANES));
    m.queries = carve(&memory, block);
    m.douts = carve(&memory, block);
    m.dqueries = carve(&memory, block);
    m.query_columns = carve(&memory, block);
    m.dout_columns = carve(&memory, block);
    m.weights = carve(&memory, KEY_BLOCK * QUERY_BLOCK);
    m.dscores = carve(&memory, KEY_BLOCK * QUERY_BLOCK);
    m.rotations = operand(node, NG_ATTENTION_GRAD_TURNS) ? memory : NULL;
    return m;
}

/* The gradient of prepare_rows, which made `rows` and `norms`. */
static void unprepare_rows(float *dx, int64_t stride, const ng_attention_params *p,
                           const float *drows, const float *rows, const float *norms, int64_t count,
                           const float *rotations, float factor) {
    const int64_t size = p->head_size, padded = padded_head(p);
    const float mean_factor = 1 / (factor * factor * (float)size);
    for (int64_t t = 0; t < count; t++) {
        const float *y = rows + t * padded, *dy = drows + t * padded;
        float along = p->qk_norm ? row_dot(y, dy, padded) * mean_factor : 0;
        float scale = p->qk_norm ? norms[t] * factor : factor;
        for (int64_t i = 0; i < size; i += LANES) {
            vec g = (vec_load(dy + i) - along * vec_load(y + i)) * scale;
            if (rotations)
                g = g * vec_load(rotations + 2 * t * padded + i) -
                    vec_swap_pairs(g) * vec_load(rotations + (2 * t + 1) * padded + i);
            vec_store_some(dx + t * stride + i, g, size - i);
        }
    }
}

/* Turns scores into P and dout v^T into dS, both 0 where a key is not seen. */
static void differentiate_softmax(const grad_memory *m, causal_block block, const float *lse,
                                  const float *deltas) {
    float *weights = m->weights, *dscores = m->dscores;
    for (int64_t q = 0; q < block.queries; q += LANES) {
        vec offset = vec_load_some(lse + q, block.queries - q);
        vec delta = vec_load_some(deltas + q, block.queries - q);
        int64_t diagonal = block.diagonal + q, seen = NG_MIN(diagonal + LANES, block.keys);
        ivec last = vec_lanes() + (int32_t)diagonal;
        for (int32_t key = 0; key < seen; key++) {
            int64_t at = (int64_t)key * QUERY_BLOCK + q;
            vec weight = vec_exp(vec_load(weights + at) - offset);
            if (key > diagonal) weight = vec_select(key <= last, weight, vec_splat(0));
            vec_store(weights + at, weight);
            vec_store(dscores + at, weight * (vec_load(dscores + at) - delta));
        }
        for (int64_t key = NG_MAX(seen, 0); key < NG_MIN(seen + TILE_ROWS, block.keys); key++) {
            vec_store(weights + key * QUERY_BLOCK + q, vec_splat(0));
            vec_store(dscores + key * QUERY_BLOCK + q, vec_splat(0));
        }
    }
}

/* out[key, :] += the sum over queries of weights[key, query] rows[query, :] */
static void mix_queries(float *out, const ng_attention_params *p, causal_block block,
                        const float *weights, const float *rows) {
    const int64_t padded = padded_head(p);
    product job = {.a_row = QUERY_BLOCK, .a_step = 1, .ldb = padded, .ldc = padded};
    job.accumulate = true;
    for (int64_t key = 0; key < block.keys; key += TILE_ROWS) {
        int64_t first = NG_MAX(key - block.diagonal, 0);
        job.depth = block.queries - first;
        job.a = weights + key * QUERY_BLOCK + first;
        job.b = rows + first * padded;
        job.c = out + key * padded;
        fetch_wishes(block.wishes, p->head_size);
        multiply(&job, NG_MIN(block.keys - key, TILE_ROWS), padded);
    }
}

/* From a block's packed queries and douts to its dqueries, adding to dkeys and dvalues. */
static void grad_rows(const ng_attention_params *p, const grad_memory *m, causal_block whole,
                      const float *lse, const float *deltas) {
    const int64_t padded = padded_head(p);
    TIERED(pack_transposed)(m->query_columns, QUERY_BLOCK, (matrix){m->queries, NG_F32, padded},
                            whole.queries, padded);
    TIERED(pack_transposed)(m->dout_columns, QUERY_BLOCK, (matrix){m->douts, NG_F32, padded},
                            whole.queries, padded);
    for (int64_t key = 0; key < whole.keys; key += KEY_BLOCK) {
        causal_block block = key_block(whole, key);
        int64_t at = key * padded;
        score_pairs(m->weights, p, block, m->keys + at, m->query_columns);
        score_pairs(m->dscores, p, block, m->values + at, m->dout_columns);
        differentiate_softmax(m, block, lse, deltas);
        mix_queries(m->dvalues + at, p, block, m->weights, m->douts);
        mix_queries(m->dkeys + at, p, block, m->dscores, m->queries);
        mix_keys(m->dqueries, p, block, m->dscores, m->keys + at, key > 0);
    }
}

static void grad_block(const ng_node *node, const grad_memory *m, int64_t sequence, int64_t head,
                       int64_t first) {
    const ng_attention_params *p = &node->attention;
    const int64_t size = p->head_size, padded = padded_head(p), stride = token_floats(p);
    const int64_t width = p->heads * size, queries = NG_MIN(p->length - first, QUERY_BLOCK);
    const int64_t query = head_start(p, sequence, head), key = key_start(p, sequence, head);
    const int64_t value = key + p->kv_heads * size;
    const int64_t in_out = (sequence * p->length + first) * width + head * size;
    const float *qkv = advance(operand(node, NG_ATTENTION_GRAD_QKV), first * stride);
    const float *out = advance(operand(node, NG_ATTENTION_GRAD_OUT), in_out);
    const float *dout = advance(operand(node, NG_ATTENTION_GRAD_DOUT), in_out);
    const float *lse = advance(operand(node, NG_ATTENTION_GRAD_LSE),
                               (sequence * p->heads + head) * p->length + first);
    const float *rotations = advance(m->rotations, 2 * first * padded);
    float *dqkv = advance(operand(node, NG_ATTENTION_GRAD_DQKV), first * stride);
    wish_list wishes = {.runs = {{dqkv + query, stride},
                                 next_block(p, qkv + query, stride, first),
                                 next_block(p, dout, width, first),
                                 next_block(p, out, width, first),
                                 {qkv + key + size, stride},
                                 {qkv + value + size, stride},
                                 {dqkv + key, stride},
                                 {dqkv + value, stride}}};

    float norms[QUERY_BLOCK], deltas[QUERY_BLOCK];
    prepare_rows(m->queries, norms, p, qkv + query, queries, rotations, score_scale(p));
    TIERED(pack)(m->douts, padded, (matrix){dout, NG_F32, width}, queries, size);
    for (int64_t q = 0; q < queries; q++)
        deltas[q] = row_dot(m->douts + q * padded, out + q * width, size);
    grad_rows(p, m, (causal_block){first + queries, queries, first, &wishes}, lse, deltas);
    unprepare_rows(dqkv + query, stride, p, m->dqueries, m->queries, norms, queries, rotations,
                   score_scale(p));
}

/* Tasks are numbered by sequence, key and value head, then part. */
static void grad_part(const ng_node *node, const grad_memory *m, int64_t task, int64_t parts) {
    const ng_attention_params *p = &node->attention;
    const int64_t size = p->head_size, padded = padded_head(p), group = p->heads / p->kv_heads;
    const int64_t sequence = task / parts / p->kv_heads, kv_head = task / parts % p->kv_heads;
    const int64_t keys = head_start(p, sequence, p->heads + kv_head);
    const int64_t blocks = ng_ceil_div(p->length, QUERY_BLOCK);
    const float *k = advance(operand(node, NG_ATTENTION_GRAD_QKV), keys);
    matrix v = {k + p->kv_heads * size, NG_F32, token_floats(p)};

    prepare_rows(m->keys, m->key_norms, p, k, p->length, m->rotations, 1);
    TIERED(pack)(m->values, padded, v, p->length, size);
    memset(m->dkeys, 0, p->length * padded * sizeof(float));
    memset(m->dvalues, 0, p->length * padded * sizeof(float));
    for (int64_t i = task % parts; i < group * blocks; i += parts)
        grad_block(node, m, sequence, kv_head * group + i / blocks, i % blocks * QUERY_BLOCK);

    bool whole = parts == 1;
    float *dk = whole ? advance(operand(node, NG_ATTENTION_GRAD_DQKV), keys) : part_of(node, task);
    float *dv = dk + (whole ? p->kv_heads : 1) * size;
    int64_t stride = whole ? token_floats(p) : 2 * size;
    unprepare_rows(dk, stride, p, m->dkeys, m->keys, m->key_norms, p->length, m->rotations, 1);
    for (int64_t t = 0; t < p->length; t++)
        row_narrow(dv, NG_F32, t * stride, m->dvalues + t * padded, size);
}

static void grad_parts(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const ng_node *node = context;
    const ng_attention_params *p = &node->attention;
    grad_memory m = lay_out(node, worker);
    if (m.rotations && worker->memo < 0)
        make_rotations(m.rotations, p, operand(node, NG_ATTENTION_GRAD_TURNS), 0, p->length);
    worker->memo = 0;
    for (int64_t task = begin; task < end; task++) grad_part(node, &m, task, count_parts(p));
}

/* Items are numbered by sequence, key and value head, then token. */
static void add_parts(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_attention_params *p = &node->attention;
    const int64_t size = p->head_size, parts = count_parts(p);
    for (int64_t item = begin; item < end; item++) {
        int64_t head = item / p->length, t = item % p->length;
        float *sums = part_of(node, head * parts) + 2 * t * size;
        for (int64_t i = 1; i < parts; i++) row_add(sums, sums + i * part_floats(p), 2 * size);
        int64_t keys = head_start(p, head / p->kv_heads, p->heads + head % p->kv_heads);
        float *dk = advance(operand(node, NG_ATTENTION_GRAD_DQKV), keys + t * token_floats(p));
        row_narrow(dk, NG_F32, 0, sums, size);
        row_narrow(dk, NG_F32, p->kv_heads * size, sums + size, size);
    }
}

void TIERED(attention_grad)(const ng_node *node, ng_worker *caller) {
    const ng_attention_params *p = &node->attention;
    const int64_t heads = p->batch * p->kv_heads, parts = count_parts(p);
    ng_parallel(caller, grad_parts, node, heads * parts, ng_grain(16 * p->length * p->head_size));
    if (parts > 1)
        ng_parallel(caller, add_parts, node, heads * p->length, ng_grain(2 * parts * p->head_size));
}

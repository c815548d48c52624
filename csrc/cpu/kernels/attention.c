/* NG_OP_ATTENTION.
 *
 * With many tokens, new keys and values go to the cache first, if there is one. Then a task owns
 * one block of one head's queries. Its thread packs that head's keys and values once, and holds the
 * scores of that block only. With few, a task owns one query and reads the cache where it lies. It
 * makes its own copy of the new keys, so that it need not wait for the task that stores them. */
#include "heads.h"

#define FEW_TOKENS 4
#define ROWS_AHEAD 32

static bool has_cache(const ng_node *node) { return node->operands[NG_ATTENTION_KEYS].buffer; }
static bool is_decoding(const ng_node *node) {
    return has_cache(node) && node->attention.length <= FEW_TOKENS;
}

static int64_t first_position(const ng_node *node, int64_t sequence) {
    const int32_t *positions = operand(node, NG_ATTENTION_POSITIONS);
    return positions ? NG_MAX(positions[sequence], 0) : 0;
}

/* How many keys the tokens of one call can see between them. */
static int64_t max_keys(const ng_node *node) {
    const ng_attention_params *p = &node->attention;
    return has_cache(node) ? NG_MIN(p->window, p->capacity) + p->length : p->length;
}

/* How many keys before `position` its query sees. */
static int64_t keys_before(const ng_attention_params *p, int64_t position) {
    return NG_MIN(position, NG_MIN(p->window, p->capacity) - 1);
}

static float *cache_of(const ng_node *node, int which, int64_t sequence, int64_t kv_head) {
    const ng_attention_params *p = &node->attention;
    return advance(operand(node, which),
                   (sequence * p->kv_heads + kv_head) * p->capacity * p->head_size);
}

static int64_t task_floats(const ng_node *node) {
    const ng_attention_params *p = &node->attention;
    int64_t padded = padded_head(p), keys = ng_round_up(max_keys(node), LANES);
    if (is_decoding(node)) return keys;
    return (2 * p->length + 2 * keys + 2 * QUERY_BLOCK) * padded + keys * QUERY_BLOCK;
}

size_t TIERED(attention_scratch)(const ng_node *node) { return task_scratch(task_floats(node)); }

/* The rotations? of a single position. */
static const float *rotation_at(float *table, const ng_node *node, int64_t position) {
    const uint32_t *turns = operand(node, NG_ATTENTION_TURNS);
    if (turns) make_rotations(table, &node->attention, turns, position, 1);
    return turns ? table : NULL;
}

static void store_token(const ng_node *node, int64_t sequence, int64_t kv_head, int64_t position,
                        const float *key, const float *value) {
    const int64_t size = node->attention.head_size, at = position % node->attention.capacity * size;
    row_narrow(cache_of(node, NG_ATTENTION_KEYS, sequence, kv_head), NG_F32, at, key, size);
    row_narrow(cache_of(node, NG_ATTENTION_VALUES, sequence, kv_head), NG_F32, at, value, size);
}

/* An item is a token. */
static void store_tokens(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_attention_params *p = &node->attention;
    const int64_t size = p->head_size;
    _Alignas(CACHE_LINE) float table[2 * NG_MAX_HEAD], key[NG_MAX_HEAD];
    for (int64_t token = begin; token < end; token++) {
        int64_t sequence = token / p->length;
        int64_t position = first_position(node, sequence) + token % p->length;
        const float *rotation = rotation_at(table, node, position);
        const float *x = advance(operand(node, NG_ATTENTION_QKV), token * token_floats(p));
        for (int64_t head = 0; head < p->kv_heads; head++) {
            prepare_rows(key, NULL, p, x + (p->heads + head) * size, 1, rotation, 1);
            store_token(node, sequence, head, position, key,
                        x + (p->heads + p->kv_heads + head) * size);
        }
    }
}

/* Successive rows of the cache, and the rows that will be read after them. Prefetching runs `lead`
 * <= `count` rows ahead. */
typedef struct {
    const float *rows, *next;
    int64_t count, size, lead;
} run;

static run run_of(const float *rows, const float *next, int64_t count, int64_t size) {
    return (run){rows, next, count, size, NG_MIN(ROWS_AHEAD, count)};
}

/* What to prefetch while reading row j. */
INLINE const float *row_ahead(run r, int64_t j) {
    int64_t ahead = j + r.lead;
    return ahead < r.count ? r.rows + ahead * r.size : r.next + (ahead - r.count) * r.size;
}

/* scores[j] = query . keys[j] */
static void score_query(float *scores, const float *query, run keys) {
    for (int64_t first = 0; first < keys.count; first += LANES) {
        vec sums[LANES];
        for (int64_t j = first; j < NG_MIN(first + LANES, keys.count); j++) {
            const float *key = keys.rows + j * keys.size, *ahead = row_ahead(keys, j);
            vec parts[CHAINS] = {0};
            FOR_CHAINS(keys.size, {
                if (chain * sizeof(vec) % CACHE_LINE == 0) __builtin_prefetch(ahead + i);
                parts[chain] += vec_load(query + i) * vec_load_some(key + i, left);
            });
            sums[j - first] = (parts[0] + parts[1]) + (parts[2] + parts[3]);
        }
        vec_store_some(scores + first, vec_sums(sums), keys.count - first);
    }
}

INLINE void mix_vectors(int vectors, float *out, const float *weights, run values, int64_t first,
                        int64_t left) {
    vec sums[2 * CHAINS];
    UNROLL for (int v = 0; v < vectors; v++) sums[v] = vec_load(out + first + v * LANES);
    for (int64_t j = 0; j < values.count; j++) {
        const float *value = values.rows + j * values.size + first,
                    *ahead = row_ahead(values, j) + first;
        UNROLL for (int v = 0; v < vectors; v++) {
            if (v * sizeof(vec) % CACHE_LINE == 0) __builtin_prefetch(ahead + v * LANES);
            sums[v] += weights[j] * vec_load_some(value + v * LANES, left);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) vec_store(out + first + v * LANES, sums[v]);
}

/* out (padded) += the sum of weights[j] values[j] */
static void mix_values(float *out, const float *weights, run values) {
    int64_t i = 0;
    for (; i + 8 * LANES <= values.size; i += 8 * LANES)
        mix_vectors(8, out, weights, values, i, LANES);
    for (; i + 4 * LANES <= values.size; i += 4 * LANES)
        mix_vectors(4, out, weights, values, i, LANES);
    for (; i < values.size; i += LANES) mix_vectors(1, out, weights, values, i, values.size - i);
}

/* A query, and the keys and values that it sees among this call's tokens, its own last. */
typedef struct {
    _Alignas(CACHE_LINE) float query[NG_MAX_HEAD];
    float keys[FEW_TOKENS * NG_MAX_HEAD], values[FEW_TOKENS * NG_MAX_HEAD], table[2 * NG_MAX_HEAD];
    int64_t sequence, head, kv_head, t, position, count;
    const float *rotation;
    bool warm, more; /* the query before read the same cache; a later one reads the next */
    int64_t rotated; /* the position that `rotation` is for */
} new_rows;

static void prepare_new_rows(new_rows *q, const ng_node *node, int64_t item) {
    const ng_attention_params *p = &node->attention;
    const int64_t size = p->head_size, stride = token_floats(p);
    q->t = item % p->length;
    q->head = item / p->length % p->heads;
    q->sequence = item / p->length / p->heads;
    q->kv_head = q->head / (p->heads / p->kv_heads);
    q->position = first_position(node, q->sequence) + q->t;
    q->count = NG_MIN(q->t, keys_before(p, q->position)) + 1;

    const float *token = advance(operand(node, NG_ATTENTION_QKV), q->t * stride);
    for (int64_t j = 0, back = q->count - 1; back >= 0; j++, back--) {
        const float *key = token - back * stride + key_start(p, q->sequence, q->head);
        if (q->rotated != q->position - back)
            q->rotation = rotation_at(q->table, node, q->rotated = q->position - back);
        prepare_rows(q->keys + j * size, NULL, p, key, 1, q->rotation, 1);
        row_widen(q->values + j * size, key, NG_F32, p->kv_heads * size, size);
    }
    prepare_rows(q->query, NULL, p, token + head_start(p, q->sequence, q->head), 1, q->rotation,
                 score_scale(p));
}

/* Rows that have just been read leave memory free for the next head's, or for the next layer. */
static void fetch_further(run *keys, run *values, const ng_attention_params *p, const new_rows *q,
                          ng_worker *worker) {
    if (q->more) {
        keys->next = advance(keys->rows, p->capacity * p->head_size);
        values->next = advance(values->rows, p->capacity * p->head_size);
    } else if (worker->fetched < worker->fetch_limit) {
        keys->next = (const float *)(worker->next[0] + worker->fetched);
        values->next = (const float *)(worker->next[1] + worker->fetched);
        worker->fetched += keys->count * keys->size * (int64_t)sizeof(float);
    }
    keys->lead = values->lead = keys->count;
}

/* Attends over the ring, perhaps around its end, and then over the new rows. Returns lse. */
static float attend_ring(float *out, const ng_node *node, const new_rows *q, float *scores,
                         ng_worker *worker) {
    const ng_attention_params *p = &node->attention;
    const int64_t size = p->head_size, past = keys_before(p, q->position), count = past + 1;
    const int64_t slot = (q->position - past) % p->capacity, at = slot * size;
    const int64_t old = count - q->count, before_end = NG_MIN(old, p->capacity - slot);
    const float *keys = cache_of(node, NG_ATTENTION_KEYS, q->sequence, q->kv_head);
    const float *values = cache_of(node, NG_ATTENTION_VALUES, q->sequence, q->kv_head);
    const float *next_head = keys + p->capacity * size + at;
    run first_keys = run_of(keys + at, values + at, before_end, size);
    run first_values = run_of(values + at, next_head, before_end, size);
    if (q->warm) fetch_further(&first_keys, &first_values, p, q, worker);
    score_query(scores, q->query, first_keys);
    score_query(scores + before_end, q->query, run_of(keys, values, old - before_end, size));
    for (int64_t j = 0; j < q->count; j++)
        scores[old + j] = row_dot(q->query, q->keys + j * size, size);
    float top = row_max(scores, count), total = row_exp(scores, scores, count, top, 1);

    _Alignas(CACHE_LINE) float mixed[NG_MAX_HEAD];
    memset(mixed, 0, padded_head(p) * sizeof(float));
    mix_values(mixed, scores, first_values);
    mix_values(mixed, scores + before_end, run_of(values, next_head, old - before_end, size));
    mix_values(mixed, scores + old, run_of(q->values, q->values, q->count, size));
    row_scale(out, mixed, size, 1 / total, 0);
    return top + logf(total);
}

/* An item is a query, numbered as in lse. The first one to use a new key stores it. */
static void decode_queries(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const ng_node *node = context;
    const ng_attention_params *p = &node->attention;
    const int64_t size = p->head_size, group = p->heads / p->kv_heads * p->length;
    float *out = operand(node, NG_ATTENTION_OUT), *lse = operand(node, NG_ATTENTION_LSE);
    float *scores = task_memory(node, worker, task_floats(node));
    /* Other cores have just written it, so one wait for all of it saves many. */
    if (p->batch * p->length == 1)
        prefetch_rows(operand(node, NG_ATTENTION_QKV), 0, 1, token_floats(p));
    new_rows q;
    q.rotated = -1;
    q.rotation = NULL;
    for (int64_t item = begin; item < end; item++) {
        prepare_new_rows(&q, node, item);
        int64_t in_group = item % group;
        q.warm = item > begin && in_group > 0;
        q.more = in_group == group - 1 && item + 1 < end;
        if (q.head % (p->heads / p->kv_heads) == 0)
            store_token(node, q.sequence, q.kv_head, q.position, q.keys + (q.count - 1) * size,
                        q.values + (q.count - 1) * size);
        int64_t row = (q.sequence * p->length + q.t) * p->heads + q.head;
        float log_total = attend_ring(out + row * size, node, &q, scores, worker);
        if (lse) lse[item] = log_total;
    }
}

/* A thread's memory. Keys and values start `past` positions before the first new token. */
typedef struct {
    float *rotations, *keys, *values, *rows, *columns, *scores;
    int64_t past;
} head_memory;

static head_memory lay_out(const ng_node *node, const ng_worker *worker, int64_t sequence) {
    const ng_attention_params *p = &node->attention;
    int64_t padded = padded_head(p), keys = ng_round_up(max_keys(node), LANES);
    float *memory = task_memory(node, worker, task_floats(node));
    head_memory m;

    m.keys = carve(&memory, keys * padded);
    m.values = carve(&memory, keys * padded);
    m.rows = carve(&memory, QUERY_BLOCK * padded);
    m.columns = carve(&memory, QUERY_BLOCK * padded);
    m.scores = carve(&memory, keys * QUERY_BLOCK);
    m.rotations = operand(node, NG_ATTENTION_TURNS) ? memory : NULL;
    m.past = has_cache(node) ? keys_before(p, first_position(node, sequence)) : 0;
    return m;
}

static void pack_ring(float *to, const ng_attention_params *p, const float *ring, int64_t position,
                      int64_t count) {
    for (int64_t j = 0, slot = position % p->capacity; j < count; j++, slot++) {
        if (slot == p->capacity) slot = 0;
        row_widen(to + j * padded_head(p), ring, NG_F32, slot * p->head_size, p->head_size);
    }
}

/* The worker's memo is the last head that it packed, counted over all sequences. */
static void pack_head(const ng_node *node, const head_memory *m, int64_t sequence, int64_t kv_head,
                      ng_worker *worker) {
    const ng_attention_params *p = &node->attention;
    int64_t position = first_position(node, sequence), wanted = sequence * p->kv_heads + kv_head;
    if (worker->memo == wanted) return;
    const uint32_t *turns = operand(node, NG_ATTENTION_TURNS);
    if (turns && (worker->memo < 0 || first_position(node, worker->memo / p->kv_heads) != position))
        make_rotations(m->rotations, p, turns, position, p->length);
    worker->memo = wanted;

    if (has_cache(node)) {
        pack_ring(m->keys, p, cache_of(node, NG_ATTENTION_KEYS, sequence, kv_head),
                  position - m->past, m->past + p->length);
        pack_ring(m->values, p, cache_of(node, NG_ATTENTION_VALUES, sequence, kv_head),
                  position - m->past, m->past + p->length);
        return;
    }
    const float *keys =
        advance(operand(node, NG_ATTENTION_QKV), head_start(p, sequence, p->heads + kv_head));
    matrix values = {keys + p->kv_heads * p->head_size, NG_F32, token_floats(p)};
    prepare_rows(m->keys, NULL, p, keys, p->length, m->rotations, 1);
    TIERED(pack)(m->values, padded_head(p), values, p->length, p->head_size);
}

/* Turns the scores of LANES queries into exp(score - top), or 0 where a key is not seen, and
 * returns their sums. The first query sees `window` keys up to `diagonal`. */
static vec soften(float *scores, int64_t keys, int64_t diagonal, int64_t window, vec *top) {
    int64_t seen = NG_MIN(diagonal + LANES, keys);
    ivec last = vec_lanes() + (int32_t)diagonal, before = last - (int32_t)NG_MIN(window, INT32_MAX);
    int64_t all_from = diagonal + LANES - window; /* keys from here to the diagonal need no mask */
    vec largest = vec_splat(-INFINITY), total = vec_splat(0);
    for (int32_t key = 0; key < seen; key++) {
        float *row = scores + (int64_t)key * QUERY_BLOCK;
        vec score = vec_load(row);
        if (key < all_from || key > diagonal) {
            score = vec_select((key <= last) & (key > before), score, vec_splat(-INFINITY));
            vec_store(row, score);
        }
        largest = vec_max(score, largest);
    }
    for (int64_t key = 0; key < seen; key++) {
        vec weight = vec_exp(vec_load(scores + key * QUERY_BLOCK) - largest);
        vec_store(scores + key * QUERY_BLOCK, weight);
        total += weight;
    }
    for (int64_t key = seen; key < NG_MIN(seen + TILE_ROWS, keys); key++)
        vec_store(scores + key * QUERY_BLOCK, vec_splat(0));
    *top = largest;
    return total;
}

/* Leaves the block's output, not yet divided by `totals`, in m->rows, where its queries were. */
static void attend_rows(const ng_attention_params *p, const head_memory *m, int64_t first,
                        wish_list *wishes, float *totals, float *lse) {
    const int64_t padded = padded_head(p), queries = NG_MIN(p->length - first, QUERY_BLOCK);
    int64_t skipped = NG_MAX(m->past + first + 1 - p->window, 0); /* keys before every window */
    int64_t diagonal = m->past + first - skipped;
    causal_block block = {diagonal + queries, queries, diagonal, wishes};

    TIERED(pack_transposed)(m->columns, QUERY_BLOCK, (matrix){m->rows, NG_F32, padded}, queries,
                            padded);
    score_pairs(m->scores, p, block, m->keys + skipped * padded, m->columns);
    for (int64_t q = 0; q < queries; q += LANES) {
        vec top, total = soften(m->scores + q, block.keys, diagonal + q, p->window, &top);
        vec_store(totals + q, total);
        if (lse) vec_store_some(lse + q, top + natural_log(total), queries - q);
    }
    for (int64_t key = 0; key < block.keys; key += KEY_BLOCK)
        mix_keys(m->rows, p, key_block(block, key), m->scores + key * QUERY_BLOCK,
                 m->values + (skipped + key) * padded, key > 0);
}

static void attend_block(const ng_node *node, const head_memory *m, int64_t sequence, int64_t head,
                         int64_t first) {
    const ng_attention_params *p = &node->attention;
    const int64_t size = p->head_size, padded = padded_head(p), stride = token_floats(p);
    const int64_t width = p->heads * size, queries = NG_MIN(p->length - first, QUERY_BLOCK);
    const float *tokens = advance(operand(node, NG_ATTENTION_QKV), first * stride);
    const float *x = tokens + head_start(p, sequence, head);
    const float *next_keys = tokens + key_start(p, sequence, head) + size;
    float *out = advance(operand(node, NG_ATTENTION_OUT),
                         (sequence * p->length + first) * width + head * size);
    float *lse =
        advance(operand(node, NG_ATTENTION_LSE), (sequence * p->heads + head) * p->length + first);
    wish_list wishes = {.runs = {{out, width},
                                 next_block(p, x, stride, first),
                                 {next_keys, stride},
                                 {next_keys + p->kv_heads * size, stride}}};

    float totals[QUERY_BLOCK];
    prepare_rows(m->rows, NULL, p, x, queries, advance(m->rotations, 2 * first * padded),
                 score_scale(p));
    attend_rows(p, m, first, &wishes, totals, lse);
    for (int64_t q = 0; q < queries; q++)
        row_scale(out + q * width, m->rows + q * padded, size, 1 / totals[q], 0);
}

/* Items are numbered by sequence, head, then block of queries. */
static void attend_blocks(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const ng_node *node = context;
    const ng_attention_params *p = &node->attention;
    int64_t blocks = ng_ceil_div(p->length, QUERY_BLOCK);
    for (int64_t item = begin; item < end; item++) {
        int64_t head = item / blocks % p->heads, sequence = item / blocks / p->heads;
        head_memory m = lay_out(node, worker, sequence);
        pack_head(node, &m, sequence, head / (p->heads / p->kv_heads), worker);
        attend_block(node, &m, sequence, head, item % blocks * QUERY_BLOCK);
    }
}

/* Several sequences differ in length, so their shares would be uneven. */
bool TIERED(attention_leg)(const ng_node *node, ng_leg *leg) {
    const ng_attention_params *p = &node->attention;
    *leg = (ng_leg){
        .task = decode_queries, .context = node, .count = p->heads * p->length, .grain = 1};
    return is_decoding(node) && p->batch == 1;
}

void TIERED(attention)(const ng_node *node, ng_worker *caller) {
    const ng_attention_params *p = &node->attention;
    int64_t keys = p->length + (has_cache(node) ? keys_before(p, first_position(node, 0)) : 0);
    int64_t heads = p->batch * p->heads, key_floats = 2 * keys * p->head_size;
    if (is_decoding(node)) {
        ng_parallel(caller, decode_queries, node, heads * p->length,
                    streaming_grain(heads * p->length, key_floats * (int64_t)sizeof(float),
                                    ng_grain(key_floats + 1024)));
        return;
    }
    if (has_cache(node))
        ng_parallel(caller, store_tokens, node, p->batch * p->length,
                    ng_grain(4 * token_floats(p)));
    ng_parallel(caller, attend_blocks, node, heads * ng_ceil_div(p->length, QUERY_BLOCK),
                ng_grain(4 * key_floats));
}

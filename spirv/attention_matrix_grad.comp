#version 450
// The gradient of flash attention on cooperative matrices. A workgroup owns ROWS keys and values of
// head y, or past kv_heads, ROWS queries; see attention_tiles.glsl and attention_matrix.glsl.
//
// variant: attention_matrix_grad_f16
// variant: attention_matrix_grad_bf16 BF16
// variant: attention_matrix2_grad_f16 MATRIX2
// variant: attention_matrix2_grad_bf16 MATRIX2 BF16
#define GRAD
#include "attention_matrix.glsl"

// The two query_offsets() of the queries in hand: the owned ones, or those in the tiles.
const uint OFFSET_COUNT = ROWS > COLUMNS ? ROWS : COLUMNS;
shared float offset_table[2 * OFFSET_COUNT];
vec2 fetched_offsets;
uvec4 fetched_results[QUADS];

Left owned[2][DIM_LEFTS];
Sums grads[DIM_SUMS], value_grads[DIM_SUMS];

void fetch_offsets(uint query, uint head) {
    if (PREPARES) fetch(fetched_results, OFFSET_COUNT, RESULTS, query, head);
    fetched_offsets = query_offsets(query + gl_LocalInvocationID.x, head);
}

void stage_offsets(uvec4 result_grads[QUADS]) {
    for (uint i = 0; PREPARES && i < QUADS; i += 4) {
        vec4 products = row_products(fetched_results, result_grads, i);
        [[unroll]] for (uint j = 0; j < QUADS_AT_ONCE; j++) {
            uvec2 place = quad_place(i + j);
            if (place.y == 0 && place.x < OFFSET_COUNT)
                offset_table[OFFSET_COUNT + place.x] = -products[j];
        }
    }
    if (gl_LocalInvocationID.x >= OFFSET_COUNT) return;
    offset_table[gl_LocalInvocationID.x] = fetched_offsets.x;
    if (!PREPARES) offset_table[OFFSET_COUNT + gl_LocalInvocationID.x] = fetched_offsets.y;
}

// A stride of zero repeats each query's offset along its column or row.
void load_offsets(out Sums x[STEP_SUMS], bool owns_keys, uint start, uint column) {
    [[unroll]] for (uint j = 0; j < STEP_SUMS; j++) {
        if (owns_keys) coopMatLoad(x[j], offset_table, start + column + j * N, 0, BY_ROWS);
        else coopMatLoad(x[j], offset_table, start + first_subgroup_row(), 0, BY_COLUMNS);
    }
}

// Adds the share of the STEP rows of the tiles from `column`.
void add_step(bool owns_keys, uint query, uint key, uint column) {
    Sums scores[STEP_SUMS], score_grads[STEP_SUMS];
    load_offsets(scores, owns_keys, 0, column);
    load_offsets(score_grads, owns_keys, OFFSET_COUNT, column);
    if (key + (owns_keys ? M : STEP) - 1 > query) hide(scores, owns_keys, query, key);
    add_scores(scores, owned[0], 0, column);
    add_scores(score_grads, owned[1], 1, column);
    [[unroll]] for (uint j = 0; j < STEP_SUMS; j++) {
        [[unroll]] for (int i = 0; i < scores[j].length(); i++) {
            scores[j][i] = exp2(scores[j][i] * (p.scale * LOG2_E));
            score_grads[j][i] *= scores[j][i];
        }
    }
    Left weights[STEP_LEFTS];
    if (owns_keys) {
        to_weights(scores, weights);
        add_weighted(value_grads, weights, 1, column);
    }
    to_weights(score_grads, weights);
    add_weighted(grads, weights, 0, column);
}

void take_owned(uint source, uint partner, uint first, uint head) {
    uvec4 quads[QUADS], partners[QUADS];
    fetch(quads, ROWS, source, first, head);
    fetch(partners, ROWS, partner, first, head);
    stage_places();
    stage(0, quads, ROWS, first);
    stage(1, partners, ROWS, first);
    if (source == QUERIES) stage_offsets(partners);
    barrier();
    load_owned(0, owned[0]);
    load_owned(1, owned[1]);
}

const uint TEAM_ROWS = ROWS / TEAMS, AT_ONCE = TEAM_ROWS < 4 ? TEAM_ROWS : 4;

// As store_grad(), for a few rows of each team at once, so that their latencies overlap.
void store_grads(uint source, uint first, uint head, Sums sums[DIM_SUMS]) {
    for (uint turn = 0; turn < TEAM_ROWS; turn += AT_ONCE) {
        uint row = turn * TEAMS + team();
        vec4 grads[AT_ONCE][PIECES], originals[AT_ONCE][PIECES];
        vec4 squares = vec4(0.0), products = vec4(0.0);
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++)
            load_original(source, first + row + i * TEAMS, head, originals[i]);
        if (turn == 0) share_results(sums);
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) {
            shared_result(row + i * TEAMS, grads[i]);
            if (source == VALUES) continue;
            scale_row(grads[i], p.scale);
            rotate_back(grads[i], first + row + i * TEAMS);
            squares[i] = partial_dot(originals[i], originals[i]);
            products[i] = partial_dot(originals[i], grads[i]);
        }
        bool normed = QK_NORM && source != VALUES;
        if (normed) squares = neighbours_sum(squares, LANES);
        if (normed) products = neighbours_sum(products, LANES);
        [[unroll]] for (uint i = 0; i < AT_ONCE; i++) {
            uint token = first + row + i * TEAMS;
            if (normed) norm_grad(grads[i], originals[i], squares[i], products[i]);
            if (token < p.tokens) qkv_grad_store_row(grad_row(source, token, head), grads[i]);
        }
    }
}

void fetch_queries(uint query, uint head) {
    fetch(fetched_0, COLUMNS, QUERIES, query, head);
    fetch(fetched_1, COLUMNS, RESULT_GRADS, query, head);
    fetch_offsets(query, head);
}

void own_keys(uint kv_head) {
    uint first = first_owned(true), key = first + first_subgroup_row();
    uint next_query = first, head = kv_head * p.group, end_head = head + p.group;
    fetch_queries(next_query, head);
    take_owned(KEYS, VALUES, first, kv_head);
    clear(grads);
    clear(value_grads);
    while (head < end_head) {
        barrier();
        stage_fetched(next_query);
        stage_offsets(fetched_1);
        barrier();
        uint query = next_query;
        next_query += COLUMNS;
        if (next_query >= p.tokens) next_query = first, head++;
        if (head < end_head) fetch_queries(next_query, head);
        [[dont_unroll]] for (uint column = 0; column < COLUMNS; column += STEP)
            if (query + column + STEP > key) add_step(true, query + column, key, column);
    }
    store_grads(KEYS, first, kv_head, grads);
    store_grads(VALUES, first, kv_head, value_grads);
}

void own_queries(uint head) {
    uint first = first_owned(false), query = first + first_subgroup_row();
    uint kv_head = head / p.group, end = visible_keys(first).y;
    fetch_keys(0, kv_head);
    fetch_offsets(first, head);
    take_owned(QUERIES, RESULT_GRADS, first, head);
    clear(grads);
    for (uint key = 0; key < end; key += COLUMNS) {
        barrier();
        stage_fetched(key);
        barrier();
        if (key + COLUMNS < end) fetch_keys(key + COLUMNS, kv_head);
        [[dont_unroll]] for (uint column = 0; column < COLUMNS; column += STEP)
            if (key + column < query + M) add_step(false, query, key + column, column);
    }
    store_grads(QUERIES, first, head, grads);
}

void main() {
    load_turns();
    if (gl_WorkGroupID.y < p.kv_heads) own_keys(gl_WorkGroupID.y);
    else own_queries(gl_WorkGroupID.y - p.kv_heads);
}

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

Left owned[2][DIM_LEFTS];
Sums grads[DIM_SUMS], value_grads[DIM_SUMS];

void fetch_offsets(uint query, uint head) {
    fetched_offsets = query_offsets(query + gl_LocalInvocationID.x, head);
}

void stage_offsets() {
    if (gl_LocalInvocationID.x >= OFFSET_COUNT) return;
    offset_table[gl_LocalInvocationID.x] = fetched_offsets.x;
    offset_table[OFFSET_COUNT + gl_LocalInvocationID.x] = fetched_offsets.y;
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
    stage_owned(0, source, first, head);
    stage_owned(1, partner, first, head);
    stage_places();
    barrier();
    load_owned(0, owned[0]);
    load_owned(1, owned[1]);
}

void store_shared_row(uint source, uint first, uint row, uint head, vec4 original[PIECES]) {
    vec4 grad[PIECES];
    shared_result(row, grad);
    store_grad(source, first + row, head, grad, original);
}

// The originals are all requested first, so that their latencies overlap.
void store_grads(uint source, uint first, uint head, Sums sums[DIM_SUMS]) {
    const uint TEAM_ROWS = ROWS / TEAMS;
    vec4 originals[TEAM_ROWS][PIECES];
    REPEAT(i, TEAM_ROWS, load_original(source, first + i * TEAMS + team(), head, originals[i]));
    share_results(sums);
    REPEAT(i, TEAM_ROWS, store_shared_row(source, first, i * TEAMS + team(), head, originals[i]));
}

void fetch_queries(uint query, uint head) {
    fetch(0, QUERIES, query, head);
    fetch(1, RESULT_GRADS, query, head);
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
        stage_fetched();
        stage_offsets();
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
    stage_offsets();
    clear(grads);
    for (uint key = 0; key < end; key += COLUMNS) {
        barrier();
        stage_fetched();
        barrier();
        if (key + COLUMNS < end) fetch_keys(key + COLUMNS, kv_head);
        [[dont_unroll]] for (uint column = 0; column < COLUMNS; column += STEP)
            if (key + column < query + M) add_step(false, query, key + column, column);
    }
    store_grads(QUERIES, first, head, grads);
}

void main() {
    if (gl_WorkGroupID.y < p.kv_heads) own_keys(gl_WorkGroupID.y);
    else own_queries(gl_WorkGroupID.y - p.kv_heads);
}

#version 450
// Flash attention on cooperative matrices: out = softmax(scale Q K^T) V. A workgroup owns ROWS
// queries of head y; see attention_tiles.glsl and attention_matrix.glsl.
//
// Reducing a row of a matrix is slow, so it is rare. A row's weights are 2^(score - reference),
// where the reference only catches up with the maximum once a weight would pass 2^HEADROOM. Their
// total is a product with a matrix of ones.
//
// variant: attention_matrix_f16
// variant: attention_matrix_bf16 BF16
// variant: attention_matrix2_f16 MATRIX2
// variant: attention_matrix2_bf16 MATRIX2 BF16
#include "attention_matrix.glsl"

const float HEADROOM = 8.0;
// Normed rows keep scaled scores within sqrt(HEAD) of 0. Up to 8, even f16 needs no reference.
const bool BOUNDED = QK_NORM && !CACHED && HEAD <= 64;

shared float maxima_tile[ROWS * N];

// A row's reference and total are repeated along it.
Sums sums[DIM_SUMS], references, totals;

// Gives each element the largest of its row.
Sums row_maxima(Sums x) {
    uint start = first_subgroup_row() * N;
    subgroup_barrier();
    coopMatStore(x, maxima_tile, start, N, BY_ROWS);
    subgroup_barrier();
    for (uint row = gl_SubgroupInvocationID; row < M; row += gl_SubgroupSize) {
        uint at = start + row * N;
        float largest = HIDDEN;
        // Each row starts at another column, against bank conflicts.
        [[unroll]] for (uint j = 0; j < N; j++)
            largest = max(largest, maxima_tile[at + (row + j) % N]);
        maxima_tile[at] = largest;
    }
    subgroup_barrier();
    Sums places = load_places();
    [[unroll]] for (int i = 0; i < x.length(); i++)
        x[i] = maxima_tile[start + uint(places[i]) / N * N];
    return x;
}

void raise_references(Sums scores[STEP_SUMS]) {
    Sums tops = scores[0];
    float excess = 0.0;
    [[unroll]] for (int i = 0; i < tops.length(); i++) {
        [[unroll]] for (uint j = 1; j < STEP_SUMS; j++) tops[i] = max(tops[i], scores[j][i]);
        excess = max(excess, tops[i] * (p.scale * LOG2_E) - references[i]);
    }
    if (subgroupAny(excess > HEADROOM)) {
        Sums raised = row_maxima(tops) * (p.scale * LOG2_E), decay = references;
        [[unroll]] for (int i = 0; i < raised.length(); i++) {
            raised[i] = max(raised[i], decay[i]);
            decay[i] = exp2(decay[i] - raised[i]);
        }
        references = raised;
        totals = totals * decay;
        [[unroll]] for (uint d = 0; d < DIM_SUMS; d++) sums[d] = sums[d] * decay;
    }
}

// Attends from the subgroup's queries to STEP keys, which are in the tiles from row `column`.
void attend(Left queries[DIM_LEFTS], uint query, uint key, uint column) {
    Sums scores[STEP_SUMS];
    [[unroll]] for (uint j = 0; j < STEP_SUMS; j++) scores[j] = Sums(0.0);
    add_scores(scores, queries, 0, column);
    if (!is_visible(query, key + STEP - 1) || !is_visible(query + M - 1, key))
        hide(scores, false, query, key);
    if (!BOUNDED) raise_references(scores);

    [[unroll]] for (uint j = 0; j < STEP_SUMS; j++)
        [[unroll]] for (int i = 0; i < totals.length(); i++)
            scores[j][i] = exp2(scores[j][i] * (p.scale * LOG2_E) - references[i]);
    Left weights[STEP_LEFTS];
    to_weights(scores, weights);
    add_weighted(sums, weights, 1, column);
    [[unroll]] for (uint j = 0; j < STEP_LEFTS; j++)
        totals = coopMatMulAdd(weights[j], Right(NUMBER(1.0)), totals);
}

void store_results(uint first, uint head) {
    Sums places = load_places();
    [[unroll]] for (int i = 0; i < places.length(); i++) {
        uint place = uint(places[i]), token = first + first_subgroup_row() + place / N;
        if (place % N == 0) store_lse(token, head, references[i], totals[i]);
        float share = 1.0 / totals[i];
        [[unroll]] for (uint d = 0; d < DIM_SUMS; d++) sums[d][i] *= share;
    }
    share_results(sums);
    [[unroll]] for (uint i = 0; i < ROWS / TEAMS; i++) {
        uint row = i * TEAMS + team();
        vec4 result[PIECES];
        shared_result(row, result);
        if (first + row < p.tokens) result_store_row(result_row(first + row, head), result);
    }
}

void main() {
    find_past();
    load_turns();
    uint head = gl_WorkGroupID.y, kv_head = head / p.group;
    uint first = first_owned(false), query = first + first_subgroup_row();
    uvec2 keys = visible_keys(first);
    uvec4 quads[QUADS];
    fetch(quads, ROWS, QUERIES, first, head);
    fetch_keys(keys.x, kv_head);
    stage_places();
    stage(0, quads, ROWS, first);
    barrier();
    Left queries[DIM_LEFTS];
    load_owned(0, queries);
    clear(sums);
    references = Sums(BOUNDED ? 0.0 : NO_MAXIMUM), totals = Sums(0.0);

    for (uint key = keys.x; key < keys.y; key += COLUMNS) {
        barrier();
        stage_fetched(key);
        barrier();
        if (key + COLUMNS < keys.y) fetch_keys(key + COLUMNS, kv_head);
        [[dont_unroll]] for (uint column = 0; column < COLUMNS; column += STEP)
            if (key + column < past + query + M) attend(queries, query, key + column, column);
    }
    store_results(first, head);
}

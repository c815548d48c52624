#version 450
// The gradient of flash attention in fp32 arithmetic. A workgroup owns ROWS keys and values of head
// y, or past kv_heads, ROWS queries; see attention_tiles.glsl.
//
// variant: attention_plain_grad
// variant: attention_plain_grad_half HALF
#define GRAD
#include "common.glsl"

#include "attention.glsl"
#include "attention_tiles.glsl"

#include "attention_plain.glsl"

// Adds one tile's share to `grads` (dS K or dS^T Q) and, when owning keys, to `value_grads`.
void add_tile(bool owns_keys, uint query, uint key, uint head, inout vec4 grads[TEAM_ROWS][PIECES],
              inout vec4 value_grads[TEAM_ROWS][PIECES]) {
    Tile q = Tile(QUERIES, query, head), dout = Tile(RESULT_GRADS, query, head);
    Tile k = Tile(KEYS, key, head / p.group), v = Tile(VALUES, key, head / p.group);

    vec4 scores[TEAM_ROWS], score_grads[TEAM_ROWS];
    [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++) {
        [[unroll]] for (uint j = 0; j < 4; j++) {
            uint t = query + (owns_keys ? lane_column(j) : team_row(i));
            uint s = key + (owns_keys ? team_row(i) : lane_column(j));
            vec2 offsets = query_offsets(t, head);
            scores[i][j] = is_visible(t, s) ? offsets.x : HIDDEN;
            score_grads[i][j] = offsets.y;
        }
    }
    add_scores(scores, owns_keys ? k : q, owns_keys ? q : k);
    add_scores(score_grads, owns_keys ? v : dout, owns_keys ? dout : v);
    [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++) {
        scores[i] = exp2(scores[i] * (p.scale * LOG2_E));
        score_grads[i] *= scores[i];
    }
    add_weighted(grads, score_grads, owns_keys ? q : k);
    if (owns_keys) add_weighted(value_grads, scores, dout);
}

void store_grads(uint source, uint first, uint head, vec4 grads[TEAM_ROWS][PIECES]) {
    [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++) {
        vec4 original[PIECES];
        load_original(source, first + team_row(i), head, original);
        store_grad(source, first + team_row(i), head, grads[i], original);
    }
}

void main() {
    vec4 grads[TEAM_ROWS][PIECES], value_grads[TEAM_ROWS][PIECES];
    clear(grads);
    clear(value_grads);
    if (gl_WorkGroupID.y < p.kv_heads) {
        uint kv_head = gl_WorkGroupID.y, first = first_owned(true);
        for (uint head = kv_head * p.group; head < (kv_head + 1) * p.group; head++)
            for (uint query = first; query < p.tokens; query += COLUMNS)
                add_tile(true, query, first, head, grads, value_grads);
        store_grads(KEYS, first, kv_head, grads);
        store_grads(VALUES, first, kv_head, value_grads);
    } else {
        uint head = gl_WorkGroupID.y - p.kv_heads, first = first_owned(false);
        for (uint key = 0; key < visible_keys(first).y; key += COLUMNS)
            add_tile(false, first, key, head, grads, value_grads);
        store_grads(QUERIES, first, head, grads);
    }
}

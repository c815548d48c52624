#version 450
// Flash attention in fp32 arithmetic: out = softmax(scale Q K^T) V, with a running maximum and sum
// for each query. A workgroup owns ROWS queries of head y; see attention_tiles.glsl.
//
// variant: attention_plain
// variant: attention_plain_half HALF
#include "common.glsl"

#include "attention.glsl"
#include "attention_tiles.glsl"

#include "attention_plain.glsl"

void main() {
    find_past();
    uint head = gl_WorkGroupID.y, kv_head = head / p.group, first = first_owned(false);
    vec4 sums[TEAM_ROWS][PIECES];
    clear(sums);
    vec4 maxima = vec4(NO_MAXIMUM), totals = vec4(0.0); // component i is for row i

    uvec2 keys = visible_keys(first);
    for (uint key = keys.x; key < keys.y; key += COLUMNS) {
        vec4 scores[TEAM_ROWS];
        [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++) scores[i] = vec4(0.0);
        add_scores(scores, Tile(QUERIES, first, head), Tile(KEYS, key, kv_head));

        vec4 raised = maxima;
        [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++) {
            scores[i] *= p.scale * LOG2_E;
            [[unroll]] for (uint j = 0; j < 4; j++)
                if (!is_visible(first + team_row(i), key + lane_column(j))) scores[i][j] = HIDDEN;
            raised[i] = max(raised[i], max_of(scores[i]));
        }
        raised = team_max(raised);
        vec4 decay = exp2(maxima - raised);
        maxima = raised;
        [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++) {
            scores[i] = exp2(scores[i] - maxima[i]);
            totals[i] = totals[i] * decay[i] + sum_of(scores[i]);
            scale_row(sums[i], decay[i]);
        }
        add_weighted(sums, scores, Tile(VALUES, key, kv_head));
    }

    totals = team_sum(totals);
    [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++) {
        uint token = first + team_row(i);
        scale_row(sums[i], 1.0 / totals[i]);
        if (token < p.tokens) result_store_row(result_row(token, head), sums[i]);
        if (lane() == 0) store_lse(token, head, maxima[i], totals[i]);
    }
}

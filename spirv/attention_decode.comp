#version 450
// Attention for one new token over a cache, in one dispatch: it rotates and norms the query and the
// key, stores the key and the value, and attends. Its time is mostly the latency of memory, so the
// first cached rows are requested before any arithmetic.
//
// A workgroup owns query head y. In each pass a team takes DEPTH cached keys, keeping a softmax of
// its own; the teams' are merged at the end. With splits > 1, workgroup x takes every splits-th
// pass, and its result and lse are one of those that attention_merge.comp combines.
//
// variant: attention_decode
// variant: attention_decode_half HALF
#include "common.glsl"

#include "attention.glsl"
#include "attention_rotary.glsl"
#include "workgroup.glsl"

layout(constant_id = 9) const uint RESULT_TYPE = NG_F32;
layout(constant_id = 10) const uint DEPTH = 4; // a multiple of 4

ROW_INPUT(1, qkv, TYPE)
ROW_IN_OUT(2, keys, KEY_TYPE)
ROW_IN_OUT(3, values, VALUE_TYPE)
layout(binding = 4, std430) readonly buffer Positions { uint positions[]; };
ROW_OUTPUT(5, result, RESULT_TYPE)
OUTPUT(6, lse, NG_F32)

// A row for each team: its sums, then its total.
const uint ROW_PIECES = PIECES * LANES, PITCH = ROW_PIECES + 1;
shared vec4 team_results[TEAMS * PITCH];

// This team's softmax so far, with weights 2^(score - maximum).
float maximum, total;
vec4 sums[PIECES];

vec4 cached_keys[DEPTH][PIECES], cached_values[DEPTH][PIECES];

// How many tokens ago the team's i-th key of a pass was stored.
uint key_age(uint pass, uint i) { return (pass * DEPTH + i) * TEAMS + team() + 1; }

// Keys that are too old repeat the oldest, so that no load waits behind a branch.
void fetch(uint pass, uint past, uint new_slot, uint kv_head) {
    [[unroll]] for (uint i = 0; i < DEPTH; i++) {
        uint age = min(key_age(pass, i), max(past, 1));
        uint slot = new_slot - age + (age > new_slot ? p.capacity : 0);
        keys_load_row(strided_row(p.keys, slot, kv_head), cached_keys[i]);
        values_load_row(strided_row(p.values, slot, kv_head), cached_values[i]);
    }
}

void attend(vec4 query[PIECES], uint pass, uint past) {
    vec4 scores[DEPTH / 4];
    float raised = maximum;
    [[unroll]] for (uint g = 0; g < DEPTH / 4; g++) {
        [[unroll]] for (uint j = 0; j < 4; j++)
            scores[g][j] = partial_dot(query, cached_keys[4 * g + j]);
        scores[g] = team_sum(scores[g]);
        [[unroll]] for (uint j = 0; j < 4; j++)
            if (key_age(pass, 4 * g + j) > past) scores[g][j] = HIDDEN;
        raised = max(raised, max_of(scores[g]));
    }
    float decay = exp2(maximum - raised);
    maximum = raised;
    total *= decay;
    scale_row(sums, decay);
    [[unroll]] for (uint i = 0; i < DEPTH; i++) {
        float weight = exp2(scores[i / 4][i % 4] - maximum);
        total += weight;
        [[unroll]] for (uint c = 0; c < PIECES; c++) sums[c] += weight * cached_values[i][c];
    }
}

// Each team then adds up a few pieces of the result, with its lanes going through the teams' rows.
void merge_teams(uint index) {
    float reference = workgroup_max(maximum), decay = exp2(maximum - reference);
    [[unroll]] for (uint c = 0; c < PIECES; c++)
        team_results[team() * PITCH + piece_dim(c) / 4] = sums[c] * decay;
    if (lane() == 0) team_results[team() * PITCH + ROW_PIECES] = vec4(total * decay);
    barrier();
    [[unroll]] for (uint first = 0; first < ROW_PIECES; first += TEAMS) {
        uint piece = first + team();
        vec4 sum = vec4(0.0);
        float weight = 0.0;
        if (piece < ROW_PIECES) {
            [[unroll]] for (uint i = 0; i < TEAMS; i += LANES) {
                sum += team_results[(i + lane()) * PITCH + piece];
                weight += team_results[(i + lane()) * PITCH + ROW_PIECES].x;
            }
        }
        // The largest weight is 1, unless this split has no keys.
        weight = team_sum(weight);
        weight = weight == 0.0 ? 1.0 : weight;
        sum = team_sum(sum) / weight;
        if (lane() != 0 || piece >= ROW_PIECES) continue;
        result_store_piece(index * HEAD, 4 * piece, sum);
        if (piece == 0 && p.has_lse != 0) lse_store(index, (reference + log2(weight)) / LOG2_E);
    }
}

void main() {
    uint split = gl_WorkGroupID.x, head = gl_WorkGroupID.y, kv_head = head / p.group;
    uint position = positions[sequence()];
    vec4 query[PIECES], key[PIECES], rotation[PIECES];
    qkv_load_row(qkv_row(0, head), query);
    qkv_load_row(qkv_row(0, p.heads + kv_head), key);
    qkv_load_row(qkv_row(0, p.heads + p.kv_heads + kv_head), sums);
    uint past = min(position, p.window - 1), slot = position % p.capacity;
    fetch(split, past, slot, kv_head);

    find_rotation(position, rotation);
    encode(query, rotation);
    encode(key, rotation);
    scale_row(query, p.scale * LOG2_E);

    // One team starts from the new token, and the others from nothing.
    bool has_new = split == 0 && team() == 0;
    if (has_new && head == kv_head * p.group) {
        keys_store_row(strided_row(p.keys, slot, kv_head), key);
        values_store_row(strided_row(p.values, slot, kv_head), sums);
    }
    float score = team_sum(partial_dot(query, key));
    maximum = has_new ? score : NO_MAXIMUM;
    total = has_new ? 1.0 : 0.0;
    scale_row(sums, total);

    attend(query, split, past);
    for (uint pass = split + p.splits; pass * DEPTH * TEAMS < past; pass += p.splits) {
        fetch(pass, past, slot, kv_head);
        attend(query, pass, past);
    }
    merge_teams(lse_index(0, head) * p.splits + split);
}

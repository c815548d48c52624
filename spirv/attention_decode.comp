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

layout(constant_id = 9) const uint RESULT_TYPE = NG_F32;

const uint DEPTH = 4;

ROW_INPUT(1, qkv, TYPE)
ROW_IN_OUT(2, keys, KEY_TYPE)
ROW_IN_OUT(3, values, VALUE_TYPE)
layout(binding = 4, std430) readonly buffer Positions { uint positions[]; };
ROW_OUTPUT(5, result, RESULT_TYPE)
OUTPUT(6, lse, NG_F32)

// A row for each team: its sums, then its maximum and total.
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
    vec4 scores;
    [[unroll]] for (uint i = 0; i < DEPTH; i++) scores[i] = partial_dot(query, cached_keys[i]);
    scores = team_sum(scores);
    [[unroll]] for (uint i = 0; i < DEPTH; i++)
        if (key_age(pass, i) > past) scores[i] = HIDDEN;
    float raised = max(maximum, max_of(scores));
    float decay = exp2(maximum - raised);
    maximum = raised;
    total *= decay;
    scale_row(sums, decay);
    [[unroll]] for (uint i = 0; i < DEPTH; i++) {
        float weight = exp2(scores[i] - maximum);
        total += weight;
        [[unroll]] for (uint c = 0; c < PIECES; c++) sums[c] += weight * cached_values[i][c];
    }
}

// Each team then adds up a few pieces of the result, with its lanes going through the teams' rows.
void merge_teams(uint index) {
    [[unroll]] for (uint c = 0; c < PIECES; c++)
        team_results[team() * PITCH + piece_dim(c) / 4] = sums[c];
    if (lane() == 0) team_results[team() * PITCH + ROW_PIECES] = vec4(maximum, total, 0.0, 0.0);
    barrier();
    if (SHUFFLES && team() >= ROW_PIECES) return;

    float reference = NO_MAXIMUM, decays[TEAMS / LANES], denominator = 0.0;
    [[unroll]] for (uint i = 0; i < TEAMS / LANES; i++)
        reference = max(reference, team_results[(i * LANES + lane()) * PITCH + ROW_PIECES].x);
    reference = team_max(vec4(reference, 0.0, 0.0, 0.0)).x;
    [[unroll]] for (uint i = 0; i < TEAMS / LANES; i++) {
        vec2 softmax = team_results[(i * LANES + lane()) * PITCH + ROW_PIECES].xy;
        decays[i] = exp2(softmax.x - reference);
        denominator += decays[i] * softmax.y;
    }
    denominator = team_sum(denominator);
    if (denominator == 0.0) denominator = 1.0; // a split without keys

    [[unroll]] for (uint first = 0; first < ROW_PIECES; first += TEAMS) {
        uint piece = first + team(), column = min(piece, ROW_PIECES - 1);
        vec4 sum = vec4(0.0);
        [[unroll]] for (uint i = 0; i < TEAMS / LANES; i++)
            sum += decays[i] * team_results[(i * LANES + lane()) * PITCH + column];
        sum = team_sum(sum) / denominator;
        if (lane() == 0 && piece < ROW_PIECES) result_store_piece(index * HEAD, 4 * piece, sum);
    }
    if (gl_LocalInvocationID.x == 0 && p.has_lse != 0)
        lse_store(index, (reference + log2(denominator)) / LOG2_E);
}

void main() {
    uint split = gl_WorkGroupID.x, head = gl_WorkGroupID.y, kv_head = head / p.group;
    uint position = positions[sequence()];
    vec4 query[PIECES], key[PIECES], value[PIECES], rotation[PIECES];
    qkv_load_row(qkv_row(0, head), query);
    qkv_load_row(qkv_row(0, p.heads + kv_head), key);
    qkv_load_row(qkv_row(0, p.heads + p.kv_heads + kv_head), value);
    uint past = min(position, p.window - 1), slot = position % p.capacity;
    fetch(split, past, slot, kv_head);

    find_rotation(position, rotation);
    encode(query, rotation);
    encode(key, rotation);
    scale_row(query, p.scale * LOG2_E);

    // One team starts from the new token, and the others from nothing.
    bool has_new = split == 0 && team() == 0;
    float score = team_sum(partial_dot(query, key));
    maximum = has_new ? score : NO_MAXIMUM;
    total = has_new ? 1.0 : 0.0;
    [[unroll]] for (uint c = 0; c < PIECES; c++) sums[c] = value[c] * total;

    for (uint pass = split;; fetch(pass, past, slot, kv_head)) {
        attend(query, pass, past);
        pass += p.splits;
        if (pass * DEPTH * TEAMS >= past) break;
    }
    merge_teams(lse_index(0, head) * p.splits + split);

    // These teams are the likeliest to have had no share in the merge.
    if (split == 0 && head == kv_head * p.group) {
        if (team() == TEAMS / 2) keys_store_row(strided_row(p.keys, slot, kv_head), key);
        if (team() == TEAMS - 1) values_store_row(strided_row(p.values, slot, kv_head), value);
    }
}

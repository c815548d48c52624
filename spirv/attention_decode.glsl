// One new token's attention over a cache, by a workgroup. Its time is mostly the latency of memory,
// so start_fetching() comes before any arithmetic. Include it after attention_rotary.glsl, and
// after defining DEPTH.
//
// In each pass a team takes DEPTH cached keys, at most 4, keeping a softmax of its own; the teams'
// are merged at the end. A split takes every splits-th pass.

ROW_IN_OUT(2, keys, KEY_TYPE)
ROW_IN_OUT(3, values, VALUE_TYPE)
layout(binding = 4, std430) readonly buffer Positions { uint positions[]; };

// The kernel defines this. It is given dimensions 4 piece to 4 piece + 3 of the result.
void take_result(uint piece, vec4 value);

// A row for each team: its sums, then its maximum and total.
const uint ROW_PIECES = PIECES * LANES, PITCH = ROW_PIECES + 1;
shared vec4 team_results[TEAMS * PITCH];

uint kv_head, past, new_slot;
vec4 rotation[PIECES], cached_keys[DEPTH][PIECES], cached_values[DEPTH][PIECES];

// This team's softmax so far, with weights 2^(score - maximum).
float maximum, total;
vec4 sums[PIECES];

// How many tokens ago the team's i-th key of a pass was stored.
uint key_age(uint pass, uint i) { return (pass * DEPTH + i) * TEAMS + team() + 1; }

// Keys that are too old repeat the oldest, so that no load waits behind a branch.
void fetch(uint pass) {
    [[unroll]] for (uint i = 0; i < DEPTH; i++) {
        uint age = min(key_age(pass, i), max(past, 1));
        uint slot = new_slot - age + (age > new_slot ? p.capacity : 0);
        keys_load_row(strided_row(p.keys, slot, kv_head), cached_keys[i]);
        values_load_row(strided_row(p.values, slot, kv_head), cached_values[i]);
    }
}

void start_fetching(uint position, uint split) {
    past = min(position, p.window - 1), new_slot = position % p.capacity;
    fetch(split);
    find_rotation(position, rotation);
}

void attend_to_pass(vec4 query[PIECES], uint pass) {
    vec4 scores = vec4(0.0);
    [[unroll]] for (uint i = 0; i < DEPTH; i++) scores[i] = partial_dot(query, cached_keys[i]);
    scores = team_sum(scores);
    float raised = maximum;
    [[unroll]] for (uint i = 0; i < DEPTH; i++) {
        if (key_age(pass, i) > past) scores[i] = HIDDEN;
        raised = max(raised, scores[i]);
    }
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
float merge_teams() {
    [[unroll]] for (uint c = 0; c < PIECES; c++)
        team_results[team() * PITCH + piece_dim(c) / 4] = sums[c];
    if (lane() == 0) team_results[team() * PITCH + ROW_PIECES] = vec4(maximum, total, 0.0, 0.0);
    barrier();
    if (SHUFFLES && team() >= ROW_PIECES) return 0.0;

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
        if (lane() == 0 && piece < ROW_PIECES) take_result(piece, sum);
    }
    return (reference + log2(denominator)) / LOG2_E;
}

// Rotates and norms the query and the key, attends, and with `stores` puts the key and the value
// into the cache. The first invocation gets the log of the softmax's denominator.
float attend(vec4 query[PIECES], vec4 key[PIECES], vec4 value[PIECES], uint split, bool stores) {
    encode(query, rotation);
    encode(key, rotation);
    scale_row(query, p.scale * LOG2_E);

    // One team starts from the new token, and the others from nothing.
    bool has_new = split == 0 && team() == 0;
    float score = team_sum(partial_dot(query, key));
    maximum = has_new ? score : NO_MAXIMUM;
    total = has_new ? 1.0 : 0.0;
    [[unroll]] for (uint c = 0; c < PIECES; c++) sums[c] = value[c] * total;

    for (uint pass = split;; fetch(pass)) {
        attend_to_pass(query, pass);
        pass += p.splits;
        if (pass * DEPTH * TEAMS >= past) break;
    }
    float log_total = merge_teams();

    // These teams are the likeliest to have had no share in the merge.
    if (stores && team() == TEAMS / 2) keys_store_row(strided_row(p.keys, new_slot, kv_head), key);
    if (stores && team() == TEAMS - 1)
        values_store_row(strided_row(p.values, new_slot, kv_head), value);
    return log_total;
}

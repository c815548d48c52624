#version 450
// NG_OP_SAMPLE. A workgroup owns one row of logits, and nothing is sorted.
//
// A token's gap is how far its logit lies below the largest, and its weight exp(-gap / T). Top-k
// and top-p each come down to a widest gap, whose bits are found from the top by three histograms.
// These count in integers, weights in fixed point, so the order of the atomics does not matter. The
// draw then narrows the row down by running sums, until each invocation is left with one chunk.
//
// One workgroup reads a long row slowly. So an earlier dispatch, with SURVEY, gives a workgroup to
// each segment of it, and unless a filter is set only the chosen segment is read again.
//
// variant: sample
// variant: sample_half HALF
#include "chunks.glsl"
#include "workgroup.glsl"

layout(constant_id = 2) const uint BATCH = 1; // chunks that an invocation loads at once
layout(constant_id = 3) const bool SEGMENTED = false;
layout(constant_id = 4) const bool SURVEY = false;

layout(push_constant) uniform Push { uint rows, vocab, history_size, segments, segment_chunks; };

// ng_sampler of csrc/nodes/layers.h.
struct Sampler {
    float temperature;
    int top_k;
    float top_p, min_p, repetition_penalty;
    uint seed0, seed1, drawn;
};

CHUNKED_INPUT(0, logits, NG_F32)
layout(binding = 1) buffer Samplers { Sampler samplers[]; };
layout(binding = 2) buffer Seen { uint seen[]; };
layout(binding = 3) buffer Positions { int positions[]; };
layout(binding = 4) writeonly buffer Tokens { uint tokens[]; };
layout(binding = 5) writeonly buffer History { int history[]; };
// For each segment: its largest logit, 1 if any is invalid, and its weights as if it stood alone.
layout(binding = 6) buffer Surveys { vec4 surveys[]; };

const uint NONE = 0xFFFFFFFFu, BINS = 2048u;
const uint NEIGHBOURS = 8u;    // invocations that read one cache line between them
const float LEAST = -1.0e38;   // of real logits; the padding of a row is LOWEST
const float UNIT = 1073741824; // the fixed-point sum of all weights

shared uint histogram[BINS];
shared float sums_before[THREADS], sum_of_all, chosen_rest;
shared uint first_passing, last_holding, chosen;

uint thread, row;
uint begin, end; // the chunks that are still in question
Sampler own;
float top, sharpness, widest_gap = 3.0e38;

uint seen_word(uint token) { return row * ceil_div(vocab, 32u) + token / 32u; }

vec4 penalised(uint chunk, vec4 v) {
    if (own.repetition_penalty == 1.0 || 4u * chunk >= vocab) return v;
    uvec4 bits = uvec4(seen[seen_word(4u * chunk)]) >> columns_of(chunk) % 32u & 1u;
    vec4 worse =
        mix(v * own.repetition_penalty, v / own.repetition_penalty, greaterThan(v, vec4(0.0)));
    return mix(v, worse, bvec4(bits));
}

// Runs `body` with `chunk` = first, first + stride, ... below `end`, and `v` its logits. A NaN or
// infinity is left in `raw`. It loads BATCH chunks at once.
#define FOR_CHUNKS(BATCH, first, end, stride, body)                                                \
    for (uint base = first; base < end; base += BATCH * stride) {                                  \
        vec4 loaded[BATCH];                                                                        \
        [[unroll]] for (uint i = 0u; i < BATCH; i++)                                               \
            loaded[i] = logits_get(row * vocab, base + i * stride, vocab, 0.0);                    \
        [[unroll]] for (uint i = 0u; i < BATCH; i++) {                                             \
            uint chunk = base + i * stride;                                                        \
            vec4 raw = loaded[i];                                                                  \
            vec4 v = within(chunk, vocab, clamp(penalised(chunk, raw), LEAST, -LEAST), LOWEST);    \
            if (chunk < end) body                                                                  \
        }                                                                                          \
    }
#define FOR_ROW(body) FOR_CHUNKS(BATCH, begin + thread, end, THREADS, body)

vec4 gaps(vec4 v) { return abs(top - v); }
vec4 weights(vec4 v) {
    return mix(exp2(-gaps(v) * sharpness), vec4(0.0), greaterThan(gaps(v), vec4(widest_gap)));
}
vec4 kept_weights(vec4 v) {
    vec4 w = weights(v);
    return mix(w, vec4(0.0), lessThan(w, vec4(own.min_p)));
}

// Sets sums_before and sum_of_all from each invocation's amount.
void scan(float amount) {
    if (thread == 0u) first_passing = NONE, last_holding = 0u;
#ifdef HALF
    float before = subgroupExclusiveAdd(amount);
    if (gl_SubgroupInvocationID == gl_SubgroupSize - 1u)
        workgroup_partials[gl_SubgroupID].x = before + amount;
    barrier();
    float earlier = 0.0;
    for (uint i = gl_SubgroupInvocationID; i < gl_SubgroupID; i += gl_SubgroupSize)
        earlier += workgroup_partials[i].x;
    before += subgroupAdd(earlier);
#else
    float before = 0.0;
    for (uint span = 1u; span < THREADS; span *= 2u) {
        workgroup_partials[thread].x = before + amount;
        barrier();
        if (thread >= span) before += workgroup_partials[thread - span].x;
        barrier();
    }
#endif
    sums_before[thread] = before;
    if (thread == THREADS - 1u) sum_of_all = before + amount;
    barrier();
}

bool passes(float sum, float goal, bool strictly) { return strictly ? sum > goal : sum >= goal; }

// After scan(): the first invocation whose amount takes the running sum to the goal. If rounding
// leaves it short, the last one with any amount.
uint holder_of(float amount, float goal, bool strictly) {
    bool holds = amount > 0.0;
    uint passing = holds && passes(sums_before[thread] + amount, goal, strictly) ? thread : NONE;
    uint holding = holds ? thread : 0u;
#ifdef HALF
    passing = subgroupMin(passing), holding = subgroupMax(holding);
    if (subgroupElect())
#endif
        atomicMin(first_passing, passing), atomicMax(last_holding, holding);
    barrier();
    return min(first_passing, last_holding);
}

// Sets `chosen` to the bin at which the running count reaches the goal, and chosen_rest to how much
// of the goal is left for that bin.
void choose_bin(float goal) {
    uint low = thread * (BINS / THREADS), high = low + BINS / THREADS, count = 0u;
    for (uint bin = low; bin < high; bin++) count += histogram[bin];
    scan(float(count));
    if (thread == holder_of(float(count), goal, false)) {
        float rest = goal - sums_before[thread];
        for (uint bin = low; bin < high; bin++) {
            if (histogram[bin] == 0u) continue;
            chosen = bin, chosen_rest = rest;
            rest -= float(histogram[bin]);
            if (rest <= 0.0) break;
        }
    }
    barrier();
}

// The smallest gap that takes in `goal` tokens or, given a scale, that much scaled weight.
float gap_reaching(float goal, float scale) {
    uint known = 0u;
    for (uint digit = 0u; digit < 3u; digit++) {
        for (uint bin = thread; bin < BINS; bin += THREADS) histogram[bin] = 0u;
        barrier();
        // A gap has no sign, so its digits are 11, 10 and 10 bits.
        uint shift = 20u - 10u * digit, bins = digit == 0u ? BINS : BINS / 2u;
        FOR_ROW({
            uvec4 bin = (floatBitsToUint(gaps(v)) >> shift) - known * bins;
            uvec4 count = scale > 0.0 ? uvec4(weights(v) * scale + 0.5) : uvec4(1u);
            [[unroll]] for (uint j = 0u; j < 4u; j++)
                if (bin[j] < bins && count[j] > 0u) atomicAdd(histogram[bin[j]], count[j]);
        })
        barrier();
        choose_bin(goal);
        known = known * bins + chosen, goal = chosen_rest;
    }
    return uintBitsToFloat(known);
}

float total_weight() {
    float total = 0.0;
    FOR_ROW({ total += sum_of(weights(v)); })
    return workgroup_sum(total);
}

bool has_top_k() { return own.top_k > 0 && own.top_k < vocab; }

void apply_filters() {
    if (has_top_k()) widest_gap = gap_reaching(float(own.top_k), 0.0);
    if (own.top_p < 1.0) widest_gap = gap_reaching(own.top_p * UNIT, UNIT / total_weight());
}

// As holder_of(), within one chunk of weights.
uint lane_passing(vec4 w, float goal) {
    uint lane = 0u;
    float rest = max(goal, 0.0);
    [[unroll]] for (uint j = 0u; j < 4u; j++)
        if (w[j] > 0.0 && rest >= 0.0) lane = j, rest -= w[j];
    return lane;
}

void narrow_to_segment(uint segment) {
    begin = segment * segment_chunks, end = min(begin + segment_chunks, end);
}

// Narrows the row down to the segment in which this share of all weight is passed, given each
// invocation's survey. Returns how much weight is then left to pass.
float choose_segment(vec4 survey, float share) {
    bool greedy = own.temperature == 0.0;
    float amount = greedy ? float(survey.x == top) : survey.z * weights(survey.xxxx).x;
    scan(amount);
    float goal = greedy ? 0.0 : share * sum_of_all;
    uint holder = holder_of(amount, goal, true);
    goal -= sums_before[holder];
    narrow_to_segment(holder);
    barrier();
    return goal;
}

// `goal` is a weight, or with `is_share` a share of all of them. The token is returned to one
// invocation, and NONE to the others.
uint draw(float goal, bool is_share) {
    for (;; is_share = false) {
        uint each = ceil_div(end - begin, THREADS), team = each > 1u ? NEIGHBOURS : 1u;
        uint lane = thread % team, team_begin = begin + (thread - lane) * each;
        vec4 w = vec4(0.0);
        uint first = team_begin + lane, team_end = min(team_begin + team * each, end);
        // Fetching the code of a whole batch takes longer than one chunk's work.
        if (BATCH == 1u || each == 1u) {
            FOR_CHUNKS(1u, first, team_end, team, { w += kept_weights(v); })
        } else {
            FOR_CHUNKS(BATCH, first, team_end, team, { w += kept_weights(v); })
        }
        scan(sum_of(w));
        if (is_share) goal *= sum_of_all;
        uint holder = holder_of(sum_of(w), goal, true), leader = holder - holder % team;
        goal -= sums_before[leader];
        begin += leader * each, end = min(begin + team * each, end);
        if (each == 1u) return thread == holder ? 4u * begin + lane_passing(w, goal) : NONE;
        barrier();
    }
}

uint likeliest() {
    if (thread == 0u) chosen = NONE;
    barrier();
    uint first = NONE;
    FOR_ROW({
        uvec4 token = mix(uvec4(NONE), columns_of(chunk), equal(v, vec4(top)));
        first = min(first, min(min(token.x, token.y), min(token.z, token.w)));
    })
    if (first != NONE) atomicMin(chosen, first);
    barrier();
    return thread == 0u ? chosen : NONE;
}

bool any_invalid(vec4 v) {
    uvec4 bits = floatBitsToUint(v);
    return any(greaterThan(bits & 0x7FFFFFFFu, uvec4(0x7F800000u))) ||
           any(equal(bits, uvec4(0x7F800000u)));
}

// The largest logit, and 1 if any is invalid.
vec2 look_over() {
    vec2 found = vec2(LOWEST, 0.0);
    FOR_ROW({ found = max(found, vec2(max_of(v), any_invalid(raw))); })
    return found;
}

void main() {
    thread = thread_index(), row = group_index();
    if (row >= rows) return;
    own = samplers[row];
    begin = 0u, end = ceil_div(vocab, 4u);
    if (SURVEY) narrow_to_segment(gl_WorkGroupID.z);
    vec4 survey = vec4(LOWEST, 0.0, 0.0, 0.0);
    if (SEGMENTED && thread < segments) survey = surveys[row * segments + thread];
    vec2 found = workgroup_reduce(true, SEGMENTED ? survey.xy : look_over());
    top = found.x, sharpness = LOG2_E / clamp(own.temperature, 1.0e-30, 1.0e30);
    if (SURVEY) {
        float total = total_weight();
        if (thread == 0u) surveys[row * segments + gl_WorkGroupID.z] = vec4(found, total, 0.0);
        return;
    }

    bool valid = found.y == 0.0, greedy = own.temperature == 0.0;
    bool filtered = !greedy && (has_top_k() || own.top_p < 1.0 || own.min_p > 0.0);
    bool narrowed = SEGMENTED && !filtered;
    float goal = random_uniform(random_key(uvec2(own.seed0, own.seed1), 0u), own.drawn);
    uint token = thread == 0u ? 0u : NONE;
    if (valid) {
        if (narrowed) goal = choose_segment(survey, goal);
        if (filtered) apply_filters();
        token = greedy ? likeliest() : draw(goal, !narrowed);
    }
    if (token == NONE) return;
    tokens[row] = token;
    history[row * history_size + own.drawn % history_size] = valid ? int(token) : -1;
    samplers[row].drawn = own.drawn + 1u;
    // Atomics, only because they do not wait for the old value.
    atomicOr(seen[seen_word(token)], 1u << token % 32u);
    atomicAdd(positions[row], 1);
}

#version 450
// NG_OP_XENT. A team owns a row of logits. One pass keeps a running maximum and sum of exponentials
// in each lane; a second, which finds the row in registers or in cache, writes the gradient. A lane
// writes only what it alone has read, so the gradient may replace the logits.
//
// variant: xent
// variant: xent_half HALF
#include "rows.glsl"

layout(constant_id = 3) const uint BATCH = 4; // chunks that a lane loads at once
layout(constant_id = 4) const bool GRAD = false;
layout(constant_id = 5) const bool SMOOTH = false;
layout(constant_id = 6) const uint LOGITS_TYPE = NG_F32;
layout(constant_id = 7) const uint GRAD_TYPE = NG_F32;
layout(constant_id = 8) const bool HELD = false; // one batch holds the row

layout(push_constant) uniform Push {
    uint rows, vocab, ld;
    float smoothing, grad_scale;
};

CHUNKED_INPUT(0, logits, LOGITS_TYPE)
layout(binding = 1) readonly buffer Targets { uint targets[]; };
layout(binding = 2) writeonly buffer Losses { float losses[]; };
CHUNKED_OUTPUT(3, grad, GRAD_TYPE)

#define EACH_OF_BATCH(i) [[unroll]] for (uint i = 0u; i < BATCH; i++)

uint start, target;
float top = LOWEST, total = 0.0, logit_sum = 0.0;
vec4 v[BATCH];

// A batch that is wholly inside the row skips the tests of its columns. `inside` is a constant at
// each call.
void load_batch(uint first, bool inside) {
    EACH_OF_BATCH(i) {
        uint chunk = own_chunk(first + i);
        v[i] = inside ? logits_load4(start + 4u * chunk) : logits_get(start, chunk, vocab, LOWEST);
    }
}

void add_batch(uint first, bool inside) {
    load_batch(first, inside);
    float previous = top;
    EACH_OF_BATCH(i) top = max(top, max_of(v[i]));
    total *= exp(previous - top);
    EACH_OF_BATCH(i) {
        if (SMOOTH) logit_sum += sum_of(within(own_chunk(first + i), vocab, v[i], 0.0));
        v[i] = exp(v[i] - top);
        total += sum_of(v[i]);
    }
}

// `factor` turns this lane's exponentials into scaled probabilities.
void write_batch(uint first, bool inside, float factor) {
    if (!HELD) load_batch(first, inside);
    float offset = grad_scale * smoothing / float(vocab);
    EACH_OF_BATCH(i) {
        uint chunk = own_chunk(first + i);
        vec4 g = (HELD ? v[i] : exp(v[i] - top)) * factor - offset;
        if (chunk == target / 4u)
            g -= vec4(equal(columns_of(chunk), uvec4(target))) * grad_scale * (1.0 - smoothing);
        if (target >= vocab) g = vec4(0.0);
        if (!ALIGNED) grad_put(start, chunk, vocab, g);
        else if (inside || 4u * chunk < vocab) grad_store4(start + 4u * chunk, g);
    }
}

void main() {
    uint row = min(team_row(), rows - 1u);
    start = row * ld, target = targets[row];
    bool owns_target = target < vocab && target / 4u % TEAM == team_lane();
    float picked = owns_target ? logits_load(start + target) : 0.0;

    uint edge = ALIGNED && !HELD ? vocab / (4u * TEAM * BATCH) * BATCH : 0u;
    uint end = HELD ? 1u : ceil_div(vocab, 4u * TEAM);
    for (uint first = 0u; first < edge; first += BATCH) add_batch(first, true);
    for (uint first = edge; first < end; first += BATCH) add_batch(first, false);
    float row_top = workgroup_max(top), own_share = exp(top - row_top);
    vec2 sums = workgroup_sum(vec2(total * own_share, picked));
    total = sums.x, picked = sums.y;
    float loss = log(total) + (row_top - picked);
    if (SMOOTH) loss += smoothing * (picked - workgroup_sum(logit_sum) / float(vocab));
    if (team_row() >= rows) return;
    if (team_lane() == 0u) losses[row] = target < vocab ? loss : 0.0;
    if (!GRAD) return;
    float factor = grad_scale * own_share / total;
    for (uint first = 0u; first < edge; first += BATCH) write_batch(first, true, factor);
    for (uint first = edge; first < end; first += BATCH) write_batch(first, false, factor);
}

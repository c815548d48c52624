#version 450
// NG_OP_XENT. A team owns a row of logits. One pass keeps a running maximum and sum of exponentials
// in each lane; a second, which finds the row in cache, writes the gradient. A lane writes only
// what it alone has read, so the gradient may replace the logits.
//
// variant: xent
// variant: xent_half HALF
#include "rows.glsl"

layout(constant_id = 3) const uint BATCH = 4; // chunks that a lane loads at once
layout(constant_id = 4) const bool GRAD = false;
layout(constant_id = 5) const bool SMOOTH = false;
layout(constant_id = 6) const uint LOGITS_TYPE = NG_F32;
layout(constant_id = 7) const uint GRAD_TYPE = NG_F32;

layout(push_constant) uniform Push {
    uint rows, vocab, ld;
    float smoothing, grad_scale;
};

CHUNKED_INPUT(0, logits, LOGITS_TYPE)
layout(binding = 1) readonly buffer Targets { uint targets[]; };
layout(binding = 2) writeonly buffer Losses { float losses[]; };
CHUNKED_OUTPUT(3, grad, GRAD_TYPE)

#define EACH_BATCH(first) for (uint first = 0u; 4u * TEAM * first < vocab; first += BATCH)
#define EACH_OF_BATCH(i) [[unroll]] for (uint i = 0u; i < BATCH; i++)

void main() {
    uint row = min(team_row(), rows - 1u), start = row * ld, target = targets[row];
    bool counted = target < vocab;
    float picked = counted && target / 4u % TEAM == team_lane() ? logits_load(start + target) : 0.0;

    vec4 v[BATCH];
    float top = LOWEST, total = 0.0, logit_sum = 0.0;
    EACH_BATCH(first) {
        EACH_OF_BATCH(i) v[i] = logits_get(start, own_chunk(first + i), vocab, LOWEST);
        float previous = top;
        EACH_OF_BATCH(i) top = max(top, max_of(v[i]));
        total *= exp(previous - top);
        EACH_OF_BATCH(i) {
            total += sum_of(exp(v[i] - top));
            if (SMOOTH) logit_sum += sum_of(within(own_chunk(first + i), vocab, v[i], 0.0));
        }
    }
    float row_top = workgroup_max(top);
    vec2 sums = workgroup_sum(vec2(total * exp(top - row_top), picked));
    float log_total = log(sums.x), loss = log_total + (row_top - sums.y);
    if (SMOOTH) loss += smoothing * (sums.y - workgroup_sum(logit_sum) / float(vocab));
    if (team_row() >= rows) return;
    if (team_lane() == 0u) losses[row] = counted ? loss : 0.0;
    if (!GRAD) return;

    float share = 1.0 / sums.x, off = smoothing / float(vocab), on = off + (1.0 - smoothing);
    EACH_BATCH(first) {
        EACH_OF_BATCH(i) v[i] = logits_get(start, own_chunk(first + i), vocab, LOWEST);
        EACH_OF_BATCH(i) {
            uint chunk = own_chunk(first + i);
            vec4 wanted = mix(vec4(off), vec4(on), equal(columns_of(chunk), uvec4(target)));
            vec4 g = grad_scale * (exp(v[i] - row_top) * share - wanted);
            grad_put(start, chunk, vocab, counted ? g : vec4(0.0));
        }
    }
}

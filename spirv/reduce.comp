#version 450
// NG_OP_REDUCE: result[outer, part, inner] = FUNCTION over that part of n of x[outer, n, inner],
// laid out as folds.glsl says. The invocations that share a part take its steps in turn.
//
// A first pass of NG_REDUCE_ARG... (parts > 1) gives the extremes as its result, and their positions
// beside them. A second one (CHAINED) looks its winner up in those.
//
// With NORMED, x is first multiplied by (y - mean) r, for each row's moments as norm.comp saved
// them. That gives the gradient of a norm's gain.
//
// variant: reduce
// variant: reduce_half HALF
#include "folds.glsl"

layout(constant_id = 6) const bool NORMED = false;
layout(constant_id = 7) const uint Y_TYPE = NG_F32;
layout(constant_id = 8) const bool CHAINED = false;
layout(constant_id = 9) const bool SHORT = false; // a row is one chunk

CHUNKED_INPUT(2, y, Y_TYPE)
layout(binding = 3) readonly buffer Moments { vec2 moments[]; };
layout(binding = 4) readonly buffer XPositions { uint x_positions[]; };
layout(binding = 5) writeonly buffer ResultPositions { uint result_positions[]; };

#define ARG NG_REDUCE_IS_ARG(FUNCTION)
shared uvec4 shared_positions[ARG ? THREADS : 1u];

Quad total;
uvec4 positions;

// `later` says that these positions come after all that were seen.
void absorb(Quad q, uvec4 at, bool later) {
    if (!ARG) total = combine(total, q);
    else EACH(j) {
        uvec2 held = pick(total, j), next = pick(q, j);
        bool tie_wins = !later && at[j] < positions[j] && !beats(FUNCTION, X_TYPE, held, next);
        bool wins = beats(FUNCTION, X_TYPE, next, held) || tie_wins;
        place(total, j, wins ? next : held);
        positions[j] = wins ? at[j] : positions[j];
    }
}

uvec4 positions_of(uint step) { return ALONG ? columns_of(step) : uvec4(step); }

Quad term(uint step) {
    Step s = step_at(step);
    Quad q = load(s);
    if (!NORMED) return q;
    vec4 normed = (y_get(s.start, chunk, inner, 0.0) - moments[step].x) * moments[step].y;
    return Quad(floatBitsToUint(uintBitsToFloat(q.low) * normed), q.high);
}

// Division need not be correctly rounded, and the mean of equal numbers should be that number.
uint divided(uint bits) {
    float sum = uintBitsToFloat(bits), guess = sum / divisor;
    precise float better = fma(fma(-guess, divisor, sum), 1.0 / divisor, guess);
    return floatBitsToUint(is_finite(sum) ? better : sum);
}

void finish() {
    Step s = Step((slab * parts + part) * inner, inner, columns_of(chunk));
    bool wide = !FLOATS;
    if (ARG && parts > 1u) {
        EACH(j) if (s.columns[j] < inner) result_positions[s.start + s.columns[j]] = positions[j];
    } else if (ARG) {
        uvec4 i = (slab * n + positions) * inner + min(s.columns, inner - 1u);
        if (CHAINED) EACH(j) positions[j] = x_positions[i[ALONG ? 0u : j]];
        total = Quad(positions, uvec4(0));
        wide = true;
    } else if (FLOATS && divisor != 1.0) {
        EACH(j) total.low[j] = divided(total.low[j]);
    }
    if (ALONG) store_one(s.start, pick(total, 0u), wide);
    else store(s, total, wide);
}

void main() {
    find_work();
    total = repeated(neutral(FUNCTION, X_TYPE));
    positions = positions_of(begin + lane);
    if (SHORT && begin < end) absorb(term(begin), positions, true);
    for (uint first = begin + lane; !SHORT && first < end; first += BATCH * SPAN) {
        Quad v[BATCH];
        [[unroll]] for (uint i = 0u; i < BATCH; i++) v[i] = term(min(first + i * SPAN, end - 1u));
        [[unroll]] for (uint i = 0u; i < BATCH; i++)
            if (first + i * SPAN < end) absorb(v[i], positions_of(first + i * SPAN), true);
    }
    for (uint span = SPAN / 2u; span > 0u; span /= 2u) {
        if (lane >= span && lane < 2u * span) {
            share(total);
            if (ARG) shared_positions[thread] = positions;
        }
        barrier();
        uint other = thread + span * apart;
        if (lane < span) absorb(shared_by(other), ARG ? shared_positions[other] : positions, false);
    }
    if (lane > 0u || slab >= outer) return;
    if (ALONG) {
        absorb(Quad(total.low.zwxy, total.high.zwxy), positions.zwxy, false);
        absorb(Quad(total.low.yxwz, total.high.yxwz), positions.yxwz, false);
    }
    finish();
}

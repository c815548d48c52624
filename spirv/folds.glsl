// The frame of reduce.comp and scan.comp, which go along n in x[outer, n, inner], in `parts`.
//
// SPAN invocations share one chunk of columns of one part, and each step is a row. They are
// THREADS / SPAN apart, so that neighbours read neighbouring chunks. With ALONG, inner is 1, a step
// is a chunk along n, and those that share a part are next to each other.
#include "chunks.glsl"
#include "numbers.glsl"

layout(constant_id = 2) const uint SPAN = 1;
layout(constant_id = 3) const bool ALONG = false;
layout(constant_id = 4) const uint FUNCTION = NG_REDUCE_SUM;
layout(constant_id = 5) const uint X_TYPE = NG_F32;

layout(push_constant) uniform Push {
    uint outer, n, inner, parts, part_steps;
    float divisor;
    uint room; // elements in the result
};

const bool FLOATS = IS_FLOAT(X_TYPE);
#define EACH(j) [[unroll]] for (uint j = 0u; j < 4u; j++)
const uint BATCH = 4; // loads in flight

ELEMENTS_IN(0, x, X_TYPE)
VIEWS(1, writeonly, result)

// Here a Quad holds four numbers.
uvec2 pick(Quad q, uint j) { return uvec2(q.low[j], q.high[j]); }
void place(inout Quad q, uint j, uvec2 number) { q.low[j] = number.x, q.high[j] = number.y; }
Quad repeated(uvec2 number) { return Quad(number.xxxx, number.yyyy); }
uvec2 combine(uvec2 a, uvec2 b) { return combined(FUNCTION, X_TYPE, a, b); }
Quad combine(Quad a, Quad b) {
    EACH(j) place(a, j, combine(pick(a, j), pick(b, j)));
    return a;
}

// This invocation's work. It has no steps if it is beyond the last slab.
uint thread, apart, lane, chunk, slab, part, begin, end;

void find_work() {
    uint owners = THREADS / SPAN, chunks = ceil_div(inner, 4u);
    thread = gl_LocalInvocationID.x, apart = ALONG ? 1u : owners, lane = thread / apart % SPAN;
    uint item = group_index() * owners + (ALONG ? thread / SPAN : thread % owners);
    chunk = item % chunks, slab = item / chunks / parts, part = item / chunks % parts;
    begin = part * part_steps;
    end = slab < outer ? min(begin + part_steps, ALONG ? ceil_div(n, 4u) : n) : 0u;
}

// A step's elements are those of a row at `start` whose `columns` are within its width.
struct Step {
    uint start, width;
    uvec4 columns;
};

Step step_at(uint step) {
    if (ALONG) return Step(slab * n, n, columns_of(step));
    return Step((slab * n + step) * inner, inner, columns_of(chunk));
}
uvec4 addresses(Step s) { return s.start + min(s.columns, s.width - 1u); }

// Neutral past the row's end.
Quad load(Step s) {
    uvec4 i = addresses(s);
    Quad q;
    if (ALIGNED) q = x_quad(i.x & ~3u);
    EACH(j) {
        uvec2 number = number_of(X_TYPE, ALIGNED ? pick(q, j) : x_element(i[j]));
        place(q, j, s.columns[j] < s.width ? number : neutral(FUNCTION, X_TYPE));
    }
    return q;
}

void store_one(uint i, uvec2 number, bool wide) {
    if (wide) result_pairs[i] = number;
    else result_words[i] = number.x;
}

void store(Step s, Quad q, bool wide) {
    uint i = s.start + s.columns.x;
    if (!ALIGNED || s.columns.w >= s.width) {
        EACH(j) if (s.columns[j] < s.width) store_one(i + j, pick(q, j), wide);
    } else if (wide) {
        result_quads[i / 2u] = uvec4(pick(q, 0u), pick(q, 1u));
        result_quads[i / 2u + 1u] = uvec4(pick(q, 2u), pick(q, 3u));
    } else {
        result_quads[i / 4u] = q.low;
    }
}

// For passing quads between invocations.
shared uvec4 shared_low[THREADS], shared_high[FLOATS ? 1u : THREADS];

void share(Quad q) {
    shared_low[thread] = q.low;
    if (!FLOATS) shared_high[thread] = q.high;
}
Quad shared_by(uint other) {
    return Quad(shared_low[other], FLOATS ? uvec4(0) : shared_high[other]);
}

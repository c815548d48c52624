#version 450
// NG_OP_SCAN, laid out as folds.glsl says. A part starts from carries[outer, part - 1, inner], the
// scan of the parts' totals. In each round an invocation scans BATCH steps in a row, and those that
// share the part scan their totals by doubling distances.
//
// With LISTS the scan counts true elements, and each of those puts its position at its count.
#include "folds.glsl"

layout(constant_id = 6) const bool LISTS = false;

VIEWS(2, readonly, carries)

// What the steps after this one start from.
Quad carried(Quad q) { return ALONG ? repeated(pick(q, 3u)) : q; }

void list(Step s, Quad before, Quad counts) {
    uvec4 earlier = uvec4(before.low.x, counts.low.xyz);
    EACH(j) if (counts.low[j] > earlier[j] && earlier[j] < room)
        store_one(earlier[j], uvec2(s.columns[j], 0u), true);
}

void main() {
    find_work();
    Quad none = repeated(neutral(FUNCTION, X_TYPE)), carry = none;
    if (part > 0u && slab < outer) {
        uvec4 i = addresses(Step((slab * parts + part - 1u) * inner, inner, columns_of(chunk)));
        EACH(j) place(carry, j, FLOATS ? uvec2(carries_words[i[j]], 0u) : carries_pairs[i[j]]);
    }
    for (uint done = 0u; done < part_steps; done += BATCH * SPAN) {
        uint first = begin + done + lane * BATCH;
        Quad v[BATCH], total = none;
        [[unroll]] for (uint i = 0u; i < BATCH; i++) v[i] = none;
        if (first < end)
            [[unroll]] for (uint i = 0u; i < BATCH; i++) v[i] = load(step_at(min(first + i, end - 1u)));
        [[unroll]] for (uint i = 0u; i < BATCH; i++) {
            if (ALONG) EACH(j) if (j > 0u) place(v[i], j, combine(pick(v[i], j - 1u), pick(v[i], j)));
            v[i] = combine(total, v[i]);
            total = carried(v[i]);
        }

        Quad before = carry;
        if (SPAN > 1u) {
            share(total);
            barrier();
            for (uint distance = 1u; distance < SPAN; distance *= 2u) {
                if (lane >= distance) total = combine(carried(shared_by(thread - distance * apart)), total);
                barrier();
                share(total);
                barrier();
            }
            if (lane > 0u) before = combine(carry, carried(shared_by(thread - apart)));
            total = carried(shared_by(thread + (SPAN - 1u - lane) * apart));
            barrier();
        }
        carry = combine(carry, total);

        Quad previous = before;
        [[unroll]] for (uint i = 0u; i < BATCH; i++) {
            Quad running = combine(before, v[i]);
            if (first + i < end && LISTS) list(step_at(first + i), previous, running);
            if (first + i < end && !LISTS) store(step_at(first + i), running, !FLOATS);
            previous = carried(running);
        }
    }
}

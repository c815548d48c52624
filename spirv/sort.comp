#version 450
// NG_OP_SORT, as a merge sort of records (position, key), which are all different.
//
// `sort` makes the records from x, and a workgroup sorts a tile of them with a bitonic network, in
// runs of `run`: several short rows, or a piece of a long one. `sort_merge` joins pairs of runs. An
// invocation finds by bisection where its few outputs come from, and merges them. Only the first
// `keep` of any run are made. The last pass gives [rows, keep] positions, and with TABLE_ROWS their
// keys too.
//
// With TABLE_ROWS, x is the index of a scatter, and a key is the row that it names among `size`.
// Row r of x is then its (r / inner, r mod inner).
//
// variant: sort
// variant: sort_half HALF
// variant: sort_merge MERGE
#include "chunks.glsl"
#include "numbers.glsl"
#include "walks.glsl"

layout(constant_id = 2) const bool WIDE = false; // keys have 64 bits, and records take a uvec4
layout(constant_id = 3) const bool TABLE_ROWS = false;
layout(constant_id = 4) const uint X_TYPE = NG_F32;

layout(push_constant) uniform Push {
    uvec4 x_walk;
    uint rows, n, keep, run, inner, size;
    uint flip; // all ones, to sort downwards
};

VIEWS(1, writeonly, result)

bool comes_before(uvec3 a, uvec3 b) {
    if (WIDE && a.z != b.z) return int(a.z) < int(b.z);
    return a.y == b.y ? a.x < b.x : WIDE ? a.y < b.y : int(a.y) < int(b.y);
}

void store(uint row, uint j, uvec3 record, bool last) {
    if (last) result_pairs[row * keep + j] = uvec2(record.x, TABLE_ROWS ? record.y : 0u);
    else if (WIDE) result_quads[row * n + j] = uvec4(record, 0u);
    else result_pairs[row * n + j] = record.xy;
}

// Comes after every record.
uvec3 padding() { return uvec3(~0u, WIDE ? ~0u : 0x7FFFFFFFu, 0x7FFFFFFFu); }

#ifdef MERGE
VIEWS(0, readonly, runs)

uvec3 record_at(uint i) { return WIDE ? runs_quads[i].xyz : uvec3(runs_pairs[i], 0u); }

void main() {
    uint pairs = ceil_div(n, 2u * run), pieces = ceil_div(min(2u * run, keep), NG_SORT_MERGED);
    uint item = invocation_index(), row = item / pieces / pairs;
    uint start = item / pieces % pairs * 2u * run, first = item % pieces * NG_SORT_MERGED;
    uint a = row * n + start, a_count = min(min(n - start, run), keep);
    uint b = a + run, b_count = min(min(n - min(start + run, n), run), keep);
    uint count = min(a_count + b_count, keep);
    if (row >= rows || first >= count) return;

    // i of the outputs before `first` come from a.
    uint i = first - min(first, b_count);
    for (uint most = min(first, a_count); i < most;) {
        uint middle = (i + most) / 2u;
        if (comes_before(record_at(a + middle), record_at(b + first - middle - 1u))) i = middle + 1u;
        else most = middle;
    }
    uint j = first - i;
    uvec3 from_a = i < a_count ? record_at(a + i) : padding();
    uvec3 from_b = j < b_count ? record_at(b + j) : padding();
    uvec3 merged[NG_SORT_MERGED];
    [[unroll]] for (uint k = 0u; k < NG_SORT_MERGED; k++) {
        bool is_a = comes_before(from_a, from_b);
        merged[k] = is_a ? from_a : from_b;
        i += uint(is_a), j += uint(!is_a);
        uvec3 next = (is_a ? i < a_count : j < b_count) ? record_at(is_a ? a + i : b + j) : padding();
        from_a = is_a ? next : from_a, from_b = is_a ? from_b : next;
    }
    [[unroll]] for (uint k = 0u; k < NG_SORT_MERGED; k++)
        if (first + k < count) store(row, start + first + k, merged[k], pairs == 1u);
}
#else
ELEMENTS_IN(0, x, X_TYPE)

shared uvec2 tile[NG_SORT_TILE];
shared uint tile_high[WIDE ? NG_SORT_TILE : 1];

uvec3 held(uint slot) { return uvec3(tile[slot], WIDE ? tile_high[slot] : 0u); }
void hold(uint slot, uvec3 record) {
    tile[slot] = record.xy;
    if (WIDE) tile_high[slot] = record.z;
}

// The row of a slot, and its position there.
uvec2 source_of(uint slot) {
    uint runs = ceil_div(n, run), which = group_index() * (NG_SORT_TILE / run) + slot / run;
    return uvec2(which / runs, which % runs * run + slot % run);
}

uvec3 record_of(uint row, uint j) {
    uvec2 key = sort_key(X_TYPE, x_element(walk_to(x_walk, row / inner, j, row % inner)));
    return TABLE_ROWS ? uvec3(j, row_named(key, size), 0u) : uvec3(j, key ^ flip);
}

void main() {
    uint thread = gl_LocalInvocationID.x;
    for (uint slot = thread; slot < NG_SORT_TILE; slot += THREADS) {
        uvec2 at = source_of(slot);
        hold(slot, at.x < rows && at.y < n ? record_of(at.x, at.y) : padding());
    }
    barrier();
    // Each merge starts by comparing mirror images, so that every run ends up ascending.
    for (uint width = 1u; width < run; width *= 2u) {
        for (uint distance = width; distance > 0u; distance /= 2u) {
            for (uint pair = thread; pair < NG_SORT_TILE / 2u; pair += THREADS) {
                uint low = 2u * pair - (pair & distance - 1u);
                uint high = low ^ (distance == width ? 2u * width - 1u : distance);
                uvec3 a = held(low), b = held(high);
                if (comes_before(b, a)) hold(low, b), hold(high, a);
            }
            barrier();
        }
    }
    for (uint slot = thread; slot < NG_SORT_TILE; slot += THREADS) {
        uvec2 at = source_of(slot);
        if (at.x < rows && at.y < n && slot % run < keep) store(at.x, at.y, held(slot), run >= n);
    }
}
#endif

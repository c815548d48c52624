#version 450
// NG_OP_SCATTER. An invocation owns one of the values. With SORTED, sort.comp has ordered those by
// the row that they go to, and one invocation writes each row: the last for NG_REDUCE_LAST, and
// otherwise the first, which combines them all.
//
// So that a crowded row is not one long loop, passes with `level` from 1 to `levels` come first.
// Each cuts the sorted values into blocks of 2^(NG_SCATTER_BITS level), and keeps in `partials` the
// total of those that go where the block's first does. The pass that writes has a level of 0.
//
// With CLAIMED, NG_REDUCE_LAST needs no sort. Level 1 clears the claims on the rows that are named,
// level 2 raises each to the last j that names it, and that one then writes.
#include "indices.glsl"

layout(constant_id = 2) const uint FUNCTION = NG_REDUCE_LAST;
layout(constant_id = 3) const uint TYPE = NG_F32;
layout(constant_id = 4) const bool SORTED = false;
layout(constant_id = 5) const bool CLAIMED = false;

ELEMENTS_OUT(0, table, TYPE)
ELEMENTS_IN(2, values, TYPE)
layout(binding = 3) readonly buffer Records { uvec2 records[]; }; // (j, row)
layout(binding = 4) buffer Partials { uvec2 partials[]; };
layout(binding = 5) buffer Claims { uint claims[]; };

uvec3 c;
uint first_record;

uint block_size(uint of_level) { return 1u << NG_SCATTER_BITS * of_level; }
uint blocks(uint of_level) { return (m - 1u >> NG_SCATTER_BITS * of_level) + 1u; }
uint row_of(uint sorted) { return sorted < m ? records[first_record + sorted].y : ~0u; }
uvec2 value_of(uint j) { return values_element(walk_to(values_walk, c.x, j, c.z)); }

uint partial_at(uint of_level, uint sorted) {
    uint lower = 0u;
    for (uint l = 1u; l < of_level; l++) lower += blocks(l);
    uint block = sorted >> NG_SCATTER_BITS * of_level;
    return (lower * outer + c.x * blocks(of_level) + block) * inner + c.z;
}

uvec2 entry(uint of_level, uint sorted) {
    return of_level > 0u ? partials[partial_at(of_level, sorted)]
                         : value_of(records[first_record + sorted].x);
}

void total_block() {
    uint start = c.y * block_size(level), step = block_size(level - 1u), row = row_of(start);
    uvec2 total = entry(level - 1u, start);
    for (uint s = start + step; s < start + block_size(level) && row_of(s) == row; s += step)
        total = combined(FUNCTION, TYPE, total, entry(level - 1u, s));
    partials[partial_at(level, start)] = total;
}

// Takes ever larger blocks, as it reaches their boundaries.
uvec2 total_row(uint row, uvec2 total) {
    for (uint s = c.y, l = 0u; row_of(s) == row; s += block_size(l)) {
        while (l < levels && (s & block_size(l + 1u) - 1u) == 0u) l++;
        total = combined(FUNCTION, TYPE, total, entry(l, s));
    }
    return total;
}

void main() {
    c = coordinates(invocation_index(), CLAIMED ? m : blocks(level));
    if (c.x >= outer) return;
    // Which of the index's different lines along m this is.
    uint line = index_walk.x != 0u ? c.x : 0u;
    if (index_walk.z != 0u) line = line * inner + c.z;
    first_record = line * m;
    if (SORTED && FUNCTION != NG_REDUCE_LAST && level > 0u) {
        total_block();
        return;
    }
    uint row = SORTED ? row_of(c.y) : row_at(c), at = walk_to(table_walk, c.x, row, c.z);
    if (row == NOWHERE) return;
    if (CLAIMED) {
        if (level == 1u) claims[line * n + row] = 0u;
        else if (level == 2u) atomicMax(claims[line * n + row], c.y);
        else if (claims[line * n + row] == c.y) table_set(at, value_of(c.y));
    } else if (FUNCTION == NG_REDUCE_LAST) {
        if (!SORTED) table_set(at, value_of(c.y));
        else if (row_of(c.y + 1u) != row) table_set(at, entry(0u, c.y));
    } else if (!SORTED) {
        table_set(at, combined(FUNCTION, TYPE, table_element(at), value_of(c.y)));
    } else if (row_of(c.y - 1u) != row) {
        table_set(at, total_row(row, table_element(at)));
    }
}

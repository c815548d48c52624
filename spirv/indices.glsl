// What gather.comp and scatter.comp share: ng_index_params in csrc/nodes/arrays.h, and the index.
#include "chunks.glsl"
#include "numbers.glsl"
#include "walks.glsl"

layout(push_constant) uniform Push {
    uvec4 table_walk, index_walk, values_walk;
    uint outer, n, m, inner;
    uint long_index;    // i64 rather than i32
    uint level, levels; // see scatter.comp
};

VIEWS(1, readonly, index)

// (i, j, k) of an item of [outer, count, inner].
uvec3 coordinates(uint item, uint count) {
    return uvec3(item / inner / count, item / inner % count, item % inner);
}

uint row_at(uvec3 c) {
    uint at = walk_to(index_walk, c.x, c.y, c.z);
    return row_named(long_index != 0u ? index_pairs[at] : wide_from_int(index_words[at]), n);
}

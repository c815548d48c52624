#version 450
// NG_OP_GATHER, on units of BYTES: an element, or several if they stay together. An invocation owns
// one unit of the values, or one word of them if units are smaller.
#include "indices.glsl"

layout(constant_id = 2) const uint BYTES = 4;

VIEWS(0, readonly, table)
VIEWS(2, writeonly, values)

uint source_of(uint item) {
    uvec3 c = coordinates(item, m);
    uint row = row_at(c);
    return walk_to(table_walk, c.x, row == NOWHERE ? 0u : row, c.z);
}

void main() {
    uint item = invocation_index(), count = outer * m * inner, per_word = max(4u / BYTES, 1u);
    if (item * per_word >= count) return;
    if (BYTES == 16u) {
        values_quads[item] = table_quads[source_of(item)];
    } else if (BYTES == 8u) {
        values_pairs[item] = table_pairs[source_of(item)];
    } else {
        uint word = 0u, bits = 32u / per_word;
        for (uint i = 0u; i < per_word; i++) {
            uint at = source_of(min(item * per_word + i, count - 1u));
            word |= (table_words[at / per_word] >> at % per_word * bits & ~0u >> 32u - bits) << i * bits;
        }
        values_words[item] = word;
    }
}

#version 450
// NG_OP_EMBED. An invocation owns one chunk of one row of the output.
//
// variant: embed
// variant: embed_half HALF
#include "chunks.glsl"

layout(constant_id = 2) const bool IDS = true;
layout(constant_id = 3) const bool PLACES = false;
layout(constant_id = 4) const bool POSITIONS = false;
layout(constant_id = 5) const uint TABLE_TYPE = NG_F32;
layout(constant_id = 6) const uint OUT_TYPE = NG_F32;

layout(push_constant) uniform Push { uint rows, length, width, vocab, place_count; };

CHUNKED_INPUT(0, table, TABLE_TYPE)
layout(binding = 1) readonly buffer Scales { float scales[]; };
layout(binding = 2) readonly buffer Ids { int ids[]; };
CHUNKED_INPUT(3, places, NG_F32)
layout(binding = 4) readonly buffer Positions { int positions[]; };
CHUNKED_OUTPUT(5, result, OUT_TYPE)

uint clamped(int index, uint count) { return min(uint(max(index, 0)), count - 1u); }

void main() {
    uint chunks = ceil_div(width, 4u);
    uint row = invocation_index() / chunks, chunk = invocation_index() % chunks;
    if (row >= rows) return;
    uint id = clamped(IDS ? ids[row] : int(row), vocab);
    vec4 v = table_get(id * width, chunk, width, 0.0);
    if (IS_8_BIT(TABLE_TYPE))
        v *= scales[id * ceil_div(width, NG_QUANT_GROUP) + 4u * chunk / NG_QUANT_GROUP];
    if (PLACES) {
        int place = (POSITIONS ? positions[row / length] : 0) + int(row % length);
        v += places_get(clamped(place, place_count) * width, chunk, width, 0.0);
    }
    result_put(row * width, chunk, width, v);
}

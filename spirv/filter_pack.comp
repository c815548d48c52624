// Arranges a filter's weights as filter.glsl describes. An invocation owns a chunk of four columns.
//
// variant: filter_pack
// variant: filter_pack_half HALF
#version 450
#include "filter.glsl"

layout(constant_id = 2) const uint TYPE = NG_F32;
layout(constant_id = 3) const uint PACKED_TYPE = NG_F32;

INPUT(0, weights, TYPE)
OUTPUT(1, arranged, PACKED_TYPE)

void main() {
    uint rest = invocation_index();
    int chunk = take_digit(rest, column_chunks()), row = take_digit(rest, args.inputs);
    int tap = take_digit(rest, all_taps()), group = int(rest);
    if (group >= args.groups) return;
    vec4 values;
    [[unroll]] for (int j = 0; j < 4; j++) {
        int column = min(4 * chunk + j, args.columns - 1);
        int pair = args.transposed ? row * args.columns + column : column * args.inputs + row;
        values[j] = weights_load((group * args.inputs * args.columns + pair) * all_taps() + tap);
    }
    arranged_store4(4u * invocation_index(), values);
}

// What the kernels of filters and pooling share: the arguments from csrc/vk/lower_filter.c.
#include "chunks.glsl"
#include "window.h"

// A column is a channel of a filter's result, or in its gradient of the grid. An input is a channel
// of the other side. Both are counted for one group; pooling and depthwise filters have one group,
// of one input and many columns.
layout(push_constant, std430) uniform Arguments {
    ng_window_axis axes[NG_WINDOW_AXES];
    int batch, groups, inputs, columns;
    bool transposed, has_bias;
    int parts, part_size; // a sum over terms, or in a gradient over places, is cut into parts
    int team;             // invocations that share a sum
    int divisor;          // of a mean, or 0
    bool count_padding;
} args;

#define ALONG_AXES(of, field) ivec3(of[0].field, of[1].field, of[2].field)

int volume(ivec3 extents) { return extents.x * extents.y * extents.z; }
int flatten(ivec3 at, ivec3 extents) { return (at.x * extents.y + at.y) * extents.z + at.z; }
bool inside(ivec3 at, ivec3 extents) { return all(lessThan(uvec3(at), uvec3(extents))); }

// Removes the lowest digit of an index.
int take_digit(inout uint index, int radix) {
    uint rest = index / uint(radix), digit = index - rest * uint(radix);
    index = rest;
    return int(digit);
}

ivec3 take_digits(inout uint index, ivec3 radices) {
    int z = take_digit(index, radices.z), y = take_digit(index, radices.y);
    return ivec3(radices.x > 1 ? take_digit(index, radices.x) : 0, y, z);
}

int all_taps() { return volume(ALONG_AXES(args.axes, taps)); }
int column_chunks() { return (args.columns + 3) / 4; }

int result_size() {
    ivec3 extents = args.transposed ? ALONG_AXES(args.axes, size) : ALONG_AXES(args.axes, places);
    return args.batch * volume(extents) * args.groups * args.columns;
}
uint result_chunks() { return ceil_div(result_size(), 4u); }

// Packed weights are [group][tap][input][column], in rows of whole chunks. The gradient's partial
// sums are the same for each part, but with a further row in each group for the bias.
int all_terms() { return all_taps() * args.inputs; }
int partial_row(int part, int group, int term) {
    return (part * args.groups + group) * (all_terms() + 1) + term;
}

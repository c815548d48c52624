// Windows that keep channels apart: NG_OP_POOLING, its gradient, and depthwise NG_OP_FILTER. An
// invocation owns a chunk of four channels of one result, and gathers what adds to it. With
// TRANSPOSED the result is the image, and the loop is over the windows that cover its pixel.
//
// variant: channelwise
// variant: channelwise_half HALF
#version 450
#include "filter.glsl"

layout(constant_id = 2) const uint TYPE = NG_F32;
layout(constant_id = 3) const uint FUNCTION = NG_WINDOW_MAX;
layout(constant_id = 4) const bool TRANSPOSED = false;
layout(constant_id = 5) const bool CHOOSES = false; // and stores its choices

CHUNKED_INPUT(0, x, TYPE)
INPUT(1, weights, TYPE) // packed
CHUNKED_INPUT(2, bias, NG_F32)
CHUNKED_OUTPUT(3, result, TYPE)
VIEWS(4, writeonly, choices)
VIEWS(5, readonly, chosen)

uint chunk;
vec4 value;
ivec4 choice = ivec4(-1);

ivec4 chosen_at(uint start) {
    uvec4 i = start + min(columns_of(chunk), args.columns - 1u);
    if (ALIGNED) return ivec4(chosen_quads[i.x / 4u]);
    return ivec4(chosen_words[i.x], chosen_words[i.y], chosen_words[i.z], chosen_words[i.w]);
}

void store_choice(uint start) {
    if (ALIGNED) choices_quads[start / 4u + chunk] = uvec4(choice);
    for (uint j = 0u; !ALIGNED && j < min(args.columns - 4u * chunk, 4u); j++)
        choices_words[start + 4u * chunk + j] = uint(choice[j]);
}

float divisor_at(ivec3 place) {
    int count = 1;
    [[unroll]] for (int i = 0; i < NG_WINDOW_AXES; i++)
        count *= ng_taps_within(args.axes[i], place[i], args.count_padding ? args.axes[i].padding : 0);
    return float(args.divisor != 0 ? args.divisor : count);
}

// Compares bits, since drivers may assume that no float is NaN or infinite.
void keep_largest(vec4 next, int pixel) {
    [[unroll]] for (int j = 0; j < 4; j++) {
        int a = floatBitsToInt(next[j]), b = floatBitsToInt(value[j]);
        bool larger = (a < 0 ? -(a & 0x7FFFFFFF) : a) > (b < 0 ? -(b & 0x7FFFFFFF) : b);
        if (is_nan(next[j]) || choice[j] < 0 || (larger && !is_nan(value[j])))
            value[j] = next[j], choice[j] = pixel;
    }
}

// The tap that joins a pixel of an image and a place of its grid.
void take(int image, ivec3 pixel, ivec3 place, ivec3 tap) {
    ivec3 size = ALONG_AXES(args.axes, size), places = ALONG_AXES(args.axes, places);
    int number = flatten(pixel, size);
    uint start = args.columns * (TRANSPOSED ? image * volume(places) + flatten(place, places)
                                            : image * volume(size) + number);
    vec4 next = x_get(start, chunk, args.columns, 0.0);
    if (FUNCTION == NG_WINDOW_WEIGHTED) {
        int row = flatten(tap, ALONG_AXES(args.axes, taps));
        value += next * weights_load4(4u * (row * column_chunks() + chunk));
    } else if (FUNCTION == NG_WINDOW_MEAN) {
        value += TRANSPOSED ? next / divisor_at(place) : next;
    } else if (TRANSPOSED) {
        value += mix(vec4(0.0), next, equal(chosen_at(start), ivec4(number)));
    } else {
        keep_largest(next, number);
    }
}

ivec3 quotient(ivec3 a, ivec3 b) { return b == ivec3(1) ? a : ivec3(uvec3(a) / uvec3(b)); }

void gather(int image, ivec3 at) {
    ivec3 taps = ALONG_AXES(args.axes, taps), padding = ALONG_AXES(args.axes, padding);
    ivec3 stride = ALONG_AXES(args.axes, stride), dilation = ALONG_AXES(args.axes, dilation);
    // The places, or the taps, that may be in range.
    ivec3 origin = TRANSPOSED ? at + padding : at * stride - padding, first, end;
    if (TRANSPOSED) {
        first = quotient(max(origin - (taps - 1) * dilation, 0) + stride - 1, stride);
        end = min(quotient(origin, stride) + 1, ALONG_AXES(args.axes, places));
    } else {
        first = quotient(max(-origin, 0) + dilation - 1, dilation);
        end = min(quotient(max(ALONG_AXES(args.axes, size) - origin, 0) + dilation - 1, dilation),
                  taps);
    }
    ivec3 i;
    for (i.x = first.x; i.x < end.x; i.x++)
        for (i.y = first.y; i.y < end.y; i.y++)
            for (i.z = first.z; i.z < end.z; i.z++) {
                if (!TRANSPOSED) {
                    take(image, origin + i * dilation, at, i);
                    continue;
                }
                ivec3 reach = origin - i * stride, tap = quotient(reach, dilation);
                if (tap * dilation == reach) take(image, at, i, tap);
            }
}

void main() {
    uint rest = invocation_index();
    chunk = take_digit(rest, column_chunks());
    uint start = rest * args.columns;
    ivec3 at = take_digits(rest, TRANSPOSED ? ALONG_AXES(args.axes, size)
                                            : ALONG_AXES(args.axes, places));
    if (rest >= args.batch) return;
    value = vec4(FUNCTION == NG_WINDOW_MAX && !TRANSPOSED ? uintBitsToFloat(0xFF800000u) : 0.0);
    if (FUNCTION == NG_WINDOW_WEIGHTED && args.has_bias) value = bias_get(0u, chunk, args.columns, 0.0);
    gather(int(rest), at);
    if (FUNCTION == NG_WINDOW_MEAN && !TRANSPOSED) value /= divisor_at(at);
    result_put(start, chunk, args.columns, value);
    if (CHOOSES) store_choice(start);
}

// Windows that keep channels apart: NG_OP_POOLING, its gradient, and depthwise NG_OP_FILTER. An
// invocation owns a chunk of four channels of one result, and gathers what adds to it. With
// TRANSPOSED the result is the image, and the loop is over the windows that cover its pixel.
// With TEAMS, for large windows, several invocations take turns at that loop.
//
// variant: channelwise
// variant: channelwise_half HALF
#version 450
#include "filter.glsl"

layout(constant_id = 2) const uint TYPE = NG_F32;
layout(constant_id = 3) const uint FUNCTION = NG_WINDOW_MAX;
layout(constant_id = 4) const bool TRANSPOSED = false;
layout(constant_id = 5) const bool CHOOSES = false; // and stores its choices
layout(constant_id = 6) const bool TEAMS = false;
const bool MAXIMISES = FUNCTION == NG_WINDOW_MAX && !TRANSPOSED;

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
    ivec3 margins = args.count_padding ? ALONG_AXES(args.axes, padding) : ivec3(0);
    int count = 1;
    [[unroll]] for (int i = 0; i < NG_WINDOW_AXES; i++)
        count *= ng_taps_within(args.axes[i], place[i], margins[i]);
    return float(args.divisor != 0 ? args.divisor : count);
}

// Orders floats by their bits, with NaN last, since drivers may assume that all are finite.
int rank_of(float x) {
    int size = floatBitsToInt(x) & 0x7FFFFFFF;
    return is_nan(x) ? 0x7FFFFFFF : floatBitsToInt(x) < 0 ? -size : size;
}

void keep_largest(vec4 next, ivec4 pixels) {
    [[unroll]] for (int j = 0; j < 4; j++) {
        int lead = rank_of(next[j]), so_far = rank_of(value[j]);
        bool wins = lead != so_far ? lead > so_far
                    : is_nan(next[j]) ? pixels[j] > choice[j]
                                      : uint(pixels[j]) < uint(choice[j]);
        if (wins) value[j] = next[j], choice[j] = pixels[j];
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
        keep_largest(next, ivec4(number));
    }
}

ivec3 quotient(ivec3 a, ivec3 b) { return b == ivec3(1) ? a : ivec3(uvec3(a) / uvec3(b)); }

ivec3 origin_of(ivec3 at) {
    ivec3 padding = ALONG_AXES(args.axes, padding);
    return TRANSPOSED ? at + padding : at * ALONG_AXES(args.axes, stride) - padding;
}

// `i` is a tap, or with TRANSPOSED a place.
void visit(int image, ivec3 at, ivec3 i) {
    ivec3 dilation = ALONG_AXES(args.axes, dilation);
    if (!TRANSPOSED) {
        take(image, origin_of(at) + i * dilation, at, i);
        return;
    }
    ivec3 reach = origin_of(at) - i * ALONG_AXES(args.axes, stride);
    ivec3 tap = quotient(reach, dilation);
    if (tap * dilation == reach) take(image, at, i, tap);
}

void gather(int image, ivec3 at, int member) {
    ivec3 taps = ALONG_AXES(args.axes, taps), origin = origin_of(at), first, end, i;
    ivec3 stride = ALONG_AXES(args.axes, stride), dilation = ALONG_AXES(args.axes, dilation);
    if (TRANSPOSED) {
        first = quotient(max(origin - (taps - 1) * dilation, 0) + stride - 1, stride);
        end = min(quotient(origin, stride) + 1, ALONG_AXES(args.axes, places));
    } else {
        first = quotient(max(-origin, 0) + dilation - 1, dilation);
        end = min(quotient(max(ALONG_AXES(args.axes, size) - origin, 0) + dilation - 1, dilation),
                  taps);
    }
    if (TEAMS) {
        for (int turn = member; turn < volume(max(end - first, 0)); turn += args.team) {
            uint digits = turn;
            visit(image, at, first + take_digits(digits, end - first));
        }
        return;
    }
    for (i.x = first.x; i.x < end.x; i.x++)
        for (i.y = first.y; i.y < end.y; i.y++)
            for (i.z = first.z; i.z < end.z; i.z++) visit(image, at, i);
}

shared vec4 shared_values[THREADS];
shared ivec4 shared_choices[THREADS];

// Leaves the team's result with its first member.
void join_team(uint member, int teams) {
    uint own = gl_LocalInvocationID.x;
    shared_values[own] = value;
    shared_choices[own] = choice;
    barrier();
    for (uint other = own + teams; member == 0u && other < THREADS; other += teams) {
        if (MAXIMISES) keep_largest(shared_values[other], shared_choices[other]);
        else value += shared_values[other];
    }
}

void main() {
    int teams = int(THREADS) / (TEAMS ? args.team : 1);
    uint member = gl_LocalInvocationID.x, rest = group_index() * teams + take_digit(member, teams);
    chunk = take_digit(rest, column_chunks());
    uint start = rest * args.columns;
    ivec3 at = take_digits(rest, TRANSPOSED ? ALONG_AXES(args.axes, size)
                                            : ALONG_AXES(args.axes, places));
    value = vec4(MAXIMISES ? uintBitsToFloat(0xFF800000u) : 0.0);
    if (rest < args.batch) gather(int(rest), at, int(member));
    if (TEAMS) join_team(member, teams);
    if (rest >= args.batch || member != 0u) return;
    if (FUNCTION == NG_WINDOW_WEIGHTED && args.has_bias)
        value += bias_get(0u, chunk, args.columns, 0.0);
    if (FUNCTION == NG_WINDOW_MEAN && !TRANSPOSED) value /= divisor_at(at);
    result_put(start, chunk, args.columns, value);
    if (CHOOSES) store_choice(start);
}

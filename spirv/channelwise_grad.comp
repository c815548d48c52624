// The partial sums of a depthwise NG_OP_FILTER_GRAD. A team of invocations owns a chunk of four
// channels and TAPS taps, over one part of the places, at which its members take turns.
//
// variant: channelwise_grad
// variant: channelwise_grad_half HALF
#version 450
#include "filter.glsl"

layout(constant_id = 2) const uint TYPE = NG_F32;
layout(constant_id = 3) const int TAPS = 9;

CHUNKED_INPUT(0, image, TYPE)
CHUNKED_INPUT(1, grid, TYPE)
OUTPUT(3, partials, NG_F32)

shared vec4 shares[THREADS];

void main() {
    ivec3 size = ALONG_AXES(args.axes, size), places = ALONG_AXES(args.axes, places);
    uint member = gl_LocalInvocationID.x, rest = group_index();
    int teams = int(THREADS) / args.team, team = take_digit(member, teams);
    int chunk = teams * take_digit(rest, (column_chunks() + teams - 1) / teams) + team;
    int first_tap = TAPS * take_digit(rest, (all_taps() + TAPS - 1) / TAPS), part = int(rest);
    if (part >= args.parts) return;

    ivec3 reaches[TAPS];
    vec4 sums[TAPS + 1]; // the bias's is last
    [[unroll]] for (int i = 0; i <= TAPS; i++) sums[i] = vec4(0.0);
    [[unroll]] for (int i = 0; i < TAPS; i++) {
        uint tap = first_tap + i;
        reaches[i] =
            take_digits(tap, ALONG_AXES(args.axes, taps)) * ALONG_AXES(args.axes, dilation);
    }
    int begin = part * args.part_size;
    int end = begin + min(args.part_size, args.batch * volume(places) - begin);
    for (int place = begin + int(member); place < end; place += args.team) {
        uint which = place;
        ivec3 origin = take_digits(which, places) * ALONG_AXES(args.axes, stride) -
                       ALONG_AXES(args.axes, padding);
        vec4 factor = grid_get(place * args.columns, chunk, args.columns, 0.0);
        sums[TAPS] += factor;
        [[unroll]] for (int i = 0; i < TAPS; i++) {
            ivec3 at = origin + reaches[i];
            int pixel = inside(at, size) ? int(which) * volume(size) + flatten(at, size) : 0;
            vec4 term = factor * image_get(pixel * args.columns, chunk, args.columns, 0.0);
            sums[i] += inside(at, size) ? term : vec4(0.0);
        }
    }

    [[unroll]] for (int i = 0; i <= TAPS; i++) {
        shares[gl_LocalInvocationID.x] = sums[i];
        barrier();
        bool wanted = i < TAPS ? first_tap + i < all_taps() : first_tap == 0;
        if (wanted && member == 0u && chunk < column_chunks()) {
            for (int other = 1; other < args.team; other++) sums[i] += shares[other * teams + team];
            int row = partial_row(part, 0, i < TAPS ? first_tap + i : all_taps());
            partials_store4(4 * (row * column_chunks() + chunk), sums[i]);
        }
        barrier();
    }
}

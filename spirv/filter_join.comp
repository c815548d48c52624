// The end of NG_OP_FILTER_GRAD: adds the parts' sums in a fixed order, and stores them as weights
// lie. A team of invocations owns a chunk of four columns, and its members take turns at the parts.
#version 450
#include "filter.glsl"

INPUT(0, partials, NG_F32)
OUTPUT(1, dweights, NG_F32)
OUTPUT(2, dbias, NG_F32)

const int AT_ONCE = 8; // loads in flight

shared vec4 shares[THREADS];

void main() {
    uint member = gl_LocalInvocationID.x;
    int teams = int(THREADS) / args.team, team = take_digit(member, teams);
    uint rest = group_index() * teams + team;
    int chunk = take_digit(rest, column_chunks()), term = take_digit(rest, all_terms() + 1);
    int group = min(int(rest), args.groups - 1);

    vec4 sum = vec4(0.0);
    for (int first = int(member); first < args.parts; first += AT_ONCE * args.team) {
        vec4 parts[AT_ONCE];
        [[unroll]] for (int i = 0; i < AT_ONCE; i++) {
            int row = partial_row(min(first + i * args.team, args.parts - 1), group, term);
            parts[i] = partials_load4(4 * (row * column_chunks() + chunk));
        }
        [[unroll]] for (int i = 0; i < AT_ONCE; i++)
            sum += first + i * args.team < args.parts ? parts[i] : vec4(0.0);
    }
    shares[gl_LocalInvocationID.x] = sum;
    barrier();
    if (member != 0u || rest >= args.groups) return;
    for (int other = 1; other < args.team; other++) sum += shares[other * teams + team];

    uint tap = term;
    int row = take_digit(tap, args.inputs);
    for (int j = 0; j < min(args.columns - 4 * chunk, 4); j++) {
        int column = group * args.columns + 4 * chunk + j;
        uint index = column * all_terms() + row * all_taps() + tap;
        if (term < all_terms()) dweights_store(index, sum[j]);
        else if (args.has_bias) dbias_store(column, sum[j]);
    }
}

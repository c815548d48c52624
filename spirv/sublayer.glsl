// Half a block of a small model in one dispatch, for decoding: x + second(f(first(rms_norm(x)))).
// csrc/vk/fuse_sublayers.c says when. Include it after attention.glsl and MATRICES.
//
// A workgroup owns a slice of the numbers between the two layers, a team each, for sequence z. x
// comes in parts, as the result goes: see projection.glsl.
#include "projection.glsl"

layout(constant_id = 13) const uint PARTS = 1;
layout(constant_id = 14) const float NORM_EPSILON = 0.0;

EARLY_INPUT(1, parts, NG_F32)
EARLY_INPUT(6, first, W_TYPE)

const uint OCTETS = WIDTH / 8, TURNS = (OCTETS + LANES - 1) / LANES;
const uint TEAM_CHUNKS = (CHUNKS + TEAMS - 1) / TEAMS, LANE_PARTS = (PARTS + LANES - 1) / LANES;

shared vec4 stream[2][OCTETS]; // by half of an octet, against bank conflicts

vec4 loaded_parts[TEAM_CHUNKS][LANE_PARTS];
uvec4 first_bits[MATRICES][TURNS], second_bits[TEAM_CHUNKS][4];

// Here and below, what lies past an end repeats the last, so that no load waits behind a branch.
uint own_chunk(uint i) { return min(i * TEAMS + team(), CHUNKS - 1); }
bool owns_chunk(uint i) { return lane() == 0 && i * TEAMS + team() < CHUNKS; }
uint own_octet(uint turn) { return min(turn * LANES + lane(), OCTETS - 1); }

void fetch_parts() {
    [[unroll]] for (uint i = 0; i < TEAM_CHUNKS; i++)
        [[unroll]] for (uint j = 0; j < LANE_PARTS; j++) {
            uint part = gl_WorkGroupID.z * PARTS + min(j * LANES + lane(), PARTS - 1);
            loaded_parts[i][j] = parts_load4(part * WIDTH + 4 * own_chunk(i));
        }
}

// The first layer is MATRICES matrices of INNER rows, one after the other.
void fetch_first() {
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++)
        [[unroll]] for (uint i = 0; i < MATRICES; i++) {
            uint row = i * INNER + min(slice_start() + team(), INNER - 1);
            first_bits[i][turn] = first_quads[row * OCTETS + own_octet(turn)];
        }
}

void fetch_second() {
    [[unroll]] for (uint i = 0; i < TEAM_CHUNKS; i++)
        fetch_projection(own_chunk(i), second_bits[i]);
}

void add_up_parts() {
    [[unroll]] for (uint i = 0; i < TEAM_CHUNKS; i++) {
        vec4 sum = vec4(0.0);
        [[unroll]] for (uint j = 0; j < LANE_PARTS; j++)
            if (PARTS % LANES == 0 || j * LANES + lane() < PARTS) sum += loaded_parts[i][j];
        sum = team_sum(sum);
        if (owns_chunk(i)) stream[own_chunk(i) % 2][own_chunk(i) / 2] = sum;
    }
    barrier();
}

// The team's output of each matrix.
vec3 first_layer() {
    vec4 sums = vec4(0.0);
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        vec4 low = stream[0][own_octet(turn)], high = stream[1][own_octet(turn)];
        if (OCTETS % LANES != 0 && turn * LANES + lane() >= OCTETS) low = high = vec4(0.0);
        [[unroll]] for (uint i = 0; i < MATRICES; i++)
            sums[i] += octet_dot(first_bits[i][turn], low, high);
        sums.w += dot(low, low) + dot(high, high);
    }
    sums = team_sum(sums);
    return sums.xyz * inversesqrt(sums.w / WIDTH + NORM_EPSILON);
}

void second_layer() {
    barrier();
    [[unroll]] for (uint i = 0; i < TEAM_CHUNKS; i++)
        project(i * TEAMS + team(), second_bits[i], stream[own_chunk(i) % 2][own_chunk(i) / 2]);
}

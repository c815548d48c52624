// NG_OP_MATMUL in fp32 arithmetic, for any types, strides and alignment.
//
// A workgroup owns a TILE_M x TILE_N tile of the result, and an invocation OWN_M x OWN_N of its
// sums, in 4 x 4 blocks that are spread evenly over the tile. Shared memory holds both operands as
// [k][m or n] in f32, so that each k adds the outer products of a few vec4s.
//
// variant: matmul
// variant: matmul_half HALF
#version 450
#include "common.glsl"
#include "matmul.glsl"
#include "matmul_tile.glsl"

const uint PIECE = 4u;
#include "matmul_steps.glsl"

layout(constant_id = 19) const uint OWN_M = 4u;
layout(constant_id = 20) const uint OWN_N = 4u;
const uint DOWN = TILE_M / OWN_M, ACROSS = TILE_N / OWN_N; // invocations
const uint BLOCKS_M = OWN_M / 4u, BLOCKS_N = OWN_N / 4u;

// One line holds A's and B's elements of one k. The padding spreads transposing stores over banks.
const uint LINE = TILE_M + TILE_N + 4u;
shared float lines[TILE_K * LINE];

vec4 sums[OWN_M][BLOCKS_N];

// Invocations come in 2 x 2 squares: neighbours then read the same words, which are broadcast.
uvec2 own_corner() {
    uint thread = gl_LocalInvocationID.x;
    return 4u * uvec2(thread / (2u * ACROSS) * 2u + thread % 2u, thread / 2u % ACROSS);
}

void stash_piece(uint side, uvec2 at, uvec4 bits) {
    uint type = type_of(side);
    vec4 values = IS_16_BIT(type) ? unpack4(type, bits.xy) : uintBitsToFloat(bits);
    if (along_k(side)) at = at.yx;
    uint first = at.x * LINE + side * TILE_M + at.y;
    [[unroll]] for (uint j = 0u; j < 4u; j++)
        lines[first + j * (along_k(side) ? LINE : 1u)] = values[j];
}

vec4 four_at(uint i) { return vec4(lines[i], lines[i + 1u], lines[i + 2u], lines[i + 3u]); }

void multiply() {
    uvec2 first = uvec2(0u, TILE_M) + own_corner();
    [[unroll]] for (uint k = 0u; k < TILE_K; k++) {
        vec4 b[BLOCKS_N];
        [[unroll]] for (uint j = 0u; j < BLOCKS_N; j++)
            b[j] = four_at(first.y + k * LINE + j * 4u * ACROSS);
        [[unroll]] for (uint i = 0u; i < BLOCKS_M; i++) {
            vec4 a = four_at(first.x + k * LINE + i * 4u * DOWN);
            [[unroll]] for (uint row = 0u; row < 4u; row++)
                [[unroll]] for (uint j = 0u; j < BLOCKS_N; j++)
                    sums[4u * i + row][j] += a[row] * b[j];
        }
    }
}

void finish_block(uint i, uint j, float factor) {
    uvec2 at = tile.corner + own_corner() + 4u * uvec2(i * DOWN, j * ACROSS);
    vec4 bias = load_bias(at.y);
    Addends addends[4];
    [[unroll]] for (uint row = 0u; row < 4u; row++)
        addends[row] = load_addends(tile.plane, at + uvec2(row, 0u));
    [[unroll]] for (uint row = 0u; row < 4u; row++)
        finish(tile.plane, at + uvec2(row, 0u), factor * sums[4u * i + row][j], bias, addends[row]);
}

void main() {
    if (!find_tile()) return;
    float factor = product_factor();
    [[unroll]] for (uint i = 0u; i < OWN_M; i++)
        [[unroll]] for (uint j = 0u; j < BLOCKS_N; j++) sums[i][j] = vec4(0.0);
    fetch_first_step();
    multiply_steps(false);
    [[unroll]] for (uint i = 0u; i < BLOCKS_M; i++)
        [[unroll]] for (uint j = 0u; j < BLOCKS_N; j++) finish_block(i, j, factor);
}

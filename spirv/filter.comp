// The product of filter_product.glsl in fp32, for any type and any number of channels.
//
// An invocation owns OWN_M x OWN_N of the tile's sums, in 4 x 4 blocks that are spread evenly over
// it. Shared memory holds a step of both factors as [k][m or n].
//
// variant: filter
// variant: filter_half HALF
#version 450
#include "filter.glsl"

const int TILE_K = 16, A_PIECE = ALIGNED ? 4 : 1, B_PIECE = 4;
#include "filter_product.glsl"

const int DOWN = TILE_M / OWN_M, ACROSS = TILE_N / OWN_N; // invocations
const int LINE = TILE_M + TILE_N + 4; // the padding spreads transposing stores over banks

shared float lines[TILE_K * LINE];
vec4 sums[OWN_M][OWN_N / 4];

uvec4 load_a(int index) { return floatBitsToUint(ALIGNED ? x_load4(index) : vec4(x_load(index))); }

uvec4 load_b(int row, int column) {
    if (!GRADIENT || COLUMNS_ALIGNED) return floatBitsToUint(b_load4(row + column));
    ivec4 at = row + min(column + ivec4(0, 1, 2, 3), args.columns - 1);
    return floatBitsToUint(vec4(b_load(at.x), b_load(at.y), b_load(at.z), b_load(at.w)));
}

void stash_a(ivec2 at, uvec4 piece) {
    [[unroll]] for (int j = 0; j < A_PIECE; j++)
        lines[at.x * LINE + at.y + j * (GRADIENT ? 1 : LINE)] = uintBitsToFloat(piece[j]);
}

void stash_b(ivec2 at, uvec4 piece) {
    [[unroll]] for (int j = 0; j < B_PIECE; j++)
        lines[at.x * LINE + TILE_M + at.y + j] = uintBitsToFloat(piece[j]);
}

float stashed_b(ivec2 at) { return lines[at.x * LINE + TILE_M + at.y]; }

// Invocations come in 2 x 2 squares: neighbours then read the same words, which are broadcast.
ivec2 own_corner() {
    return 4 * ivec2(thread() / (2 * ACROSS) * 2 + thread() % 2, thread() / 2 % ACROSS);
}

vec4 four_at(int i) { return vec4(lines[i], lines[i + 1], lines[i + 2], lines[i + 3]); }

void multiply_step() {
    ivec2 first = ivec2(0, TILE_M) + own_corner();
    [[unroll]] for (int k = 0; k < TILE_K; k++) {
        vec4 right[OWN_N / 4];
        [[unroll]] for (int j = 0; j < OWN_N / 4; j++)
            right[j] = four_at(first.y + k * LINE + j * 4 * ACROSS);
        [[unroll]] for (int i = 0; i < OWN_M; i += 4) {
            vec4 left = four_at(first.x + k * LINE + i * DOWN);
            [[unroll]] for (int row = 0; row < 4; row++)
                [[unroll]] for (int j = 0; j < OWN_N / 4; j++)
                    sums[i + row][j] += left[row] * right[j];
        }
    }
}

void main() {
    if (!find_tile()) return;
    [[unroll]] for (int i = 0; i < OWN_M; i++)
        [[unroll]] for (int j = 0; j < OWN_N / 4; j++) sums[i][j] = vec4(0.0);
    multiply_steps();
    [[unroll]] for (int j = 0; j < OWN_N / 4; j++) {
        int n = own_corner().y + j * 4 * ACROSS;
        vec4 bias = bias_at(n);
        [[unroll]] for (int i = 0; i < OWN_M; i++)
            store_chunk(own_corner().x + i / 4 * 4 * DOWN + i % 4, n, sums[i][j] + bias);
    }
}

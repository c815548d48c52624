// One layer of NG_OP_CONV on KHR cooperative matrices, in f16 with f32 sums; see conv.glsl.
//
// A team is a subgroup. A product takes WIDTH pixels of a row from a chunk of CHUNK channels to a
// block of BLOCK. A column of taps stays in registers while the rows pass, and each row serves all
// of these taps.
//
// A team has two blocks, one with even channels and one with odd. Element by element, their sums
// therefore make the words of the result, whichever invocation holds which. A result of four
// channels has a single block.
#version 450
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"

layout(constant_id = 13) const uint WIDTH = 16u;
layout(constant_id = 14) const uint BLOCK = 16u;
layout(constant_id = 15) const uint CHUNK = 16u;
const uint PIECES = CHUNK / 8u;
#include "conv.glsl"

VIEWS(3, writeonly, result)

#define Pixels coopmat<float16_t, gl_ScopeSubgroup, WIDTH, CHUNK, gl_MatrixUseA>
#define Weights coopmat<float16_t, gl_ScopeSubgroup, CHUNK, BLOCK, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, WIDTH, BLOCK, gl_MatrixUseAccumulator>
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

const uint LANES = THREADS / (ACROSS * DOWN * DEEP);
const bool NARROW = BLOCKS == 1u;

Sums sums[ROWS][BLOCKS];

uint team_index() { return gl_SubgroupID; }
uvec4 load_piece(uint source, uint index) {
    return source == X ? x_quads[index] : skip_quads[index];
}
uvec4 widen_piece(uvec4 bits) { return bits; }

void start_sums() {
    [[unroll]] for (uint j = 0u; j < BLOCKS; j++) {
        Sums bias;
        coopMatLoad(bias, weights_quads, args.bias_at + (first_block() + j) * (BLOCK / 4u), 0u,
                    BY_ROWS);
        [[unroll]] for (uint row = 0u; row < ROWS; row++) sums[row][j] = bias;
    }
}

void multiply(uint source, uint dx) {
    uint spread = spread_of(source), taps = taps_of(source), first = pixels_at(source, dx);
    Weights weights[3][BLOCKS];
    [[unroll]] for (uint dy = 0u; dy < taps; dy++)
        [[unroll]] for (uint j = 0u; j < BLOCKS; j++) {
            uint at = (team_block() + j) * block_quads(source) + tap_index(source, dx, dy) * PIECES;
            coopMatLoad(weights[dy][j], quads, at, block_quads(source) / BLOCK, BY_COLUMNS);
        }
    [[unroll]] for (uint line = 0u; line < spread * (ROWS - 1u) + taps; line++) {
        Pixels pixels;
        coopMatLoad(pixels, quads, first + line * PIECES, column_pitch(source), BY_ROWS);
        [[unroll]] for (uint dy = 0u; dy < taps; dy++) {
            uint row = (line - dy) / spread;
            if (line >= dy && (line - dy) % spread == 0u && row < ROWS)
                [[unroll]] for (uint j = 0u; j < BLOCKS; j++)
                    sums[row][j] = coopMatMulAdd(pixels, weights[dy][j], sums[row][j]);
        }
    }
}

// ---- Writing the result ----

// Pairs of f16 results, as the bits of f32 sums. POOL takes in the next row.
Sums words_of(uint row) {
    const uint odd = BLOCKS - 1u;
    uint below = row + SHRINK - 1u;
    Sums words;
    [[unroll]] for (int i = 0; i < words.length(); i++) {
        vec2 pair = vec2(sums[row][0][i], sums[row][odd][i]);
        if (POOL) pair = max(pair, vec2(sums[below][0][i], sums[below][odd][i]));
        words[i] = uintBitsToFloat(packFloat2x16(max(f16vec2(pair), f16vec2(0.0))));
    }
    return words;
}

uvec4 larger_halves(uvec4 a, uvec4 b) {
    [[unroll]] for (uint i = 0u; i < 4u; i++)
        a[i] = packFloat2x16(max(unpackFloat2x16(a[i]), unpackFloat2x16(b[i])));
    return a;
}

void subgroup_shared_barrier() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}

const uint STRIP_PITCH = BLOCK / 4u + 2u, PIXEL_QUADS = NARROW ? 1u : BLOCK / 4u;
const uint STRIP_QUADS = WIDTH / SHRINK * PIXEL_QUADS;
const uint STRIP_TURNS = (STRIP_QUADS + LANES - 1u) / LANES;

// A row passes through shared memory, where it is known which pixel is which.
void write_row(uint row) {
    if (row >= ROWS || row % SHRINK != 0u) return;
    uint strip = team_index() * WIDTH * STRIP_PITCH;
    coopMatStore(words_of(row), quads, strip, STRIP_PITCH, BY_ROWS);
    subgroup_shared_barrier();
    [[unroll]] for (uint turn = 0u; turn < STRIP_TURNS; turn++) {
        uint task = turn * LANES + gl_SubgroupInvocationID, index;
        uint column = task % STRIP_QUADS / PIXEL_QUADS * SHRINK, quad = task % PIXEL_QUADS;
        uvec4 bits = quads[strip + column * STRIP_PITCH + quad];
        if (POOL) bits = larger_halves(bits, quads[strip + (column + 1u) * STRIP_PITCH + quad]);
        uint piece = first_block() * (BLOCK / 8u) + quad;
        bool busy = STRIP_QUADS % LANES == 0u || task < STRIP_QUADS;
        if (find_result(column, row, piece, index) && busy) {
            if (NARROW) result_pairs[index] = (bits.xz & 0xFFFFu) | (bits.yw << 16);
            else result_quads[index] = bits;
        }
    }
    subgroup_shared_barrier();
}

// NVIDIA's compiler unrolls no loop around one over a matrix's elements. The sums would then live
// in memory, at a tenth of the speed.
void finish() {
    write_row(0u), write_row(1u), write_row(2u), write_row(3u);
    write_row(4u), write_row(5u), write_row(6u), write_row(7u);
}

// One layer of NG_OP_CONV on KHR cooperative matrices, in f16 with f32 sums; see conv.glsl.
//
// A team is a subgroup. A product takes WIDTH pixels of a row from a chunk of CHUNK channels to a
// block of BLOCK. A column of taps stays in registers while the rows pass, and each row serves all
// of these taps.
//
// Of two neighbouring blocks, one has the even channels and one the odd. Element by element, their
// sums therefore make the words of the result, whichever invocation holds which.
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
const bool NARROW = BLOCKS == 1u; // the result has four channels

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

const uint PAIRS = (BLOCKS + 1u) / 2u;
Sums words[ROWS / SHRINK][PAIRS]; // two f16 results in the bits of each

// The loop over elements is outermost because NVIDIA's compiler unrolls no loop that has it inside,
// and the sums would then live in memory.
void make_words() {
    [[unroll]] for (int i = 0; i < words[0][0].length(); i++)
        [[unroll]] for (uint row = 0u; row < ROWS / SHRINK; row++)
            [[unroll]] for (uint j = 0u; j < PAIRS; j++) {
                uint top = SHRINK * row, bottom = top + SHRINK - 1u;
                uint even = 2u * j, odd = min(even + 1u, BLOCKS - 1u);
                vec2 pair = vec2(sums[top][even][i], sums[top][odd][i]);
                if (POOL) pair = max(pair, vec2(sums[bottom][even][i], sums[bottom][odd][i]));
                words[row][j][i] = uintBitsToFloat(packFloat2x16(max(f16vec2(pair), f16vec2(0.0))));
            }
}
Sums words_of(uint row, uint j) {
    uint below = POOL ? row + 1u : row, odd = NARROW ? j : j + 1u;
    Sums words;
    [[unroll]] for (int i = 0; i < words.length(); i++) {
        vec2 pair = vec2(sums[row][j][i], sums[row][odd][i]);
        if (POOL) pair = max(pair, vec2(sums[below][j][i], sums[below][odd][i]));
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
void write_strip(uint row, uint j) {
    uint strip = team_index() * WIDTH * STRIP_PITCH;
    if (MANUAL) coopMatStore(words_of(SHRINK * row, 2u * j), quads, strip, STRIP_PITCH, BY_ROWS); else
    coopMatStore(words[row][j], quads, strip, STRIP_PITCH, BY_ROWS);
    subgroup_shared_barrier();
    [[unroll]] for (uint turn = 0u; turn < STRIP_TURNS; turn++) {
        uint task = turn * LANES + gl_SubgroupInvocationID, index;
        uint column = task % STRIP_QUADS / PIXEL_QUADS * SHRINK, quad = task % PIXEL_QUADS;
        if (SWIZZLE && !NARROW) column = task / 2u % (WIDTH / SHRINK) * SHRINK, quad = task % 2u + task / (2u * WIDTH / SHRINK) * 2u;
        uvec4 bits = quads[strip + column * STRIP_PITCH + quad];
        if (POOL) bits = larger_halves(bits, quads[strip + (column + 1u) * STRIP_PITCH + quad]);
        uint piece = (first_block() + 2u * j) * (BLOCK / 8u) + quad;
        bool busy = STRIP_QUADS % LANES == 0u || task < STRIP_QUADS;
        if (find_result(column, SHRINK * row, piece, index) && busy) {
            if (NARROW) result_pairs[index] = (bits.xz & 0xFFFFu) | (bits.yw << 16);
            else result_quads[index] = bits;
        }
    }
    subgroup_shared_barrier();
}

void finish() {
#define ROW(r) if (r < ROWS / SHRINK) { write_strip(r, 0u); if (BLOCKS > 2u) write_strip(r, 1u); }
    if (MANUAL) { ROW(0u) ROW(1u) ROW(2u) ROW(3u) ROW(4u) ROW(5u) ROW(6u) ROW(7u) return; }
    make_words();
    [[unroll]] for (uint row = 0u; row < ROWS / SHRINK; row++)
        [[unroll]] for (uint j = 0u; j < PAIRS; j++) write_strip(row, j);
}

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

Weights weights[3][3][BLOCKS];
void load_weights(uint source, uint chunk, uint dx) {
    [[unroll]] for (uint dy = 0u; dy < taps_of(source); dy++)
        [[unroll]] for (uint j = 0u; j < BLOCKS; j++) {
            uint tap = tap_index(source, dx, dy);
            uint far = args.weights_at[source] + (chunk * args.blocks + first_block() + j) * (block_quads(source) & ~31u) + tap * 32u;
            Weights w;
            if (WEIGHTS == 2u)
                coopMatLoad(w, quads, stage + (team_block() + j) * block_quads(source) + tap * PIECES,
                            block_quads(source) / BLOCK, BY_COLUMNS);
            else if (WEIGHTS == 0u) coopMatLoad(w, weights_quads, far, 2u, BY_COLUMNS);
            else {
                uvec4 bits = weights_quads[far + gl_SubgroupInvocationID];
                [[unroll]] for (uint i = 0u; i < 8u; i++) w[i] = unpackFloat2x16(bits[i / 2u])[i % 2u];
            }
            weights[dx][dy][j] = w;
        }
}
void before_step(uint source, uint chunk) {
    if (WEIGHTS != 2u) load_weights(source, chunk, 0u);
    if (WEIGHTS != 2u) load_weights(source, chunk, 1u);
}

void multiply(uint source, uint chunk, uint dx) {
    uint spread = spread_of(source), taps = taps_of(source), first = pixels_at(source, dx);
    if (WEIGHTS == 2u) load_weights(source, chunk, dx);
    [[unroll]] for (uint line = 0u; line < spread * (ROWS - 1u) + taps; line++) {
        Pixels pixels;
        coopMatLoad(pixels, quads, first + line * PIECES, column_pitch(source), BY_ROWS);
        [[unroll]] for (uint dy = 0u; dy < taps; dy++) {
            uint row = (line - dy) / spread;
            if (line >= dy && (line - dy) % spread == 0u && row < ROWS)
                [[unroll]] for (uint j = 0u; j < BLOCKS; j++)
                    sums[row][j] = coopMatMulAdd(pixels, weights[dx][dy][j], sums[row][j]);
        }
    }
    if (WEIGHTS != 2u && dx + 2u < taps) load_weights(source, chunk, dx + 2u);
}

// ---- Writing the result ----

// The rounded results of blocks j and j + 1, as the bits of f32 sums. POOL takes in the next row.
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

const uint SHRINK = POOL ? 2u : 1u;
const uint STRIP_PITCH = BLOCK / 4u + 2u, PIXEL_QUADS = NARROW ? 1u : BLOCK / 4u;
const uint STRIP_QUADS = WIDTH / SHRINK * PIXEL_QUADS;
const uint STRIP_TURNS = (STRIP_QUADS + LANES - 1u) / LANES;

// A row passes through shared memory, where it is known which pixel is which.
void write_strip(uint row, uint j) {
    uint strip = SHARED_QUADS - (team_index() + 1u) * WIDTH * STRIP_PITCH;
    coopMatStore(words_of(row, j), quads, strip, STRIP_PITCH, BY_ROWS);
    subgroup_shared_barrier();
    [[unroll]] for (uint turn = 0u; turn < STRIP_TURNS; turn++) {
        uint wanted = turn * LANES + gl_SubgroupInvocationID, index = wanted % STRIP_QUADS;
        uint column = index / PIXEL_QUADS * SHRINK, quad = index % PIXEL_QUADS;
        if (STORE == 1u && !NARROW) column = index / 2u % (WIDTH / SHRINK) * SHRINK, quad = index % 2u + index / (2u * WIDTH / SHRINK) * 2u;
        uvec4 bits = quads[strip + column * STRIP_PITCH + quad];
        if (POOL) bits = larger_halves(bits, quads[strip + (column + 1u) * STRIP_PITCH + quad]);
        uvec2 at = tile_corner() + team_corner() + SPREAD * uvec2(column, row);
        uint pixel = at.y / SHRINK * (args.size.x / SHRINK) + at.x / SHRINK;
        uint eighth = (first_block() + j) * (BLOCK / 8u) + quad;
        if (at.x < args.size.x && at.y < args.size.y && 8u * eighth < args.out_channels && (STRIP_QUADS % LANES == 0u || wanted < STRIP_QUADS)) {
            if (NARROW) result_pairs[pixel] = (bits.xz & 0xFFFFu) | (bits.yw << 16);
            else result_quads[pixel * args.out_pixel_pitch + eighth / 2u * args.out_plane_pitch + eighth % 2u] = bits;
        }
    }
    subgroup_shared_barrier();
}

void finish() {
    uvec2 corner = tile_corner() + team_corner();
    if (STORE == 2u && !POOL && !NARROW && all(lessThan(corner + SPREAD * uvec2(WIDTH - 1u, ROWS - 1u), args.size)) && (first_block() + BLOCKS) * BLOCK <= args.out_channels) {
        [[unroll]] for (uint row = 0u; row < ROWS; row++)
            [[unroll]] for (uint j = 0u; j < BLOCKS / 2u; j++)
                coopMatStore(words_of(row, 2u * j), result_quads, ((corner.y + SPREAD * row) * args.size.x + corner.x) * args.out_pixel_pitch + (first_block() + 2u * j) * (BLOCK / 8u), SPREAD * args.out_pixel_pitch, BY_ROWS);
        return;
    }
#define ROW(r) if (r < ROWS / SHRINK) { write_strip(SHRINK * r, 0u); if (BLOCKS > 2u) write_strip(SHRINK * r, 2u); }
    if (!LOOPED) { ROW(0u) ROW(1u) ROW(2u) ROW(3u) ROW(4u) ROW(5u) ROW(6u) ROW(7u) return; }
    [[unroll]] for (uint row = 0u; row < ROWS / SHRINK; row++)
        [[unroll]] for (uint j = 0u; j < (BLOCKS + 1u) / 2u; j++) write_strip(SHRINK * row, 2u * j);
}

// NG_OP_MATMUL on KHR cooperative matrices, for A and B of one 16-bit type.
//
// A workgroup owns a TILE_M x TILE_N tile of the result, and a subgroup OWN_M x OWN_N of it. Shared
// memory holds the operands as they are stored, with 16 bytes after each row against bank
// conflicts. At the end it takes the sums, a strip of MATRIX_M rows at a time, because only there
// is it known which element is where, and whole rows can then be written together.
//
// variant: matmul_matrix_f16 ELEMENT=float16_t
// variant: matmul_matrix_bf16 ELEMENT=bfloat16_t BFLOAT
#version 450
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#ifdef BFLOAT
#extension GL_EXT_bfloat16 : require
#endif
#include "common.glsl"
#include "matmul.glsl"
#include "matmul_tile.glsl"

const uint PIECE = 8u;
#include "matmul_steps.glsl"
#include "matmul_norm.glsl"

layout(constant_id = 19) const uint OWN_M = 32u;
layout(constant_id = 20) const uint OWN_N = 32u;
layout(constant_id = 21) const uint SHARED_QUADS = 1024u;
layout(constant_id = 22) const uint MATRIX_M = 16u;
layout(constant_id = 23) const uint MATRIX_N = 16u;
layout(constant_id = 24) const uint MATRIX_K = 16u;
const uint DOWN = OWN_M / MATRIX_M, ACROSS = OWN_N / MATRIX_N; // matrices of a subgroup
const uint LANES = THREADS / (TILE_M / OWN_M * (TILE_N / OWN_N));

#define MatrixA coopmat<ELEMENT, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<ELEMENT, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

shared uvec4 quads[SHARED_QUADS];
Sums sums[DOWN][ACROSS];

uvec2 own_corner() {
    const uint across = TILE_N / OWN_N;
    return uvec2(gl_SubgroupID / across * OWN_M, gl_SubgroupID % across * OWN_N);
}

uint pitch_of(uint side) { return stored_columns(side) / PIECE + 1u; }

// How far a stored row and column are from the start of their side.
uint quads_to(uint side, uvec2 stored) { return stored.x * pitch_of(side) + stored.y / PIECE; }
uint start_of(uint side) { return side == A ? 0u : stored_rows(A) * pitch_of(A); }

void stash_piece(uint side, uvec2 at, uvec4 bits) {
    quads[start_of(side) + quads_to(side, at)] = bits;
}

// Where this subgroup's matrix starts that is `outer` along m or n.
uint matrix_at(uint side, uint outer, uint k) {
    uvec2 own = uvec2(own_corner()[side], 0u), at = uvec2(outer, k);
    return start_of(side) + quads_to(side, along_k(side) ? own : own.yx) +
           quads_to(side, along_k(side) ? at : at.yx);
}

void multiply_slice(uint k) {
    MatrixB b[ACROSS];
    [[unroll]] for (uint j = 0u; j < ACROSS; j++) {
        uint at = matrix_at(B, j * MATRIX_N, k);
        if (B_ALONG_K) coopMatLoad(b[j], quads, at, pitch_of(B), BY_COLUMNS);
        else coopMatLoad(b[j], quads, at, pitch_of(B), BY_ROWS);
    }
    [[unroll]] for (uint i = 0u; i < DOWN; i++) {
        MatrixA a;
        uint at = matrix_at(A, i * MATRIX_M, k);
        if (A_ALONG_K) coopMatLoad(a, quads, at, pitch_of(A), BY_ROWS);
        else coopMatLoad(a, quads, at, pitch_of(A), BY_COLUMNS);
        [[unroll]] for (uint j = 0u; j < ACROSS; j++)
            sums[i][j] = coopMatMulAdd(a, b[j], sums[i][j]);
    }
}

void multiply() {
    [[unroll]] for (uint k = 0u; k < TILE_K; k += MATRIX_K) multiply_slice(k);
}

// An invocation finishes one quad of a strip on each turn, always in the same columns.
const uint STRIP_WIDTH = OWN_N / 4u, STRIP_PITCH = STRIP_WIDTH + 2u; // in quads
const uint TURNS = MATRIX_M * STRIP_WIDTH / LANES;

uint strip_start() { return gl_SubgroupID * MATRIX_M * STRIP_PITCH; }

// Its row and quad.
uvec2 strip_place(uint turn) {
    uint lane = gl_SubgroupInvocationID;
    return uvec2(turn * (LANES / STRIP_WIDTH) + lane / STRIP_WIDTH, lane % STRIP_WIDTH);
}

uvec2 result_place(uint strip, uint turn) {
    return tile.corner + own_corner() + uvec2(strip * MATRIX_M, 0u) +
           strip_place(turn) * uvec2(1u, 4u);
}

void subgroup_shared_barrier() {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}

Addends coming[TURNS]; // of the next strip

void load_strip(uint strip) {
    [[unroll]] for (uint turn = 0u; turn < TURNS; turn++)
        coming[turn] = load_addends(tile.plane, result_place(strip, turn));
}

void finish_strip(uint strip, float factor, vec4 bias) {
    // Registers cannot be indexed at run time.
    [[unroll]] for (uint i = 0u; i < DOWN; i++) {
        if (i != strip) continue;
        [[unroll]] for (uint j = 0u; j < ACROSS; j++)
            coopMatStore(sums[i][j], quads, strip_start() + j * MATRIX_N / 4u, STRIP_PITCH,
                         BY_ROWS);
    }
    subgroup_shared_barrier();
    vec4 products[TURNS];
    Addends addends[TURNS];
    [[unroll]] for (uint turn = 0u; turn < TURNS; turn++) {
        uvec2 at = strip_place(turn);
        products[turn] = uintBitsToFloat(quads[strip_start() + at.x * STRIP_PITCH + at.y]);
        addends[turn] = coming[turn];
    }
    if (DOWN > 1u) load_strip(min(strip + 1u, DOWN - 1u));
    subgroup_shared_barrier();
    [[unroll]] for (uint turn = 0u; turn < TURNS; turn++)
        finish(tile.plane, result_place(strip, turn), factor * products[turn], bias, addends[turn]);
}

void main() {
    if (!find_tile()) return;
    float factor = product_factor();
    [[unroll]] for (uint i = 0u; i < DOWN; i++)
        [[unroll]] for (uint j = 0u; j < ACROSS; j++) sums[i][j] = Sums(0.0);
    fetch_first_step();
    if (NORM != NO_NORM) norm_fetched_rows();
    multiply_steps(true);
    // The last step hides the wait for the epilogue's first loads.
    vec4 bias = load_bias(result_place(0u, 0u).y);
    load_strip(0u);
    multiply();
    barrier();

    // A true loop: between other kernels, fetching four copies of its code takes several
    // microseconds. Its count is the same for all subgroups, which lavapipe's barriers need.
    uint strips = min(ceil_div(args.size.x - tile.corner.x, MATRIX_M), DOWN);
    [[dont_unroll]] for (uint strip = 0u; strip < strips; strip++)
        finish_strip(strip, factor, bias);
}

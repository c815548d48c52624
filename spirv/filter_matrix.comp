// The product of filter_product.glsl on KHR cooperative matrices, for a 16-bit type and channels
// that come in eights.
//
// A subgroup owns OWN_M x OWN_N of the tile. Shared memory holds the pieces in the order that they
// have in memory, with 16 bytes after each row against bank conflicts. At the end it takes the sums
// a strip of MATRIX_M rows at a time, as only there is it known which element is where.
//
// variant: filter_matrix_f16 ELEMENT=float16_t
// variant: filter_matrix_bf16 ELEMENT=bfloat16_t BFLOAT
#version 450
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#ifdef BFLOAT
#extension GL_EXT_bfloat16 : require
#endif
#include "filter.glsl"

const int TILE_K = 32, A_PIECE = 8, B_PIECE = 8;
#include "filter_product.glsl"

layout(constant_id = 10) const int SHARED_QUADS = 1024;
layout(constant_id = 11) const int MATRIX_M = 16;
layout(constant_id = 12) const int MATRIX_N = 16;
layout(constant_id = 13) const int MATRIX_K = 16;
const int DOWN = OWN_M / MATRIX_M, ACROSS = OWN_N / MATRIX_N; // matrices of a subgroup
const int LANES = INVOCATIONS / (TILE_M / OWN_M * (TILE_N / OWN_N));
const int A_PITCH = (GRADIENT ? TILE_M : TILE_K) / 8 + 1, B_PITCH = TILE_N / 8 + 1;
const int STRIP_WIDTH = OWN_N / 4, STRIP_PITCH = STRIP_WIDTH + 2;

#define MatrixA coopmat<ELEMENT, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<ELEMENT, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

shared uvec4 quads[SHARED_QUADS];
Sums sums[DOWN][ACROSS];

int a_quad(ivec2 at) { return GRADIENT ? at.x * A_PITCH + at.y / 8 : at.y * A_PITCH + at.x / 8; }
int b_quad(ivec2 at) { return (GRADIENT ? TILE_K : TILE_M) * A_PITCH + at.x * B_PITCH + at.y / 8; }

uvec4 load_a(int index) { return x_quads[uint(index) / 8u]; }
uvec4 load_b(int row, int column) { return b_quads[uint(row + column) / 8u]; }
void stash_a(ivec2 at, uvec4 piece) { quads[a_quad(at)] = piece; }
void stash_b(ivec2 at, uvec4 piece) { quads[b_quad(at)] = piece; }
float stashed_b(ivec2 at) {
    return unpack2(TYPE, quads[b_quad(at)][at.y / 2 % 4] >> at.y % 2 * 16).x;
}

ivec2 own_corner() {
    const uint across = TILE_N / OWN_N;
    return ivec2(gl_SubgroupID / across * OWN_M, gl_SubgroupID % across * OWN_N);
}

void multiply_step() {
    [[unroll]] for (int k = 0; k < TILE_K; k += MATRIX_K) {
        MatrixB right[ACROSS];
        [[unroll]] for (int j = 0; j < ACROSS; j++)
            coopMatLoad(right[j], quads, b_quad(ivec2(k, own_corner().y + j * MATRIX_N)), B_PITCH,
                        BY_ROWS);
        [[unroll]] for (int i = 0; i < DOWN; i++) {
            MatrixA left;
            int at = a_quad(ivec2(k, own_corner().x + i * MATRIX_M));
            if (GRADIENT) coopMatLoad(left, quads, at, A_PITCH, BY_COLUMNS);
            else coopMatLoad(left, quads, at, A_PITCH, BY_ROWS);
            [[unroll]] for (int j = 0; j < ACROSS; j++)
                sums[i][j] = coopMatMulAdd(left, right[j], sums[i][j]);
        }
    }
}

void main() {
    if (!find_tile()) return;
    [[unroll]] for (int i = 0; i < DOWN; i++)
        [[unroll]] for (int j = 0; j < ACROSS; j++) sums[i][j] = Sums(0.0);
    multiply_steps();

    // An invocation stores one chunk of a strip on each turn, always in the same columns.
    uint strip = gl_SubgroupID * MATRIX_M * STRIP_PITCH;
    uint chunk = gl_SubgroupInvocationID % STRIP_WIDTH;
    uint first = gl_SubgroupInvocationID / STRIP_WIDTH;
    int n = own_corner().y + 4 * int(chunk);
    vec4 bias = bias_at(n);
    [[unroll]] for (int i = 0; i < DOWN; i++) {
        [[unroll]] for (int j = 0; j < ACROSS; j++)
            coopMatStore(sums[i][j], quads, strip + j * MATRIX_N / 4, STRIP_PITCH, BY_ROWS);
        barrier();
        [[unroll]] for (int turn = 0; turn < MATRIX_M * STRIP_WIDTH / LANES; turn++) {
            int row = int(first) + turn * (LANES / STRIP_WIDTH);
            store_chunk(own_corner().x + i * MATRIX_M + row, n,
                        uintBitsToFloat(quads[strip + row * STRIP_PITCH + chunk]) + bias);
        }
        barrier();
    }
}

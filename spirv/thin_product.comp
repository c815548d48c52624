// A layer on a few dozen rows, with the norm before it: out = act(norm(x) W^T + bias) + residual,
// on KHR cooperative matrices. csrc/vk/fuse_thin_products.c says when.
//
// Such a product is mostly a wait for memory, so a workgroup asks for DEPTH steps of k at once. It
// owns MATRIX_M rows and ACROSS matrices of columns. A subgroup brings whole rows, an octet for
// each lane and step, and so can norm them alone. It multiplies its own share of each step, and the
// subgroups' sums are added at the end.
//
// variant: thin_product_f16 ELEMENT=float16_t TYPE=NG_F16
// variant: thin_product_bf16 ELEMENT=bfloat16_t TYPE=NG_BF16 BFLOAT
#version 450
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#ifdef BFLOAT
#extension GL_EXT_bfloat16 : require
#endif
#include "common.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint MATRIX_M = 16;
layout(constant_id = 2) const uint MATRIX_N = 16;
layout(constant_id = 3) const uint MATRIX_K = 16;
layout(constant_id = 4) const uint ACROSS = 1;
layout(constant_id = 5) const uint DEPTH = 1;
layout(constant_id = 6) const bool ONE_ROUND = true; // DEPTH steps cover k
layout(constant_id = 7) const uint SHARED_QUADS = 1024;
layout(constant_id = 8) const uint ACTIVATION = NG_ACT_NONE;
layout(constant_id = 9) const uint OUT_TYPE = NG_F32;
layout(constant_id = 10) const bool HAS_BIAS = false;
layout(constant_id = 11) const bool HAS_RESIDUAL = false; // in f32
layout(constant_id = 12) const bool NORMALIZE = false;    // x is f32, and there is one round
layout(constant_id = 13) const bool CENTER = false;
layout(constant_id = 14) const bool HAS_GAIN = false;
layout(constant_id = 15) const bool HAS_SHIFT = false;

layout(push_constant, std430) uniform Arguments {
    uint m, n, k;
    float epsilon;
} args;

EARLY_INPUT(0, x, NG_F32)
EARLY_INPUT(1, w, TYPE)
EARLY_INPUT(2, gain, NG_F32)
EARLY_INPUT(3, shift, NG_F32)
EARLY_INPUT(4, bias, NG_F32)
EARLY_INPUT(5, residual, NG_F32)
OUTPUT(6, result, OUT_TYPE)

const uint THREADS = gl_WorkGroupSize.x, SUBGROUPS = 8, LANES = THREADS / SUBGROUPS;
const uint COLUMNS = ACROSS * MATRIX_N;
const uint X_ROWS = MATRIX_M / SUBGROUPS, W_ROWS = COLUMNS / SUBGROUPS; // that a subgroup brings

#define MatrixA coopmat<ELEMENT, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define MatrixB coopmat<ELEMENT, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>

// A step's rows of x and then of W, padded against bank conflicts. At the end, all sums.
const uint PITCH = LANES + 1;
shared uvec4 quads[SHARED_QUADS];

Sums sums[ACROSS];
uvec4 x_bits[DEPTH][X_ROWS], w_bits[DEPTH][W_ROWS];

uint first_row() { return gl_WorkGroupID.x * MATRIX_M; }
uint first_column() { return gl_WorkGroupID.y * COLUMNS; }
uint own_row(uint i) { return i * SUBGROUPS + gl_SubgroupID; }

// What lies past an end repeats the last, so that no load waits behind a branch.
bool exists(uint step) { return step * LANES + gl_SubgroupInvocationID < args.k / 8; }
uint octet(uint row, uint step) {
    return row * (args.k / 8) + min(step * LANES + gl_SubgroupInvocationID, args.k / 8 - 1);
}
uint x_octet(uint i, uint step) { return octet(min(first_row() + own_row(i), args.m - 1), step); }

void fetch(uint slot, uint step) {
    [[unroll]] for (uint i = 0; i < W_ROWS; i++)
        w_bits[slot][i] = w_quads[octet(min(first_column() + own_row(i), args.n - 1), step)];
    [[unroll]] for (uint i = 0; i < X_ROWS; i++)
        if (!NORMALIZE) x_bits[slot][i] = x_quads[x_octet(i, step)];
}

// For the norm, by half of an octet.
vec4 xs[X_ROWS][2 * DEPTH], gains[2 * DEPTH], shifts[2 * DEPTH];

void fetch_for_norm() {
    [[unroll]] for (uint h = 0; h < 2 * DEPTH; h++) {
        [[unroll]] for (uint i = 0; i < X_ROWS; i++)
            xs[i][h] = x_load4(8 * x_octet(i, h / 2) + h % 2 * 4);
        gains[h] = HAS_GAIN ? gain_load4(8 * octet(0, h / 2) + h % 2 * 4) : vec4(1.0);
        shifts[h] = HAS_SHIFT ? shift_load4(8 * octet(0, h / 2) + h % 2 * 4) : vec4(0.0);
    }
}

void norm_row(uint i) {
    float total = 0.0, squares = 0.0;
    [[unroll]] for (uint h = 0; h < 2 * DEPTH; h++) total += exists(h / 2) ? sum_of(xs[i][h]) : 0.0;
    float mean = CENTER ? subgroupAdd(total) / args.k : 0.0;
    [[unroll]] for (uint h = 0; h < 2 * DEPTH; h++) {
        xs[i][h] -= mean;
        squares += exists(h / 2) ? dot(xs[i][h], xs[i][h]) : 0.0;
    }
    float factor = inversesqrt(subgroupAdd(squares) / args.k + args.epsilon);
    [[unroll]] for (uint h = 0; h < 2 * DEPTH; h += 2)
        x_bits[h / 2][i] = uvec4(pack4(TYPE, xs[i][h] * factor * gains[h] + shifts[h]),
                                 pack4(TYPE, xs[i][h + 1] * factor * gains[h + 1] + shifts[h + 1]));
}

void stash(uint slot, uint step) {
    uint lane = gl_SubgroupInvocationID;
    [[unroll]] for (uint i = 0; i < X_ROWS; i++)
        quads[own_row(i) * PITCH + lane] = exists(step) ? x_bits[slot][i] : uvec4(0);
    [[unroll]] for (uint i = 0; i < W_ROWS; i++)
        quads[(MATRIX_M + own_row(i)) * PITCH + lane] = w_bits[slot][i];
}

void multiply() {
    [[unroll]] for (uint k = 0; k < LANES; k += MATRIX_K) {
        uint at = gl_SubgroupID * (LANES / 8) + k / 8;
        MatrixA a;
        coopMatLoad(a, quads, at, PITCH, gl_CooperativeMatrixLayoutRowMajor);
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            MatrixB b;
            coopMatLoad(b, quads, at + (MATRIX_M + j * MATRIX_N) * PITCH, PITCH,
                        gl_CooperativeMatrixLayoutColumnMajor);
            sums[j] = coopMatMulAdd(a, b, sums[j]);
        }
    }
}

void take_round(uint first_step) {
    [[unroll]] for (uint slot = 0; slot < DEPTH; slot++) {
        stash(slot, first_step + slot);
        if (!ONE_ROUND && (first_step + slot + DEPTH) * LANES < args.k / 8)
            fetch(slot, first_step + slot + DEPTH);
        barrier();
        multiply();
        barrier();
    }
}

void main() {
    if (NORMALIZE) fetch_for_norm();
    [[unroll]] for (uint slot = 0; slot < DEPTH; slot++) fetch(slot, slot);

    // An invocation finishes four neighbours of a row.
    const uint ROW_QUADS = COLUMNS / 4, TILE_QUADS = MATRIX_M * ROW_QUADS;
    uint quad = gl_SubgroupID * LANES + gl_SubgroupInvocationID;
    uint row = first_row() + quad / ROW_QUADS, column = first_column() + quad % ROW_QUADS * 4;
    uint index = min(row, args.m - 1) * args.n + min(column, args.n - 4);
    vec4 u = HAS_BIAS ? bias_load4(min(column, args.n - 4)) : vec4(0.0);
    vec4 residual = HAS_RESIDUAL ? residual_load4(index) : vec4(0.0);

    if (NORMALIZE) [[unroll]] for (uint i = 0; i < X_ROWS; i++) norm_row(i);
    [[unroll]] for (uint j = 0; j < ACROSS; j++) sums[j] = Sums(0.0);
    uint step = 0;
    do {
        take_round(step);
        step += DEPTH;
    } while (!ONE_ROUND && step * LANES < args.k / 8);

    [[unroll]] for (uint j = 0; j < ACROSS; j++)
        coopMatStore(sums[j], quads, gl_SubgroupID * TILE_QUADS + j * MATRIX_N / 4, ROW_QUADS,
                     gl_CooperativeMatrixLayoutRowMajor);
    barrier();
    if (quad >= TILE_QUADS || row >= args.m || column >= args.n) return;
    [[unroll]] for (uint i = 0; i < SUBGROUPS; i++)
        u += uintBitsToFloat(quads[i * TILE_QUADS + quad]);
    result_store4(index, activate(ACTIVATION, u) + residual);
}

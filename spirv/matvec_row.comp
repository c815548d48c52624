#version 450
// NG_OP_MATVEC with 16-bit weights, one row of x at a time. A workgroup norms row z once, into
// shared memory, while its weights are on their way. Then each subgroup owns COLUMNS columns of the
// result, with its lanes taking octets of k in turns.
//
// With PARTS, x comes as [row, part, WIDTH] and is their sum, which is also written to `whole`.
//
// variant: matvec_row HALF
#include "common.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint W_TYPE = NG_F16;
layout(constant_id = 2) const uint LANES = 32;
layout(constant_id = 3) const uint COLUMNS = 1;
layout(constant_id = 4) const uint WIDTH = 256;
layout(constant_id = 5) const uint ACTIVATION = NG_ACT_NONE;
layout(constant_id = 6) const bool GATED = false;
layout(constant_id = 7) const bool NORMALIZE = false;
layout(constant_id = 8) const bool CENTER = false;
layout(constant_id = 9) const bool HAS_GAIN = false;
layout(constant_id = 10) const bool HAS_SHIFT = false;
layout(constant_id = 11) const bool HAS_BIAS = false;
layout(constant_id = 12) const bool HAS_RESIDUAL = false;
layout(constant_id = 13) const uint PARTS = 0;

layout(push_constant, std430) uniform Arguments {
    uint m, n, k;
    float epsilon;
} args;

EARLY_INPUT(0, x, NG_F32)
EARLY_INPUT(1, w, W_TYPE)
OUTPUT(2, whole, NG_F32)
EARLY_INPUT(3, gain, NG_F32)
EARLY_INPUT(4, shift, NG_F32)
EARLY_INPUT(5, bias, NG_F32)
EARLY_INPUT(6, residual, NG_F32)
OUTPUT(7, result, NG_F32)

const uint THREADS = gl_WorkGroupSize.x, SUBGROUPS = THREADS / LANES;
const uint W_ROWS = GATED ? 2 * COLUMNS : COLUMNS;
const uint OCTETS = WIDTH / 8, TURNS = (OCTETS + LANES - 1) / LANES;
const uint CHUNKS = WIDTH / 4, OWN_CHUNKS = (CHUNKS + THREADS - 1) / THREADS;
const uint TERMS = PARTS > 0 ? PARTS : 1;

shared vec4 inputs[2][OCTETS]; // by half of an octet, against bank conflicts
shared float partials[2][SUBGROUPS];

vec4 terms[OWN_CHUNKS][TERMS], gains[OWN_CHUNKS], shifts[OWN_CHUNKS];
uvec4 w_bits[TURNS][W_ROWS];

// What lies past an end repeats the last, so that no load waits behind a branch.
uint thread() { return gl_SubgroupID * LANES + gl_SubgroupInvocationID; }
bool has_chunk(uint i) { return i * THREADS + thread() < CHUNKS; }
uint own_chunk(uint i) { return min(i * THREADS + thread(), CHUNKS - 1); }
uint own_octet(uint turn) { return min(turn * LANES + gl_SubgroupInvocationID, OCTETS - 1); }
uint first_column() { return (gl_WorkGroupID.x * SUBGROUPS + gl_SubgroupID) * COLUMNS; }
uint w_row(uint j) { return min(first_column() + j % COLUMNS, args.n - 1) + j / COLUMNS * args.n; }

void fetch() {
    [[unroll]] for (uint i = 0; i < OWN_CHUNKS; i++) {
        [[unroll]] for (uint t = 0; t < TERMS; t++)
            terms[i][t] = x_load4((gl_WorkGroupID.z * TERMS + t) * WIDTH + 4 * own_chunk(i));
        gains[i] = HAS_GAIN ? gain_load4(4 * own_chunk(i)) : vec4(1.0);
        shifts[i] = HAS_SHIFT ? shift_load4(4 * own_chunk(i)) : vec4(0.0);
    }
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++)
        [[unroll]] for (uint j = 0; j < W_ROWS; j++)
            w_bits[turn][j] = w_quads[w_row(j) * OCTETS + own_octet(turn)];
}

// Each of a kernel's calls has its own `line` of shared memory.
float row_mean(uint line, float sum) {
    sum = subgroupAdd(sum);
    if (subgroupElect()) partials[line][gl_SubgroupID] = sum;
    barrier();
    sum = 0.0;
    [[unroll]] for (uint i = 0; i < SUBGROUPS; i++) sum += partials[line][i];
    return sum / WIDTH;
}

void stage_inputs() {
    vec4 x[OWN_CHUNKS];
    float total = 0.0, squares = 0.0;
    [[unroll]] for (uint i = 0; i < OWN_CHUNKS; i++) {
        x[i] = terms[i][0];
        [[unroll]] for (uint t = 1; t < TERMS; t++) x[i] += terms[i][t];
        if (has_chunk(i)) total += sum_of(x[i]);
        if (PARTS > 0 && has_chunk(i) && gl_WorkGroupID.x == 0)
            whole_store4(gl_WorkGroupID.z * WIDTH + 4 * own_chunk(i), x[i]);
    }
    float mean = CENTER ? row_mean(0, total) : 0.0;
    [[unroll]] for (uint i = 0; i < OWN_CHUNKS; i++) {
        x[i] -= mean;
        if (has_chunk(i)) squares += dot(x[i], x[i]);
    }
    float factor = NORMALIZE ? inversesqrt(row_mean(1, squares) + args.epsilon) : 1.0;
    [[unroll]] for (uint i = 0; i < OWN_CHUNKS; i++)
        if (has_chunk(i))
            inputs[own_chunk(i) % 2][own_chunk(i) / 2] = x[i] * factor * gains[i] + shifts[i];
    barrier();
}

void main() {
    fetch();
    uint lane = gl_SubgroupInvocationID, own = lane % COLUMNS;
    uint index = gl_WorkGroupID.z * args.n + w_row(own);
    float u = HAS_BIAS ? bias_load(w_row(own)) : 0.0;
    float gated = HAS_BIAS && GATED ? bias_load(w_row(own + COLUMNS)) : 0.0;
    float residual = HAS_RESIDUAL ? residual_load(index) : 0.0;
    stage_inputs();

    float sums[W_ROWS];
    [[unroll]] for (uint j = 0; j < W_ROWS; j++) sums[j] = 0.0;
    [[unroll]] for (uint turn = 0; turn < TURNS; turn++) {
        vec4 low = inputs[0][own_octet(turn)], high = inputs[1][own_octet(turn)];
        if (OCTETS % LANES != 0 && turn * LANES + lane >= OCTETS) low = high = vec4(0.0);
        [[unroll]] for (uint j = 0; j < W_ROWS; j++)
            sums[j] += dot(unpack4(W_TYPE, w_bits[turn][j].xy), low) +
                       dot(unpack4(W_TYPE, w_bits[turn][j].zw), high);
    }
    [[unroll]] for (uint j = 0; j < W_ROWS; j++) {
        float sum = subgroupAdd(sums[j]);
        if (j == own) u += sum;
        if (j == own + COLUMNS) gated += sum;
    }
    if (lane < COLUMNS && first_column() + lane < args.n)
        result_store(index, activate(ACTIVATION, u) * (GATED ? gated : 1.0) + residual);
}

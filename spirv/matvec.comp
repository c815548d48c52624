// NG_OP_MATVEC. A workgroup owns COLUMNS columns of the result, in all its rows. Its invocations
// share out k, four elements at a time, and add up their sums through shared memory.
//
// These products are so short that waiting for memory is most of their time. So nothing waits for
// the norm: it is applied to the sums afterwards, and all loads can start at once. With c = x -
// pivot and d = mean(c) (both 0 unless CENTER),
//   norm(x) . w = ((c gain) . w - d (gain . w)) / sqrt(mean(c^2) - d^2 + epsilon) + shift . w
// The pivot is a typical element of the row, which keeps those differences from cancelling.
//
// variant: matvec
// variant: matvec_half HALF
#version 450
#include "common.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint W_TYPE = NG_F32;
layout(constant_id = 2) const uint ROWS = 1u; // at least m
layout(constant_id = 3) const uint COLUMNS = 1u;
layout(constant_id = 4) const uint AT_ONCE = 1u; // loads in flight for each row of W
layout(constant_id = 5) const uint ACTIVATION = NG_ACT_NONE;
layout(constant_id = 6) const bool GATED = false;
layout(constant_id = 7) const bool NORMALIZE = false;
layout(constant_id = 8) const bool CENTER = false;
layout(constant_id = 9) const bool HAS_GAIN = false;
layout(constant_id = 10) const bool HAS_SHIFT = false;
layout(constant_id = 11) const bool HAS_BIAS = false;
layout(constant_id = 12) const bool HAS_RESIDUAL = false;
layout(constant_id = 13) const bool ALIGNED = true; // k is a multiple of 4
layout(constant_id = 14) const bool ONE_ROUND = true; // AT_ONCE turns cover k

layout(push_constant, std430) uniform Arguments {
    uint m, n, k;
    float epsilon;
} args;

EARLY_INPUT(0, x, NG_F32)
EARLY_INPUT(1, w, W_TYPE)
EARLY_INPUT(2, scales, NG_F32)
EARLY_INPUT(3, gain, NG_F32)
EARLY_INPUT(4, shift, NG_F32)
EARLY_INPUT(5, bias, NG_F32)
EARLY_INPUT(6, residual, NG_F32)
OUTPUT(7, result, NG_F32)

const uint THREADS = gl_WorkGroupSize.x;
const uint W_ROWS = GATED ? 2u * COLUMNS : COLUMNS;

// The sums, in one list: (c gain) . w for each pair of rows, then the terms of the norm.
const uint SQUARES = ROWS * W_ROWS;                   // of c, by row of x
const uint TOTALS = SQUARES + (NORMALIZE ? ROWS : 0u); // of c, by row of x
const uint GAINS = TOTALS + (CENTER ? ROWS : 0u);      // gain . w, by row of W
const uint SHIFTS = GAINS + (CENTER ? W_ROWS : 0u);    // shift . w, by row of W
const uint SUMS = SHIFTS + (HAS_SHIFT ? W_ROWS : 0u);
float sums[SUMS];

const uint PITCH = THREADS + 4u;
shared float partials[SUMS * PITCH];

// Elements i to i + 3 of the row that starts at `first`. Those beyond k repeat earlier ones.
#define LOAD_FOUR(id, first, i)                                                                    \
    (ALIGNED ? id##_load4((first) + (i))                                                           \
             : vec4(id##_load((first) + (i)), id##_load((first) + min((i) + 1u, args.k - 1u)),     \
                    id##_load((first) + min((i) + 2u, args.k - 1u)),                               \
                    id##_load((first) + min((i) + 3u, args.k - 1u))))

uint first_column() { return (gl_WorkGroupID.y * NG_GRID_FOLD + gl_WorkGroupID.x) * COLUMNS; }
uint w_row(uint j) { return min(first_column() + j % COLUMNS, args.n - 1u) + j / COLUMNS * args.n; }
uint x_start(uint row) { return min(row, args.m - 1u) * args.k; }

// What an invocation has read on each turn: four elements of each row, with W as it is stored.
uvec4 w_bits[AT_ONCE][W_ROWS];
float w_scales[AT_ONCE][W_ROWS];
vec4 xs[AT_ONCE][ROWS], gains[AT_ONCE], shifts[AT_ONCE];
float pivots[ROWS];

uvec4 load_weights(uint first, uint i) {
    if (IS_8_BIT(W_TYPE)) return uvec4(w_words[(first + i) / 4u]);
    if (ALIGNED && IS_16_BIT(W_TYPE)) return w_pairs[(first + i) / 4u].xyxy;
    return floatBitsToUint(LOAD_FOUR(w, first, i));
}

vec4 weights_of(uvec4 bits, float scale) {
    if (IS_8_BIT(W_TYPE)) return unpack_i8(bits.x) * scale;
    return ALIGNED && IS_16_BIT(W_TYPE) ? unpack4(W_TYPE, bits.xy) : uintBitsToFloat(bits);
}

void load_turn(uint turn, uint wanted) {
    uint i = min(wanted, (args.k - 1u) & ~3u), groups = ceil_div(args.k, NG_QUANT_GROUP);
    [[unroll]] for (uint j = 0u; j < W_ROWS; j++) {
        w_bits[turn][j] = load_weights(w_row(j) * args.k, i);
        w_scales[turn][j] =
            IS_8_BIT(W_TYPE) ? scales_load(w_row(j) * groups + i / NG_QUANT_GROUP) : 1.0;
    }
    [[unroll]] for (uint row = 0u; row < ROWS; row++) xs[turn][row] = LOAD_FOUR(x, x_start(row), i);
    gains[turn] = HAS_GAIN ? LOAD_FOUR(gain, 0u, i) : vec4(1.0);
    shifts[turn] = HAS_SHIFT ? LOAD_FOUR(shift, 0u, i) : vec4(0.0);
}

// The median of three, so that one outlier cannot be it.
float pivot_of(uint row) {
    vec4 v = LOAD_FOUR(x, x_start(row), 0u);
    return max(min(v.x, v.y), min(max(v.x, v.y), v.z));
}

void add_dot(inout float sum, vec4 a, vec4 b) {
    sum = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

// Adds the terms of elements `first` to first + 3, as far as they exist.
void accumulate(uint turn, uint first) {
    vec4 exists = vec4(lessThan(first + (ALIGNED ? uvec4(0u) : uvec4(0, 1, 2, 3)), uvec4(args.k)));
    vec4 w[W_ROWS], gain = gains[turn] * exists;
    [[unroll]] for (uint j = 0u; j < W_ROWS; j++) {
        w[j] = weights_of(w_bits[turn][j], w_scales[turn][j]);
        if (CENTER) add_dot(sums[GAINS + j], gain, w[j]);
        if (HAS_SHIFT) add_dot(sums[SHIFTS + j], shifts[turn] * exists, w[j]);
    }
    [[unroll]] for (uint row = 0u; row < ROWS; row++) {
        vec4 c = CENTER ? xs[turn][row] - pivots[row] : xs[turn][row];
        if (CENTER) add_dot(sums[TOTALS + row], c, exists);
        if (NORMALIZE) add_dot(sums[SQUARES + row], c, c * exists);
        [[unroll]] for (uint j = 0u; j < W_ROWS; j++)
            add_dot(sums[row * W_ROWS + j], c * gain, w[j]);
    }
}

// Takes AT_ONCE turns, with all their loads started before the first is waited for.
void take_turns(uint first) {
    [[unroll]] for (uint turn = 0u; turn < AT_ONCE; turn++)
        load_turn(turn, first + 4u * THREADS * turn);
    [[unroll]] for (uint row = 0u; row < ROWS; row++) pivots[row] = CENTER ? pivot_of(row) : 0.0;
    // Only to keep the loads up here. With more rows they would take too many registers.
    if (ROWS <= 2u) barrier();
    [[unroll]] for (uint turn = 0u; turn < AT_ONCE; turn++)
        accumulate(turn, first + 4u * THREADS * turn);
}

// Leaves the workgroup's total of each sum at the start of its line of `partials`.
void add_up() {
    uint thread = gl_LocalInvocationID.x;
    [[unroll]] for (uint s = 0u; s < SUMS; s++) partials[s * PITCH + thread] = sums[s];
    barrier();
    for (uint s = thread; s < SUMS; s += THREADS) {
        vec4 sum = vec4(0.0);
        [[unroll]] for (uint t = 0u; t < THREADS; t += 4u) {
            uint at = s * PITCH + t;
            sum += vec4(partials[at], partials[at + 1u], partials[at + 2u], partials[at + 3u]);
        }
        partials[s * PITCH] = sum_of(sum);
    }
    barrier();
}

float total(uint s) { return partials[s * PITCH]; }

float product(uint row, uint j) {
    float u = total(row * W_ROWS + j);
    if (!NORMALIZE) return u;
    float variance = total(SQUARES + row) / float(args.k);
    if (CENTER) {
        float mean = total(TOTALS + row) / float(args.k);
        variance = relu(variance - mean * mean);
        u -= mean * total(GAINS + j);
    }
    u *= inversesqrt(variance + args.epsilon);
    return HAS_SHIFT ? u + total(SHIFTS + j) : u;
}

void main() {
    if (first_column() >= args.n) return;
    uint thread = gl_LocalInvocationID.x, row = thread / COLUMNS, j = thread % COLUMNS;
    uint index = min(row, args.m - 1u) * args.n + w_row(j);
    float bias = HAS_BIAS ? bias_load(w_row(j)) : 0.0;
    float gate_bias = HAS_BIAS && GATED ? bias_load(w_row(j + COLUMNS)) : 0.0;
    float residual = HAS_RESIDUAL ? residual_load(index) : 0.0;

    [[unroll]] for (uint s = 0u; s < SUMS; s++) sums[s] = 0.0;
    uint first = 0u;
    do {
        take_turns(first + 4u * thread);
        first += 4u * THREADS * AT_ONCE;
    } while (!ONE_ROUND && first < args.k);
    add_up();

    if (row >= args.m || first_column() + j >= args.n) return;
    float value = activate(ACTIVATION, product(row, j) + bias);
    if (GATED) value *= product(row, j + COLUMNS) + gate_bias;
    result_store(index, value + residual);
}

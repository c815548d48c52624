// NG_OP_FILTER and its gradient as a matrix product in fp32, whose first factor is gathered as it is
// loaded. That factor has a row for each window and a column for each term (a tap, then an input).
// The filter multiplies it by the packed weights, once for each phase if it is transposed. With
// GRADIENT, its transpose is multiplied by the grid, once for each part of the windows.
//
// A workgroup owns a TILE_M x TILE_N tile of one such product, and an invocation OWN_M x OWN_N of
// its sums, in 4 x 4 blocks. Shared memory holds a step of both factors as [k][m or n].
//
// variant: filter
// variant: filter_half HALF
#version 450
#include "filter.glsl"

// ALIGNED says that a group's inputs come in whole chunks.
layout(constant_id = 2) const uint TYPE = NG_F32;
layout(constant_id = 3) const bool GRADIENT = false;
layout(constant_id = 4) const bool COLUMNS_ALIGNED = true;
layout(constant_id = 5) const int TILE_M = 64;
layout(constant_id = 6) const int TILE_N = 64;
layout(constant_id = 7) const int OWN_M = 4;
layout(constant_id = 8) const int OWN_N = 4;
const uint OUT_TYPE = GRADIENT ? NG_F32 : TYPE;
const int TILE_K = 16, DOWN = TILE_M / OWN_M, ACROSS = TILE_N / OWN_N, INVOCATIONS = DOWN * ACROSS;

INPUT(0, x, TYPE)
INPUT(1, b, TYPE)
INPUT(2, bias, NG_F32)
OUTPUT(3, result, OUT_TYPE)

// ---- Gathering ----

// Windows and terms are each a pixel's coordinates and an index into x. Their sum is an element's.
const ivec4 NOWHERE = ivec4(-2 * NG_WINDOW_REACH, 0, 0, 0);

ng_sweep sweeps[NG_WINDOW_AXES];
int group, part, windows, terms;
ivec2 corner;

ivec3 source_size() { return ALONG_AXES(sweeps, size); }

ivec4 window_at(int index) {
    uint image = index;
    ivec3 at = ALONG_AXES(sweeps, start) +
               take_digits(image, ALONG_AXES(sweeps, count)) * ALONG_AXES(sweeps, stride);
    int pixel = int(image) * volume(source_size()) + flatten(at, source_size());
    return index < windows ? ivec4(at, (pixel * args.groups + group) * args.inputs) : NOWHERE;
}

// Its tap along each axis, and its input.
ivec4 split_term(uint index) {
    ivec3 taps = ALONG_AXES(sweeps, taps);
    int row = take_digit(index, args.inputs), z = take_digit(index, taps.z);
    int y = taps.x > 1 ? take_digit(index, taps.y) : int(index);
    return ivec4(taps.x > 1 ? index : 0u, y, z, row);
}

ivec4 term_at(int index) {
    ivec4 term = split_term(index);
    ivec3 at = term.xyz * ALONG_AXES(sweeps, dilation);
    int offset = flatten(at, source_size()) * args.groups * args.inputs + term.w;
    return index < terms ? ivec4(at, offset) : NOWHERE;
}

// Where row k of the second factor starts.
int b_row(int k) {
    if (GRADIENT) return (k * args.groups + group) * args.columns;
    if (terms != all_terms()) {
        ivec4 term = split_term(k);
        ivec3 tap = ALONG_AXES(sweeps, first_tap) + term.xyz * ALONG_AXES(sweeps, tap_step);
        k = flatten(tap, ALONG_AXES(args.axes, taps)) * args.inputs + term.w;
    }
    return (group * all_terms() + k) * 4 * column_chunks();
}

// An invocation loads pieces of terms. They all have the same k, so that it finds one window or
// term in each step, and looks up those along m.
const int PIECE = ALIGNED ? 4 : 1, K_PIECE = GRADIENT ? 1 : PIECE, M_PIECE = GRADIENT ? PIECE : 1;
const int K_PIECES = TILE_K / K_PIECE, M_TURN = INVOCATIONS / K_PIECES * M_PIECE;
const int A_LOADS = (TILE_M + M_TURN - 1) / M_TURN;
const int B_TEAM = INVOCATIONS / TILE_K, B_LOADS = (TILE_N / 4 + B_TEAM - 1) / B_TEAM;

// The padding spreads transposing stores over banks.
const int LINE = TILE_M + TILE_N + 4;
shared float lines[TILE_K * LINE];
shared ivec4 along_m[TILE_M];

vec4 a_pieces[A_LOADS], b_pieces[B_LOADS];

int thread() { return int(gl_LocalInvocationID.x); }

// The k and m of this invocation's first piece of A, and the k and n of its first of B.
ivec2 a_corner() {
    if (GRADIENT) return ivec2(thread() / B_TEAM, thread() % B_TEAM * PIECE);
    return ivec2(thread() % K_PIECES * PIECE, thread() / K_PIECES);
}
ivec2 b_corner() { return ivec2(thread() / B_TEAM, thread() % B_TEAM * 4); }

void load_step(int k) {
    ivec4 along_k = GRADIENT ? window_at(k + a_corner().x) : term_at(k + a_corner().x);
    [[unroll]] for (int i = 0; i < A_LOADS; i++) {
        ivec4 at = along_k + along_m[min(a_corner().y + i * M_TURN, TILE_M - 1)];
        a_pieces[i] = vec4(0.0);
        if (inside(at.xyz, source_size())) a_pieces[i] = ALIGNED ? x_load4(at.w) : vec4(x_load(at.w));
    }
    k += b_corner().x;
    int row = b_row(k);
    [[unroll]] for (int i = 0; i < B_LOADS; i++) {
        int column = corner.y + b_corner().y + i * 4 * B_TEAM;
        b_pieces[i] = vec4(0.0);
        if (k >= (GRADIENT ? windows : terms) || column >= args.columns) continue;
        ivec4 at = row + min(column + ivec4(0, 1, 2, 3), args.columns - 1);
        b_pieces[i] = !GRADIENT || COLUMNS_ALIGNED
                          ? b_load4(row + column)
                          : vec4(b_load(at.x), b_load(at.y), b_load(at.z), b_load(at.w));
    }
}

void stash_step() {
    [[unroll]] for (int i = 0; i < A_LOADS; i++) {
        ivec2 at = a_corner() + ivec2(0, i * M_TURN);
        if (TILE_M % M_TURN != 0 && at.y >= TILE_M) continue;
        [[unroll]] for (int j = 0; j < PIECE; j++)
            lines[at.x * LINE + at.y + j * (GRADIENT ? 1 : LINE)] = a_pieces[i][j];
    }
    [[unroll]] for (int i = 0; i < B_LOADS; i++) {
        ivec2 at = b_corner() + ivec2(0, i * 4 * B_TEAM);
        if (TILE_N % (4 * B_TEAM) != 0 && at.y >= TILE_N) continue;
        [[unroll]] for (int j = 0; j < 4; j++) lines[at.x * LINE + TILE_M + at.y + j] = b_pieces[i][j];
    }
}

// ---- Multiplying ----

vec4 sums[OWN_M][OWN_N / 4];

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
                [[unroll]] for (int j = 0; j < OWN_N / 4; j++) sums[i + row][j] += left[row] * right[j];
        }
    }
}

// ---- Storing ----

// Where row m of the product goes, or -1.
int result_row(int m) {
    if (m >= (GRADIENT ? terms : windows)) return -1;
    if (GRADIENT) return partial_row(part, group, m) * 4 * column_chunks();
    if (args.transposed) {
        uint image = m;
        ivec3 size = ALONG_AXES(args.axes, size);
        ivec3 at = ALONG_AXES(sweeps, first) +
                   take_digits(image, ALONG_AXES(sweeps, count)) * ALONG_AXES(sweeps, step);
        m = int(image) * volume(size) + flatten(at, size);
    }
    return (m * args.groups + group) * args.columns;
}

shared int result_rows[TILE_M];

void store_sums() {
    [[unroll]] for (int j = 0; j < OWN_N / 4; j++) {
        int column = corner.y + own_corner().y + j * 4 * ACROSS;
        if (column >= args.columns) break;
        vec4 shift = vec4(0.0);
        if (!GRADIENT && args.has_bias) {
            ivec4 at = group * args.columns + min(column + ivec4(0, 1, 2, 3), args.columns - 1);
            shift = vec4(bias_load(at.x), bias_load(at.y), bias_load(at.z), bias_load(at.w));
        }
        [[unroll]] for (int i = 0; i < OWN_M; i++) {
            int row = result_rows[own_corner().x + i / 4 * 4 * DOWN + i % 4];
            if (row < 0) continue;
            vec4 value = sums[i][j] + shift;
            if (GRADIENT || COLUMNS_ALIGNED) {
                result_store4(row + column, value);
                continue;
            }
            [[unroll]] for (int lane = 0; lane < 4; lane++)
                if (column + lane < args.columns) result_store(row + column + lane, value[lane]);
        }
    }
}

// False for a workgroup that has nothing to do.
bool find_tile() {
    uint rest = group_index();
    corner.y = TILE_N * take_digit(rest, (args.columns + TILE_N - 1) / TILE_N);
    group = take_digit(rest, args.groups);
    [[unroll]] for (int i = 0; i < NG_WINDOW_AXES; i++) {
        if (GRADIENT || !args.transposed) sweeps[i] = ng_grid_sweep(args.axes[i]);
        else sweeps[i] = ng_image_sweep(args.axes[i], take_digit(rest, ng_phases(args.axes[i])));
    }
    windows = args.batch * volume(ALONG_AXES(sweeps, count));
    terms = args.inputs * volume(ALONG_AXES(sweeps, taps));
    if (!GRADIENT) {
        corner.x = TILE_M * int(rest);
        return rest < ceil_div(windows, TILE_M);
    }
    corner.x = TILE_M * take_digit(rest, (terms + TILE_M - 1) / TILE_M);
    part = int(rest);
    return part < args.parts;
}

void main() {
    if (!find_tile()) return;
    for (int m = thread(); m < TILE_M; m += INVOCATIONS) {
        along_m[m] = GRADIENT ? term_at(corner.x + m) : window_at(corner.x + m);
        result_rows[m] = result_row(corner.x + m);
    }
    [[unroll]] for (int i = 0; i < OWN_M; i++)
        [[unroll]] for (int j = 0; j < OWN_N / 4; j++) sums[i][j] = vec4(0.0);
    barrier();

    bool sums_grid = GRADIENT && corner.x == 0 && thread() < TILE_N;
    float grid_sum = 0.0;
    int k = GRADIENT ? part * args.part_size : 0;
    int end = GRADIENT ? k + min(args.part_size, windows - k) : terms;
    if (k < end) load_step(k);
    for (; k < end; k += TILE_K) {
        stash_step();
        barrier();
        if (k + TILE_K < end) load_step(k + TILE_K);
        multiply_step();
        if (sums_grid) {
            float step_sum = 0.0;
            [[unroll]] for (int i = 0; i < TILE_K; i++) step_sum += lines[i * LINE + TILE_M + thread()];
            grid_sum += step_sum;
        }
        barrier();
    }
    store_sums();
    int column = corner.y + thread();
    if (sums_grid && column < 4 * column_chunks())
        result_store(partial_row(part, group, terms) * 4 * column_chunks() + column, grid_sum);
}

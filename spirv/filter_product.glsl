// NG_OP_FILTER and its gradient as a matrix product whose first factor is gathered as it is loaded.
// That factor has a row for each window and a column for each term (a tap, then an input). The
// filter multiplies it by the packed weights, once for each phase if it is transposed. With
// GRADIENT, its transpose is multiplied by the grid. Either sum may be cut into parts.
//
// A workgroup owns a TILE_M x TILE_N tile of one such product. Each step of TILE_K travels in
// pieces, from memory to registers to shared memory, ahead of the step that multiplies it. A kernel
// defines TILE_K and the elements in a piece, A_PIECE and B_PIECE, before including this, and the
// functions that are declared here after.

// ALIGNED says that a group's inputs come in whole chunks.
layout(constant_id = 2) const uint TYPE = NG_F32;
layout(constant_id = 3) const bool GRADIENT = false;
layout(constant_id = 4) const bool COLUMNS_ALIGNED = true;
layout(constant_id = 5) const int TILE_M = 64;
layout(constant_id = 6) const int TILE_N = 64;
layout(constant_id = 7) const int OWN_M = 4;
layout(constant_id = 8) const int OWN_N = 4;
layout(constant_id = 9) const uint OUT_TYPE = NG_F32;
const int INVOCATIONS = 128;

INPUT(0, x, TYPE)
INPUT(1, b, TYPE)
INPUT(2, bias, NG_F32)
OUTPUT(3, result, OUT_TYPE)

uvec4 load_a(int index);
uvec4 load_b(int row, int column);
// `at` is the piece's k within the step, and its m or n within the tile.
void stash_a(ivec2 at, uvec4 piece);
void stash_b(ivec2 at, uvec4 piece);
float stashed_b(ivec2 at);
void multiply_step();

// ---- Windows and terms ----

// Each is a pixel's coordinates and an index into x. Their sum is an element's.
const ivec4 NOWHERE = ivec4(-2 * NG_WINDOW_REACH, 0, 0, 0);

ng_sweep sweeps[NG_WINDOW_AXES];
int group, part, windows, terms;
ivec2 corner;

shared ivec4 along_m[TILE_M];
shared int result_rows[TILE_M];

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
    return part * 4 * int(result_chunks()) + (m * args.groups + group) * args.columns;
}

// False for a workgroup that has nothing to do.
bool find_tile() {
    uint rest = group_index();
    corner.y = TILE_N * take_digit(rest, (args.columns + TILE_N - 1) / TILE_N);
    group = take_digit(rest, args.groups);
    if (!GRADIENT) part = take_digit(rest, args.parts);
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

// ---- Steps ----

// An invocation's pieces of a factor all have the same k. So it finds one window or term in each
// step, and looks up those along m.
const int TEAM = INVOCATIONS / TILE_K; // invocations with the same k, where pieces lie across it
const int M_TURN = GRADIENT ? TEAM * A_PIECE : INVOCATIONS / (TILE_K / A_PIECE);
const int N_TURN = TEAM * B_PIECE;
const int A_LOADS = (TILE_M + M_TURN - 1) / M_TURN, B_LOADS = (TILE_N + N_TURN - 1) / N_TURN;

uvec4 a_pieces[A_LOADS], b_pieces[B_LOADS];

int thread() { return int(gl_LocalInvocationID.x); }

ivec2 a_place(int piece) {
    if (GRADIENT) return ivec2(thread() / TEAM, thread() % TEAM * A_PIECE + piece * M_TURN);
    const int along_k = TILE_K / A_PIECE;
    return ivec2(thread() % along_k * A_PIECE, thread() / along_k + piece * M_TURN);
}
ivec2 b_place(int piece) {
    return ivec2(thread() / TEAM, thread() % TEAM * B_PIECE + piece * N_TURN);
}

void load_step(int k) {
    ivec4 along_k = GRADIENT ? window_at(k + a_place(0).x) : term_at(k + a_place(0).x);
    [[unroll]] for (int i = 0; i < A_LOADS; i++) {
        ivec4 at = along_k + along_m[min(a_place(i).y, TILE_M - 1)];
        a_pieces[i] = uvec4(0u);
        if (inside(at.xyz, source_size())) a_pieces[i] = load_a(at.w);
    }
    k += b_place(0).x;
    int row = b_row(k), columns = k < (GRADIENT ? windows : terms) ? args.columns : 0;
    [[unroll]] for (int i = 0; i < B_LOADS; i++) {
        b_pieces[i] = uvec4(0u);
        if (corner.y + b_place(i).y < columns) b_pieces[i] = load_b(row, corner.y + b_place(i).y);
    }
}

void stash_step() {
    [[unroll]] for (int i = 0; i < A_LOADS; i++)
        if (TILE_M % M_TURN == 0 || a_place(i).y < TILE_M) stash_a(a_place(i), a_pieces[i]);
    [[unroll]] for (int i = 0; i < B_LOADS; i++)
        if (TILE_N % N_TURN == 0 || b_place(i).y < TILE_N) stash_b(b_place(i), b_pieces[i]);
}

// The workgroups of a gradient's first rows also sum the grid, for the bias.
void multiply_steps() {
    for (int m = thread(); m < TILE_M; m += INVOCATIONS) {
        along_m[m] = GRADIENT ? term_at(corner.x + m) : window_at(corner.x + m);
        result_rows[m] = result_row(corner.x + m);
    }
    barrier();

    int column = corner.y + thread();
    bool sums_grid = GRADIENT && args.has_bias && corner.x == 0 && thread() < TILE_N;
    float grid_sum = 0.0;
    int k = part * args.part_size, end = k + min(args.part_size, (GRADIENT ? windows : terms) - k);
    if (k < end) load_step(k);
    for (; k < end; k += TILE_K) {
        stash_step();
        barrier();
        if (k + TILE_K < end) load_step(k + TILE_K);
        multiply_step();
        if (sums_grid) {
            float step_sum = 0.0;
            [[unroll]] for (int i = 0; i < TILE_K; i++) step_sum += stashed_b(ivec2(i, thread()));
            grid_sum += step_sum;
        }
        barrier();
    }
    if (sums_grid && column < args.columns)
        result_store(partial_row(part, group, terms) * 4 * column_chunks() + column, grid_sum);
}

// ---- Results. `n` counts from the tile's corner, as `m` does, and is a multiple of 4. ----

vec4 bias_at(int n) {
    if (GRADIENT || !args.has_bias || part > 0) return vec4(0.0);
    ivec4 at = group * args.columns + min(corner.y + n + ivec4(0, 1, 2, 3), args.columns - 1);
    return vec4(bias_load(at.x), bias_load(at.y), bias_load(at.z), bias_load(at.w));
}

void store_chunk(int m, int n, vec4 values) {
    int row = result_rows[m], column = corner.y + n;
    if (row < 0 || column >= args.columns) return;
    if (GRADIENT || COLUMNS_ALIGNED) {
        result_store4(row + column, values);
        return;
    }
    [[unroll]] for (int j = 0; j < 4; j++)
        if (column + j < args.columns) result_store(row + column + j, values[j]);
}

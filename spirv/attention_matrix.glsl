// The two products of tiled attention on cooperative matrices, of f16 or with BF16 of bf16. Include
// it straight after #version: it brings in common.glsl, attention.glsl and attention_tiles.glsl.
//
// A subgroup keeps M owned rows in registers; with more, registers run out. The workgroup stages
// pairs of tiles in shared memory, and fetches the next pair while it works on this one, STEP
// columns at a time. Tile 0 holds queries or keys, and tile 1 the results' gradients or values.
// Which invocation holds which element of a matrix is only ever learnt by loading `place_table`.
// MATRIX2 turns sums into operands in registers; without it they pass through shared memory.
//
// Shared memory is dear: on an H200, 16 bytes over 24 KiB made the forward pass 45% slower.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_vote : require
#ifdef MATRIX2
#extension GL_NV_cooperative_matrix2 : require
#endif
#ifdef BF16
#extension GL_EXT_bfloat16 : require
#define NUMBER bfloat16_t
#else
#define NUMBER float16_t
#endif
#include "common.glsl"

#include "attention.glsl"
#include "attention_tiles.glsl"
#include "neighbours.glsl"
#include "quick_pack.glsl"

layout(constant_id = 11) const uint STEP = 32;
layout(constant_id = 12) const uint M = 16;
layout(constant_id = 13) const uint N = 16;
layout(constant_id = 14) const uint K = 16;
layout(constant_id = 15) const bool EMULATED = false; // the matrices are a software driver's

#define Left coopmat<NUMBER, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<NUMBER, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor;
const int BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

const uint WIDTH = (HEAD + 15) / 16 * 16; // of a row, padded with zeros
const uint DIM_LEFTS = WIDTH / K, DIM_SUMS = WIDTH / N;
const uint STEP_LEFTS = STEP / K, STEP_SUMS = STEP / N;

// Two tiles of 16-bit rows, or at the end one of f32 rows. Odd pitches avoid bank conflicts.
const uint ROW_QUADS = WIDTH / 8, PITCH = ROW_QUADS + 1, RESULT_PITCH = WIDTH / 4 + 1;
const uint TILE_QUADS = (ROWS > COLUMNS ? ROWS : COLUMNS) * PITCH;
shared uvec4 tiles[2 * TILE_QUADS];

shared float place_table[M * N];

uint first_subgroup_row() { return gl_SubgroupID * M; }

// lavapipe takes a subgroup's barrier for the workgroup's. Its lanes are always in step anyway.
void subgroup_barrier() {
    const int SHARED = gl_StorageSemanticsShared, BOTH_WAYS = gl_SemanticsAcquireRelease;
    if (EMULATED) memoryBarrier(gl_ScopeSubgroup, SHARED, BOTH_WAYS);
    else controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, SHARED, BOTH_WAYS);
}

// An unrolled loop, except on a software driver, which needs a tenth of a second for each product.
#define REPEAT(i, count, statement)                                                                \
    if (EMULATED) [[dont_unroll]] for (uint i = 0; i < (count); i++) statement;                    \
    else [[unroll]] for (uint i = 0; i < (count); i++) statement

// Each element is its own N row + column.
Sums load_places() {
    Sums places;
    coopMatLoad(places, place_table, 0, N, BY_ROWS);
    return places;
}

// Eight dimensions of a row, as NUMBERs.
uvec4 source_quad(uint source, uint row, uint dim) {
    uint type = source == KEYS ? KEY_TYPE : source == VALUES ? VALUE_TYPE : TYPE;
    if (HEAD != WIDTH && dim >= HEAD) return uvec4(0);
    if (type != TYPE || HEAD % 8 != 0)
        return uvec4(pack4(TYPE, source_piece(source, row, dim)),
                     pack4(TYPE, source_piece(source, row, dim + 4)));
    uint at = (row + dim) / 8;
#ifdef GRAD
    if (source == RESULT_GRADS) return result_grad_quads[at];
    if (source == RESULTS) return result_quads[at];
#endif
    if (source == QUERIES) return queries_quads[at];
    return source == KEYS ? keys_quads[at] : values_quads[at];
}

// An invocation moves quads i THREADS + its index of a tile. This gives their row and column.
uvec2 quad_place(uint i) {
    uint quad = i * THREADS + gl_LocalInvocationID.x;
    return uvec2(quad / ROW_QUADS, quad % ROW_QUADS);
}

const uint QUADS = ((ROWS > COLUMNS ? ROWS : COLUMNS) * ROW_QUADS + THREADS - 1) / THREADS;
const uint QUADS_AT_ONCE = QUADS < 4 ? QUADS : 4;

uvec4 fetch_quad(uint i, uint rows, uint source, uint first, uint head) {
    uvec2 place = quad_place(i);
    if (i * THREADS >= rows * ROW_QUADS) return uvec4(0);
    return source_quad(source, source_row(source, first + place.x, head), 8 * place.y);
}

// Starts reading this invocation's part of so many rows.
void fetch(out uvec4 quads[QUADS], uint rows, uint source, uint first, uint head) {
    REPEAT(i, QUADS, quads[i] = fetch_quad(i, rows, source, first, head));
}

// With PREPARES: the products of the rows that quads i to i + 3 of a and b are in.
vec4 row_products(uvec4 a[QUADS], uvec4 b[QUADS], uint i) {
    vec4 sums = vec4(0.0);
    [[unroll]] for (uint j = 0; j < QUADS_AT_ONCE; j++)
        sums[j] = dot(unpack4(TYPE, a[i + j].xy), unpack4(TYPE, b[i + j].xy)) +
                  dot(unpack4(TYPE, a[i + j].zw), unpack4(TYPE, b[i + j].zw));
    return neighbours_sum(sums, ROW_QUADS);
}

uvec4 own_turns; // of this invocation's quads, which with PREPARES all have the same column

void load_turns() {
    if (!PREPARES || !ROTARY) return;
    [[unroll]] for (uint j = 0; j < 4; j++) own_turns[j] = turns[4 * quad_place(0).y + j];
}

uvec2 encoded_half(uvec2 bits, uvec2 phases, float r) {
    vec4 x = r * unpack4(TYPE, bits);
    if (ROTARY) x = rotated(x, vec4(unit_vector(phases.x), unit_vector(phases.y)));
    return quick_pack4(TYPE, x);
}

// As encode(), for the rows of tokens from `first`.
void encode_quads(inout uvec4 quads[QUADS], uint first) {
    for (uint i = 0; i < QUADS; i += 4) {
        vec4 r = vec4(1.0);
        if (QK_NORM) r = inversesqrt(row_products(quads, quads, i) / HEAD + p.epsilon);
        [[unroll]] for (uint j = 0; j < QUADS_AT_ONCE; j++) {
            uvec4 phases = (first + quad_place(i + j).x) * own_turns;
            quads[i + j] = uvec4(encoded_half(quads[i + j].xy, phases.xy, r[j]),
                                 encoded_half(quads[i + j].zw, phases.zw, r[j]));
        }
    }
}

void stage(uint tile, uvec4 quads[QUADS], uint rows, uint first) {
    if (PREPARES && tile == 0 && (ROTARY || QK_NORM)) encode_quads(quads, first);
    [[unroll]] for (uint i = 0; i < QUADS; i++) {
        uvec2 place = quad_place(i);
        if (i * THREADS < rows * ROW_QUADS && (rows * ROW_QUADS % THREADS == 0 || place.x < rows))
            tiles[tile * TILE_QUADS + place.x * PITCH + place.y] = quads[i];
    }
}

uvec4 fetched_0[QUADS], fetched_1[QUADS]; // the next COLUMNS rows of each tile

void fetch_keys(uint key, uint kv_head) {
    fetch(fetched_0, COLUMNS, KEYS, key, kv_head);
    fetch(fetched_1, COLUMNS, VALUES, key, kv_head);
}

void stage_fetched(uint first) {
    stage(0, fetched_0, COLUMNS, first);
    stage(1, fetched_1, COLUMNS, first);
}

void stage_places() {
    [[unroll]] for (uint first = 0; first < M * N; first += THREADS) {
        uint i = first + gl_LocalInvocationID.x;
        if (M * N % THREADS == 0 || i < M * N) place_table[i] = float(i);
    }
}

void load_owned(uint tile, out Left owned[DIM_LEFTS]) {
    uint row = tile * TILE_QUADS + first_subgroup_row() * PITCH;
    [[unroll]] for (uint d = 0; d < DIM_LEFTS; d++)
        coopMatLoad(owned[d], tiles, row + d * K / 8, PITCH, BY_ROWS);
}

void add_scores_at(inout Sums scores[STEP_SUMS], Left owned[DIM_LEFTS], uint start, uint d) {
    [[unroll]] for (uint j = 0; j < STEP_SUMS; j++) {
        Right other;
        coopMatLoad(other, tiles, start + j * N * PITCH + d * K / 8, PITCH, BY_COLUMNS);
        scores[j] = coopMatMulAdd(owned[d], other, scores[j]);
    }
}

// scores += owned (the rows of `tile` from `first`)^T
void add_scores(inout Sums scores[STEP_SUMS], Left owned[DIM_LEFTS], uint tile, uint first) {
    REPEAT(d, DIM_LEFTS, add_scores_at(scores, owned, tile * TILE_QUADS + first * PITCH, d));
}

// Hides the scores of keys that their query does not see. The arguments are the first of each.
void hide(inout Sums scores[STEP_SUMS], bool owns_keys, uint query, uint key) {
    Sums places = load_places();
    [[unroll]] for (int i = 0; i < places.length(); i++) {
        uint place = uint(places[i]);
        [[unroll]] for (uint j = 0; j < STEP_SUMS; j++) {
            uvec2 at = uvec2(place / N, j * N + place % N);
            if (owns_keys) at = at.yx;
            scores[j][i] = is_visible(query + at.x, key + at.y) ? scores[j][i] : HIDDEN;
        }
    }
}

// Drivers' own conversions to bf16 truncate, which would make every result 0.3% too small.
float rounded(float x) {
#ifdef BF16
    // A NaN of all ones would carry into the sign, and become zero.
    return intBitsToFloat(min(floatBitsToInt(x), 0x7FC00000) + 0x8000 & ~0xFFFF);
#else
    return x;
#endif
}

#ifdef MATRIX2
void to_weights(Sums sums[STEP_SUMS], out Left weights[STEP_LEFTS]) {
    [[unroll]] for (uint j = 0; j < STEP_LEFTS; j++) {
        [[unroll]] for (int i = 0; i < sums[j].length(); i++) sums[j][i] = rounded(sums[j][i]);
        weights[j] = Left(sums[j]);
    }
}
#else
const uint WEIGHT_PITCH = STEP + 8;
shared NUMBER weight_tile[ROWS * WEIGHT_PITCH];

// Element by element, since a device need not have sums of a 16-bit type to convert to.
void to_weights(Sums sums[STEP_SUMS], out Left weights[STEP_LEFTS]) {
    uint start = first_subgroup_row() * WEIGHT_PITCH;
    Sums places = load_places();
    subgroup_barrier();
    [[unroll]] for (int i = 0; i < places.length(); i++) {
        uint place = uint(places[i]), at = start + place / N * WEIGHT_PITCH + place % N;
        [[unroll]] for (uint j = 0; j < STEP_SUMS; j++)
            weight_tile[at + j * N] = NUMBER(rounded(sums[j][i]));
    }
    subgroup_barrier();
    [[unroll]] for (uint j = 0; j < STEP_LEFTS; j++)
        coopMatLoad(weights[j], weight_tile, start + j * K, WEIGHT_PITCH, BY_ROWS);
}
#endif

void add_weighted_at(inout Sums sums[DIM_SUMS], Left weights[STEP_LEFTS], uint start, uint d) {
    [[unroll]] for (uint j = 0; j < STEP_LEFTS; j++) {
        Right other;
        coopMatLoad(other, tiles, start + j * K * PITCH + d * N / 8, PITCH, BY_ROWS);
        sums[d] = coopMatMulAdd(weights[j], other, sums[d]);
    }
}

// sums += weights (the rows of `tile` from `first`)
void add_weighted(inout Sums sums[DIM_SUMS], Left weights[STEP_LEFTS], uint tile, uint first) {
    REPEAT(d, DIM_SUMS, add_weighted_at(sums, weights, tile * TILE_QUADS + first * PITCH, d));
}

void clear(out Sums sums[DIM_SUMS]) {
    [[unroll]] for (uint d = 0; d < DIM_SUMS; d++) sums[d] = Sums(0.0);
}

// Hands the owned rows' results from the subgroups to the teams, in place of the tiles.
void share_results(Sums sums[DIM_SUMS]) {
    barrier();
    uint row = first_subgroup_row() * RESULT_PITCH;
    [[unroll]] for (uint d = 0; d < DIM_SUMS; d++)
        coopMatStore(sums[d], tiles, row + d * N / 4, RESULT_PITCH, BY_ROWS);
    barrier();
}

void shared_result(uint row, out vec4 x[PIECES]) {
    [[unroll]] for (uint c = 0; c < PIECES; c++) {
        x[c] = vec4(0.0);
        if (WIDTH % PIECE_DIMS == 0 || piece_dim(c) < WIDTH)
            x[c] = uintBitsToFloat(tiles[row * RESULT_PITCH + piece_dim(c) / 4]);
    }
}

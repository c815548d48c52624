// The loop over k. Each step's parts of A and B travel in pieces of PIECE neighbouring elements,
// from memory to registers to shared memory, ahead of the step that multiplies them.
//
// The kernel defines PIECE before including this, and the three functions declared here after.

layout(constant_id = 17) const bool IN_ALIGNED = true; // stored rows start on multiples of PIECE
layout(constant_id = 30) const uint MODE = 0u;

VIEWS(0, readonly, a)
VIEWS(1, readonly, b)

// `at` is the piece's stored row and first column within the step's part of that side.
void stash_piece(uint side, uvec2 at, uvec4 bits);
void multiply();
void prepare_to_finish(); // starts the epilogue's loads

const uint THREADS = gl_WorkGroupSize.x;
const uint A_PIECES = (TILE_M * TILE_K / PIECE + THREADS - 1u) / THREADS; // per invocation
const uint PIECES = A_PIECES + (TILE_N * TILE_K / PIECE + THREADS - 1u) / THREADS;

uint side_of(uint piece) { return piece < A_PIECES ? A : B; }
uint type_of(uint side) { return side == A ? A_TYPE : B_TYPE; }
bool along_k(uint side) { return side == A ? A_ALONG_K : B_ALONG_K; }
uint extent_of(uint side) { return side == A ? TILE_M : TILE_N; }
uint stored_rows(uint side) { return along_k(side) ? extent_of(side) : TILE_K; }
uint stored_columns(uint side) { return along_k(side) ? TILE_K : extent_of(side); }
bool evenly_shared(uint side) { return extent_of(side) * TILE_K / PIECE % THREADS == 0u; }

uvec2 place_of(uint piece) {
    uint side = side_of(piece), per_row = stored_columns(side) / PIECE;
    uint thread = gl_LocalInvocationID.x, turn = side == A ? piece : piece - A_PIECES;
    if (THREADS % per_row != 0u) {
        uint index = turn * THREADS + thread;
        return uvec2(index / per_row, index % per_row * PIECE);
    }
    uint row = thread / per_row;
    // Padded rows of four 16-byte pieces share no bank with the row four further down.
    if (PIECE == 8u && per_row == 4u) row = (row & ~7u) | ((row & 1u) << 2) | ((row & 7u) >> 1);
    return uvec2(turn * (THREADS / per_row) + row, thread % per_row * PIECE);
}

uint starts[PIECES]; // where each piece would be at k = 0: in pieces if IN_ALIGNED, else elements
uvec4 fetched[PIECES];

// A piece beyond m or n repeats the last one. It only reaches sums that are never stored.
void find_starts() {
    [[unroll]] for (uint piece = 0u; piece < PIECES; piece++) {
        uint side = side_of(piece), limit = args.size[side] - 1u;
        uvec2 at = place_of(piece);
        if (!evenly_shared(side)) at.x = min(at.x, stored_rows(side) - 1u);
        if (along_k(side)) at.x = min(tile.corner[side] + at.x, limit);
        else at.y = min(tile.corner[side] + at.y, limit & ~(PIECE - 1u));
        uint start = tile.batch * args.batch_stride[side] + at.x * args.ld[side] + at.y;
        starts[piece] = IN_ALIGNED ? start / PIECE : start;
    }
}

uvec4 load_piece(uint side, uint index) {
    bool narrow = IS_16_BIT(type_of(side));
    if (IN_ALIGNED && narrow && PIECE == 4u) return (side == A ? a_pairs[index] : b_pairs[index]).xyxy;
    if (IN_ALIGNED) return side == A ? a_quads[index] : b_quads[index];
    uvec4 bits = uvec4(0u);
    [[unroll]] for (uint j = 0u; j < PIECE; j++) {
        uint element = min(index + j, args.last[side]), at = narrow ? element / 2u : element;
        uint word = side == A ? a_words[at] : b_words[at];
        if (narrow) bits[j / 2u] |= ((word >> (element % 2u * 16u)) & 0xFFFFu) << (j % 2u * 16u);
        else bits[j] = word;
    }
    return bits;
}

uint index_at(uint piece, uint k) {
    uint side = side_of(piece), offset = along_k(side) ? k : k * args.ld[side];
    return starts[piece] + (IN_ALIGNED ? offset / PIECE : offset);
}

void fetch(uint k) {
    [[unroll]] for (uint piece = 0u; piece < PIECES; piece++)
        fetched[piece] = load_piece(side_of(piece), index_at(piece, k));
}

// The same for a step that may pass k_end, where memory can hold anything.
void fetch_ragged(uint k) {
    [[unroll]] for (uint piece = 0u; piece < PIECES; piece++) {
        uint side = side_of(piece), last = IN_ALIGNED ? args.last[side] / PIECE : args.last[side];
        fetched[piece] = load_piece(side, min(index_at(piece, k), last));
    }
    if (k + TILE_K == tile.k_end) return;
    [[unroll]] for (uint piece = 0u; piece < PIECES; piece++) {
        uint side = side_of(piece);
        uvec2 at = place_of(piece);
        int inside = int(tile.k_end - k) - int(along_k(side) ? at.y : at.x);
        if (!along_k(side) && inside > 0) inside = int(PIECE);
        ivec4 halves = (IS_16_BIT(type_of(side)) ? inside : 2 * inside) - ivec4(0, 2, 4, 6);
        uvec4 mask = mix(uvec4(0u), uvec4(0xFFFFu), greaterThan(halves, ivec4(0)));
        fetched[piece] &= mix(mask, uvec4(~0u), greaterThan(halves, ivec4(1)));
    }
}

void stash() {
    [[unroll]] for (uint piece = 0u; piece < PIECES; piece++) {
        uint side = side_of(piece);
        uvec2 at = place_of(piece);
        if (evenly_shared(side) || at.x < stored_rows(side))
            stash_piece(side, at, fetched[piece]);
    }
}

// The last step goes first, so that the loop itself needs no test of bounds.
void multiply_all() {
    uint k = tile.k_begin, last_k = k + (tile.k_end - k - 1u) / TILE_K * TILE_K;
    find_starts();
    fetch_ragged(last_k);
    if (MODE == 2u) {
        do {
            stash();
            if (k < last_k) fetch(k);
            barrier();
            multiply();
            barrier();
            k += TILE_K;
        } while (k <= last_k);
        prepare_to_finish();
        return;
    }
    [[dont_unroll]] for (; k < last_k; k += TILE_K) {
        stash();
        if (MODE == 4u) fetch(k);
        barrier();
        if (MODE != 4u) fetch(k);
        multiply();
        barrier();
    }
    stash();
    prepare_to_finish();
    barrier();
    multiply();
    barrier();
}

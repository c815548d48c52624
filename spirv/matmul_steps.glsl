// The loop over k. Each step's parts of A and B travel in pieces of PIECE neighbouring elements,
// from memory to registers to shared memory, ahead of the step that multiplies them.
//
// The kernel defines PIECE before including this, and the two functions declared here after.

layout(constant_id = 17) const bool IN_ALIGNED = true; // stored rows start on multiples of PIECE
layout(constant_id = 18) const bool RAGGED = true;     // k is no multiple of TILE_K
layout(constant_id = 25) const bool ONE_STEP = false;  // k is at most TILE_K

EARLY_INPUT(0, a, A_TYPE)
EARLY_INPUT(1, b, B_TYPE)

// `at` is the piece's stored row and first column within the step's part of that side.
void stash_piece(uint side, uvec2 at, uvec4 bits);
void multiply();

const uint THREADS = gl_WorkGroupSize.x; // divides each side's pieces, and fills whole rows of them
const uint A_PIECES = TILE_M * TILE_K / PIECE / THREADS; // per invocation
const uint PIECES = A_PIECES + TILE_N * TILE_K / PIECE / THREADS;

uint side_of(uint piece) { return piece < A_PIECES ? A : B; }
uint type_of(uint side) { return side == A ? A_TYPE : B_TYPE; }
bool along_k(uint side) { return side == A ? A_ALONG_K : B_ALONG_K; }
uint extent_of(uint side) { return side == A ? TILE_M : TILE_N; }
uint stored_rows(uint side) { return along_k(side) ? extent_of(side) : TILE_K; }
uint stored_columns(uint side) { return along_k(side) ? TILE_K : extent_of(side); }

uvec2 place_of(uint piece) {
    uint side = side_of(piece), per_row = stored_columns(side) / PIECE;
    uint thread = gl_LocalInvocationID.x, turn = side == A ? piece : piece - A_PIECES;
    uint row = thread / per_row;
    // Padded rows of four 16-byte pieces share no bank with the row four further down.
    if (PIECE == 8u && per_row == 4u) row = (row & ~7u) | ((row & 1u) << 2) | ((row & 7u) >> 1);
    return uvec2(turn * (THREADS / per_row) + row, thread % per_row * PIECE);
}

const uint UNIT = IN_ALIGNED ? PIECE : 1u; // of the indices of loads, in elements
uint starts[PIECES];                       // each piece's index at k = 0
uvec4 fetched[PIECES];

// A piece beyond m or n repeats the last one. It only reaches sums that are never stored.
void find_starts() {
    [[unroll]] for (uint piece = 0u; piece < PIECES; piece++) {
        uint side = side_of(piece), limit = args.size[side] - 1u;
        uvec2 at = place_of(piece);
        if (along_k(side)) at.x = min(tile.corner[side] + at.x, limit);
        else at.y = min(tile.corner[side] + at.y, limit & ~(PIECE - 1u));
        uint in_first_row = tile.batch * args.batch_stride[side] + at.y;
        starts[piece] = at.x * (args.ld[side] / UNIT) + in_first_row / UNIT;
    }
}

uvec4 load_piece(uint side, uint index) {
    bool narrow = IS_16_BIT(type_of(side));
    if (IN_ALIGNED && narrow && PIECE == 4u)
        return (side == A ? a_pairs[index] : b_pairs[index]).xyxy;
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

void fetch(uint k) {
    [[unroll]] for (uint piece = 0u; piece < PIECES; piece++) {
        uint side = side_of(piece);
        uint index = starts[piece] + (along_k(side) ? k : k * args.ld[side]) / UNIT;
        fetched[piece] = load_piece(side, RAGGED ? min(index, args.last[side] / UNIT) : index);
    }
}

// Zeroes what the step at k has fetched beyond k_end, where memory can hold anything.
void trim(uint k) {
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
    [[unroll]] for (uint piece = 0u; piece < PIECES; piece++)
        stash_piece(side_of(piece), place_of(piece), fetched[piece]);
}

uint last_k() {
    return ONE_STEP ? 0u : tile.k_begin + (tile.k_end - tile.k_begin - 1u) / TILE_K * TILE_K;
}

// The step that may be ragged goes first, so that the loop needs no test of bounds.
void fetch_first_step() {
    find_starts();
    fetch(last_k());
    if (RAGGED) trim(last_k());
}

// With `but_last`, the last step is left in shared memory for the kernel to multiply. A fetch has
// no condition, which would cost a copy of every register. A barrier parts it from the stash before
// it: else NVIDIA's compiler exchanges them, and that stash waits for the loads of both steps.
void multiply_steps(bool but_last) {
    stash();
    barrier();
    uint end = but_last ? last_k() : last_k() + 1u;
    [[dont_unroll]] for (uint k = tile.k_begin; k < end; k += TILE_K) {
        fetch(k);
        multiply();
        barrier();
        stash();
        barrier();
    }
}

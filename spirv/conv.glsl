// One layer of NG_OP_CONV: who owns what, and the loop over input channels.
//
// A workgroup owns a tile of pixels in DEEP x BLOCKS blocks of output channels. It has ACROSS x
// DOWN x DEEP teams, and a team owns ROWS rows of WIDTH pixels in BLOCKS blocks. A step takes one
// chunk of input channels: its pixels, with a border of one, and its weights travel from memory to
// registers during the step before, and then to shared memory.
//
// With FOLDED, x is read at its own, halved size. Each of the four parities of an output pixel then
// sees 2x2 pixels of x, through sums of the 3x3 weights that are its own. So that a team needs only
// one such set, its pixels are two apart.
//
// The kernel defines WIDTH, and PIECES, the quads of one pixel's chunk in shared memory, before
// including this. csrc/vk/conv_weights.h describes the weights.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool FOLDED = false;
layout(constant_id = 2) const uint X_SHIFT = 0u; // 1 where x is upsampled without folding
layout(constant_id = 3) const bool HAS_SKIP = false;
layout(constant_id = 4) const bool POOL = false;
layout(constant_id = 5) const uint ROWS = 2u;
layout(constant_id = 6) const uint BLOCKS = 2u;
layout(constant_id = 7) const uint ACROSS = 2u;
layout(constant_id = 8) const uint DOWN = 2u;
layout(constant_id = 9) const uint DEEP = 1u;
layout(constant_id = 10) const uint SHARED_QUADS = 1024u;
layout(constant_id = 11) const uint BLOCK_QUADS = 36u;        // of weights, for one chunk
layout(constant_id = 12) const uint FOLDED_BLOCK_QUADS = 64u; // the same, with 16 taps for 9
layout(constant_id = 17) const bool UNROLLED = false;

const uint X = 0u, SKIP = 1u, RESULT = 2u; // the images; the first two are sources

layout(push_constant) uniform Arguments {
    uvec2 size;          // width and height, before pooling
    uint chunks[2];      // by source
    uint weights_at[2];  // by source, in quads
    uint pixel_pitch[3]; // by image, in pieces
    uint chunk_pitch[3]; // the same
    uint bias_at;        // in quads
    uint blocks;         // of weights, for each chunk
    uint result_pieces;  // of a pixel
} args;

VIEWS(0, readonly, x)
VIEWS(1, readonly, skip)
VIEWS(2, readonly, weights)

shared uvec4 quads[SHARED_QUADS];

const uint THREADS = gl_WorkGroupSize.x;
const uint SPREAD = FOLDED ? 2u : 1u; // from one of a team's pixels to the next
const uint SHRINK = POOL ? 2u : 1u;
const uint TILE_WIDTH = ACROSS * WIDTH, TILE_HEIGHT = DOWN * ROWS;

uint team_index();
uvec4 load_piece(uint source, uint index);
uvec4 widen_piece(uvec4 bits); // from what was loaded to what shared memory holds
void start_sums();
void multiply(uint source, uint dx); // adds one column of taps
void finish();

// ---- Places ----

uvec2 tile_corner() { return gl_WorkGroupID.yz * uvec2(TILE_WIDTH, TILE_HEIGHT); }
uint team_block() { return team_index() / (ACROSS * DOWN) * BLOCKS; } // within the workgroup's
uint first_block() { return gl_WorkGroupID.x * DEEP * BLOCKS + team_block(); }

// The team's first pixel within the tile.
uvec2 team_corner() {
    uvec2 team = uvec2(team_index() % ACROSS, team_index() / ACROSS % DOWN);
    return team / SPREAD * SPREAD * uvec2(WIDTH, ROWS) + team % SPREAD;
}

bool is_halved(uint source) { return FOLDED && source == X; }
uint taps_of(uint source) { return is_halved(source) ? 2u : 3u; } // each way
uint spread_of(uint source) { return is_halved(source) ? 1u : SPREAD; }
uint columns_of(uint source) { return is_halved(source) ? TILE_WIDTH / 2u : TILE_WIDTH; }
uint lines_of(uint source) { return (is_halved(source) ? TILE_HEIGHT / 2u : TILE_HEIGHT) + 2u; }
uint block_quads(uint source) { return is_halved(source) ? FOLDED_BLOCK_QUADS : BLOCK_QUADS; }
uint weight_quads(uint source) { return DEEP * BLOCKS * block_quads(source); }

// Shared memory has the weights, then the pixels column by column. The odd pitch between a team's
// neighbouring pixels avoids bank conflicts.
uint column_pitch(uint source) { return spread_of(source) * lines_of(source) * PIECES + 1u; }
uint column_at(uint source, uint column) {
    uint spread = spread_of(source);
    return weight_quads(source) + column / spread * column_pitch(source) +
           column % spread * lines_of(source) * PIECES;
}

// What the team's first pixel sees through the top tap of column `dx`.
uint pixels_at(uint source, uint dx) {
    uvec2 corner = is_halved(source) ? (team_corner() + 1u) / 2u : team_corner();
    return column_at(source, corner.x + dx) + corner.y * PIECES;
}

// Taps are numbered by parity (if folded), column and row.
uint tap_index(uint source, uint dx, uint dy) {
    uvec2 parity = is_halved(source) ? team_corner() % 2u : uvec2(0u);
    return (parity.y * 2u + parity.x) * 4u + dx * taps_of(source) + dy;
}

uint piece_index(uint image, uint pixel, uint piece) {
    return pixel * args.pixel_pitch[image] + piece / PIECES * args.chunk_pitch[image] +
           piece % PIECES;
}

// Where a piece of one of the team's pixels goes, if anywhere.
bool find_result(uint column, uint row, uint piece, out uint index) {
    uvec2 at = tile_corner() + team_corner() + SPREAD * uvec2(column, row);
    index = piece_index(RESULT, at.y / SHRINK * (args.size.x / SHRINK) + at.x / SHRINK, piece);
    return at.x < args.size.x && at.y < args.size.y && piece < args.result_pieces;
}

// ---- From memory to shared memory ----

// An invocation keeps to one of the tile's columns, so that its addresses are evenly spaced. The
// two columns of the border come after that, and then the weights.
uint lines_at_once(uint source) { return THREADS / (columns_of(source) * PIECES); }
uint inner_turns(uint source) { return ceil_div(lines_of(source), lines_at_once(source)); }
uint pixel_turns(uint source) {
    return inner_turns(source) + ceil_div(2u * PIECES * lines_of(source), THREADS);
}
uint weight_turns(uint source) { return ceil_div(weight_quads(source), THREADS); }

// The column, line and piece of this invocation's turn. The line may be past the last.
uvec3 place_of(uint source, uint turn) {
    uint thread = gl_LocalInvocationID.x, columns = columns_of(source), pixel = thread / PIECES;
    // Even columns first: their pairs of quads share no bank.
    if (PIECES == 2u && spread_of(source) == 1u)
        pixel = (pixel & ~7u) | ((pixel & 3u) << 1) | ((pixel & 7u) >> 2);
    if (turn < inner_turns(source))
        return uvec3(1u + pixel % columns, turn * lines_at_once(source) + pixel / columns,
                     thread % PIECES);
    pixel = thread / PIECES + (turn - inner_turns(source)) * (THREADS / PIECES);
    return uvec3(pixel % 2u * (columns + 1u), pixel / 2u, thread % PIECES);
}

bool has_line(uint source, uint turn, uint line) {
    return (turn + 1u) * lines_at_once(source) <= lines_of(source) || line < lines_of(source);
}
bool has_weight(uint source, uint turn) {
    return (turn + 1u) * THREADS <= weight_quads(source) ||
           turn * THREADS + gl_LocalInvocationID.x < weight_quads(source);
}

uvec4 fetched[SHARED_QUADS / THREADS + 4u];

void fetch(uint source, uint chunk) {
    uint halving = is_halved(source) ? 1u : 0u, shift = source == X ? X_SHIFT : 0u;
    uvec2 corner = (tile_corner() >> halving) - 1u, size = args.size >> halving;
    uint index, stride = lines_at_once(source) * size.x * args.pixel_pitch[source];
    [[unroll]] for (uint turn = 0u; turn < pixel_turns(source); turn++) {
        uvec3 place = place_of(source, turn);
        uvec2 at = corner + place.xy; // -1 wraps round, and so is outside too
        uint pixel = (at.y >> shift) * (size.x >> shift) + (at.x >> shift);
        if (shift == 0u && turn > 0u && turn < inner_turns(source)) index += stride;
        else index = pixel * args.pixel_pitch[source] + chunk * args.chunk_pitch[source] + place.z;
        bool inside = at.x < size.x && at.y < size.y && has_line(source, turn, place.y);
        fetched[turn] = inside ? load_piece(source, index) : uvec4(0u);
    }
    uint block = chunk * args.blocks + gl_WorkGroupID.x * DEEP * BLOCKS;
    uint first = args.weights_at[source] + block * block_quads(source) + gl_LocalInvocationID.x;
    [[unroll]] for (uint turn = 0u; turn < weight_turns(source); turn++)
        fetched[pixel_turns(source) + turn] =
            has_weight(source, turn) ? weights_quads[first + turn * THREADS] : uvec4(0u);
}

void stash(uint source) {
    [[unroll]] for (uint turn = 0u; turn < pixel_turns(source); turn++) {
        uvec3 place = place_of(source, turn);
        if (has_line(source, turn, place.y))
            quads[column_at(source, place.x) + place.y * PIECES + place.z] =
                widen_piece(fetched[turn]);
    }
    [[unroll]] for (uint turn = 0u; turn < weight_turns(source); turn++)
        if (has_weight(source, turn))
            quads[turn * THREADS + gl_LocalInvocationID.x] = fetched[pixel_turns(source) + turn];
}

// ---- The loop ----

void add_source(uint source) {
    [[dont_unroll]] for (uint chunk = 0u; chunk < args.chunks[source]; chunk++) {
        stash(source);
        barrier();
        if (chunk + 1u < args.chunks[source]) fetch(source, chunk + 1u);
        else if (source == SKIP) fetch(X, 0u);
        if (UNROLLED) {
            [[unroll]] for (uint dx = 0u; dx < taps_of(source); dx++) multiply(source, dx);
        } else {
            [[dont_unroll]] for (uint dx = 0u; dx < taps_of(source); dx++) multiply(source, dx);
        }
        barrier();
    }
}

void main() {
    fetch(HAS_SKIP ? SKIP : X, 0u);
    start_sums();
    if (HAS_SKIP) add_source(SKIP);
    add_source(X);
    finish();
}

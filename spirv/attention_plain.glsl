// The two products of tiled attention in fp32 arithmetic, within 16 KiB of shared memory at any
// head size: both go through the head 32 dimensions at a time. Include after attention_tiles.glsl.
//
// A team has rows team + TEAMS i of the workgroup's, up to four. Of the 32 columns of a tile of
// scores, a lane has lane + 8j as component j; of a row of results, its usual pieces.

const uint TEAM_ROWS = ROWS / TEAMS;
const uint PITCH = LANES + 1; // odd, against bank conflicts

shared vec4 left[ROWS * PITCH], right[COLUMNS * PITCH];

uint team_row(uint i) { return team() + TEAMS * i; }
uint lane_column(uint j) { return lane() + LANES * j; }

// Some rows of one head.
struct Tile {
    uint source, first, head;
};

vec4 tile_piece(Tile tile, uint row, uint piece) {
    uint start = source_row(tile.source, tile.first + row, tile.head);
    return source_piece(tile.source, start, piece_dim(piece));
}

// Replaces both tiles in shared memory: `left` with the given pieces, `right` with one of `other`.
void stage(vec4 pieces[TEAM_ROWS], Tile other, uint piece) {
    vec4 fetched[COLUMNS / TEAMS];
    [[unroll]] for (uint i = 0; i < COLUMNS / TEAMS; i++)
        fetched[i] = tile_piece(other, team_row(i), piece);
    barrier();
    [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++) left[team_row(i) * PITCH + lane()] = pieces[i];
    [[unroll]] for (uint i = 0; i < COLUMNS / TEAMS; i++)
        right[team_row(i) * PITCH + lane()] = fetched[i];
    barrier();
}

// scores += own other^T
void add_scores(inout vec4 scores[TEAM_ROWS], Tile own, Tile other) {
    [[dont_unroll]] for (uint c = 0; c < PIECES; c++) {
        vec4 pieces[TEAM_ROWS];
        [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++) pieces[i] = tile_piece(own, team_row(i), c);
        stage(pieces, other, c);
        for (uint k = 0; k < LANES; k++) {
            mat4 b;
            [[unroll]] for (uint j = 0; j < 4; j++) b[j] = right[lane_column(j) * PITCH + k];
            b = transpose(b);
            [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++) {
                vec4 a = left[team_row(i) * PITCH + k];
                scores[i] = scores[i] + a.x * b[0] + a.y * b[1] + a.z * b[2] + a.w * b[3];
            }
        }
    }
}

// sums += weights other
void add_weighted(inout vec4 sums[TEAM_ROWS][PIECES], vec4 weights[TEAM_ROWS], Tile other) {
    [[unroll]] for (uint c = 0; c < PIECES; c++) {
        stage(weights, other, c);
        for (uint k = 0; k < LANES; k++) {
            mat4 b;
            [[unroll]] for (uint j = 0; j < 4; j++) b[j] = right[(k + LANES * j) * PITCH + lane()];
            [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++) {
                vec4 a = left[team_row(i) * PITCH + k];
                sums[i][c] = sums[i][c] + a.x * b[0] + a.y * b[1] + a.z * b[2] + a.w * b[3];
            }
        }
    }
}

void clear(out vec4 sums[TEAM_ROWS][PIECES]) {
    [[unroll]] for (uint i = 0; i < TEAM_ROWS; i++)
        [[unroll]] for (uint c = 0; c < PIECES; c++) sums[i][c] = vec4(0.0);
}

// Which TILE_M x TILE_N tile of the result a workgroup owns, and over which range of k.

layout(constant_id = 10) const uint A_TYPE = NG_F32;
layout(constant_id = 11) const uint B_TYPE = NG_F32;
layout(constant_id = 12) const bool A_ALONG_K = true; // k runs along the stored rows
layout(constant_id = 13) const bool B_ALONG_K = true;
layout(constant_id = 14) const uint TILE_M = 64u;
layout(constant_id = 15) const uint TILE_N = 64u;
layout(constant_id = 16) const uint TILE_K = 16u;

const uint A = 0u, B = 1u; // the sides

struct Tile {
    uvec2 corner;
    uint batch;
    uint plane; // of the result: each split of k has planes of its own
    uint k_begin, k_end;
} tile;

// Workgroups go down bands of this many tile rows, so that those that run at the same time read
// few distinct parts of A and B.
const uint BAND = 8u;

// False for the spare workgroups at the end of the grid.
bool find_tile() {
    uint per_plane = args.tiles.x * args.tiles.y, per_band = BAND * args.tiles.y;
    tile.plane = workgroup_index() / per_plane;
    uint index = workgroup_index() - tile.plane * per_plane;
    uint band = index / per_band, height = min(BAND, args.tiles.x - band * BAND);
    index -= band * per_band;
    uint column = index / height, split = tile.plane / args.batches;
    tile.corner = uvec2(band * BAND + index - column * height, column) * uvec2(TILE_M, TILE_N);
    tile.batch = tile.plane - split * args.batches;
    tile.k_begin = split * args.split_k;
    tile.k_end = min(tile.k_begin + args.split_k, args.k);
    return split < args.splits;
}

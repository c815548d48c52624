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

// Workgroups go down bands of a few tile rows, so that those that run at the same time read few
// distinct parts of A and B. False for the grid's spare workgroups.
bool find_tile() {
    uint index = workgroup_index();
    uint row = take_digit(index, 0u), column = take_digit(index, 1u), band = take_digit(index, 2u);
    tile.corner = uvec2(band * args.radices[0].value + row, column) * uvec2(TILE_M, TILE_N);
    tile.plane = index;
    tile.batch = take_digit(index, 3u);
    tile.k_begin = index * args.split_k;
    tile.k_end = min(tile.k_begin + args.split_k, args.k);
    return index < args.splits && tile.corner.x < args.size.x;
}

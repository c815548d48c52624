// ng_walk in csrc/nodes/arrays.h, as (strides, start). Negative strides work by wrapping around.
uint walk_to(uvec4 walk, uint i, uint j, uint k) {
    return walk.w + i * walk.x + j * walk.y + k * walk.z;
}

const uint NOWHERE = 0x7FFFFFFFu;

// The row that a 64-bit index names among `size`, or NOWHERE.
uint row_named(uvec2 index, uint size) {
    uint row = int(index.x) < 0 ? index.x + size : index.x;
    return row < size && int(index.y) == int(index.x) >> 31 ? row : NOWHERE;
}

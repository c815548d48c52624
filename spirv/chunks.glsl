// The frame of a memory-bound kernel: a one-dimensional grid, and rows that are read and written in
// chunks of four elements. It goes with ng_vk_chunked() in csrc/vk/lower_chunks.h.
//
//   CHUNKED_INPUT(binding, x, TYPE)   vec4 x_get(start, chunk, width, fill): elements 4 chunk to
//                                     4 chunk + 3 of the row at `start`, or `fill` past its width
//   CHUNKED_OUTPUT(binding, x, TYPE)  x_put(start, chunk, width, vec4): those within the width
#include "common.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool ALIGNED = true; // every row starts on a multiple of 4 elements
#define THREADS gl_WorkGroupSize.x

// The last row of a folded grid has workgroups to spare.
uint group_index() { return gl_WorkGroupID.y * NG_GRID_FOLD + gl_WorkGroupID.x; }
uint invocation_index() { return group_index() * THREADS + gl_LocalInvocationID.x; }

uvec4 columns_of(uint chunk) { return 4u * chunk + uvec4(0, 1, 2, 3); }
vec4 within(uint chunk, uint width, vec4 v, float fill) {
    return mix(vec4(fill), v, lessThan(columns_of(chunk), uvec4(width)));
}

// Addresses are clamped rather than branched around, so that several loads can be in flight.
#define GET(id)                                                                                    \
    vec4 id##_get(uint start, uint chunk, uint width, float fill) {                                \
        uvec4 i = start + min(columns_of(chunk), width - 1u);                                      \
        vec4 v = ALIGNED ? id##_load4(i.x & ~3u)                                                   \
                         : vec4(id##_load(i.x), id##_load(i.y), id##_load(i.z), id##_load(i.w));   \
        return within(chunk, width, v, fill);                                                      \
    }

#define PUT(id)                                                                                    \
    void id##_put(uint start, uint chunk, uint width, vec4 v) {                                    \
        uint column = 4u * chunk;                                                                  \
        if (ALIGNED && column + 4u <= width) {                                                     \
            id##_store4(start + column, v);                                                        \
        } else {                                                                                   \
            [[unroll]] for (uint j = 0u; j < 4u; j++)                                              \
                if (column + j < width) id##_store(start + column + j, v[j]);                      \
        }                                                                                          \
    }

#define CHUNKED_INPUT(slot, id, type) INPUT(slot, id, type) GET(id)
#define CHUNKED_OUTPUT(slot, id, type) OUTPUT(slot, id, type) PUT(id)
#define CHUNKED_IN_OUT(slot, id, type) IN_OUT(slot, id, type) GET(id) PUT(id)

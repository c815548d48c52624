#version 450
// NG_OP_EMBED_GRAD, without float atomics: out[part, id] = the sum of that part's rows of dy that
// have the id, plus the residual in part 0. A workgroup owns one row of `out`, or THREADS chunks of
// it (grid z). Tile by tile, it marks the matching rows, lists them in order, and adds them up.
// Every workgroup reads every id of its part, which costs little beside the logits of those rows.
//
// variant: embed_grad
// variant: embed_grad_half HALF
#include "chunks.glsl"

layout(constant_id = 2) const bool RESIDUAL = false;
layout(constant_id = 3) const uint DY_TYPE = NG_F32;

layout(push_constant) uniform Push {
    uint rows, width, vocab, parts;
    uint part_rows; // a multiple of 4
};

layout(binding = 0) readonly buffer Ids { uvec4 ids[]; };
CHUNKED_INPUT(1, dy, DY_TYPE)
CHUNKED_INPUT(2, residual, NG_F32)
CHUNKED_OUTPUT(3, result, NG_F32)

const uint SCANNED = 8;                   // chunks of ids for each invocation
const uint TILE = 4u * SCANNED * THREADS; // rows, so that there is a word of marks for each
const uint BATCH = 8;                     // rows of dy in flight

shared uint marks[THREADS], match_count;
shared uint matches[TILE / 2u]; // two 16-bit offsets into the tile in each

void mark_matches(uint id, uint tile, uint end) {
    uvec4 found[SCANNED];
    [[unroll]] for (uint i = 0u; i < SCANNED; i++)
        found[i] = ids[min(tile / 4u + i * THREADS + gl_LocalInvocationID.x, (end - 1u) / 4u)];
    [[unroll]] for (uint i = 0u; i < SCANNED; i++) {
        if (!any(equal(found[i], uvec4(id)))) continue;
        uint chunk = i * THREADS + gl_LocalInvocationID.x;
        uvec4 hit = uvec4(equal(found[i], uvec4(id))) &
                    uvec4(lessThan(tile + columns_of(chunk), uvec4(end)));
        uint bits = hit.x | hit.y << 1 | hit.z << 2 | hit.w << 3;
        atomicOr(marks[chunk / 8u], bits << chunk % 8u * 4u);
        atomicAdd(match_count, uint(bitCount(bits)));
    }
}

void list_matches() {
    uint thread = gl_LocalInvocationID.x, bits = marks[thread], at = 0u;
    if (bits == 0u) return;
    for (uint word = 0u; word < thread; word++) at += uint(bitCount(marks[word]));
    for (; bits != 0u; bits &= bits - 1u, at++) {
        uint shift = at % 2u * 16u;
        atomicAnd(matches[at / 2u], ~(0xFFFFu << shift));
        atomicOr(matches[at / 2u], (32u * thread + uint(findLSB(bits))) << shift);
    }
}

vec4 sum_matches(uint tile, uint count, uint chunk) {
    vec4 total = vec4(0.0);
    for (uint first = 0u; first < count; first += BATCH) {
        vec4 v[BATCH];
        [[unroll]] for (uint i = 0u; i < BATCH; i++) {
            uint at = min(first + i, count - 1u);
            uint row = tile + (matches[at / 2u] >> at % 2u * 16u & 0xFFFFu);
            v[i] = dy_get(row * width, chunk, width, 0.0);
        }
        [[unroll]] for (uint i = 0u; i < BATCH; i++)
            if (first + i < count) total += v[i];
    }
    return total;
}

void main() {
    uint id = group_index() % vocab, part = group_index() / vocab;
    if (part >= parts) return;
    uint chunk = gl_WorkGroupID.z * THREADS + gl_LocalInvocationID.x;
    vec4 total = RESIDUAL && part == 0u ? residual_get(id * width, chunk, width, 0.0) : vec4(0.0);

    uint end = min((part + 1u) * part_rows, rows);
    for (uint tile = part * part_rows; tile < end; tile += TILE) {
        marks[gl_LocalInvocationID.x] = 0u;
        if (gl_LocalInvocationID.x == 0u) match_count = 0u;
        barrier();
        mark_matches(id, tile, end);
        barrier();
        uint count = match_count;
        list_matches();
        barrier();
        total += sum_matches(tile, count, chunk);
    }
    result_put(group_index() * width, chunk, width, total);
}

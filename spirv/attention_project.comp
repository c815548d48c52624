#version 450
// One new token's attention with the layer after it, which has 16-bit weights. The result is left
// in parts [sequence, head, WIDTH] for matvec_row.comp to add up; the first takes the bias and the
// residual. csrc/vk/fuse_sublayers.c says when.
//
// A workgroup owns query head y and, four to a team, the x-th run of outputs. So several attend for
// the same head, which costs nothing while the device has units to spare.
//
// variant: attention_project HALF
#include "common.glsl"

#include "attention.glsl"
#include "attention_rotary.glsl"

const uint DEPTH = 4;
#include "attention_decode.glsl"
#include "projection.glsl"

layout(constant_id = 15) const bool HAS_BIAS = false;

EARLY_INPUT(0, bias, NG_F32) // in place of the rotary positions' turns, for want of a binding
ROW_INPUT(1, qkv, NG_F32)
EARLY_INPUT(6, residual, NG_F32)

void take_result(uint piece, vec4 value) { put_in_slice(piece, value); }

void main() {
    uint head = gl_WorkGroupID.y, position = positions[sequence()];
    uint wanted = gl_WorkGroupID.x * TEAMS + team(), chunk = min(wanted, CHUNKS - 1);
    kv_head = head / p.group;
    vec4 query[PIECES], key[PIECES], value[PIECES];
    qkv_load_row(qkv_row(0, head), query);
    qkv_load_row(qkv_row(0, p.heads + kv_head), key);
    qkv_load_row(qkv_row(0, p.heads + p.kv_heads + kv_head), value);
    uvec4 bits[4];
    fetch_projection(chunk, bits);
    vec4 bias = HAS_BIAS ? bias_load4(4 * chunk) : vec4(0.0);
    vec4 residual = residual_load4(sequence() * WIDTH + 4 * chunk);
    start_fetching(position, 0);

    attend(query, key, value, 0, gl_WorkGroupID.x == 0 && head == kv_head * p.group);
    barrier();
    project(wanted, bits, bias + residual);
}

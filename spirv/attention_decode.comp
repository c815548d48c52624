#version 450
// Attention for one new token over a cache, in one dispatch: it rotates and norms the query and the
// key, stores the key and the value, and attends.
//
// A workgroup owns split x of query head y. With splits > 1, its result and lse are one of those
// that attention_merge.comp combines.
//
// variant: attention_decode
// variant: attention_decode_half HALF
#include "common.glsl"

#include "attention.glsl"
#include "attention_rotary.glsl"

const uint DEPTH = 4;
#include "attention_decode.glsl"

layout(constant_id = 9) const uint RESULT_TYPE = NG_F32;

ROW_INPUT(1, qkv, TYPE)
ROW_OUTPUT(5, result, RESULT_TYPE)
OUTPUT(6, lse, NG_F32)

uint result_index() { return lse_index(0, gl_WorkGroupID.y) * p.splits + gl_WorkGroupID.x; }

void take_result(uint piece, vec4 value) {
    result_store_piece(result_index() * HEAD, 4 * piece, value);
}

void main() {
    uint split = gl_WorkGroupID.x, head = gl_WorkGroupID.y, position = positions[sequence()];
    kv_head = head / p.group;
    vec4 query[PIECES], key[PIECES], value[PIECES];
    qkv_load_row(qkv_row(0, head), query);
    qkv_load_row(qkv_row(0, p.heads + kv_head), key);
    qkv_load_row(qkv_row(0, p.heads + p.kv_heads + kv_head), value);
    start_fetching(position, split);
    float log_total = attend(query, key, value, split, split == 0 && head == kv_head * p.group);
    if (gl_LocalInvocationID.x == 0 && p.has_lse != 0) lse_store(result_index(), log_total);
}

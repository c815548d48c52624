#version 450
// Work on single rows that the tiled attention kernels would otherwise repeat for every tile:
// rotating and norming queries and keys, storing keys and values in the cache, and for the gradient
//   offsets[b, h, t] = (-lse / scale, -out . dout),
// which are what each score and each score's gradient start from.
// A team owns query head x of one token, and key and value head x if there is one.
//
// variant: attention_prepare
// variant: attention_prepare_half HALF
// variant: attention_prepare_grad GRAD
// variant: attention_prepare_grad_half GRAD HALF
#include "common.glsl"

#include "attention.glsl"
#include "attention_rotary.glsl"

ROW_OUTPUT(1, queries, TYPE)
ROW_OUTPUT(2, keys, KEY_TYPE)
ROW_INPUT(3, qkv, TYPE)
#ifdef GRAD
ROW_INPUT(4, result, TYPE)
ROW_INPUT(5, result_grad, TYPE)
INPUT(6, lse, NG_F32)
OUTPUT(7, offsets, NG_F32)
#else
layout(binding = 4, std430) readonly buffer Positions { uint positions[]; };
ROW_OUTPUT(5, values, VALUE_TYPE)
#endif

void main() {
    uint head = gl_WorkGroupID.x, token = gl_WorkGroupID.y * TEAMS + team();
    bool inside = token < p.tokens, has_key = head < p.kv_heads;
    token = min(token, p.tokens - 1);

    uint position = token;
#ifdef GRAD
    vec4 result[PIECES], result_grad[PIECES];
    result_load_row(result_row(token, head), result);
    result_grad_load_row(result_row(token, head), result_grad);
    float lse = lse_load(lse_index(token, head));
#else
    if (p.has_positions != 0) position += positions[sequence()];
#endif
    uint slot = CACHED ? position % p.capacity : token;

    if (ROTARY || QK_NORM || CACHED) {
        vec4 query[PIECES], key[PIECES], rotation[PIECES];
        qkv_load_row(qkv_row(token, head), query);
        qkv_load_row(qkv_row(token, has_key ? p.heads + head : head), key);
        find_rotation(position, rotation);
        encode(query, rotation);
        encode(key, rotation);
        if (inside && (ROTARY || QK_NORM))
            queries_store_row(strided_row(p.queries, token, head), query);
        if (inside && has_key) keys_store_row(strided_row(p.keys, slot, head), key);
    }

#ifdef GRAD
    float delta = team_sum(partial_dot(result, result_grad));
    if (inside && lane() == 0)
        offsets_store2(2 * lse_index(token, head), -vec2(lse / p.scale, delta));
#else
    if (CACHED && inside && has_key) {
        vec4 value[PIECES];
        qkv_load_row(qkv_row(token, p.heads + p.kv_heads + head), value);
        values_store_row(strided_row(p.values, slot, head), value);
    }
#endif
}

#version 450
// The attention of a block, with the layers before and after it, as sublayer.glsl describes. A
// slice is a head.
//
// variant: sublayer_attention HALF
#include "common.glsl"

#include "attention.glsl"
#include "attention_rotary.glsl"

const uint DEPTH = 2, MATRICES = 3; // the weights leave no registers for more keys
#include "attention_decode.glsl"
#include "sublayer.glsl"

shared float qkv[MATRICES][HEAD];

void take_result(uint piece, vec4 value) { put_in_slice(piece, value); }

void read_row(uint matrix, out vec4 x[PIECES]) {
    [[unroll]] for (uint c = 0; c < PIECES; c++) {
        x[c] = vec4(0.0);
        if (HEAD % PIECE_DIMS == 0 || piece_dim(c) < HEAD)
            [[unroll]] for (uint i = 0; i < 4; i++) x[c][i] = qkv[matrix][piece_dim(c) + i];
    }
}

void main() {
    uint position = positions[sequence()];
    kv_head = gl_WorkGroupID.y;
    fetch_parts();
    fetch_first();
    start_fetching(position, 0);
    add_up_parts();

    vec3 outputs = first_layer();
    if (lane() == 0) [[unroll]] for (uint i = 0; i < MATRICES; i++) qkv[i][team()] = outputs[i];
    fetch_second();
    barrier();

    vec4 query[PIECES], key[PIECES], value[PIECES];
    read_row(0, query);
    read_row(1, key);
    read_row(2, value);
    attend(query, key, value, 0, true);
    second_layer();
}

#version 450
// The MLP of a block, as sublayer.glsl describes. A slice is HEAD of its hidden units.
//
// variant: sublayer_mlp HALF
#include "common.glsl"

#include "attention.glsl"

const uint MATRICES = 1;
#include "sublayer.glsl"

layout(constant_id = 15) const uint ACTIVATION = NG_ACT_NONE;

void main() {
    fetch_parts();
    fetch_first();
    fetch_second();
    add_up_parts();
    float value = activate(ACTIVATION, first_layer().x);
    if (lane() == 0) slice[team()] = value;
    second_layer();
}

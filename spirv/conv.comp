// One layer of NG_OP_CONV in plain fp32 arithmetic; see conv.glsl.
//
// Chunks and blocks have four channels, so a tap's weights are a mat4. A team is WIDTH invocations,
// each with one column of pixels, and each pixel that it loads serves all the taps above and below.
//
// variant: conv
// variant: conv_half HALF
#version 450
#include "common.glsl"

layout(constant_id = 13) const uint WIDTH = 8u;
layout(constant_id = 16) const uint TYPE = NG_F32;
const uint PIECES = 1u;
#include "conv.glsl"

OUTPUT(3, result, TYPE)

vec4 sums[ROWS][BLOCKS];

uint team_index() { return gl_LocalInvocationID.x / WIDTH; }
uint own_column() { return gl_LocalInvocationID.x % WIDTH; }

uvec4 load_piece(uint source, uint index) {
    if (IS_16_BIT(TYPE)) return uvec4(source == X ? x_pairs[index] : skip_pairs[index], 0u, 0u);
    return source == X ? x_quads[index] : skip_quads[index];
}
uvec4 widen_piece(uvec4 bits) {
    return IS_16_BIT(TYPE) ? floatBitsToUint(unpack4(TYPE, bits.xy)) : bits;
}

void start_sums() {
    [[unroll]] for (uint j = 0u; j < BLOCKS; j++) {
        vec4 bias = uintBitsToFloat(weights_quads[args.bias_at + first_block() + j]);
        [[unroll]] for (uint row = 0u; row < ROWS; row++) sums[row][j] = bias;
    }
}

void multiply(uint source, uint dx) {
    uint first = pixels_at(source, dx) + own_column() * column_pitch(source);
    uint spread = spread_of(source), taps = taps_of(source);
    vec4 pixels[SPREAD * ROWS + 2u];
    [[unroll]] for (uint line = 0u; line < spread * (ROWS - 1u) + taps; line++)
        pixels[line] = uintBitsToFloat(quads[first + line]);
    [[unroll]] for (uint dy = 0u; dy < taps; dy++)
        [[unroll]] for (uint j = 0u; j < BLOCKS; j++) {
            uint at = (team_block() + j) * block_quads(source) + 4u * tap_index(source, dx, dy);
            [[unroll]] for (uint k = 0u; k < 4u; k++) {
                vec4 weight = uintBitsToFloat(quads[at + k]);
                [[unroll]] for (uint row = 0u; row < ROWS; row++)
                    sums[row][j] = fma(weight, vec4(pixels[spread * row + dy][k]), sums[row][j]);
            }
        }
}

// Leaves the maxima of 2x2 blocks in the first rows of the even columns.
void pool() {
    uint mailbox = gl_LocalInvocationID.x / 2u;
    [[unroll]] for (uint row = 0u; row < ROWS / 2u; row++)
        [[unroll]] for (uint j = 0u; j < BLOCKS; j++) {
            vec4 upright = max(sums[2u * row][j], sums[2u * row + 1u][j]);
            barrier();
            if (own_column() % 2u == 1u) quads[mailbox] = floatBitsToUint(upright);
            barrier();
            sums[row][j] = max(upright, uintBitsToFloat(quads[mailbox]));
        }
}

void finish() {
    if (POOL) pool();
    if (own_column() % SHRINK != 0u) return;
    [[unroll]] for (uint row = 0u; row < ROWS / SHRINK; row++)
        [[unroll]] for (uint j = 0u; j < BLOCKS; j++) {
            uint index;
            if (find_result(own_column(), SHRINK * row, first_block() + j, index))
                result_store4(4u * index, relu(sums[row][j]));
        }
}

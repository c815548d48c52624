#version 450
// NG_OP_TO_IMAGE. An invocation owns four elements of the image, wherever its pixels and rows end,
// since those are whole words in every format.
//
// variant: to_image
// variant: to_image_half HALF
#include "chunks.glsl"
#include "images.glsl"

layout(constant_id = 2) const int CURVE = NG_CURVE_NONE;
layout(constant_id = 3) const uint CHANNELS = 3;
layout(constant_id = 4) const int FORMAT = NG_F32;
layout(constant_id = 5) const uint RESULT_TYPE = NG_F32;
layout(constant_id = 6) const bool HAS_CLEAR = false;

layout(push_constant) uniform Push {
    ivec4 alpha_place;
    uvec2 corner; // across, then down
    uint width, result_width, count;
    float given_scale;
    uint given_encoded, has_scale, has_encoded;
};

INPUT(0, result, RESULT_TYPE)
INPUT(1, clear, RESULT_TYPE)
IMAGE(2, alpha, FORMAT)
layout(binding = 3) readonly buffer Scale { float found_scale; };
layout(binding = 4) readonly buffer Encoded { float found_encoded; };
VIEWS(5, writeonly, pixels)

float grey(int curve, vec4 v) {
    return (from_network(curve, v.r) + from_network(curve, v.g) + from_network(curve, v.b)) / 3.0;
}

uvec2 element(uint index, float scale, bool encoded) {
    uint pixel = index / CHANNELS, channel = index % CHANNELS;
    uvec2 xy = corner + uvec2(pixel % width, pixel / width);
    uint at = 4u * (xy.y * result_width + xy.x);
    if (CHANNELS % 2u == 0u && channel == CHANNELS - 1u) {
        if (!HAS_CLEAR) return alpha_bits(index_of(alpha_place, xy));
        float y = grey(NG_CURVE_CLEAR, clear_load4(at));
        return to_bits(FORMAT, to_stored(NG_CURVE_CLEAR, y, 1.0, false));
    }
    float y = CHANNELS < 3u ? grey(CURVE, result_load4(at))
                            : from_network(CURVE, result_load(at + channel));
    return to_bits(FORMAT, to_stored(CURVE, y, scale, encoded));
}

void main() {
    uint chunk = invocation_index();
    if (chunk >= ceil_div(count, 4u)) return;
    float scale = has_scale != 0u ? found_scale : given_scale;
    bool encoded = has_encoded != 0u ? found_encoded != 0.0 : given_encoded != 0u;
    uvec4 low, high;
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        uvec2 bits = element(min(4u * chunk + i, count - 1u), scale, encoded);
        low[i] = bits.x, high[i] = bits.y;
    }
    uint bits = format_bits(FORMAT);
    if (bits == 8u) pixels_words[chunk] = low.x | low.y << 8 | low.z << 16 | low.w << 24;
    if (bits == 16u) pixels_pairs[chunk] = low.xz | low.yw << 16;
    if (bits == 32u) pixels_quads[chunk] = low;
    if (bits == 64u) {
        pixels_quads[2u * chunk] = uvec4(low.x, high.x, low.y, high.y);
        if (4u * chunk + 2u < count)
            pixels_quads[2u * chunk + 1u] = uvec4(low.z, high.z, low.w, high.w);
    }
}

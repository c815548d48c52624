#version 450
// NG_OP_FROM_IMAGES. An invocation owns one pixel of the result.
//
// variant: from_images
// variant: from_images_half HALF
#include "chunks.glsl"
#include "images.glsl"

layout(constant_id = 2) const int CURVE = NG_CURVE_NONE;
layout(constant_id = 3) const uint IMAGES = 1;
layout(constant_id = 4) const int MAIN_FORMAT = NG_F32;
layout(constant_id = 5) const int ALBEDO_FORMAT = NG_F32;
layout(constant_id = 6) const int NORMAL_FORMAT = NG_F32;
layout(constant_id = 7) const uint OUT_TYPE = NG_F32;

layout(push_constant) uniform Push {
    ivec4 places[3];
    uvec2 size, out_size; // across, then down
    float given_scale;
    uint given_encoded, has_scale, has_encoded;
};

IMAGE(0, color, MAIN_FORMAT)
IMAGE(1, albedo, ALBEDO_FORMAT)
IMAGE(2, normal, NORMAL_FORMAT)
layout(binding = 3) readonly buffer Scale { float found_scale; };
layout(binding = 4) readonly buffer Encoded { float found_encoded; };
OUTPUT(5, result, OUT_TYPE)

vec3 encode(int curve, vec3 v, float scale, bool encoded) {
    return vec3(to_network(curve, v.r, scale, encoded), to_network(curve, v.g, scale, encoded),
                to_network(curve, v.b, scale, encoded));
}

void main() {
    uint pixel = invocation_index();
    uvec2 xy = uvec2(pixel % out_size.x, pixel / out_size.x);
    if (xy.y >= out_size.y) return;
    vec3 c = vec3(0.0), a = c, n = c;
    if (all(lessThan(xy, size))) {
        c = color_pixel(places[0], xy);
        if (IMAGES > 1u) a = albedo_pixel(places[1], xy);
        if (IMAGES > 2u) n = normal_pixel(places[2], xy);
        float scale = has_scale != 0u ? found_scale : given_scale;
        bool encoded = has_encoded != 0u ? found_encoded != 0.0 : given_encoded != 0u;
        c = encode(CURVE, c, scale, encoded);
        if (IMAGES > 1u) a = encode(NG_CURVE_NONE, a, 1.0, false);
        if (IMAGES > 2u) n = encode(NG_CURVE_SIGNED, n, 1.0, encoded);
    }
    result_store8(pixel * NG_CONV_CHANNELS, vec4(c, a.r), vec4(a.gb, n.xy));
    result_store8(pixel * NG_CONV_CHANNELS + 8u, vec4(n.z, 0.0, 0.0, 0.0), vec4(0.0));
}

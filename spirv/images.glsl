// Images in any of the formats of codes.h, read as whole words so that no optional feature is
// needed, and the arithmetic of csrc/pixels.h. Include it after chunks.glsl.
//
//   IMAGE(binding, x, FORMAT)   uvec2 x_bits(i): element i as it is stored
//                               vec3 x_pixel(ivec4 place, uvec2 xy): a pixel's values, where
//                               `place` is the strides of ng_image_layout and then its start
#include "reals.glsl"

#include "pixels.h"

uint format_bits(int format) {
    return format == NG_U8 ? 8u : format == NG_F32 ? 32u : format == NG_F64 ? 64u : 16u;
}

// A double has 29 more fraction bits than a float, and an exponent bias that is 896 higher.
float from_double(uvec2 bits) {
    uint size = bits.y & 0x7FFFFFFFu;
    uint normal = (((size - (896u << 20)) << 3) | (bits.x >> 29)) + ((bits.x >> 28) & 1u);
    uint special = size > 0x7FF00000u ? 0x7FC00000u : 0x7F800000u;
    size = size < (897u << 20) ? 0u : size < (1151u << 20) ? normal : special;
    return uintBitsToFloat((bits.y & 0x80000000u) | size);
}

uvec2 to_double(float value) {
    uint bits = floatBitsToUint(value), size = bits & 0x7FFFFFFFu;
    if (size < (1u << 23)) return uvec2(0u);
    return uvec2(bits << 29, (bits & 0x80000000u) | ((size >> 3) + (896u << 20)));
}

float from_bits(int format, uvec2 bits) {
    if (format == NG_F64) return from_double(bits);
    if (format == NG_F32) return uintBitsToFloat(bits.x);
    if (white_of(format) > 0.0) return float(bits.x) * (1.0 / max(white_of(format), 1.0));
    return unpack2(uint(format), bits.x).x;
}

uvec2 to_bits(int format, float value) {
    value = fit_format(format, value);
    if (format == NG_F64) return to_double(value);
    if (format == NG_F32) return uvec2(floatBitsToUint(value), 0u);
    if (white_of(format) > 0.0) return uvec2(uint(value), 0u);
    return uvec2(pack2(uint(format), vec2(value, 0.0)), 0u);
}

int index_of(ivec4 place, uvec2 xy) { return place.w + int(xy.y) * place.x + int(xy.x) * place.y; }

#define IMAGE(slot, id, format)                                                                    \
    VIEWS(slot, readonly, id)                                                                      \
    uvec2 id##_bits(int index) {                                                                   \
        uint i = uint(index), bits = format_bits(format);                                          \
        if (bits == 64u) return id##_pairs[i];                                                     \
        if (bits == 32u) return uvec2(id##_words[i], 0u);                                          \
        uint in_word = bits == 8u ? 4u : 2u;                                                       \
        return uvec2(bitfieldExtract(id##_words[i / in_word], int(i % in_word * bits), int(bits)), \
                     0u);                                                                          \
    }                                                                                              \
    vec3 id##_pixel(ivec4 place, uvec2 xy) {                                                       \
        int i = index_of(place, xy);                                                               \
        return vec3(from_bits(format, id##_bits(i)), from_bits(format, id##_bits(i + place.z)),    \
                    from_bits(format, id##_bits(i + 2 * place.z)));                                \
    }

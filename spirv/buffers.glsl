// Buffers whose element type is a specialisation constant (NG_F32, ...). Part of common.glsl.
//
//   INPUT(binding, x, TYPE)     float x_load(i), vec2 x_load2(i), vec4 x_load4(i),
//                               x_load8(i, out vec4 low, out vec4 high)
//   OUTPUT(binding, x, TYPE)    x_store(i, float), x_store2(i, vec2), x_store4(i, vec4),
//                               x_store8(i, vec4 low, vec4 high)
//   IN_OUT(binding, x, TYPE)    both
//
// EARLY_INPUT is INPUT without `readonly`, for loads that should start long before they are needed.
// Compilers move read-only loads past barriers and into branches, down to their use.
//
// `i` counts elements and is a multiple of the width. The raw bits are in x_words[] (uint),
// x_pairs[] (uvec2) and x_quads[] (uvec4). i8 can only be loaded. Narrow types are always loaded as
// whole words, because 16-bit loads off a 4-byte boundary are wrong on some drivers.

#ifdef HALF
#define IS_16_BIT(type) ((type) == NG_F16 || (type) == NG_BF16)
#define IS_8_BIT(type) ((type) == NG_I8)
#else
#define IS_16_BIT(type) false
#define IS_8_BIT(type) false
#endif

// Rounds to nearest even, which packHalf2x16 need not.
uint f16_bits(float value) {
    uint bits = floatBitsToUint(value), size = bits & 0x7FFFFFFFu;
    uint normal = min((size - 0x38000000u + 0xFFFu + ((size >> 13) & 1u)) >> 13, 0x7C00u);
    uint subnormal = uint(roundEven(min(abs(value), 1.0) * 16777216.0));
    uint rounded = size > 0x7F800000u ? 0x7E00u : size < 0x38800000u ? subnormal : normal;
    return ((bits >> 16) & 0x8000u) | rounded;
}

// The result is in the upper half.
uint bf16_rounded(float value) {
    uint bits = floatBitsToUint(value);
    return (bits & 0x7FFFFFFFu) > 0x7F800000u ? 0x7FC00000u : bits + 0x7FFFu + ((bits >> 16) & 1u);
}

// Between two f16 or bf16 numbers and a word.
uint pack2(uint type, vec2 v) {
    if (type == NG_BF16) return (bf16_rounded(v.x) >> 16) | (bf16_rounded(v.y) & 0xFFFF0000u);
#ifdef NATIVE_HALF
    return packFloat2x16(f16vec2(v));
#else
    return f16_bits(v.x) | (f16_bits(v.y) << 16);
#endif
}
vec2 unpack2(uint type, uint word) {
    if (type == NG_BF16) return uintBitsToFloat(uvec2(word << 16, word & 0xFFFF0000u));
    return unpackHalf2x16(word);
}
uvec2 pack4(uint type, vec4 v) { return uvec2(pack2(type, v.xy), pack2(type, v.zw)); }
vec4 unpack4(uint type, uvec2 words) {
    return vec4(unpack2(type, words.x), unpack2(type, words.y));
}
vec4 unpack_i8(uint word) { return vec4((ivec4(word) << ivec4(24, 16, 8, 0)) >> 24); }

// Between f32 or i32 numbers and words.
vec4 from_words(uint type, uvec4 words) {
    return type == NG_I32 ? vec4(ivec4(words)) : uintBitsToFloat(words);
}
uvec4 to_words(uint type, vec4 v) { return type == NG_I32 ? uvec4(ivec4(v)) : floatBitsToUint(v); }

#define VIEWS(slot, access, id)                                                                    \
    layout(binding = slot, std430) access buffer id##_as_words { uint id##_words[]; };             \
    layout(binding = slot, std430) access buffer id##_as_pairs { uvec2 id##_pairs[]; };            \
    layout(binding = slot, std430) access buffer id##_as_quads { uvec4 id##_quads[]; };

#define LOADS(id, type)                                                                            \
    float id##_load(uint i) {                                                                      \
        if (IS_8_BIT(type)) return float(int(id##_words[i >> 2] << (24u - 8u * (i & 3u))) >> 24);  \
        if (IS_16_BIT(type)) return unpack2(type, id##_words[i >> 1] >> (16u * (i & 1u))).x;       \
        return from_words(type, uvec4(id##_words[i])).x;                                           \
    }                                                                                              \
    vec2 id##_load2(uint i) {                                                                      \
        if (IS_8_BIT(type)) return unpack_i8(id##_words[i >> 2] >> (8u * (i & 2u))).xy;            \
        if (IS_16_BIT(type)) return unpack2(type, id##_words[i >> 1]);                             \
        return from_words(type, id##_pairs[i >> 1].xyxy).xy;                                       \
    }                                                                                              \
    vec4 id##_load4(uint i) {                                                                      \
        if (IS_8_BIT(type)) return unpack_i8(id##_words[i >> 2]);                                  \
        if (IS_16_BIT(type)) return unpack4(type, id##_pairs[i >> 2]);                             \
        return from_words(type, id##_quads[i >> 2]);                                               \
    }                                                                                              \
    void id##_load8(uint i, out vec4 low, out vec4 high) {                                         \
        if (IS_16_BIT(type)) {                                                                     \
            uvec4 words = id##_quads[i >> 3];                                                      \
            low = unpack4(type, words.xy), high = unpack4(type, words.zw);                         \
        } else {                                                                                   \
            low = id##_load4(i), high = id##_load4(i + 4u);                                        \
        }                                                                                          \
    }

#ifdef HALF
#define STORE_ONE(slot, id, type)                                                                  \
    layout(binding = slot, std430) writeonly buffer id##_as_halves { uint16_t id##_halves[]; };    \
    void id##_store(uint i, float v) {                                                             \
        if (IS_16_BIT(type)) id##_halves[i] = uint16_t(pack2(type, vec2(v, 0.0)));                 \
        else id##_words[i] = to_words(type, vec4(v)).x;                                            \
    }
#else
#define STORE_ONE(slot, id, type)                                                                  \
    void id##_store(uint i, float v) { id##_words[i] = to_words(type, vec4(v)).x; }
#endif

#define STORES(slot, id, type)                                                                     \
    STORE_ONE(slot, id, type)                                                                      \
    void id##_store2(uint i, vec2 v) {                                                             \
        if (IS_16_BIT(type)) id##_words[i >> 1] = pack2(type, v);                                  \
        else id##_pairs[i >> 1] = to_words(type, v.xyxy).xy;                                       \
    }                                                                                              \
    void id##_store4(uint i, vec4 v) {                                                             \
        if (IS_16_BIT(type)) id##_pairs[i >> 2] = pack4(type, v);                                  \
        else id##_quads[i >> 2] = to_words(type, v);                                               \
    }                                                                                              \
    void id##_store8(uint i, vec4 low, vec4 high) {                                                \
        if (IS_16_BIT(type)) id##_quads[i >> 3] = uvec4(pack4(type, low), pack4(type, high));      \
        else id##_store4(i, low), id##_store4(i + 4u, high);                                       \
    }

#define INPUT(slot, id, type) VIEWS(slot, readonly, id) LOADS(id, type)
#define EARLY_INPUT(slot, id, type) VIEWS(slot, , id) LOADS(id, type)
#define OUTPUT(slot, id, type) VIEWS(slot, writeonly, id) STORES(slot, id, type)
#define IN_OUT(slot, id, type) VIEWS(slot, , id) LOADS(id, type) STORES(slot, id, type)

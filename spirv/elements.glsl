// Buffers of any element type, as bits, on every tier. Include it after common.glsl.
//
//   ELEMENTS_IN(binding, x, TYPE)    uvec2 x_element(i), Quad x_quad(i)
//   ELEMENTS_OUT(binding, x, TYPE)   those, x_set(i, uvec2) and x_set_quad(i, Quad)
//
// An element's low word is in .x; bits beyond its size load as zero and are not stored. A quad is
// the four elements from i, a multiple of 4; those past the end load as anything.

struct Quad {
    uvec4 low, high;
};

#define BITS(type) (8u * uint(NG_BYTES(type)))

// The value of a float of any width, and back.
float float_of(uint type, uint bits) {
    return IS_16_BIT(type) ? unpack2(type, bits).x : uintBitsToFloat(bits);
}
uint bits_of(uint type, float value) {
    return IS_16_BIT(type) ? pack2(type, vec2(value, 0.0)) & 0xFFFFu : floatBitsToUint(value);
}

#define ELEMENT_LOADS(id, type)                                                                    \
    uvec2 id##_element(uint i) {                                                                   \
        if (BITS(type) == 64u) return id##_pairs[i];                                               \
        uint word = id##_words[i / (32u / min(BITS(type), 32u))] >> (i * BITS(type) & 31u);        \
        return uvec2(word & 0xFFFFFFFFu >> (32u - min(BITS(type), 32u)), 0u);                      \
    }                                                                                              \
    Quad id##_quad(uint i) {                                                                       \
        Quad q = Quad(uvec4(0), uvec4(0));                                                         \
        if (BITS(type) == 8u) {                                                                    \
            q.low = uvec4(id##_words[i / 4u]) >> uvec4(0, 8, 16, 24) & 0xFFu;                      \
        } else if (BITS(type) == 16u) {                                                            \
            q.low = id##_pairs[i / 4u].xxyy >> uvec4(0, 16, 0, 16) & 0xFFFFu;                      \
        } else if (BITS(type) == 32u) {                                                            \
            q.low = id##_quads[i / 4u];                                                            \
        } else {                                                                                   \
            uvec4 first = id##_quads[i / 2u];                                                      \
            uvec4 second = id##_quads[min(i / 2u + 1u, uint(id##_quads.length()) - 1u)];           \
            q = Quad(uvec4(first.xz, second.xz), uvec4(first.yw, second.yw));                      \
        }                                                                                          \
        return q;                                                                                  \
    }

// A narrow element shares its word with neighbours that other invocations may be writing. One
// atomic turns its own bits from old to new, and leaves theirs alone.
#define ELEMENT_STORES(id, type)                                                                   \
    void id##_set(uint i, uvec2 bits) {                                                            \
        if (BITS(type) == 64u) {                                                                   \
            id##_pairs[i] = bits;                                                                  \
        } else if (BITS(type) == 32u) {                                                            \
            id##_words[i] = bits.x;                                                                \
        } else {                                                                                   \
            uint size = min(BITS(type), 16u), word = i / (32u / size), shift = i * size & 31u;     \
            atomicXor(id##_words[word],                                                            \
                      (id##_words[word] ^ bits.x << shift) & ((1u << size) - 1u) << shift);        \
        }                                                                                          \
    }                                                                                              \
    void id##_set_quad(uint i, Quad q) {                                                           \
        if (BITS(type) == 8u) {                                                                    \
            uvec4 placed = (q.low & 0xFFu) << uvec4(0, 8, 16, 24);                                 \
            id##_words[i / 4u] = placed.x | placed.y | placed.z | placed.w;                        \
        } else if (BITS(type) == 16u) {                                                            \
            id##_pairs[i / 4u] = q.low.xz & 0xFFFFu | q.low.yw << 16;                              \
        } else if (BITS(type) == 32u) {                                                            \
            id##_quads[i / 4u] = q.low;                                                            \
        } else {                                                                                   \
            id##_quads[i / 2u] = uvec4(q.low.x, q.high.x, q.low.y, q.high.y);                      \
            id##_quads[i / 2u + 1u] = uvec4(q.low.z, q.high.z, q.low.w, q.high.w);                 \
        }                                                                                          \
    }

#define ELEMENTS_IN(slot, id, type) VIEWS(slot, readonly, id) ELEMENT_LOADS(id, type)
#define ELEMENTS_OUT(slot, id, type)                                                               \
    VIEWS(slot, coherent, id) ELEMENT_LOADS(id, type) ELEMENT_STORES(id, type)

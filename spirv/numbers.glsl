// Elements of any real type as numbers that can be combined and ordered: a float as the bits of an
// f32 in .x, an integer in 64 bits. Include it after common.glsl.
#include "elements.glsl"
#include "wide.glsl"

#define IS_FLOAT(type) ((type) == NG_F32 || (type) == NG_F16 || (type) == NG_BF16)

uvec2 number_of(uint type, uvec2 element) {
    if (IS_FLOAT(type)) return uvec2(floatBitsToUint(float_of(type, element.x)), 0u);
    return type == NG_I64 ? element : wide_from_int(element.x);
}

// Ordered as the float is. The zeros are equal, and so are all NaNs, which come last.
int float_key(uint bits) {
    int size = int(bits & 0x7FFFFFFFu);
    return size > 0x7F800000 ? 0x7FFFFFFF : int(bits) < 0 ? -size : size;
}

// The order of NG_OP_SORT, for wide_less.
uvec2 sort_key(uint type, uvec2 element) {
    uvec2 number = number_of(type, element);
    return IS_FLOAT(type) ? wide_from_int(uint(float_key(number.x))) : number;
}

bool seeks_largest(uint function) {
    return function == NG_REDUCE_MAX || function == NG_REDUCE_ARGMAX;
}

// Whether b is strictly more extreme than a.
bool beats(uint function, uint type, uvec2 b, uvec2 a) {
    bool largest = seeks_largest(function);
    if (type == NG_I64) return largest ? wide_less(a, b) : wide_less(b, a);
    if (!IS_FLOAT(type)) return largest ? int(a.x) < int(b.x) : int(b.x) < int(a.x);
    float x = uintBitsToFloat(a.x), y = uintBitsToFloat(b.x);
    return all(bvec2(!is_nan(x), any(bvec2(is_nan(y), largest ? x < y : y < x))));
}

uvec2 combined(uint function, uint type, uvec2 a, uvec2 b) {
    if (function != NG_REDUCE_SUM && function != NG_REDUCE_PROD)
        return beats(function, type, b, a) ? b : a;
    if (!IS_FLOAT(type)) return function == NG_REDUCE_SUM ? wide_add(a, b) : wide_multiply(a, b);
    float x = uintBitsToFloat(a.x), y = uintBitsToFloat(b.x);
    return uvec2(floatBitsToUint(function == NG_REDUCE_SUM ? x + y : x * y), 0u);
}

// What leaves any number as it is.
uvec2 neutral(uint function, uint type) {
    if (function == NG_REDUCE_SUM) return uvec2(0);
    if (function == NG_REDUCE_PROD) return uvec2(IS_FLOAT(type) ? floatBitsToUint(1.0) : 1u, 0u);
    bool largest = seeks_largest(function);
    if (IS_FLOAT(type)) return uvec2(largest ? 0xFF800000u : 0x7F800000u, 0u);
    uvec2 lowest = type == NG_I64 ? uvec2(0u, 0x80000000u) : wide_from_int(0x80000000u);
    return largest ? lowest : ~lowest;
}

// pack4() for kernels whose time is in their arithmetic.

// Drivers' own conversions to bf16 truncate, and rounding with integers takes as long as a short
// product. So this adds and removes 1.5 * 2^16 times each number's power of two, and the adder
// rounds to nearest even. Only beyond 2^110 does it truncate.
uvec2 quick_bf16(vec4 v) {
    vec4 power = uintBitsToFloat(min(floatBitsToUint(v) & 0x7F800000u, 0x76800000u));
    precise vec4 rounded = fma(power, vec4(-98304.0), fma(power, vec4(98304.0), v));
    uvec4 bits = floatBitsToUint(rounded);
    return (bits.xz >> 16) | (bits.yw & 0xFFFF0000u);
}

uvec2 quick_pack4(uint type, vec4 v) { return type == NG_BF16 ? quick_bf16(v) : pack4(type, v); }

// Signed 64-bit integers as (low word, high word), since shaderInt64 is optional. They wrap.

uvec2 wide_from_int(uint bits) { return uvec2(bits, uint(int(bits) >> 31)); }

uvec2 wide_add(uvec2 a, uvec2 b) {
    uint low = a.x + b.x;
    return uvec2(low, a.y + b.y + uint(low < a.x));
}
uvec2 wide_subtract(uvec2 a, uvec2 b) { return uvec2(a.x - b.x, a.y - b.y - uint(a.x < b.x)); }

uvec2 wide_multiply(uvec2 a, uvec2 b) {
    uint high, low;
    umulExtended(a.x, b.x, high, low);
    return uvec2(low, high + a.x * b.y + a.y * b.x);
}

bool wide_is_negative(uvec2 a) { return int(a.y) < 0; }
uvec2 wide_negate_if(bool condition, uvec2 a) { return condition ? wide_subtract(uvec2(0), a) : a; }
uvec2 wide_abs(uvec2 a) { return wide_negate_if(wide_is_negative(a), a); }
bool wide_less(uvec2 a, uvec2 b) { return a.y == b.y ? a.x < b.x : int(a.y) < int(b.y); }

// By fewer than 64 bits.
uvec2 wide_shift_left(uvec2 a, uint by) {
    uint n = by & 31u;
    return by < 32u ? uvec2(a.x << n, a.y << n | a.x >> 1 >> 31u - n) : uvec2(0u, a.x << n);
}
uvec2 wide_shift_right(uvec2 a, uint by) {
    uint n = by & 31u, high = uint(int(a.y) >> n);
    return by < 32u ? uvec2(a.x >> n | a.y << 1 << 31u - n, high) : wide_from_int(high);
}

// The quotient, towards zero, in .xy and the remainder in .zw. Both are 0 if b is.
uvec4 wide_divide(uvec2 a, uvec2 b) {
    if (b == uvec2(0)) return uvec4(0);
    uvec2 quotient = wide_abs(a), divisor = wide_abs(b), rest = uvec2(0);
    if ((quotient.y | divisor.y) == 0u) {
        rest.x = quotient.x % divisor.x;
        quotient.x /= divisor.x;
    } else {
        [[dont_unroll]] for (int bit = 0; bit < 64; bit++) {
            rest = wide_shift_left(rest, 1u) | uvec2(quotient.y >> 31, 0u);
            bool fits = rest.y == divisor.y ? rest.x >= divisor.x : rest.y > divisor.y;
            if (fits) rest = wide_subtract(rest, divisor);
            quotient = wide_shift_left(quotient, 1u) | uvec2(fits, 0u);
        }
    }
    return uvec4(wide_negate_if(wide_is_negative(a ^ b), quotient),
                 wide_negate_if(wide_is_negative(a), rest));
}

// Rounds once: the bits below the top 32 only say whether any of them is set.
float wide_to_float(uvec2 a) {
    uvec2 size = wide_abs(a);
    int extra = findMSB(size.y) + 1;
    uvec2 raised = wide_shift_left(size, uint(32 - extra));
    float value = ldexp(float(raised.y | uint(raised.x != 0u)), extra);
    return wide_is_negative(a) ? -value : value;
}

// Towards zero. It saturates, and NaN gives 0.
uvec2 wide_from_float(float x) {
    uint bits = floatBitsToUint(x);
    int exponent = int(bits >> 23 & 0xFFu) - 150;
    if (is_nan(x) || exponent < -23) return uvec2(0);
    if (exponent >= 40) return int(bits) < 0 ? uvec2(0u, 0x80000000u) : uvec2(~0u, 0x7FFFFFFFu);
    uint digits = (bits & 0x7FFFFFu | 0x800000u) >> max(-exponent, 0);
    return wide_negate_if(int(bits) < 0, wide_shift_left(uvec2(digits, 0u), uint(max(exponent, 0))));
}

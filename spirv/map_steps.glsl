// The steps of NG_OP_MAP on one element. A register is a uvec2, of which 32-bit types use .x.
// Whoever includes this defines USED_LOW, USED_HIGH and USED_WHOLE, with a bit for each function that
// occurs on floats and on other types. The driver can then drop all others before it unrolls.
#include "reals.glsl"
#include "wide.glsl"

#include "elementary.h"

// A short quotient's products are exact. A long one takes long division, eight bits at a time.
float leftover(float a, float b) {
    if (!is_finite(a) || is_nan(b) || b == 0.0) return REAL_NAN;
    if (abs(a) < abs(b)) return a;
    if (abs(a) < 2048.0 * abs(b) && abs(b) > 1e-25 && abs(b) < 1e30) {
        float size = abs(b), times = roundEven(abs(a) / size);
        precise float near = abs(a) - times * upper_half(size) - times * (size - upper_half(size));
        return with_sign_of(near < 0.0 ? near + size : near, a);
    }
    uvec2 bits = floatBitsToUint(abs(vec2(a, b))), digits = bits & 0x7FFFFFu | 0x800000u;
    uint rest = digits.x % digits.y;
    for (int gap = int(bits.x >> 23) - int(bits.y >> 23); gap > 0; gap -= 8)
        rest = (rest << min(gap, 8)) % digits.y;
    return with_sign_of(real_scale(float(rest), float(bits.y >> 23) - 150.0), a);
}

// sin(x + quarters pi/2). From a modest angle, pi/2 is taken in parts whose multiples are exact. A
// large one's fraction of a turn is its mantissa times the 64 bits of 1 / (2 pi) that its exponent
// picks.
float sine(float x, int quarters) {
    if (!is_finite(x)) return REAL_NAN;
    if (abs(x) < 256.0) {
        float n = roundEven(x * (2.0 / PI));
        precise float near = x - n * 1.5707702636718750 - n * 2.6063062250614166e-5 - n * 6.0771005e-11;
        return sine_past(quarters + int(n), near);
    }
    const uint TURNS[] = {0u,          0x28BE60DBu, 0x9391054Au, 0x7F09D5F4u,
                          0x7D4D3770u, 0x36D8A566u, 0x4F10E410u};
    uint bits = floatBitsToUint(x), first = (bits >> 23 & 0xFFu) - 118u;
    uint word = first / 32u, shift = first % 32u;
    uvec2 window = uvec2(TURNS[word + 1u], TURNS[word]) << shift |
                   uvec2(TURNS[word + 2u], TURNS[word + 1u]) >> 1 >> 31u - shift;
    uvec2 turn = wide_multiply(uvec2(bits & 0x7FFFFFu | 0x800000u, 0u), window);
    turn = wide_negate_if(x < 0.0, turn);
    uint nearest = turn.y + (1u << 29) >> 30;
    float rest = (float(int(turn.y - (nearest << 30))) + float(turn.x) / 4294967296.0) *
                 (2.0 * PI / 4294967296.0);
    return sine_past(quarters + int(nearest), rest);
}

uvec2 whole_power(uvec2 base, uvec2 exponent) {
    bool vanishes = wide_is_negative(exponent) && wide_abs(base) != uvec2(1, 0);
    uvec2 product = uvec2(!vanishes, 0u);
    for (; exponent != uvec2(0); exponent = uvec2(exponent.x >> 1 | exponent.y << 31, exponent.y >> 1)) {
        if ((exponent.x & 1u) != 0u) product = wide_multiply(product, base);
        base = wide_multiply(base, base);
    }
    return product;
}

#define STEP(code, value) if ((USED(code) >> ((code) & 31) & 1u) != 0u && function == (code)) result = (value);
#define ACTIVATION_STEPS(kind)                                                                     \
    STEP(NG_MAP_ACTIVATE + kind, activate(kind, a))                                                \
    STEP(NG_MAP_ACTIVATE_SLOPE + kind, activation_slope(kind, a))

#define USED(code) ((code) < 32 ? USED_LOW : USED_HIGH)
uint real_step(uint function, float a, float b) {
    float result = 0.0;
    SHARED_STEPS(STEP)
    STEP(NG_MAP_FMOD, leftover(a, b))
    STEP(NG_MAP_SIN, sine(a, 0))
    STEP(NG_MAP_COS, sine(a, 1))
    ACTIVATION_STEPS(NG_ACT_RELU2)
    ACTIVATION_STEPS(NG_ACT_GELU)
    ACTIVATION_STEPS(NG_ACT_SILU)
    return floatBitsToUint(result);
}

#undef USED
#define USED(code) USED_WHOLE
// An i32 arrives with its sign extended, and what is computed of its high word is dropped.
uvec2 whole_step(uint function, uvec2 a, uvec2 b, uint bits) {
    uvec2 result = uvec2(0);
    bool short_shift = b.y == 0u && b.x < bits;
    STEP(NG_MAP_ADD, wide_add(a, b))
    STEP(NG_MAP_SUB, wide_subtract(a, b))
    STEP(NG_MAP_MUL, wide_multiply(a, b))
    STEP(NG_MAP_QUOTIENT, wide_divide(a, b).xy)
    STEP(NG_MAP_FMOD, wide_divide(a, b).zw)
    STEP(NG_MAP_POW, whole_power(a, b))
    STEP(NG_MAP_MAX, wide_less(a, b) ? b : a)
    STEP(NG_MAP_MIN, wide_less(a, b) ? a : b)
    STEP(NG_MAP_ABS, wide_abs(a))
    STEP(NG_MAP_AND, a & b)
    STEP(NG_MAP_OR, a | b)
    STEP(NG_MAP_XOR, a ^ b)
    STEP(NG_MAP_SHIFT_LEFT, short_shift ? wide_shift_left(a, b.x) : uvec2(0))
    STEP(NG_MAP_SHIFT_RIGHT, wide_shift_right(a, short_shift ? b.x : 63u))
    STEP(NG_MAP_HASH, uvec2(mix_bits(a.x), 0u))
    return result;
}

bool compare(uint function, bool floats, uvec2 a, uvec2 b) {
    float x = uintBitsToFloat(a.x), y = uintBitsToFloat(b.x);
    bool ordered = !is_nan(x) && !is_nan(y);
    bool equal = floats ? ordered && x == y : a == b;
    bool less = floats ? ordered && x < y : wide_less(a, b);
    return function == NG_MAP_NOT_EQUAL ? !equal
           : function == NG_MAP_EQUAL   ? equal
                                        : less || function == NG_MAP_AT_MOST && equal;
}

uvec2 cast_step(uint from, uint to, uvec2 a) {
    float x = uintBitsToFloat(a.x);
    if (from != NG_F32) {
        float value = from == NG_I32 ? float(int(a.x)) : wide_to_float(a);
        return to == NG_F32 ? uvec2(floatBitsToUint(value), 0u) : a;
    }
    if (to == NG_I64) return wide_from_float(x);
    if (to != NG_I32) return uvec2(floatBitsToUint(unpack2(to, pack2(to, vec2(x, 0.0))).x), 0u);
    int within = int(clamp(x, -2147483648.0, 2147483520.0));
    return uvec2(is_nan(x) ? 0 : x >= 2147483648.0 ? 0x7FFFFFFF : within, 0);
}

#undef USED
#define USED(code) (USED_LOW | USED_WHOLE)
// Any step but a constant. `literal` is its b, as a number.
uvec2 map_step(uint function, uint type, uint literal, uvec2 a, uvec2 b, uvec2 c) {
    if (type == NG_I32) a = wide_from_int(a.x), b = wide_from_int(b.x);
    uvec2 result = uvec2(0);
    if (type == NG_F32)
        result.x = real_step(function, uintBitsToFloat(a.x), uintBitsToFloat(b.x));
    else result = whole_step(function, a, b, BITS(type));
    if (function >= NG_MAP_EQUAL && function <= NG_MAP_AT_MOST)
        result.x = uint(compare(function, type == NG_F32, a, b));
    STEP(NG_MAP_CAST, cast_step(type, literal, a))
    STEP(NG_MAP_SELECT, a.x != 0u ? b : c)
    STEP(NG_MAP_COMPLEX, uvec2(a.x, b.x))
    STEP(NG_MAP_REAL, a.xx)
    STEP(NG_MAP_IMAG, a.yy)
    return result;
}

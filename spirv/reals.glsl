// The vocabulary of the formulas that are shared with C; csrc/elementary.h describes it.
#define real float
#define whole int
#define FORMULA
#define constant(number) float(number)
#define choose(condition, yes, no) mix(no, yes, condition)
#define both(a, b) all(bvec2(a, b))
#define either(a, b) any(bvec2(a, b))
#define bits_of_real floatBitsToInt
#define real_of_bits intBitsToFloat
#define real_of_whole float
#define whole_of_real int
#define real_abs abs
#define real_min min
#define real_max max
#define real_round roundEven
#define real_round_small roundEven
#define anywhere(condition) (condition)
#define real_sqrt sqrt
#define real_exp exp
#define real_log log

// In two steps, because ldexp() is undefined beyond the range of exponents.
float real_scale(float x, float n) {
    int first = int(n) >> 1, second = int(n) - first;
    precise float scaled = x * intBitsToFloat(first + 127 << 23) * intBitsToFloat(second + 127 << 23);
    return scaled;
}

// A GPU's quotient may be two units off, even where it could be exact, and is 0 for a divisor near
// the largest float. The exact residual mends it.
float real_divide(float a, float b) {
    if (abs(b) > 1e37) a *= 0.0625, b *= 0.0625;
    float q = a / b;
    vec2 high = uintBitsToFloat(floatBitsToUint(vec2(q, b)) & ~0xFFFu), low = vec2(q, b) - high;
    precise float residual = a - high.x * high.y - high.x * low.y - low.x * high.y - low.x * low.y;
    precise float mended = q + residual / b;
    return is_finite(mended) && min(abs(a), min(abs(b), abs(q))) > 1e-25 ? mended : q;
}

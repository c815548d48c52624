#version 450
// NG_OP_MAP. The steps are specialisation constants, so the driver compiles each formula to
// straight code. An invocation owns four elements of the output. With ALIGNED they are a quad on the
// last axis, and otherwise they are THREADS apart. TURNED is for inputs that are transposed: 256
// invocations then own a square of the last two axes, so that they use all that memory delivers.
//
// Most drivers decline to unroll a large loop, and would interpret the steps at a twentieth of the
// speed. So with KEEP_CALLS they are written out; see ng_vk_caps.unrolled_steps.
//
// variant: map
// variant: map_half HALF
// variant: map_long KEEP_CALLS
// variant: map_long_half KEEP_CALLS HALF
#include "chunks.glsl"
#include "elements.glsl"

layout(constant_id = 2) const uint AXES = 1;
layout(constant_id = 3) const uint INPUTS = 0;
layout(constant_id = 4) const uint STEPS = 0;
layout(constant_id = 5) const uint RESULT = 0;
layout(constant_id = 6) const uint TYPES = 0; // four bits for each operand
layout(constant_id = 7) const uint DENSE = 0; // a bit for each input that comes in quads
layout(constant_id = 8) const uint USED_LOW = 0;
layout(constant_id = 9) const uint USED_HIGH = 0;
layout(constant_id = 10) const uint USED_WHOLE = 0;
layout(constant_id = 11) const bool TURNED = false;
layout(constant_id = 12) const uint OWNED = 4; // as a constant here, loops would be unrolled early

// From constant 16 on, a step each: its function, type, a, b and c in 8, 4, 6, 6 and 6 bits.
#define EIGHT(DO, row)                                                                             \
    DO(row, 0) DO(row, 1) DO(row, 2) DO(row, 3) DO(row, 4) DO(row, 5) DO(row, 6) DO(row, 7)
#define EACH_STEP(DO)                                                                              \
    EIGHT(DO, 2) EIGHT(DO, 3) EIGHT(DO, 4) EIGHT(DO, 5) EIGHT(DO, 6) EIGHT(DO, 7) EIGHT(DO, 8)
#define CODE(row, i) layout(constant_id = 8 * row + i) const uint CODE_##row##i = 0;
EACH_STEP(CODE)

#include "map_steps.glsl"

// The shape; the start and strides of the output, then of each input; the constants. Axes run from
// the last to the first.
layout(push_constant) uniform Push { uint words[NG_MAP_WORDS]; };
#define LAYOUT(place) (AXES + (place) * (AXES + 1u))

#define OUT NG_MAP_INPUTS
#define TYPE(j) (TYPES >> 4 * (j) & 15u)
#define EACH_INPUT(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6)
#define DECLARE(j) ELEMENTS_IN(j, input##j, TYPE(j))
EACH_INPUT(DECLARE)
ELEMENTS_OUT(OUT, result, TYPE(OUT))

uvec4 index[NG_MAP_DIMS];

// Returns which of the invocation's elements exist. The others stand on ones that do.
bvec4 find_elements() {
    const uvec4 FOUR = uvec4(0, 1, 2, 3);
    uint id = invocation_index();
    uvec4 rest = ALIGNED ? uvec4(4u * id)
                         : (4u * group_index() + FOUR) * THREADS + gl_LocalInvocationID.x;
    if (TURNED) {
        uint across = ceil_div(words[0], NG_MAP_TILE), down = ceil_div(words[1], NG_MAP_TILE);
        uint square = id / 256u, row = square / across % down * NG_MAP_TILE + id / 4u % 32u;
        index[0] = square % across * NG_MAP_TILE + id / 128u % 2u * 16u + id % 4u * 4u + FOUR;
        index[1] = uvec4(row);
        rest = uvec4(square / across / down);
    }
    [[unroll]] for (uint axis = TURNED ? 2u : 0u; axis < AXES; axis++) {
        index[axis] = axis + 1u < AXES ? rest % words[axis] : rest;
        rest = axis + 1u < AXES ? rest / words[axis] : uvec4(0);
    }
    if (ALIGNED && !TURNED) index[0] += FOUR;
    uvec4 missing = rest;
    [[unroll]] for (uint axis = 0u; axis < AXES; axis++) {
        if (axis + 1u < AXES && !(TURNED && axis < 2u)) continue;
        missing |= uvec4(greaterThanEqual(index[axis], uvec4(words[axis])));
        index[axis] = min(index[axis], words[axis] - 1u);
    }
    return equal(missing, uvec4(0));
}

uvec4 addresses(uint place) {
    uvec4 at = uvec4(words[LAYOUT(place)]);
    [[unroll]] for (uint axis = 0u; axis < AXES; axis++)
        at += index[axis] * words[LAYOUT(place) + 1u + axis];
    return at;
}

Quad quad_of(uvec2 a, uvec2 b, uvec2 c, uvec2 d) {
    return Quad(uvec4(a.x, b.x, c.x, d.x), uvec4(a.y, b.y, c.y, d.y));
}

#define FETCH(j)                                                                                   \
    if (j < INPUTS) {                                                                              \
        uvec4 at = addresses(j + 1u);                                                              \
        if ((DENSE >> j & 1u) != 0u) inputs[j] = input##j##_quad(at.x);                            \
        else inputs[j] = quad_of(input##j##_element(at.x), input##j##_element(at.y),               \
                                 input##j##_element(at.z), input##j##_element(at.w));              \
    }

uvec2 registers[NG_MAP_INPUTS + NG_MAP_STEPS];

void run(uint i, uint code) {
    uint function = code & 0xFFu, type = code >> 8 & 15u;
    uvec3 from = uvec3(code) >> uvec3(12, 18, 24) & 63u;
    uvec2 word = min(LAYOUT(INPUTS + 1u) + from.x + uvec2(0, 1), NG_MAP_WORDS - 1u);
    if (function == NG_MAP_CONSTANT)
        registers[NG_MAP_INPUTS + i] = uvec2(words[word.x], words[word.y]);
    else
        registers[NG_MAP_INPUTS + i] =
            map_step(function, type, from.y, registers[from.x],
                     registers[function == NG_MAP_CAST ? from.x : from.y], registers[from.z]);
}

void run_steps() {
#ifdef KEEP_CALLS
#define RUN(row, i) if (8 * row + i - 16 < STEPS) run(8 * row + i - 16, CODE_##row##i);
    EACH_STEP(RUN)
#else
#define LIST(row, i) CODE_##row##i,
    uint program[NG_MAP_STEPS] = {EACH_STEP(LIST)};
    [[unroll]] for (uint i = 0u; i < STEPS; i++) run(i, program[i]);
#endif
}

uvec2 evaluate(Quad inputs[NG_MAP_INPUTS], uint element) {
    bool exact = STEPS == 0u && TYPE(RESULT % 8u) == TYPE(OUT);
    [[unroll]] for (uint j = 0u; j < INPUTS; j++) {
        registers[j] = uvec2(inputs[j].low[element], inputs[j].high[element]);
        if (IS_16_BIT(TYPE(j)) && !exact)
            registers[j].x = floatBitsToUint(float_of(TYPE(j), registers[j].x));
        if (TYPE(j) == NG_BOOL) registers[j].x = min(registers[j].x, 1u);
    }
    run_steps();
    uvec2 value = registers[RESULT];
    if (IS_16_BIT(TYPE(OUT)) && !exact) value.x = bits_of(TYPE(OUT), uintBitsToFloat(value.x));
    return value;
}

void main() {
    bvec4 exists = find_elements();
    if (!exists.x) return;
    Quad inputs[NG_MAP_INPUTS], results = Quad(uvec4(0), uvec4(0));
    EACH_INPUT(FETCH)
    [[unroll]] for (uint element = 0u; element < OWNED; element++) {
        uvec2 value = evaluate(inputs, element);
        results.low[element] = value.x, results.high[element] = value.y;
    }
    uvec4 at = addresses(0u);
    if (ALIGNED && exists.w) {
        result_set_quad(at.x, results);
        return;
    }
    [[unroll]] for (uint element = 0u; element < 4u; element++)
        if (exists[element])
            result_set(at[element], uvec2(results.low[element], results.high[element]));
}

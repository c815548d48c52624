// What all kernels of NG_OP_MATMUL share: their arguments and the epilogue, which takes four
// neighbouring sums of a row to `out` and `pre` by the formula in csrc/nodes/layers.h.
#include "quick_pack.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint OUT_TYPE = NG_F32;
layout(constant_id = 2) const uint PRE_TYPE = NG_F32;
layout(constant_id = 3) const uint RESIDUAL_TYPE = NG_F32;
layout(constant_id = 4) const uint ACTIVATION = NG_ACT_NONE;
layout(constant_id = 5) const bool HAS_BIAS = false;
layout(constant_id = 6) const bool HAS_RESIDUAL = false;
layout(constant_id = 7) const bool HAS_PRE = false;
layout(constant_id = 8) const bool SLOPE = false;
layout(constant_id = 9) const bool OUT_ALIGNED = true; // ldc is a multiple of 4

// A divisor, with the constants that turn division by it into a multiplication. A real division
// is slow enough to show in the time of a small product.
struct Radix {
    uint value, multiplier, shift;
};

// Pairs are indexed by side: A, then B.
layout(push_constant, std430) uniform Arguments {
    uvec2 size; // m and n
    uvec2 ld, batch_stride;
    uvec2 last; // the highest index that may be read
    uint k, ldc;
    uint splits, split_k; // k is cut into `splits` pieces of `split_k`
    uint has_scale;
    float alpha;
    float epsilon; // of matmul_norm.glsl
    Radix radices[4]; // of the index that says which part of the work is whose, lowest first
} args;

INPUT(2, bias, NG_F32)
INPUT(3, scale, NG_F32)
EARLY_INPUT(4, residual, RESIDUAL_TYPE) // which may also be `out`
OUTPUT(5, pre, PRE_TYPE)
OUTPUT(6, result, OUT_TYPE)
EARLY_INPUT(7, saved_pre, PRE_TYPE) // apart from binding 5, which validation takes to be written

uint workgroup_index() { return gl_WorkGroupID.y * NG_GRID_FOLD + gl_WorkGroupID.x; }

// Removes the lowest digit of an index below 2^31.
uint take_digit(inout uint index, uint place) {
    uint high, low, whole = index;
    umulExtended(index, args.radices[place].multiplier, high, low);
    index = (high + index) >> args.radices[place].shift;
    return whole - index * args.radices[place].value;
}

float product_factor() { return args.has_scale != 0u ? args.alpha * scale_load(0u) : args.alpha; }

uint result_index(uint plane, uvec2 at) { return (plane * args.size.x + at.x) * args.ldc + at.y; }

// The epilogue is in two parts, so that a kernel can start its loads long before it needs them.
// They stay bits until then.
struct Addends {
    uvec4 pre, residual;
};

// Elements i to i + 3, as far as `last`.
#define LOAD_BITS(id, type, i, last)                                                               \
    (!OUT_ALIGNED ? floatBitsToUint(vec4(id##_load(min(i, last)), id##_load(min(i + 1u, last)),    \
                                         id##_load(min(i + 2u, last)),                             \
                                         id##_load(min(i + 3u, last))))                            \
     : IS_16_BIT(type) ? id##_pairs[min(i, last) / 4u].xyxy                                        \
                       : id##_quads[min(i, last) / 4u])

vec4 from_bits(uint type, uvec4 bits) {
    return OUT_ALIGNED && IS_16_BIT(type) ? unpack4(type, bits.xy) : uintBitsToFloat(bits);
}

// Here and below, a column is a multiple of 4, and a place may lie outside the result.
vec4 load_bias(uint column) {
    return HAS_BIAS ? bias_load4(min(column, (args.size.y - 1u) & ~3u)) : vec4(0.0);
}

Addends load_addends(uint plane, uvec2 at) {
    uint index = result_index(plane, at), last = result_index(plane, args.size - 1u);
    Addends addends = Addends(uvec4(0u), uvec4(0u));
    if (SLOPE) addends.pre = LOAD_BITS(saved_pre, PRE_TYPE, index, last);
    if (HAS_RESIDUAL) addends.residual = LOAD_BITS(residual, RESIDUAL_TYPE, index, last);
    return addends;
}

vec4 slope_at(vec4 pre) {
    return ACTIVATION == NG_ACT_RELU2 ? 2.0 * sqrt(pre) : activation_slope(ACTIVATION, pre);
}

#define STORE_FOUR(id, type, index, v)                                                             \
    if (IS_16_BIT(type) && type == NG_BF16) id##_pairs[index / 4u] = quick_bf16(v);                \
    else id##_store4(index, v)

void finish(uint plane, uvec2 at, vec4 product, vec4 bias, Addends addends) {
    vec4 u = HAS_BIAS ? product + bias : product;
    vec4 value = SLOPE ? u * slope_at(from_bits(PRE_TYPE, addends.pre)) : activate(ACTIVATION, u);
    if (HAS_RESIDUAL) value += from_bits(RESIDUAL_TYPE, addends.residual);

    if (any(greaterThanEqual(at, args.size))) return;
    uint index = result_index(plane, at);
    if (OUT_ALIGNED) {
        if (HAS_PRE && !SLOPE) STORE_FOUR(pre, PRE_TYPE, index, u);
        STORE_FOUR(result, OUT_TYPE, index, value);
        return;
    }
    for (uint j = 0u; j < min(4u, args.size.y - at.y); j++) {
        if (HAS_PRE && !SLOPE) pre_store(index + j, u[j]);
        result_store(index + j, value[j]);
    }
}

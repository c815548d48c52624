// What all kernels of NG_OP_MATMUL share: their arguments and the epilogue, which takes four
// neighbouring sums of a row to `out` and `pre` by the formula in node.h.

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

// Pairs are indexed by side: A, then B.
layout(push_constant, std430) uniform Arguments {
    uvec2 size; // m and n
    uvec2 ld, batch_stride;
    uvec2 last; // the highest index that may be read
    uvec2 tiles;
    uint k, ldc, batches;
    uint splits, split_k; // k is cut into `splits` pieces of `split_k`
    uint has_scale;
    float alpha;
} args;

INPUT(2, bias, NG_F32)
INPUT(3, scale, NG_F32)
INPUT(4, residual, RESIDUAL_TYPE)
IN_OUT(5, pre, PRE_TYPE)
OUTPUT(6, result, OUT_TYPE)

uint workgroup_index() { return gl_WorkGroupID.y * NG_GRID_FOLD + gl_WorkGroupID.x; }

float product_factor() { return args.has_scale != 0u ? args.alpha * scale_load(0u) : args.alpha; }

// The epilogue is in two parts so that a kernel can start many loads before it waits for one.
struct Addends {
    vec4 bias, pre, residual;
};

uint result_index(uint batch, uvec2 at) { return (batch * args.size.x + at.x) * args.ldc + at.y; }

// `at` is a row and a multiple of 4, and may lie outside the result.
Addends load_addends(uint batch, uvec2 at) {
    at = min(at, uvec2(args.size.x - 1u, (args.size.y - 1u) & ~3u));
    uint index = result_index(batch, at);
    Addends addends = Addends(vec4(0.0), vec4(0.0), vec4(0.0));
    if (HAS_BIAS) addends.bias = bias_load4(at.y);
    if (OUT_ALIGNED) {
        if (SLOPE) addends.pre = pre_load4(index);
        if (HAS_RESIDUAL) addends.residual = residual_load4(index);
        return addends;
    }
    [[unroll]] for (uint j = 0u; j < 4u; j++) {
        uint element = index + min(j, args.size.y - 1u - at.y);
        if (SLOPE) addends.pre[j] = pre_load(element);
        if (HAS_RESIDUAL) addends.residual[j] = residual_load(element);
    }
    return addends;
}

vec4 activated(vec4 u, vec4 pre) {
    if (!SLOPE) return activate(ACTIVATION, u);
    return u * (ACTIVATION == NG_ACT_RELU2 ? 2.0 * sqrt(pre) : activation_slope(ACTIVATION, pre));
}

#ifdef BFLOAT
// One instruction in place of a dozen, where the driver is known to round to nearest even.
layout(constant_id = 26) const bool DRIVER_ROUNDS = false;
spirv_instruction(id = 124) uint bits_of(bf16vec2 v); // OpBitcast
uint bf16_pair(vec2 v) { return bits_of(bf16vec2(v)); }
#define STORE_FOUR(id, type, i, v)                                                                 \
    if (DRIVER_ROUNDS && type == NG_BF16) id##_pairs[i / 4u] = uvec2(bf16_pair(v.xy), bf16_pair(v.zw)); \
    else id##_store4(i, v)
#else
#define STORE_FOUR(id, type, i, v) id##_store4(i, v)
#endif

void finish(uint batch, uvec2 at, vec4 product, Addends addends) {
    vec4 u = HAS_BIAS ? product + addends.bias : product;
    vec4 value = activated(u, addends.pre);
    if (HAS_RESIDUAL) value += addends.residual;

    if (any(greaterThanEqual(at, args.size))) return;
    uint index = result_index(batch, at);
    if (OUT_ALIGNED) {
        if (HAS_PRE && !SLOPE) STORE_FOUR(pre, PRE_TYPE, index, u);
        STORE_FOUR(result, OUT_TYPE, index, value);
        return;
    }
    [[unroll]] for (uint j = 0u; j < 4u; j++) {
        if (at.y + j >= args.size.y) break;
        if (HAS_PRE && !SLOPE) pre_store(index + j, u[j]);
        result_store(index + j, value[j]);
    }
}

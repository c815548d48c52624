// The end of an NG_OP_MATMUL whose k was split: adds the partial products in order and applies the
// epilogue. `partials` is f32 [splits, batches, m, n rounded up to 4]. An invocation owns four
// neighbouring elements.
//
// variant: matmul_join
// variant: matmul_join_half HALF
#version 450
#include "common.glsl"
#include "matmul.glsl"

INPUT(0, partials, NG_F32)

const uint AT_ONCE = 8u; // loads in flight

void main() {
    uint index = workgroup_index() * gl_WorkGroupSize.x + gl_LocalInvocationID.x, rest = index;
    uint column = 4u * take_digit(rest, 0u), row = take_digit(rest, 1u), batch = rest;
    uint batches = args.radices[3].value, count = batches * args.size.x * args.radices[0].value;
    if (batch >= batches) return;
    uvec2 at = uvec2(row, column);
    float factor = product_factor();
    vec4 bias = load_bias(column);
    Addends addends = load_addends(batch, at);

    vec4 sum = vec4(0.0);
    for (uint first = 0u; first < args.splits; first += AT_ONCE) {
        vec4 parts[AT_ONCE];
        [[unroll]] for (uint i = 0u; i < AT_ONCE; i++)
            parts[i] = partials_load4(4u * (min(first + i, args.splits - 1u) * count + index));
        [[unroll]] for (uint i = 0u; i < AT_ONCE; i++)
            sum += first + i < args.splits ? parts[i] : vec4(0.0);
    }
    finish(batch, at, factor * sum, bias, addends);
}

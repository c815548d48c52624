#version 450
// Combines the splits of attention_decode.comp: out = the sum over s of softmax(lses)[s] parts[s].
// A workgroup owns query head y, and an invocation one of its dimensions at a time.
//
// variant: attention_merge
// variant: attention_merge_half HALF
#include "common.glsl"

#include "attention.glsl"

INPUT(0, parts, NG_F32)
INPUT(1, lses, NG_F32)
OUTPUT(2, result, TYPE)
OUTPUT(3, lse, NG_F32)

layout(constant_id = 9) const uint SPLITS = 8;

void main() {
    uint index = lse_index(0, gl_WorkGroupID.y), first = index * SPLITS;
    for (uint dim = gl_LocalInvocationID.x; dim < HEAD; dim += THREADS) {
        float maximum = NO_MAXIMUM, total = 0.0, sum = 0.0;
        [[unroll]] for (uint s = 0; s < SPLITS; s++) maximum = max(maximum, lses_load(first + s));
        [[unroll]] for (uint s = 0; s < SPLITS; s++) {
            float weight = exp(lses_load(first + s) - maximum);
            total += weight;
            sum += weight * parts_load((first + s) * HEAD + dim);
        }
        result_store(index * HEAD + dim, sum / total);
        if (dim == 0 && p.has_lse != 0) lse_store(index, maximum + log(total));
    }
}

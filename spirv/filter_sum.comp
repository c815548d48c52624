// The end of an NG_OP_FILTER whose terms were cut into parts: adds the parts' results in order.
// Each is laid out as the whole, in f32. An invocation owns a chunk of four elements.
//
// variant: filter_sum
// variant: filter_sum_half HALF
#version 450
#include "filter.glsl"

layout(constant_id = 2) const uint TYPE = NG_F32;

INPUT(0, partials, NG_F32)
CHUNKED_OUTPUT(3, result, TYPE)

const int AT_ONCE = 4; // loads in flight

void main() {
    uint chunk = invocation_index();
    if (chunk >= result_chunks()) return;
    vec4 sum = vec4(0.0);
    for (int first = 0; first < args.parts; first += AT_ONCE) {
        [[unroll]] for (int j = 0; j < AT_ONCE; j++) {
            int i = first + j;
            vec4 part = partials_load4(4u * (min(i, args.parts - 1) * result_chunks() + chunk));
            sum += i < args.parts ? part : vec4(0.0);
        }
    }
    result_put(0u, chunk, result_size(), sum);
}

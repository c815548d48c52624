#version 450
// NG_OP_SEARCH, by bisection. An invocation owns one element of x.
//
// variant: search
// variant: search_half HALF
#include "chunks.glsl"
#include "numbers.glsl"

layout(constant_id = 2) const uint TYPE = NG_F32;

layout(push_constant) uniform Push { uint n, count, right; };

ELEMENTS_IN(0, sorted, TYPE)
ELEMENTS_IN(1, x, TYPE)
layout(binding = 2) writeonly buffer Result { uvec2 result[]; };

void main() {
    uint i = invocation_index(), least = 0u;
    if (i >= count) return;
    uvec2 wanted = sort_key(TYPE, x_element(i));
    for (uint most = n; least < most;) {
        uint middle = (least + most) / 2u;
        uvec2 key = sort_key(TYPE, sorted_element(middle));
        if (wide_less(key, wanted) || right != 0u && key == wanted) least = middle + 1u;
        else most = middle;
    }
    result[i] = uvec2(least, 0u);
}

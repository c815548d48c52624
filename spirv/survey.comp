#version 450
// NG_OP_SURVEY, in two dispatches. In the first, a workgroup owns one bin, and leaves its term and
// its weight. In the second, one workgroup sums those.
//
// variant: survey
// variant: survey_half HALF
#include "chunks.glsl"
#include "images.glsl"
#include "workgroup.glsl"

layout(constant_id = 2) const int FUNCTION = NG_SURVEY_EXPOSURE;
layout(constant_id = 3) const int FORMAT = NG_F32;
layout(constant_id = 4) const bool LAST = false;

layout(push_constant) uniform Push {
    ivec4 place;
    ivec2 size, bins; // across, then down
};

IMAGE(0, pixels, FORMAT)
layout(binding = 1) buffer Parts { vec2 parts[]; };
layout(binding = 2) writeonly buffer Result { float result; };

const uint BIN = NG_SURVEY_BIN;

uvec2 corner_of(ivec2 bin) {
    return uvec2(bin_edge(bin.x, bins.x, size.x), bin_edge(bin.y, bins.y, size.y));
}

void measure_bin(int index) {
    ivec2 bin = ivec2(index % bins.x, index / bins.x);
    uvec2 corner = corner_of(bin), extent = corner_of(bin + 1) - corner;
    float share = 1.0 / float(extent.x * extent.y), sum = 0.0;
    [[unroll]] for (uint first = 0u; first < BIN * BIN; first += THREADS) {
        uint i = first + gl_LocalInvocationID.x;
        uvec2 xy = uvec2(i % BIN, i / BIN);
        vec3 v = pixels_pixel(place, corner + min(xy, extent - 1u));
        sum += survey_pixel(FUNCTION, v.r, v.g, v.b, all(lessThan(xy, extent)) ? share : 0.0);
    }
    float mean = workgroup_sum(sum);
    if (gl_LocalInvocationID.x == 0u)
        parts[index] = vec2(survey_term(FUNCTION, mean), survey_weight(mean));
}

void main() {
    uint count = uint(bins.x * bins.y);
    if (!LAST) {
        if (group_index() < count) measure_bin(int(group_index()));
        return;
    }
    vec2 sum = vec2(0.0);
    for (uint i = gl_LocalInvocationID.x; i < count; i += THREADS) sum += parts[i];
    sum = workgroup_sum(sum);
    if (gl_LocalInvocationID.x == 0u) result = survey_result(FUNCTION, sum.x, sum.y);
}

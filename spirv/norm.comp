#version 450
// NG_OP_NORM and, with GRAD, its gradient for x. A team owns a row, and holds it in registers if it
// is short enough. With n = (x - mean) r, r = 1 / sqrt(variance + epsilon) and g = dy gain:
//   out = n gain + shift
//   dx  = residual + r (g - mean(g) - n mean(g n)), where mean(g) is dropped without CENTER
// The gradient can also save each row's mean and r, from which reduce.comp makes that of the gain.
//
// variant: norm
// variant: norm_half HALF
// variant: norm_grad GRAD
// variant: norm_grad_half GRAD HALF
#include "rows.glsl"

layout(constant_id = 3) const uint HELD = 1; // chunks for each lane, or 0 to read the row again
layout(constant_id = 4) const bool CENTER = false;
layout(constant_id = 5) const bool GAIN = false;
layout(constant_id = 6) const bool ADD = false; // the shift, or the residual
layout(constant_id = 7) const uint X_TYPE = NG_F32;
layout(constant_id = 8) const uint ADDED_TYPE = NG_F32;
layout(constant_id = 9) const uint OUT_TYPE = NG_F32;
layout(constant_id = 10) const uint DY_TYPE = NG_F32;
layout(constant_id = 11) const bool SAVE_MOMENTS = false;

layout(push_constant) uniform Push {
    uint rows, width;
    float epsilon;
};

CHUNKED_INPUT(0, x, X_TYPE)
CHUNKED_INPUT(1, gain, NG_F32)
CHUNKED_INPUT(2, added, ADDED_TYPE)
CHUNKED_OUTPUT(3, result, OUT_TYPE)

#define EACH_CHUNK(i)                                                                              \
    [[unroll]] for (uint i = 0u; i < (HELD > 0u ? HELD : ceil_div(width, 4u * TEAM)); i++)

uint start;
float mean = 0.0;
vec4 held_x[HELD + 1u];

vec4 read_x(uint i) { return x_get(start, own_chunk(i), width, 0.0); }
vec4 x_at(uint i) { return HELD > 0u ? held_x[i] : read_x(i); }
vec4 centred(uint i) { return CENTER ? within(own_chunk(i), width, x_at(i) - mean, 0.0) : x_at(i); }
vec4 gain_at(uint i) { return GAIN ? gain_get(0u, own_chunk(i), width, 0.0) : vec4(1.0); }

// Sets the mean, and returns r.
float measure_row() {
    if (CENTER) {
        vec4 sum = vec4(0.0);
        EACH_CHUNK(i) sum += x_at(i);
        mean = workgroup_sum(sum_of(sum)) / float(width);
    }
    vec4 squares = vec4(0.0);
    EACH_CHUNK(i) squares += centred(i) * centred(i);
    return inversesqrt(workgroup_sum(sum_of(squares)) / float(width) + epsilon);
}

#ifndef GRAD

vec4 normed(uint i, float r) {
    vec4 y = centred(i) * r * gain_at(i);
    return ADD ? y + added_get(0u, own_chunk(i), width, 0.0) : y;
}

void main() {
    start = min(team_row(), rows - 1u) * width;
    [[unroll]] for (uint i = 0u; i < HELD; i++) held_x[i] = read_x(i);
    float r = measure_row();
    if (team_row() >= rows) return;
    // All loads come before the first store, or each would wait for the store before it.
    [[unroll]] for (uint i = 0u; i < HELD; i++) held_x[i] = normed(i, r);
    EACH_CHUNK(i) result_put(start, own_chunk(i), width, HELD > 0u ? held_x[i] : normed(i, r));
}

#else

CHUNKED_INPUT(4, dy, DY_TYPE)
layout(binding = 5) writeonly buffer Moments { vec2 moments[]; };

vec4 held_g[HELD + 1u], held_residual[HELD + 1u];

vec4 read_g(uint i) { return dy_get(start, own_chunk(i), width, 0.0) * gain_at(i); }
vec4 read_residual(uint i) { return ADD ? added_get(start, own_chunk(i), width, 0.0) : vec4(0.0); }
vec4 g_at(uint i) { return HELD > 0u ? held_g[i] : read_g(i); }
vec4 residual_at(uint i) { return HELD > 0u ? held_residual[i] : read_residual(i); }

void main() {
    start = min(team_row(), rows - 1u) * width;
    [[unroll]] for (uint i = 0u; i < HELD; i++)
        held_x[i] = read_x(i), held_g[i] = read_g(i), held_residual[i] = read_residual(i);
    float r = measure_row();
    vec2 sums = vec2(0.0);
    EACH_CHUNK(i) sums += vec2(CENTER ? sum_of(g_at(i)) : 0.0, dot(g_at(i), centred(i) * r));
    vec2 means = workgroup_sum(sums) / float(width);
    if (team_row() >= rows) return;
    EACH_CHUNK(i) {
        vec4 dx = r * (g_at(i) - means.x - centred(i) * r * means.y);
        result_put(start, own_chunk(i), width, dx + residual_at(i));
    }
    if (SAVE_MOMENTS && team_lane() == 0u) moments[team_row()] = vec2(mean, r);
}

#endif

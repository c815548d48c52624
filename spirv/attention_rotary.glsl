// RoPE and QK-norm of one row, and their gradient. Include it after attention.glsl.

layout(binding = 0, std430) readonly buffer Turns { uint turns[]; };

// The cosine and sine of 2 pi phase / 2^32, to the last bit or two. The built-in functions are only
// promised to 2^-11, which is enough for a 16-bit type. Taylor series do, once the angle is within
// an eighth of a turn of an axis.
vec2 unit_vector(uint phase) {
    const float RADIANS = 6.283185307179586 / 4294967296.0;
    if (IS_16_BIT(TYPE)) {
        float angle = float(int(phase)) * RADIANS;
        return vec2(cos(angle), sin(angle));
    }
    uint quadrant = (phase + (1u << 29)) >> 30;
    float x = float(int(phase - (quadrant << 30))) * RADIANS, y = x * x;
    float c = 1.0 + y * (-1.0 / 2 + y * (1.0 / 24 + y * (-1.0 / 720 + y * (1.0 / 40320))));
    float s = x + x * y * (-1.0 / 6 + y * (1.0 / 120 + y * (-1.0 / 5040 + y * (1.0 / 362880))));
    vec2 v = (quadrant & 1u) != 0 ? vec2(-s, c) : vec2(c, s);
    return (quadrant & 2u) != 0 ? -v : v;
}

// The unit vectors that this lane's pairs are multiplied by, as complex numbers.
void find_rotation(uint position, out vec4 rotation[PIECES]) {
    [[unroll]] for (uint c = 0; c < PIECES; c++) {
        uvec2 pairs = min(piece_dim(c) / 2 + uvec2(0, 1), HEAD / 2 - 1);
        uvec2 phases = ROTARY ? position * uvec2(turns[pairs.x], turns[pairs.y]) : uvec2(0);
        rotation[c] = vec4(unit_vector(phases.x), unit_vector(phases.y));
    }
}

vec4 rotated(vec4 x, vec4 by) { return x * by.xxzz + vec4(-x.y, x.x, -x.w, x.z) * by.yyww; }

void rotate(inout vec4 x[PIECES], vec4 rotation[PIECES]) {
    [[unroll]] for (uint c = 0; c < PIECES; c++) x[c] = rotated(x[c], rotation[c]);
}

// Turns a query or key of qkv into what is attended with.
void encode(inout vec4 x[PIECES], vec4 rotation[PIECES]) {
    if (ROTARY) rotate(x, rotation);
    if (QK_NORM) scale_row(x, inversesqrt(team_sum(partial_dot(x, x)) / HEAD + p.epsilon));
}

void rotate_back(inout vec4 x[PIECES], uint position) {
    if (!ROTARY) return;
    vec4 back[PIECES];
    find_rotation(0u - position, back);
    rotate(x, back);
}

// From the gradient for the normed x to that for x, given x . x and x . grad.
void norm_grad(inout vec4 grad[PIECES], vec4 x[PIECES], float square, float product) {
    float r = inversesqrt(square / HEAD + p.epsilon), along = r * r * (product / HEAD);
    [[unroll]] for (uint c = 0; c < PIECES; c++) grad[c] = r * (grad[c] - along * x[c]);
}

// Turns the gradient for the encoded x into that for x. A rotation keeps lengths, so the norm's
// part can be taken after undoing it, from x itself.
void encode_grad(inout vec4 grad[PIECES], vec4 x[PIECES], uint position) {
    rotate_back(grad, position);
    if (!QK_NORM) return;
    vec4 sums = team_sum(vec4(partial_dot(x, x), partial_dot(x, grad), 0.0, 0.0));
    norm_grad(grad, x, sums.x, sums.y);
}

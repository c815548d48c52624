// What all attention kernels share: their parameters, and arithmetic on the rows of one head.
//
// A row of HEAD numbers belongs to a team of 8 neighbouring invocations. Lane i of the team holds
// dimensions 32c + 4i to 32c + 4i + 3 as its piece c, with zeros past the end of the row.
// The constants and push constants are filled in by csrc/vk/lower_attention.c.

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint TYPE = NG_F32; // of qkv
layout(constant_id = 2) const uint KEY_TYPE = NG_F32;
layout(constant_id = 3) const uint VALUE_TYPE = NG_F32;
layout(constant_id = 4) const uint HEAD = 64;
layout(constant_id = 5) const bool ROTARY = false;
layout(constant_id = 6) const bool QK_NORM = false;
layout(constant_id = 7) const bool CACHED = false;
layout(constant_id = 8) const bool SHUFFLES = false; // a team lies within a subgroup
layout(constant_id = 16) const bool SHORT = false;   // see attention_tiles.glsl

// Where the rows of queries, keys or values are in their buffer, in elements.
struct Strides {
    uint start, sequence, head, row;
};

layout(push_constant) uniform Parameters {
    uint first_sequence, tokens, heads, kv_heads, group, window, capacity, splits;
    uint has_positions, has_lse;
    float epsilon, scale; // scale = 1 / sqrt(HEAD)
    Strides queries, keys, values;
} p;

const uint THREADS = gl_WorkGroupSize.x;
const uint LANES = 8, TEAMS = THREADS / LANES;
const uint PIECE_DIMS = 4 * LANES, PIECES = (HEAD + PIECE_DIMS - 1) / PIECE_DIMS;

// A hidden key's score is so far below a row's first maximum that its weight is always zero.
const float HIDDEN = -1.0e36, NO_MAXIMUM = -1.0e30;

uint sequence() { return p.first_sequence + (SHORT ? gl_WorkGroupID.x : gl_WorkGroupID.z); }
uint team() { return gl_LocalInvocationID.x / LANES; }
uint lane() { return gl_LocalInvocationID.x % LANES; }
uint piece_dim(uint piece) { return piece * PIECE_DIMS + 4 * lane(); }

// The first element of a row: of qkv or its gradient, of out or its gradient, and of any others.
uint qkv_row(uint token, uint head) {
    return ((sequence() * p.tokens + token) * (p.heads + 2 * p.kv_heads) + head) * HEAD;
}
uint result_row(uint token, uint head) {
    return ((sequence() * p.tokens + token) * p.heads + head) * HEAD;
}
uint strided_row(Strides strides, uint row, uint head) {
    return strides.start + sequence() * strides.sequence + head * strides.head + row * strides.row;
}
uint lse_index(uint token, uint head) { return (sequence() * p.heads + head) * p.tokens + token; }

// Typed buffers, with access to four dimensions of a row and to a lane's part of a row.
#define ROW_INPUT(slot, id, type) INPUT(slot, id, type) ROW_LOADS(id)
#define ROW_OUTPUT(slot, id, type) OUTPUT(slot, id, type) ROW_STORES(id)
#define ROW_IN_OUT(slot, id, type) IN_OUT(slot, id, type) ROW_LOADS(id) ROW_STORES(id)
#define ROW_LOADS(id)                                                                              \
    vec4 id##_load_piece(uint row, uint dim) {                                                     \
        vec4 piece = vec4(0.0);                                                                    \
        if (HEAD % 4 == 0) {                                                                       \
            if (HEAD % PIECE_DIMS == 0 || dim < HEAD) piece = id##_load4(row + dim);               \
        } else {                                                                                   \
            [[unroll]] for (uint i = 0; i < 4; i++)                                                \
                if (dim + i < HEAD) piece[i] = id##_load(row + dim + i);                           \
        }                                                                                          \
        return piece;                                                                              \
    }                                                                                              \
    void id##_load_row(uint row, out vec4 x[PIECES]) {                                             \
        [[unroll]] for (uint c = 0; c < PIECES; c++) x[c] = id##_load_piece(row, piece_dim(c));    \
    }
#define ROW_STORES(id)                                                                             \
    void id##_store_piece(uint row, uint dim, vec4 piece) {                                        \
        if (HEAD % 4 == 0) {                                                                       \
            if (HEAD % PIECE_DIMS == 0 || dim < HEAD) id##_store4(row + dim, piece);               \
        } else {                                                                                   \
            [[unroll]] for (uint i = 0; i < 4; i++)                                                \
                if (dim + i < HEAD) id##_store(row + dim + i, piece[i]);                           \
        }                                                                                          \
    }                                                                                              \
    void id##_store_row(uint row, vec4 x[PIECES]) {                                                \
        [[unroll]] for (uint c = 0; c < PIECES; c++) id##_store_piece(row, piece_dim(c), x[c]);    \
    }

shared vec4 team_partials[SHUFFLES ? 1 : THREADS];

// Each lane gets its team's result. Without SHUFFLES the whole workgroup must make the call.
vec4 team_reduce(bool largest, vec4 value) {
#ifdef HALF
    if (SHUFFLES) {
        [[unroll]] for (uint span = 1; span < LANES; span *= 2) {
            vec4 other = subgroupShuffleXor(value, span);
            value = largest ? max(value, other) : value + other;
        }
        return value;
    }
#endif
    team_partials[gl_LocalInvocationID.x] = value;
    barrier();
    value = team_partials[team() * LANES];
    [[unroll]] for (uint i = 1; i < LANES; i++) {
        vec4 other = team_partials[team() * LANES + i];
        value = largest ? max(value, other) : value + other;
    }
    barrier();
    return value;
}
vec4 team_max(vec4 value) { return team_reduce(true, value); }
vec4 team_sum(vec4 value) { return team_reduce(false, value); }
float team_sum(float value) { return team_sum(vec4(value, 0.0, 0.0, 0.0)).x; }

// This lane's share of the product of two rows.
float partial_dot(vec4 a[PIECES], vec4 b[PIECES]) {
    float sum = 0.0;
    [[unroll]] for (uint c = 0; c < PIECES; c++) sum += dot(a[c], b[c]);
    return sum;
}

void scale_row(inout vec4 x[PIECES], float factor) {
    [[unroll]] for (uint c = 0; c < PIECES; c++) x[c] *= factor;
}

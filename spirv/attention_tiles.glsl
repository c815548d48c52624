// What the tiled attention kernels share, whichever way they multiply: the work of a workgroup, the
// rows it reads, and how a finished row is stored. Include it after attention.glsl.
//
// A workgroup owns ROWS rows of one head and sweeps over the rows that they meet, COLUMNS at a
// time. With S = Q K^T, P = softmax(scale S), and for the gradient dS = P (dO V^T - out . dout):
//   forward, owning queries:   out = P V
//   GRAD, owning queries:      dQ = scale dS K
//   GRAD, owning keys:         dK = scale dS^T Q,  dV = P^T dO, over all query heads of the group
// The last two each form S and dS for themselves, so every result has one writer and a fixed order.
//
// The grid is tiles by heads by sequences. For SHORT sequences, which stay in cache in any order,
// it is the other way round, so that all the long sweeps start first. With PREPARES, a matrix
// kernel does attention_prepare.comp's work on each row that it stages.

layout(constant_id = 9) const uint ROWS = 64;
layout(constant_id = 10) const uint COLUMNS = 32;
layout(constant_id = 17) const bool PREPARES = false;

#include "attention_rotary.glsl"
ROW_INPUT(1, queries, TYPE)
ROW_INPUT(2, keys, KEY_TYPE)
ROW_INPUT(3, values, VALUE_TYPE)
#ifdef GRAD
// There is no cache, so `values` is all of qkv.
ROW_INPUT(4, result_grad, TYPE)
INPUT(5, offsets, NG_F32) // or with PREPARES, lse
ROW_OUTPUT(6, qkv_grad, TYPE)
ROW_INPUT(7, result, TYPE) // with PREPARES
#else
layout(binding = 4, std430) readonly buffer Positions { uint positions[]; };
ROW_OUTPUT(5, result, TYPE)
OUTPUT(6, lse, NG_F32)
#endif

const uint QUERIES = 0, KEYS = 1, VALUES = 2, RESULT_GRADS = 3, RESULTS = 4;

// Keys count from the earliest that any query sees, so token t's own key is number past + t.
uint past = 0, new_slot = 0;

void find_past() {
#ifndef GRAD
    if (!CACHED) return;
    uint position = positions[sequence()];
    past = min(position, p.window - 1);
    new_slot = position % p.capacity;
#endif
}

bool is_visible(uint query, uint key) {
    return CACHED ? past + query - key < p.window : key <= query;
}

// The first owned row. Those with the longest sweeps are started first.
uint first_owned(bool owns_keys) {
    uint turn = SHORT ? gl_WorkGroupID.z : gl_WorkGroupID.x;
    return (owns_keys ? turn : (p.tokens - 1) / ROWS - turn) * ROWS;
}

// The keys that a workgroup's queries see: from x up to y.
uvec2 visible_keys(uint first_query) {
    uint first = max(past + first_query + 1, p.window) - p.window;
    return uvec2(first, past + min(first_query + ROWS, p.tokens));
}

// Where a row starts. Rows past the end repeat the last one, and must be given no weight.
uint source_row(uint source, uint row, uint head) {
    if (source == QUERIES) return strided_row(p.queries, min(row, p.tokens - 1), head);
    if (source >= RESULT_GRADS) return result_row(min(row, p.tokens - 1), head);
    uint slot = new_slot + min(row, past + p.tokens - 1) - past;
    if (CACHED && slot >= p.capacity) slot += int(slot) < 0 ? p.capacity : -p.capacity;
    return strided_row(source == KEYS ? p.keys : p.values, slot, head);
}

vec4 source_piece(uint source, uint row, uint dim) {
#ifdef GRAD
    if (source == RESULT_GRADS) return result_grad_load_piece(row, dim);
#endif
    if (source == QUERIES) return queries_load_piece(row, dim);
    return source == KEYS ? keys_load_piece(row, dim) : values_load_piece(row, dim);
}

#ifdef GRAD
// What a query's scores and their gradients start from.
vec2 query_offsets(uint query, uint head) {
    uint at = lse_index(min(query, p.tokens - 1), head);
    vec2 offsets = PREPARES ? vec2(-offsets_load(at) / p.scale, 0.0) : offsets_load2(2 * at);
    return query < p.tokens ? offsets : vec2(HIDDEN, 0.0);
}

uint grad_row(uint source, uint token, uint head) {
    head += source == QUERIES ? 0 : source == KEYS ? p.heads : p.heads + p.kv_heads;
    return qkv_row(min(token, p.tokens - 1), head);
}

// The row as it was before it was encoded.
void load_original(uint source, uint token, uint head, out vec4 x[PIECES]) {
    values_load_row(grad_row(source, token, head), x);
}

// Takes a finished row of dS K, dS^T Q or P^T dO. Every invocation must make the call.
void store_grad(uint source, uint token, uint head, vec4 grad[PIECES], vec4 original[PIECES]) {
    if (source != VALUES) {
        scale_row(grad, p.scale);
        encode_grad(grad, original, token);
    }
    if (token < p.tokens) qkv_grad_store_row(grad_row(source, token, head), grad);
}
#else
// Takes a query's sum of 2^(scale log2(e) S - reference).
void store_lse(uint token, uint head, float reference, float total) {
    if (p.has_lse != 0 && token < p.tokens)
        lse_store(lse_index(token, head), (reference + log2(total)) / LOG2_E);
}
#endif

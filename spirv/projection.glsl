// The layer that ends half a block, for one slice of its INNER inputs: the HEAD numbers of
// workgroup y, at most 64. Its weights are 16-bit. Include it after attention.glsl.
//
// A workgroup cannot add its share to the others'. So it writes one of the parts [sequence, slice,
// WIDTH] whose sum is the result, and every workgroup of the next kernel adds them up.

layout(constant_id = 10) const uint W_TYPE = NG_F16;
layout(constant_id = 11) const uint WIDTH = 256;
layout(constant_id = 12) const uint INNER = 256;

OUTPUT(5, result, NG_F32)
EARLY_INPUT(7, projection, W_TYPE)

// A team owns chunks of four outputs, and a lane an octet of the slice.
const uint CHUNKS = WIDTH / 4;

shared float slice[HEAD];

uint slice_start() { return gl_WorkGroupID.y * HEAD; }

void put_in_slice(uint piece, vec4 value) {
    if (piece < HEAD / 4) [[unroll]] for (uint i = 0; i < 4; i++) slice[4 * piece + i] = value[i];
}

float octet_dot(uvec4 bits, vec4 low, vec4 high) {
    return dot(unpack4(W_TYPE, bits.xy), low) + dot(unpack4(W_TYPE, bits.zw), high);
}

void fetch_projection(uint chunk, out uvec4 bits[4]) {
    uint octet = min(slice_start() / 8 + lane(), INNER / 8 - 1);
    [[unroll]] for (uint j = 0; j < 4; j++)
        bits[j] = projection_quads[(4 * chunk + j) * (INNER / 8) + octet];
}

// `addend` goes into the first part. The chunk may lie past the end.
void project(uint chunk, uvec4 bits[4], vec4 addend) {
    uint at = min(8 * lane(), HEAD - 8);
    vec4 low, high, sums;
    [[unroll]] for (uint i = 0; i < 4; i++) low[i] = slice[at + i], high[i] = slice[at + 4 + i];
    if (8 * lane() >= min(HEAD, INNER - slice_start())) low = high = vec4(0.0);
    [[unroll]] for (uint j = 0; j < 4; j++) sums[j] = octet_dot(bits[j], low, high);
    sums = team_sum(sums);
    if (gl_WorkGroupID.y == 0) sums += addend;
    uint part = gl_WorkGroupID.z * ceil_div(INNER, HEAD) + gl_WorkGroupID.y;
    if (lane() == 0 && chunk < CHUNKS) result_store4(part * WIDTH + 4 * chunk, sums);
}

#include "conv_weights.h"

#include <math.h>
#include <string.h>

#define QUAD 16

/* The matrix kernel moves whole quads. Its smallest workgroup has four subgroups, which load whole
 * rows of its tile at once. */
static const ng_vk_matrix_shape *matrix_for(const ng_vk_caps *caps, ng_dtype dtype) {
    const ng_vk_matrix_shape *shape = &caps->matrix[NG_F16];
    if (dtype != NG_F16 || !shape->m || shape->m % 8 || shape->n % 8 || shape->k % 8) return NULL;
    bool fits = 4 * caps->subgroup_size <= caps->max_invocations &&
                16 * caps->subgroup_size % (shape->m * shape->k) == 0 &&
                96 * NG_MAX(shape->m, shape->n) * shape->k <= caps->shared_bytes;
    return fits ? shape : NULL;
}

static int taps_of(const ng_vk_conv_layout *layout, int source) {
    return layout->folded && source == NG_VK_CONV_X ? 16 : 9;
}

static ng_vk_conv_layout layout_at(const ng_vk_caps *caps, const ng_conv_params *p, int layer,
                                   size_t start) {
    const ng_vk_matrix_shape *matrix = matrix_for(caps, p->dtype);
    bool first = layer == 0, last = layer == p->layers - 1;
    ng_vk_conv_layout layout = {
        .matrix = matrix,
        .upsample = first && p->upsample,
        .pool = last && p->pool,
        .narrow = last && ng_conv_out_padded(p) == 4,
        .chunk = matrix ? (int)matrix->k : 4,
        .block = matrix ? (int)matrix->n : 4,
        .outputs = p->channels[layer],
        .sources = {{.channels = first ? p->x_channels : p->channels[layer - 1]},
                    {.channels = first ? p->skip_channels : 0}},
        .bias_at = start,
    };
    /* Pooling needs all four parities in one team. */
    layout.folded = layout.upsample && !layout.pool;
    layout.blocks =
        layout.narrow ? 1 : (int)ng_round_up(layout.outputs, NG_VK_CONV_GROUP) / layout.block;
    layout.end = start + (size_t)(layout.blocks * layout.block) * sizeof(float) / QUAD;
    for (int i = 0; i < NG_VK_CONV_SOURCES; i++) {
        int row = taps_of(&layout, i) * layout.chunk;
        int quads = layout.block * (matrix ? row / 8 + 1 : row / 4);
        int chunks = (int)ng_ceil_div(layout.sources[i].channels, layout.chunk);
        layout.sources[i].chunks = chunks;
        layout.sources[i].block_quads = quads;
        layout.sources[i].at = layout.end;
        layout.end += (size_t)chunks * (size_t)layout.blocks * (size_t)quads;
    }
    return layout;
}

ng_vk_conv_layout ng_vk_conv_layout_of(const ng_vk_caps *caps, const ng_conv_params *params,
                                       int layer) {
    size_t start = layer ? ng_vk_conv_layout_of(caps, params, layer - 1).end : 0;
    return layout_at(caps, params, layer, start);
}

/* Rounds to nearest even. */
static uint16_t f16_bits(float value) {
    uint32_t bits = ng_vk_float_bits(value), size = bits & 0x7FFFFFFFu;
    uint32_t rounded = (size - 0x38000000u + 0xFFFu + ((size >> 13) & 1u)) >> 13;
    if (size < 0x38800000u) rounded = (uint32_t)lrintf(fabsf(value) * 0x1p24f);
    rounded = size > 0x7F800000u ? 0x7E00u : NG_MIN(rounded, 0x7C00u);
    return (uint16_t)(((bits >> 16) & 0x8000u) | rounded);
}

/* An output's place among the blocks. The matrix kernel deals channels out to pairs of blocks. */
static int slot_of(const ng_vk_conv_layout *layout, int output) {
    if (!layout->matrix || layout->narrow) return output;
    int within = output % (2 * layout->block);
    return output - within + within % 2 * layout->block + within / 2;
}

/* Taps go column by column; folded ones by parity first. Along an axis, an even pixel sees the
 * first weight on one pixel of x and the other two on the next; an odd pixel sees two, then one. */
static void arrange_taps(const float kernel[9], int count, float taps[16]) {
    memset(taps, 0, 16 * sizeof *taps);
    for (int r = 0; r < 3; r++)
        for (int s = 0; s < 3; s++) {
            if (count == 9) taps[3 * s + r] = kernel[3 * r + s];
            for (int parity = 0; count == 16 && parity < 4; parity++)
                taps[4 * parity + 2 * (s > parity % 2) + (r > parity / 2)] += kernel[3 * r + s];
        }
}

static void pack_kernel(const ng_vk_conv_layout *layout, int source, int slot, int input,
                        const float kernel[9], char *packed) {
    int count = taps_of(layout, source), quads = layout->sources[source].block_quads;
    int n = slot % layout->block, k = input % layout->chunk;
    size_t index = (size_t)(input / layout->chunk) * layout->blocks + slot / layout->block;
    void *block = packed + QUAD * (layout->sources[source].at + index * quads);
    float taps[16];
    arrange_taps(kernel, count, taps);
    for (int tap = 0; tap < count; tap++) {
        int row = tap * layout->chunk + k;
        if (layout->matrix)
            ((uint16_t *)block)[n * (8 * quads / layout->block) + row] = f16_bits(taps[tap]);
        else
            ((float *)block)[row * layout->block + n] = taps[tap];
    }
}

static void pack_layer(const ng_vk_conv_layout *layout, const ng_conv_layer *layer, char *packed) {
    float *bias = (void *)(packed + QUAD * layout->bias_at);
    const float *kernel = layer->weight;
    for (int output = 0; output < layout->outputs; output++) {
        int slot = slot_of(layout, output);
        bias[slot] = layer->bias[output];
        for (int source = 0; source < NG_VK_CONV_SOURCES; source++)
            for (int input = 0; input < layout->sources[source].channels; input++, kernel += 9)
                pack_kernel(layout, source, slot, input, kernel, packed);
    }
}

size_t ng_vk_pack_conv(const ng_vk_caps *caps, const ng_conv_params *params,
                       const ng_conv_layer *layers, void *packed) {
    size_t bytes = QUAD * ng_vk_conv_layout_of(caps, params, params->layers - 1).end;
    if (!packed) return bytes;
    memset(packed, 0, bytes);
    for (int i = 0; i < params->layers; i++) {
        ng_vk_conv_layout layout = ng_vk_conv_layout_of(caps, params, i);
        pack_layer(&layout, &layers[i], packed);
    }
    return bytes;
}

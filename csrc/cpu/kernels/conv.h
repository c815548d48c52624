/* The parts of NG_OP_CONV. Each layer is Winograd's F(4x4, 3x3): with d a tile's 6x6 inputs and g a
 * filter, the tile's 4x4 outputs are A' [sum over input channels of (G g G') (B' d B)] A, where the
 * product is taken point by point. That makes 36 multiplications do the work of 144.
 *
 * Along each axis the points are 0, 1, -1, 2, -2 and infinity. An upsampled input reads p q q r r s
 * there, so its transform is zero at -1, and a multiple of r - q at both 2 and -2. Such channels
 * take 25 multiplications, on only 16 transformed values. */
#ifndef NG_CPU_CONV_H
#define NG_CPU_CONV_H

#include "kernels.h"

#define SIDE 4  /* of a tile's outputs */
#define PATCH 6 /* the side of its inputs, and of its grid of points */
#define POINTS (PATCH * PATCH)
#define GROUP NG_CONV_CHANNELS /* channels that fill a cache line */

/* The register block of the products: tiles by output channels. */
#define BLOCK_TILES (VECTOR_REGISTERS * 3 / 8)
#define TILE_STEP (BLOCK_TILES / 3) /* a shorter block has a multiple of this many */
#define PANEL (2 * LANES)

/* A batch of tiles is held as [group of channels][tile][slot][GROUP], so that a transform walks
 * straight through memory. A point's inputs lie in slot point + 1 and its sums go to slot point,
 * which the point before has just left in the cache and no longer needs. */
#define TILE_FLOATS ((int64_t)(POINTS + 1) * GROUP)

typedef struct {
    float *pixels;
    int64_t height, width;
    int64_t ring;   /* rows held: row y lies in place y mod ring */
    int64_t stride; /* floats a row */
    int depth;      /* floats a pixel */
} image;

INLINE float *image_row(const image *source, int64_t y) {
    return source->pixels + (uint32_t)y % (uint32_t)source->ring * source->stride;
}

/* A layer's packed form is its bias [columns], then for each point and each panel of columns the
 * weights [term][column of the panel]. A term is an input channel, and a column an output channel.
 *
 * That would leave most lanes idle in a `narrow` layer, one with at most 4 outputs. There an output
 * has a quarter of the one vector, and a term is as many input channels as fill a quarter. */
typedef struct {
    int x_channels, skip_channels;
    int columns; /* with padding */
    bool upsample, pool, narrow;
} layer_shape;

INLINE layer_shape shape_of_layer(const ng_conv_params *p, int index) {
    bool first = index == 0, last = index == p->layers - 1;
    bool narrow = last && ng_conv_out_padded(p) == 4;
    return (layer_shape){
        .x_channels = first ? p->x_channels : p->channels[index - 1],
        .skip_channels = first ? p->skip_channels : 0,
        .columns = narrow ? LANES : ng_conv_padded(p->channels[index]),
        .upsample = first && p->upsample,
        .pool = last && p->pool,
        .narrow = narrow,
    };
}

INLINE int term_channels(bool narrow) { return narrow ? LANES / 4 : 1; }

INLINE int terms_of(const layer_shape *shape, int channels) {
    return shape->narrow ? (int)ng_ceil_div(channels, term_channels(true)) : channels;
}

INLINE int x_terms_at(const layer_shape *shape, int point) {
    bool vanishes = shape->upsample && (point / PATCH == 2 || point % PATCH == 2);
    return vanishes ? 0 : terms_of(shape, shape->x_channels);
}

INLINE int64_t terms_at(const layer_shape *shape, int point) {
    return x_terms_at(shape, point) + terms_of(shape, shape->skip_channels);
}

/* Where the weights of `point` start; for POINTS, the packed layer's size. */
INLINE int64_t weights_offset(const layer_shape *shape, int point) {
    int64_t rows = 1;
    for (int before = 0; before < point; before++) rows += terms_at(shape, before);
    return rows * shape->columns;
}

typedef struct {
    layer_shape shape;
    image x, skip, out;
    const float *packed;
} layer;

/* The top left of a tile's outputs, before any pooling. */
typedef struct {
    int64_t y, x;
} corner;

INLINE bool starts_row(const corner *corners, int tile) {
    return tile == 0 || corners[tile].y != corners[tile - 1].y;
}

/* Tiles that pass through a layer together, for some of its columns. */
typedef struct {
    const corner *corners;
    int tiles;
    int first_column, end_column;
    float *values;
    int64_t group_stride; /* room for `tiles` rounded up to TILE_STEP */
} batch;

/* Where a tile keeps the vector of slot 0 that starts with `channel`. */
INLINE float *batch_at(const batch *work, int tile, unsigned channel) {
    return work->values + channel / GROUP * work->group_stride + tile * TILE_FLOATS +
           channel % GROUP;
}

/* Pieces of images that the products pull into the cache, a few lines at a time, for the transforms
 * that come after them. Those do too little arithmetic to hide a wait for memory. */
typedef struct {
    ng_region regions[64];
    int count;
} wanted_memory;

/* The three steps, in order. The channels of skip start a new group after those of x. */
void TIERED(conv_transform_inputs)(const layer *conv, const batch *work);
void TIERED(conv_multiply)(const layer *conv, const batch *work, const wanted_memory *wanted);
void TIERED(conv_transform_sums)(const layer *conv, const batch *work);

#endif

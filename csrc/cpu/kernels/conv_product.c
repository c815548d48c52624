/* For each of Winograd's points, sums[tile, column] = inputs[tile, :] weights[:, column]. A block
 * of tiles by one panel of columns stays in registers. Unlike the product of tile.h it reads a
 * batch's lines where the transforms left them, and the weights as one stream. */
#include "conv.h"

#define WEIGHTS_AHEAD 512 /* floats */

typedef struct {
    const float *inputs[2]; /* of x and of skip */
    int channels[2];
    const float *weights;
    float *sums;
    int64_t group_stride;
} block;

INLINE void add_channel(int tiles, int vectors, vec sums[BLOCK_TILES][2], const float *inputs,
                        const float *weights) {
    vec row[2];
    UNROLL for (int64_t j = 0; j < vectors; j++) {
        if (j * LANES % GROUP == 0) __builtin_prefetch(weights + j * LANES + WEIGHTS_AHEAD);
        row[j] = vec_load(weights + j * LANES);
    }
    UNROLL for (int i = 0; i < tiles; i++) {
        vec factor = vec_splat(inputs[i * TILE_FLOATS]);
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += factor * row[j];
    }
}

INLINE void multiply_block(int tiles, int vectors, const block *job) {
    vec sums[BLOCK_TILES][2];
    UNROLL for (int i = 0; i < tiles; i++) {
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = vec_splat(0);
    }
    const float *weights = job->weights;
    for (int part = 0; part < 2; part++) {
        const float *group = job->inputs[part];
        for (int left = job->channels[part]; left > 0; left -= GROUP, group += job->group_stride) {
            UNROLL for (int i = 0; i < tiles; i++)
                __builtin_prefetch(group + i * TILE_FLOATS + GROUP);
            const float *end = group + NG_MIN(left, GROUP);
            for (const float *inputs = group; inputs != end; inputs++, weights += vectors * LANES)
                add_channel(tiles, vectors, sums, inputs, weights);
        }
    }
    float *to = job->sums;
    const int64_t next_vector = LANES == GROUP ? job->group_stride : LANES;
    UNROLL for (int i = 0; i < tiles; i++) {
        UNROLL for (int j = 0; j < vectors; j++)
            vec_store(to + i * TILE_FLOATS + j * next_vector, sums[i][j]);
    }
}

#define DEFINE_BLOCK(steps, vectors)                                                               \
    static void block_##steps##x##vectors(const block *job) {                                      \
        multiply_block((steps) * TILE_STEP, vectors, job);                                         \
    }
#define DEFINE_BLOCKS(steps) DEFINE_BLOCK(steps, 1) DEFINE_BLOCK(steps, 2)
DEFINE_BLOCKS(1)
DEFINE_BLOCKS(2)
DEFINE_BLOCKS(3)

static void (*const BLOCKS[3][2])(const block *) = {
    {block_1x1, block_1x2}, {block_2x1, block_2x2}, {block_3x1, block_3x2}};

/* The point whose slot holds an upsampled input for `point`: -2 stands in for 2. */
static int shared_point(int point) {
    return point + (point / PATCH == 3 ? PATCH : 0) + (point % PATCH == 3 ? 1 : 0);
}

void TIERED(conv_multiply)(const layer *conv, const batch *work) {
    const layer_shape *shape = &conv->shape;
    const float *weights = conv->packed + shape->columns;
    for (int point = 0; point < POINTS; point++) {
        int64_t x_point = shape->upsample ? shared_point(point) : point;
        block job = {.channels = {x_channels_at(shape, point), shape->skip_channels},
                     .group_stride = work->group_stride};
        int64_t depth = job.channels[0] + job.channels[1];
        for (int column = work->first_column; column < work->end_column; column += PANEL) {
            int vectors = NG_MIN(shape->columns - column, PANEL) / LANES;
            job.weights = weights + column * depth;
            for (int tile = 0; tile < work->tiles; tile += BLOCK_TILES) {
                job.inputs[0] = batch_at(work, tile, 0) + (x_point + 1) * GROUP;
                job.inputs[1] = batch_at(work, tile, conv->x.depth) + (int64_t)(point + 1) * GROUP;
                job.sums = batch_at(work, tile, column) + (int64_t)point * GROUP;
                int tiles = NG_MIN(work->tiles - tile, BLOCK_TILES);
                BLOCKS[(tiles - 1) / TILE_STEP][vectors - 1](&job);
            }
        }
        weights += shape->columns * depth;
    }
}

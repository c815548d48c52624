/* For each of Winograd's points, sums[tile, column] = inputs[tile, :] weights[:, column]. A block
 * of tiles by one panel of columns stays in registers. Unlike the product of tile.h it reads a
 * batch's lines where the transforms left them, and the weights as one stream. */
#include "conv.h"

#define WEIGHTS_AHEAD 512 /* floats */
#define LINES_PER_GROUP                                                                            \
    (LANES * LANES / GROUP) /* of wanted memory: the same rate on every tier                       \
                             */

typedef struct {
    const float *inputs[2]; /* of x and of skip */
    int terms[2];
    const float *weights;
    float *sums;
    int64_t group_stride;
    ng_region wanted;
} block;

/* Fetches the lines that the next point reads of this group, and some of the wanted memory. */
INLINE void fetch_ahead(int tiles, const float *group, ng_region *wanted) {
    UNROLL for (int i = 0; i < tiles; i++) __builtin_prefetch(group + i * TILE_FLOATS + GROUP);
    if (wanted->start >= wanted->end) return;
    UNROLL for (int i = 0; i < LINES_PER_GROUP; i++, wanted->start += CACHE_LINE)
        __builtin_prefetch(wanted->start, 0, 2);
}

INLINE void add_term(int tiles, int vectors, bool narrow, vec sums[BLOCK_TILES][2],
                     const float *inputs, const float *weights) {
    vec row[2];
    UNROLL for (int64_t j = 0; j < vectors; j++) {
        if (j * LANES % GROUP == 0) __builtin_prefetch(weights + j * LANES + WEIGHTS_AHEAD);
        row[j] = vec_load(weights + j * LANES);
    }
    UNROLL for (int i = 0; i < tiles; i++) {
        const float *input = inputs + i * TILE_FLOATS;
        vec factor = narrow ? vec_load_quarter(input) : vec_splat(*input);
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += factor * row[j];
    }
}

INLINE void multiply_block(int tiles, int vectors, bool narrow, block *job) {
    vec sums[BLOCK_TILES][2];
    UNROLL for (int i = 0; i < tiles; i++) {
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = vec_splat(0);
    }
    const int step = term_channels(narrow);
    const float *weights = job->weights;
    for (int part = 0; part < 2; part++) {
        const float *group = job->inputs[part];
        for (int left = job->terms[part] * step; left > 0;
             left -= GROUP, group += job->group_stride) {
            fetch_ahead(tiles, group, &job->wanted);
            int count = NG_MIN(left, GROUP);
#pragma GCC unroll 4
            for (int i = 0; i < count; i += step, weights += (int64_t)vectors * LANES)
                add_term(tiles, vectors, narrow, sums, group + i, weights);
        }
    }
    float *to = job->sums;
    const int64_t next_vector = LANES == GROUP ? job->group_stride : LANES;
    UNROLL for (int i = 0; i < tiles; i++) {
        UNROLL for (int j = 0; j < vectors; j++)
            vec_store(to + i * TILE_FLOATS + j * next_vector, sums[i][j]);
    }
}

#define DEFINE_BLOCKS(name, vectors, narrow)                                                       \
    static void name##_1(block *job) { multiply_block(TILE_STEP, vectors, narrow, job); }          \
    static void name##_2(block *job) { multiply_block(2 * TILE_STEP, vectors, narrow, job); }      \
    static void name##_3(block *job) { multiply_block(3 * TILE_STEP, vectors, narrow, job); }      \
    static block_function *const name[] = {name##_1, name##_2, name##_3};

typedef void block_function(block *job);
DEFINE_BLOCKS(whole_panel, 2, false)
DEFINE_BLOCKS(half_panel, 1, false)
DEFINE_BLOCKS(narrow_panel, 1, true)

/* The point whose slot holds an upsampled input for `point`: -2 stands in for 2. */
static int shared_point(int point) {
    return point + (point / PATCH == 3 ? PATCH : 0) + (point % PATCH == 3 ? 1 : 0);
}

void TIERED(conv_multiply)(const layer *conv, const batch *work, const wanted_memory *wanted) {
    const layer_shape *shape = &conv->shape;
    const float *weights = conv->packed + shape->columns;
    const ng_region *region = wanted->regions, *regions_end = region + wanted->count;
    block job = {.terms[1] = terms_of(shape, shape->skip_channels),
                 .group_stride = work->group_stride};
    for (int point = 0; point < POINTS; point++) {
        int x_point = shape->upsample ? shared_point(point) : point;
        const float *x = batch_at(work, 0, 0) + (int64_t)(x_point + 1) * GROUP;
        const float *skip = batch_at(work, 0, conv->x.depth) + (int64_t)(point + 1) * GROUP;
        job.terms[0] = x_terms_at(shape, point);
        int64_t terms = job.terms[0] + job.terms[1];
        for (int column = work->first_column; column < work->end_column; column += PANEL) {
            block_function *const *blocks = shape->narrow                     ? narrow_panel
                                            : shape->columns - column < PANEL ? half_panel
                                                                              : whole_panel;
            float *sums = batch_at(work, 0, column) + (int64_t)point * GROUP;
            job.weights = weights + column * terms;
            for (int tile = 0; tile < work->tiles; tile += BLOCK_TILES) {
                if (job.wanted.start >= job.wanted.end && region != regions_end)
                    job.wanted = *region++;
                job.inputs[0] = x + tile * TILE_FLOATS;
                job.inputs[1] = skip + tile * TILE_FLOATS;
                job.sums = sums + tile * TILE_FLOATS;
                blocks[(NG_MIN(work->tiles - tile, BLOCK_TILES) - 1) / TILE_STEP](&job);
            }
        }
        weights += shape->columns * terms;
    }
}

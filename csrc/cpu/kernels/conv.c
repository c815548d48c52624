/* NG_OP_CONV. The image goes down through the stage in bands. All threads run a layer on one band,
 * so that its weights stay in their caches; the next layer follows one row of tiles behind. Between
 * layers there is only a ring of rows, in the scratch, and nothing is computed twice.
 *
 * A task owns a batch of tiles or, where those are few, a slice of a batch's output channels. Tiles
 * lie on one grid and each sum has one order, so the cuts do not show in the result. */
#include "conv.h"

#define BATCH_TILES 24 /* at most */

/* A taller band makes threads meet less often; a lower one keeps the rings in the shared cache. */
#define BAND_TILES_PER_THREAD 256
#define FEWEST_RING_TILES 1024
#define MOST_RING_TILES 3072
#define RING_ROW_PADDING (9 * GROUP) /* keeps the pixels of a column out of one cache set */

/* Some rows of tiles of one layer. */
typedef struct {
    const layer *conv;
    int64_t first_row, rows, columns;
    int64_t batches;
    int slice_columns;
} band;

/* Tiles are counted through upright strips, so that a thread's share covers the same part of the
 * width in every layer, and finds its inputs in its own cache. */
static void find_corners(const band *job, int64_t first, int count, corner *corners) {
    int64_t left = first / (job->rows * BATCH_TILES) * BATCH_TILES;
    int64_t width = NG_MIN(BATCH_TILES, job->columns - left), index = first - left * job->rows;
    int64_t row = index / width, column = index % width;
    for (int i = 0; i < count; i++) {
        corners[i] = (corner){(job->first_row + row) * SIDE, (left + column) * SIDE};
        if (++column < width) continue;
        column = 0;
        if (++row < job->rows) continue;
        row = 0;
        left += width;
        width = NG_MIN(BATCH_TILES, job->columns - left);
    }
}

/* Batches are as equal as whole steps allow. */
static int64_t first_tile(const band *job, int64_t batch_index) {
    int64_t tiles = job->rows * job->columns;
    return NG_MIN(ng_ceil_div(tiles, TILE_STEP) * batch_index / job->batches * TILE_STEP, tiles);
}

static int find_batch(const band *job, int64_t index, corner *corners) {
    if (index == job->batches) return 0;
    int64_t first = first_tile(job, index);
    int tiles = (int)(first_tile(job, index + 1) - first);
    find_corners(job, first, tiles, corners);
    return tiles;
}

/* Asks for the pixels under some tiles, and a border around them. */
static void want_pixels(wanted_memory *wanted, const image *source, bool halved, int border,
                        const corner *corners, int tiles) {
    for (int first = 0, end = 1; first < tiles && source->depth; first = end++) {
        while (end < tiles && !starts_row(corners, end)) end++;
        int64_t top = corners[first].y >> halved;
        int64_t left = NG_MAX((corners[first].x >> halved) - border, 0);
        int64_t right = NG_MIN(((corners[end - 1].x + SIDE) >> halved) + border, source->width);
        int64_t bottom = NG_MIN(top + (SIDE >> halved) + border, source->height);
        for (int64_t y = NG_MAX(top - border, 0); y < bottom; y++) {
            if (wanted->count == NG_COUNT(wanted->regions)) return;
            const float *row = image_row(source, y);
            wanted->regions[wanted->count++] =
                (ng_region){(const char *)(row + left * source->depth),
                            (const char *)(row + right * source->depth)};
        }
    }
}

static void run_batches(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const band *job = context;
    const layer *conv = job->conv;
    for (int64_t item = begin; item < end; item++) {
        int column = (int)(item / job->batches) * job->slice_columns;
        corner corners[BATCH_TILES], next[BATCH_TILES];
        int tiles = find_batch(job, item % job->batches, corners);
        int next_tiles = find_batch(job, item % job->batches + 1, next);
        batch work = {
            .corners = corners,
            .tiles = tiles,
            .first_column = column,
            .end_column = NG_MIN(column + job->slice_columns, conv->shape.columns),
            .values = worker->workspace,
            .group_stride = ng_round_up(tiles, TILE_STEP) * TILE_FLOATS,
        };
        wanted_memory wanted;
        wanted.count = 0;
        want_pixels(&wanted, &conv->x, conv->shape.upsample, 1, next, next_tiles);
        want_pixels(&wanted, &conv->skip, false, 1, next, next_tiles);
        want_pixels(&wanted, &conv->out, conv->shape.pool, 0, corners, tiles);
        TIERED(conv_transform_inputs)(conv, &work);
        TIERED(conv_multiply)(conv, &work, &wanted);
        TIERED(conv_transform_sums)(conv, &work);
    }
}

static int64_t count_batches(const layer *conv, int64_t tiles, int64_t threads) {
    int channels = NG_MAX(conv->x.depth + conv->skip.depth, conv->shape.columns);
    int64_t fitting = NG_WORKSPACE_FLOATS / (ng_ceil_div(channels, GROUP) * TILE_FLOATS);
    int64_t largest = NG_MIN(BATCH_TILES, fitting / TILE_STEP * TILE_STEP);
    /* As many for each thread, but none so small that it only waits for its weights. */
    int64_t fewest = ng_ceil_div(tiles, largest);
    return NG_MAX(fewest, NG_MIN(ng_round_up(fewest, threads), ng_ceil_div(tiles, BLOCK_TILES)));
}

static void run_band(const layer *conv, int64_t first_row, int64_t rows, int64_t columns,
                     ng_worker *caller) {
    int64_t threads = ng_pool_size(), batches = count_batches(conv, rows * columns, threads);
    int64_t slices = NG_MAX(threads / batches, 1);
    int slice_columns = (int)ng_round_up(ng_ceil_div(conv->shape.columns, slices), PANEL);
    band job = {conv, first_row, rows, columns, batches, slice_columns};
    ng_parallel(caller, run_batches, &job,
                batches * ng_ceil_div(conv->shape.columns, slice_columns), 1);
}

/* The rows of tiles in the tallest band. The scratch follows from this, and the way that a frame is
 * tiled from the scratch, so it must not depend on the number of threads. */
static int64_t tallest_band(const ng_conv_params *p) {
    int64_t rows = ng_ceil_div(p->height, SIDE), columns = ng_ceil_div(p->width, SIDE);
    int64_t tiles = NG_MIN(NG_MAX(rows * columns / 8, FEWEST_RING_TILES), MOST_RING_TILES);
    return ng_ceil_div(tiles, columns);
}

/* Holds a layer's band, the row of tiles that the next layer lags by, and the row above that. */
static image ring_after(const ng_conv_params *p, int index, int64_t band_rows, float *pixels) {
    int64_t rows = NG_MIN((band_rows + 1) * SIDE + 1, p->height);
    int depth = ng_conv_padded(p->channels[index]);
    return (image){pixels, p->height, p->width, rows, p->width * depth + RING_ROW_PADDING, depth};
}

static int64_t floats_of(image ring) { return ring.ring * ring.stride; }

size_t TIERED(conv_scratch)(const ng_node *node) {
    const ng_conv_params *p = &node->conv;
    int64_t floats = 0;
    for (int i = 0; i < p->layers - 1; i++)
        floats += floats_of(ring_after(p, i, tallest_band(p), NULL));
    return (size_t)floats * sizeof(float);
}

static image operand_image(const ng_node *node, int index, bool halved, int depth) {
    int64_t height = node->conv.height >> halved, width = node->conv.width >> halved;
    return (image){operand(node, index), height, width, height, width * depth, depth};
}

static void chain_layers(const ng_node *node, int64_t band_rows, layer *layers) {
    const ng_conv_params *p = &node->conv;
    const float *packed = operand(node, NG_CONV_WEIGHTS);
    float *scratch = scratch_of(node);
    image x = operand_image(node, NG_CONV_X, p->upsample, ng_conv_padded(p->x_channels));
    for (int i = 0; i < p->layers; i++) {
        layer *conv = &layers[i];
        *conv = (layer){.shape = shape_of_layer(p, i), .x = x, .packed = packed};
        packed += weights_offset(&conv->shape, POINTS);
        if (i == p->layers - 1) {
            conv->out = operand_image(node, NG_CONV_OUT, p->pool, ng_conv_out_padded(p));
        } else {
            x = conv->out = ring_after(p, i, band_rows, scratch);
            scratch += floats_of(x);
        }
    }
    layers[0].skip = operand_image(node, NG_CONV_SKIP, false, ng_conv_padded(p->skip_channels));
}

void TIERED(conv)(const ng_node *node, ng_worker *caller) {
    const ng_conv_params *p = &node->conv;
    int64_t rows = ng_ceil_div(p->height, SIDE), columns = ng_ceil_div(p->width, SIDE);
    int64_t band_rows = ng_ceil_div((int64_t)ng_pool_size() * BAND_TILES_PER_THREAD, columns);
    band_rows = NG_MIN(band_rows, tallest_band(p));
    layer layers[NG_CONV_LAYERS];
    chain_layers(node, band_rows, layers);

    int64_t done[NG_CONV_LAYERS] = {0};
    while (done[p->layers - 1] < rows) {
        int64_t ready = rows;
        for (int i = 0; i < p->layers; i++) {
            int64_t count = NG_MIN(band_rows, ready - done[i]);
            if (count > 0) {
                run_band(&layers[i], done[i], count, columns, caller);
                done[i] += count;
            }
            ready = done[i] == rows ? rows : done[i] - 1;
        }
    }
}

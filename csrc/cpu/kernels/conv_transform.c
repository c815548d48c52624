/* Winograd's transforms, on a vector of channels of one tile at a time: B' d B on the way in, and
 * on the way out A' m A with the bias, ReLU and pooling. */
#include "conv.h"

#define COARSE_PATCH 4 /* the side of a tile's inputs before they are upsampled */

/* B' d. */
INLINE void to_points(const vec d[PATCH], vec t[PATCH]) {
    vec even_1 = d[4] - 4 * d[2], odd_1 = d[3] - 4 * d[1];
    vec even_2 = d[4] - d[2], odd_2 = d[3] - d[1];
    t[0] = even_2 + 4 * (d[0] - d[2]);
    t[1] = even_1 + odd_1;
    t[2] = even_1 - odd_1;
    t[3] = even_2 + 2 * odd_2;
    t[4] = even_2 - 2 * odd_2;
    t[5] = (d[5] - d[3]) - 4 * odd_2;
}

/* The same for d0 d1 d1 d2 d2 d3, at 0, 1, +-2 and infinity, but for constant factors. */
INLINE void coarse_to_points(const vec d[COARSE_PATCH], vec t[COARSE_PATCH]) {
    t[2] = d[2] - d[1];
    t[0] = t[2] + 4 * (d[0] - d[1]);
    t[1] = d[2] - 4 * d[1];
    t[3] = (d[3] - d[2]) - 4 * t[2];
}

/* A' m. */
INLINE void from_points(const vec m[PATCH], vec y[SIDE]) {
    vec even_1 = m[1] + m[2], odd_1 = m[1] - m[2];
    vec even_2 = m[3] + m[4], odd_2 = m[3] - m[4];
    y[0] = m[0] + (even_1 + even_2);
    y[1] = odd_1 + 2 * odd_2;
    y[2] = even_1 + 4 * even_2;
    y[3] = m[5] + (odd_1 + 8 * odd_2);
}

INLINE void transform_line(int side, const vec *d, vec *t) {
    if (side == PATCH)
        to_points(d, t);
    else
        coarse_to_points(d, t);
}

/* A value that serves both 2 and -2 goes to the slot of the later one. */
INLINE int place_of(int side, int i) { return side == PATCH || i < 2 ? i : i + 2; }

/* A square of an image. Rows outside the image are NULL. */
typedef struct {
    const float *rows[PATCH];
    int64_t left, width, depth;
} patch;

INLINE void transform_patch(int side, bool inside, const patch *from, int channel, float *to) {
    vec half[PATCH][PATCH], line[PATCH], points[PATCH];
    UNROLL for (int j = 0; j < side; j++) {
        int64_t x = from->left + j;
        UNROLL for (int i = 0; i < side; i++) {
            bool present = inside || (from->rows[i] && x >= 0 && x < from->width);
            line[i] = present ? vec_load(from->rows[i] + x * from->depth + channel) : vec_splat(0);
        }
        transform_line(side, line, half[j]);
    }
    UNROLL for (int i = 0; i < side; i++) {
        UNROLL for (int j = 0; j < side; j++) line[j] = half[j][i];
        transform_line(side, line, points);
        UNROLL for (int j = 0; j < side; j++) {
            int64_t slot = place_of(side, i) * PATCH + place_of(side, j) + 1;
            vec_store(to + slot * GROUP, points[j]);
        }
    }
}

INLINE void transform_image(int side, const image *source, int channels, const batch *work,
                            int first_channel) {
    const int scale = side == PATCH ? 1 : 2;
    patch from = {.width = source->width, .depth = source->depth};
    for (int tile = 0; tile < work->tiles; tile++) {
        int64_t top = work->corners[tile].y / scale - 1;
        if (starts_row(work->corners, tile)) {
            UNROLL for (int i = 0; i < side; i++) from.rows[i] =
                top + i >= 0 && top + i < source->height ? image_row(source, top + i) : NULL;
        }
        from.left = work->corners[tile].x / scale - 1;
        if (from.rows[0] && from.rows[side - 1] && from.left >= 0 &&
            from.left + side <= from.width) {
            for (int c = 0; c < channels; c += LANES)
                transform_patch(side, true, &from, c, batch_at(work, tile, first_channel + c));
        } else {
            for (int c = 0; c < channels; c += LANES)
                transform_patch(side, false, &from, c, batch_at(work, tile, first_channel + c));
        }
    }
}

static void transform_plain(const image *source, int channels, const batch *work,
                            int first_channel) {
    transform_image(PATCH, source, channels, work, first_channel);
}

void TIERED(conv_transform_inputs)(const layer *conv, const batch *work) {
    const layer_shape *shape = &conv->shape;
    if (shape->upsample)
        transform_image(COARSE_PATCH, &conv->x, shape->x_channels, work, 0);
    else
        transform_plain(&conv->x, shape->x_channels, work, 0);
    if (shape->skip_channels)
        transform_plain(&conv->skip, shape->skip_channels, work, conv->x.depth);
}

INLINE void transform_sums(const float *sums, vec pixels[SIDE][SIDE]) {
    vec half[PATCH][SIDE], line[PATCH], column[SIDE];
    UNROLL for (int64_t i = 0; i < PATCH; i++) {
        UNROLL for (int j = 0; j < PATCH; j++) line[j] = vec_load(sums + (i * PATCH + j) * GROUP);
        from_points(line, half[i]);
    }
    UNROLL for (int j = 0; j < SIDE; j++) {
        UNROLL for (int i = 0; i < PATCH; i++) line[i] = half[i][j];
        from_points(line, column);
        UNROLL for (int i = 0; i < SIDE; i++) pixels[i][j] = column[i];
    }
}

/* A tile's outputs before the bias; with `pool`, in the top left of `pixels`. */
INLINE void gather_tile(bool narrow, bool pool, const float *sums, vec pixels[SIDE][SIDE]) {
    transform_sums(sums, pixels);
    if (narrow) {
        UNROLL for (int i = 0; i < SIDE; i++) {
            UNROLL for (int j = 0; j < SIDE; j++) pixels[i][j] = vec_sum_quarters(pixels[i][j]);
        }
    }
    if (!pool) return;
    UNROLL for (int i = 0; i < SIDE; i += 2) {
        UNROLL for (int j = 0; j < SIDE; j += 2) pixels[i / 2][j / 2] =
            vec_max(vec_max(pixels[i][j], pixels[i][j + 1]),
                    vec_max(pixels[i + 1][j], pixels[i + 1][j + 1]));
    }
}

INLINE void store_tile(bool narrow, int side, int64_t height, int64_t width, vec pixels[SIDE][SIDE],
                       vec bias, float *const *rows, int64_t offset, int64_t depth) {
    UNROLL for (int j = 0; j < side; j++) {
        UNROLL for (int i = 0; i < side; i++) {
            if (i >= height || j >= width) continue;
            vec value = vec_max(vec_splat(0), pixels[i][j] + bias);
            vec_store_some(rows[i] + offset + j * depth, value, narrow ? 4 : GROUP);
        }
    }
}

INLINE void finish_tiles(bool narrow, bool pool, const layer *conv, const batch *work) {
    const int side = SIDE >> pool;
    const image out = conv->out;
    float *rows[SIDE] = {0};
    for (int tile = 0; tile < work->tiles; tile++) {
        const int64_t top = work->corners[tile].y >> pool, left = work->corners[tile].x >> pool;
        if (starts_row(work->corners, tile)) {
            UNROLL for (int i = 0; i < side; i++) rows[i] = image_row(&out, top + i);
        }
        const bool inside = top + side <= out.height && left + side <= out.width;
        for (int c = work->first_column; c < work->end_column; c += LANES) {
            vec pixels[SIDE][SIDE], bias = vec_load(conv->packed + c);
            gather_tile(narrow, pool, batch_at(work, tile, c), pixels);
            if (__builtin_expect(inside, 1))
                store_tile(narrow, side, side, side, pixels, bias, rows, left * out.depth + c,
                           out.depth);
            else
                store_tile(narrow, side, out.height - top, out.width - left, pixels, bias, rows,
                           left * out.depth + c, out.depth);
        }
    }
}

void TIERED(conv_transform_sums)(const layer *conv, const batch *work) {
    const layer_shape *shape = &conv->shape;
    if (shape->narrow && shape->pool)
        finish_tiles(true, true, conv, work);
    else if (shape->narrow)
        finish_tiles(true, false, conv, work);
    else if (shape->pool)
        finish_tiles(false, true, conv, work);
    else
        finish_tiles(false, false, conv, work);
}

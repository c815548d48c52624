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
        if (tile == 0 || work->corners[tile].y != work->corners[tile - 1].y) {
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

INLINE vec pooled(vec pixels[SIDE][SIDE], int y, int x) {
    return vec_max(vec_max(pixels[y][x], pixels[y][x + 1]),
                   vec_max(pixels[y + 1][x], pixels[y + 1][x + 1]));
}

/* A `whole` tile lies inside the image, and its pixels are whole vectors. */
INLINE void finish_tile(bool pool, bool whole, const layer *conv, const batch *work, int tile) {
    const int scale = pool ? 2 : 1, side = SIDE / scale;
    const image out = conv->out;
    const int64_t top = work->corners[tile].y / scale, left = work->corners[tile].x / scale;
    float *rows[SIDE];
    UNROLL for (int i = 0; i < side; i++) rows[i] = image_row(&out, top + i) + left * out.depth;
    for (int c = work->first_column; c < work->end_column; c += LANES) {
        vec pixels[SIDE][SIDE], bias = vec_load(conv->packed + c);
        transform_sums(batch_at(work, tile, c), pixels);
        UNROLL for (int64_t j = 0; j < side; j++) {
            UNROLL for (int i = 0; i < side; i++) {
                vec value = pool ? pooled(pixels, 2 * i, 2 * (int)j) : pixels[i][j];
                value = vec_max(vec_splat(0), value + bias);
                if (whole)
                    vec_store(rows[i] + j * out.depth + c, value);
                else if (top + i < out.height && left + j < out.width)
                    vec_store_some(rows[i] + j * out.depth + c, value, out.depth);
            }
        }
    }
}

INLINE void finish_tiles(bool pool, const layer *conv, const batch *work) {
    const int scale = pool ? 2 : 1;
    const image *out = &conv->out;
    for (int tile = 0; tile < work->tiles; tile++) {
        corner at = work->corners[tile];
        if (at.y + SIDE <= out->height * scale && at.x + SIDE <= out->width * scale &&
            out->depth >= LANES)
            finish_tile(pool, true, conv, work, tile);
        else
            finish_tile(pool, false, conv, work, tile);
    }
}

void TIERED(conv_transform_sums)(const layer *conv, const batch *work) {
    if (conv->shape.pool)
        finish_tiles(true, conv, work);
    else
        finish_tiles(false, conv, work);
}

/* Large 3x3 filters by Winograd's F(4x4, 3x3). With d a tile's 6x6 inputs and g a kernel, its 4x4
 * results are A' [sum over inputs of (G g G') (B' d B)] A, the product being taken point by point.
 * The weights' gradient for results' gradients e is G' [sum over tiles of (A e A') (B' d B)] G.
 *
 * The points along an axis are 0, +-3/4, +-3/2 and infinity, which keep the error within twice that
 * of a plain sum. The transforms would spread an infinity or NaN over its tile, so if a result is
 * not finite, all are computed again without them. */
#ifndef NG_CPU_WINOGRAD_H
#define NG_CPU_WINOGRAD_H

#include "filter.h"

#define SIDE 4  /* of a tile's results */
#define PATCH 6 /* the side of its inputs, and of its grid of points */
#define POINTS (PATCH * PATCH)
#define MOST_TILES 64 /* in a box */
#define MOST_INPUTS 768
#define STAGED_CHANNELS 32

/* Transformed inputs are [line of channels][tile][point][LINE_FLOATS], so that the transform writes
 * straight through memory. The spare point keeps tiles out of each other's cache sets. */
#define LINE_FLOATS 16
#define TILE_FLOATS ((POINTS + 1) * LINE_FLOATS)

#define NEAR 0.75f
#define FAR 1.5f
#define NEAR_2 (NEAR * NEAR)
#define FAR_2 (FAR * FAR)
/* One over the product of a point's distances to the other finite ones. */
#define ZERO_SCALE (1 / (NEAR_2 * FAR_2))
#define NEAR_SCALE (1 / (2 * NEAR_2 * (NEAR_2 - FAR_2)))
#define FAR_SCALE (1 / (2 * FAR_2 * (FAR_2 - NEAR_2)))

/* to[PATCH] = the values at the points of the polynomial whose `count` coefficients are `from`.
 * That is A for 4 of them, and for 3 it is G without its scales. */
INLINE void evaluate(vec *to, const vec *from, int count) {
    vec even = from[0] + NEAR_2 * from[2], odd = count > 3 ? from[1] + NEAR_2 * from[3] : from[1];
    to[0] = from[0];
    to[1] = even + NEAR * odd;
    to[2] = even - NEAR * odd;
    even = from[0] + FAR_2 * from[2], odd = count > 3 ? from[1] + FAR_2 * from[3] : from[1];
    to[3] = even + FAR * odd;
    to[4] = even - FAR * odd;
    to[5] = from[count - 1];
}

/* The transpose of that. */
INLINE void collect(vec *to, const vec *from, int count) {
    const vec near_sum = from[1] + from[2], near = NEAR * (from[1] - from[2]);
    const vec far_sum = from[3] + from[4], far = from[3] - from[4];
    to[0] = from[0] + near_sum + far_sum;
    to[1] = near + FAR * far;
    to[2] = NEAR_2 * near_sum + FAR_2 * far_sum;
    if (count > 3) to[3] = NEAR_2 * near + FAR * FAR_2 * far;
    to[count - 1] += from[5];
}

INLINE float scale_at(int point) {
    const float scales[PATCH] = {ZERO_SCALE, NEAR_SCALE, NEAR_SCALE, FAR_SCALE, FAR_SCALE, 1};
    return scales[point / PATCH] * scales[point % PATCH];
}

/* `evaluate` along both axes, from a square whose rows are `down` and columns `across` apart. */
INLINE void evaluate_square(float *to, int64_t point_stride, const float *from, int64_t down,
                            int64_t across, int count) {
    vec half[SIDE][PATCH], line[PATCH], points[PATCH];
    UNROLL for (int y = 0; y < count; y++) {
        UNROLL for (int x = 0; x < count; x++) line[x] = vec_load(from + y * down + x * across);
        evaluate(half[y], line, count);
    }
    UNROLL for (int x = 0; x < PATCH; x++) {
        UNROLL for (int y = 0; y < count; y++) line[y] = half[y][x];
        evaluate(points, line, count);
        UNROLL for (int y = 0; y < PATCH; y++)
            vec_store(to + (y * PATCH + x) * point_stride,
                      count == SIDE ? points[y] : points[y] * scale_at(y * PATCH + x));
    }
}

/* The transpose of that, into registers. */
INLINE void collect_square(vec to[SIDE][SIDE], const float *from, int64_t point_stride, int count) {
    vec half[PATCH][SIDE], line[PATCH];
    UNROLL for (int x = 0; x < PATCH; x++) {
        UNROLL for (int y = 0; y < PATCH; y++) line[y] =
            vec_load(from + (y * PATCH + x) * point_stride) *
            (count == SIDE ? 1 : scale_at(y * PATCH + x));
        collect(half[x], line, count);
    }
    UNROLL for (int y = 0; y < count; y++) {
        UNROLL for (int x = 0; x < PATCH; x++) line[x] = half[x][y];
        collect(to[y], line, count);
    }
}

/* `residue` is a sum of numbers times zero. */
INLINE bool all_finite(vec residue) { return vec_sum(residue) == 0; }

/* The start of a thread's workspace. */
typedef struct {
    float staged[MOST_TILES * NG_MAX(POINTS * STAGED_CHANNELS, SIDE * SIDE * PANEL_COLUMNS)];
    int32_t corners[MOST_TILES];        /* of the tiles, in `staged` */
    int32_t tile_offsets[MOST_TILES];   /* among the transformed inputs */
    int32_t input_offsets[MOST_INPUTS]; /* likewise */
    int32_t places[MOST_INPUTS];
    float rest[];
} tile_room;
#define TILE_ROOM_FLOATS (NG_WORKSPACE_FLOATS - (int64_t)(sizeof(tile_room) / sizeof(float)))

INLINE int64_t transformed_floats(int64_t tiles, int64_t inputs) {
    return ng_ceil_div(inputs, LINE_FLOATS) * tiles * TILE_FLOATS;
}

bool TIERED(suits_winograd)(const ng_filter_params *p);
/* Boxes whose windows are at most `most` tiles. */
box_plan TIERED(plan_tiles)(const ng_filter_params *p, int64_t most);
/* B' d B for a box, from `inputs` channels. Fills the room's offsets into the result. */
void TIERED(transform_inputs)(float *to, tile_room *memory, const box_plan *plan, const box *tiles,
                              const float *from, const int *strides, int64_t inputs);

size_t TIERED(winograd_scratch)(const ng_filter_params *p);
/* NG_OP_FILTER. False if a result is not finite. */
bool TIERED(winograd_filter)(const ng_node *node, ng_worker *caller);

#endif

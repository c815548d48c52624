/* NG_OP_FILTER as winograd.h describes. The weights are transformed first. A task then owns a box
 * of tiles: it transforms all their inputs, and takes one panel of columns at a time through the 36
 * products and back to pixels. */
#include "winograd.h"

#include <stdatomic.h>

#define FEWEST_CHANNELS 12
#define FEWEST_TILES 24  /* that make up for transforming the weights */
#define WEIGHT_INPUTS 16 /* that are transformed together */

bool TIERED(suits_winograd)(const ng_filter_params *p) {
    bool suits = p->groups == 1 && NG_MIN(p->inputs, p->outputs) >= FEWEST_CHANNELS &&
                 NG_MAX(p->inputs, p->outputs) <= MOST_INPUTS && p->axes[0].taps == 1 &&
                 p->axes[0].size == 1 && p->axes[0].places == 1 && !p->axes[0].padding;
    int64_t tiles = p->batch;
    for (const ng_window_axis *a = p->axes + 1; a < p->axes + NG_WINDOW_AXES; a++) {
        suits &= a->taps == 3 && a->stride == 1 && a->dilation == 1;
        tiles *= ng_ceil_div(a->places, SIDE);
    }
    return suits && tiles >= FEWEST_TILES && tiles * SIDE * SIDE <= 2 * ng_filter_places(p);
}

box_plan TIERED(plan_tiles)(const ng_filter_params *p, int64_t most) {
    box_plan plan = TIERED(plan_sweeps)(p, (int[NG_WINDOW_AXES]){0});
    for (int axis = 2; axis < AXES; axis++) {
        ng_sweep *s = &plan.sweeps[axis];
        *s = (ng_sweep){.count = (int)ng_ceil_div(s->count, SIDE),
                        .taps = PATCH,
                        .size = s->size,
                        .start = p->transposed ? s->start - 2 : s->start,
                        .stride = SIDE,
                        .dilation = 1};
        plan.extents[axis] = s->count;
    }
    plan.windows = plan.extents[0] * plan.extents[2] * plan.extents[3];
    const channel_plan unlimited = {.pitch = 1, .staged_floats = INT64_MAX};
    TIERED(cut_boxes)(&plan, &unlimited, NG_MIN(most, MOST_TILES));
    return plan;
}

/* B' */
INLINE void transform_line(vec *to, const vec *d) {
    to[0] = NEAR_2 * FAR_2 * d[0] + (d[4] - (NEAR_2 + FAR_2) * d[2]);
    vec even = d[4] - FAR_2 * d[2], odd = d[3] - FAR_2 * d[1];
    to[1] = even + NEAR * odd;
    to[2] = even - NEAR * odd;
    even = d[4] - NEAR_2 * d[2], odd = d[3] - NEAR_2 * d[1];
    to[3] = even + FAR * odd;
    to[4] = even - FAR * odd;
    to[5] = NEAR_2 * FAR_2 * d[1] + (d[5] - (NEAR_2 + FAR_2) * d[3]);
}

INLINE void transform_patch(float *to, const float *from, int64_t down, int64_t across) {
    vec half[PATCH][PATCH], line[PATCH], points[PATCH];
    UNROLL for (int y = 0; y < PATCH; y++) {
        UNROLL for (int x = 0; x < PATCH; x++) line[x] = vec_load(from + y * down + x * across);
        transform_line(half[y], line);
    }
    UNROLL for (int x = 0; x < PATCH; x++) {
        UNROLL for (int y = 0; y < PATCH; y++) line[y] = half[y][x];
        transform_line(points, line);
        UNROLL for (int y = 0; y < PATCH; y++)
            vec_store(to + (y * PATCH + x) * LINE_FLOATS, points[y]);
    }
}

void TIERED(transform_inputs)(float *to, tile_room *memory, const box_plan *plan, const box *tiles,
                              const float *from, const int *strides, int64_t inputs) {
    const int64_t pitch = NG_MIN(ng_round_up(inputs, LANES), STAGED_CHANNELS);
    const staging layout = TIERED(lay_out_box)(plan->sweeps, tiles, pitch);
    const int64_t count = TIERED(list_offsets)(memory->corners, tiles->count, layout.window_steps);
    for (int i = 0; i < count; i++) memory->tile_offsets[i] = i * TILE_FLOATS;
    for (int i = 0; i < inputs; i++)
        memory->input_offsets[i] = i / LINE_FLOATS * (int)count * TILE_FLOATS + i % LINE_FLOATS;

    for (int64_t first = 0; first < inputs; first += STAGED_CHANNELS) {
        const int64_t channels = NG_MIN(inputs - first, STAGED_CHANNELS);
        TIERED(stage)(memory->staged, &layout, from + first * strides[AXES], strides, channels);
        for (int64_t tile = 0; tile < count; tile++) {
            for (int64_t c = 0; c < channels; c += LANES)
                transform_patch(to + memory->input_offsets[first + c] + tile * TILE_FLOATS,
                                memory->staged + memory->corners[tile] + c, layout.tap_steps[2],
                                pitch);
        }
    }
}

typedef struct {
    const ng_filter_params *p;
    const float *x, *weights, *bias;
    float *out, *points; /* the weights, as [panel][point][input][column] */
    channel_plan channels;
    box_plan boxes;
    int64_t task_panels, shares;
    atomic_bool *spoilt;
} tiling;

/* The spare line keeps points out of each other's cache sets. */
static int64_t point_floats(const channel_plan *plan) {
    return plan->inputs * plan->panel_columns + LINE_FLOATS;
}

size_t TIERED(winograd_scratch)(const ng_filter_params *p) {
    const channel_plan plan = TIERED(plan_channels)(p);
    return (size_t)(plan.panels * POINTS * point_floats(&plan)) * sizeof(float);
}

/* An item is WEIGHT_INPUTS inputs of a panel. */
static void transform_weights(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const tiling *t = context;
    const channel_plan *plan = &t->channels;
    const int64_t pieces = ng_ceil_div(plan->inputs, WEIGHT_INPUTS), stride = point_floats(plan);
    for (int64_t item = begin; item < end; item++) {
        const int64_t panel = item / pieces, first = item % pieces * WEIGHT_INPUTS;
        const int64_t inputs = NG_MIN(plan->inputs - first, WEIGHT_INPUTS);
        const int64_t ld = ng_round_up(columns_of(plan, 0, panel), LANES);
        TIERED(pack_kernels)(worker->workspace, t->p, plan, t->weights, 0, panel, first, inputs);
        /* A transposed filter sees its kernels backwards. */
        const int64_t across = t->p->transposed ? -ld : ld;
        const float *kernels = worker->workspace + (t->p->transposed ? 8 * ld : 0);
        float *to = t->points + panel * POINTS * stride + first * ld;
        for (int64_t i = 0; i < inputs; i++) {
            for (int64_t j = 0; j < ld; j += LANES)
                evaluate_square(to + i * ld + j, stride, kernels + i * 9 * ld + j, 3 * across,
                                across, 3);
        }
    }
}

/* `rows`, `pixels` and `left` columns of the results are wanted. Returns all of them times zero. */
INLINE vec finish_tile(float *to, int64_t down, int64_t across, const float *sums,
                       int64_t point_stride, vec bias, int64_t rows, int64_t pixels, int64_t left) {
    vec results[SIDE][SIDE], total = {0};
    collect_square(results, sums, point_stride, SIDE);
    UNROLL for (int y = 0; y < SIDE; y++) {
        UNROLL for (int x = 0; x < SIDE; x++) {
            if (y >= rows || x >= pixels) continue;
            vec_store_some(to + y * down + x * across, results[y][x] + bias, left);
            total += results[y][x];
        }
    }
    return vec_fill_past(total * 0, left, 0);
}

/* `sums` is [tile][point][column]. */
static bool finish_panel(const tiling *t, const box *tiles, int64_t panel, const float *sums,
                         int64_t tile_stride) {
    const ng_window_axis *a = t->p->axes;
    const int64_t height = t->p->transposed ? a[1].size : a[1].places;
    const int64_t width = t->p->transposed ? a[2].size : a[2].places;
    const int64_t across = t->channels.columns, down = width * across;
    const int64_t first = first_column_of(&t->channels, 0, panel);
    const int64_t columns = columns_of(&t->channels, 0, panel), ld = ng_round_up(columns, LANES);
    vec residue = {0};
    for (int64_t row = 0; row < tiles->count[0] * tiles->count[2]; row++) {
        const int64_t image = tiles->first[0] + row / tiles->count[2];
        const int64_t y = (tiles->first[2] + row % tiles->count[2]) * SIDE;
        for (int64_t i = 0; i < tiles->count[3]; i++, sums += tile_stride) {
            const int64_t x = (tiles->first[3] + i) * SIDE;
            float *corner = t->out + (image * height + y) * down + x * across + first;
            for (int64_t j = 0; j < columns; j += LANES) {
                vec bias = t->bias ? vec_load_some(t->bias + first + j, columns - j) : vec_splat(0);
                residue += y + SIDE <= height && x + SIDE <= width && j + LANES <= columns
                               ? finish_tile(corner + j, down, across, sums + j, ld, bias, SIDE,
                                             SIDE, LANES)
                               : finish_tile(corner + j, down, across, sums + j, ld, bias,
                                             height - y, width - x, columns - j);
            }
        }
    }
    return all_finite(residue);
}

static void run_panel(const tiling *t, const box *tiles, int64_t panel, tile_room *memory) {
    const channel_plan *plan = &t->channels;
    const int64_t columns = columns_of(plan, 0, panel), ld = ng_round_up(columns, LANES);
    const int64_t tile_stride = POINTS * ld + LINE_FLOATS;
    gathered_product job = {.rows = memory->tile_offsets,
                            .terms = memory->input_offsets,
                            .places = memory->places,
                            .count = box_size(tiles),
                            .depth = plan->inputs,
                            .columns = ld};
    float *sums = memory->rest + transformed_floats(job.count, plan->inputs);
    for (int i = 0; i < job.count; i++) memory->places[i] = i * (int32_t)tile_stride;
    for (int point = 0; point < POINTS; point++) {
        job.a = memory->rest + point * LINE_FLOATS;
        job.b = t->points + (panel * POINTS + point) * point_floats(plan);
        job.c = sums + point * ld;
        TIERED(multiply_gathered)(&job);
    }
    if (!finish_panel(t, tiles, panel, sums, tile_stride)) *t->spoilt = true;
}

/* The worker's memo names the box whose inputs it holds. */
static void run_tasks(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const tiling *t = context;
    tile_room *memory = (tile_room *)worker->workspace;
    for (int64_t task = begin; task < end && !*t->spoilt; task++) {
        const box tiles = TIERED(box_at)(&t->boxes, task / t->shares);
        if (worker->memo != task / t->shares)
            TIERED(transform_inputs)(memory->rest, memory, &t->boxes, &tiles, t->x,
                                     source_strides(t->p), t->channels.inputs);
        worker->memo = task / t->shares;
        const int64_t first = task % t->shares * t->task_panels;
        for (int64_t panel = first; panel < NG_MIN(first + t->task_panels, t->channels.panels);
             panel++)
            run_panel(t, &tiles, panel, memory);
    }
}

bool TIERED(winograd_filter)(const ng_node *node, ng_worker *caller) {
    atomic_bool spoilt = false;
    tiling t = {.p = &node->filter,
                .x = operand(node, NG_FILTER_X),
                .weights = operand(node, NG_FILTER_W),
                .bias = operand(node, NG_FILTER_BIAS),
                .out = operand(node, NG_FILTER_OUT),
                .points = scratch_of(node),
                .channels = TIERED(plan_channels)(&node->filter),
                .spoilt = &spoilt};
    const channel_plan *plan = &t.channels;
    ng_parallel(caller, transform_weights, &t,
                plan->panels * ng_ceil_div(plan->inputs, WEIGHT_INPUTS),
                ng_grain(WEIGHT_INPUTS * POINTS * plan->panel_columns));

    const int64_t tile_floats =
        transformed_floats(1, plan->inputs + plan->panel_columns + LINE_FLOATS);
    const int64_t even_share = ng_filter_places(t.p) / (SIDE * SIDE) / ng_pool_size();
    t.boxes = TIERED(plan_tiles)(
        t.p, NG_MIN(NG_MAX(even_share, FEWEST_TILES), TILE_ROOM_FLOATS / tile_floats));
    t.task_panels =
        ng_ceil_div(plan->panels, ng_ceil_div(4 * (int64_t)ng_pool_size(), t.boxes.boxes));
    t.shares = ng_ceil_div(plan->panels, t.task_panels);
    ng_parallel(caller, run_tasks, &t, t.boxes.boxes * t.shares, 1);
    return !spoilt;
}

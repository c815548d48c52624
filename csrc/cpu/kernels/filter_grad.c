/* NG_OP_FILTER_GRAD; filter.h has the method. A task owns a block of the weights, a slice of inputs
 * by a few panels of columns, and sums it over one part of the boxes. The parts are then added in
 * order. They depend on the shape alone, so the bits do not depend on the number of threads. */
#include <stdatomic.h>

#include "rows.h"
#include "winograd.h"

#define TASK_COLUMNS 128
#define TILED_COLUMNS                                                                              \
    64 /* of a task with Winograd's transforms, whose sums are four times as many */
#define PART_TILES 64
#define PANEL_FLOATS (16 * 1024) /* of the grid's values in a box */
#define WANTED_TASKS 16
#define PART_WINDOWS 256 /* the fewest that make up for adding a part's sums to the others */
#define JOINED_TERMS 64

/* `sums` is [part][group][panel][term, and then the bias][column]. */
typedef struct {
    const ng_filter_params *p;
    const float *image, *grid;
    float *dweights, *dbias, *sums, *spill;
    channel_plan channels;
    box_plan boxes;
    int64_t terms, slices, task_panels, column_blocks, blocks, parts;
    atomic_bool *spoilt;
} correlation;

static correlation plan_correlation(const ng_filter_params *p, bool tiled) {
    correlation c = {
        .p = p, .channels = TIERED(plan_channels)(p), .boxes = TIERED(plan_sweeps)(p, NULL)};
    const channel_plan *plan = &c.channels;
    c.terms = plan->inputs * plan->taps;
    c.slices = ng_ceil_div(plan->inputs, plan->slice);
    c.task_panels = (tiled ? TILED_COLUMNS : TASK_COLUMNS) / PANEL_COLUMNS;
    c.column_blocks = ng_ceil_div(plan->panels, c.task_panels);
    c.blocks = ng_ceil_div(plan->groups, plan->bundle) * c.slices * c.column_blocks;

    const int64_t all = c.boxes.windows, least = tiled ? PART_TILES * SIDE * SIDE : PART_WINDOWS;
    const int64_t work = all * (c.terms + 16) * ng_round_up(plan->all_columns, LANES);
    const int64_t wanted = ng_ceil_div(NG_MIN(WANTED_TASKS, work / (4 * TASK_WORK) + 1), c.blocks);
    c.parts = 1;
    while (c.parts < wanted && 2 * c.parts * least <= all) c.parts *= 2;
    if (tiled)
        c.boxes = TIERED(plan_tiles)(p, MOST_TILES);
    else
        TIERED(cut_boxes)(&c.boxes, plan,
                          NG_MIN(PANEL_FLOATS / plan->panel_columns, ng_ceil_div(all, c.parts)));
    c.parts = NG_MIN(c.parts, c.boxes.boxes);
    return c;
}

/* Counts floats from the start of `sums`. */
INLINE int64_t sums_at(const correlation *c, int64_t part, int64_t group, int64_t panel,
                       int64_t term) {
    const channel_plan *plan = &c->channels;
    return (((part * plan->groups + group) * plan->panels + panel) * (c->terms + 1) + term) *
           plan->panel_columns;
}

size_t TIERED(filter_grad_scratch)(const ng_node *node) {
    int64_t floats = 0;
    for (int tiled = 0; tiled <= TIERED(suits_winograd)(&node->filter); tiled++) {
        correlation c = plan_correlation(&node->filter, tiled);
        floats =
            NG_MAX(floats, sums_at(&c, c.parts, 0, 0, 0) + TIERED(spilled_floats)(&c.channels));
    }
    return (size_t)floats * sizeof(float);
}

/* Copies some channels of the grid into rows of whole vectors: `side` by `side` places for each
 * window of the box. */
static staging stage_grid(float *to, const correlation *c, const box *windows, int side,
                          int64_t first, int64_t columns) {
    ng_sweep sweeps[AXES];
    for (int axis = 0; axis < AXES; axis++) {
        const int taps = axis < 2 ? 1 : side,
                  size = axis ? c->p->axes[axis - 1].places : c->p->batch;
        sweeps[axis] = (ng_sweep){.taps = taps, .size = size, .stride = taps, .dilation = 1};
    }
    const staging layout = TIERED(lay_out_box)(sweeps, windows, ng_round_up(columns, LANES));
    const int *strides = c->p->grid_strides;
    TIERED(stage)(to, &layout, c->grid + first * strides[AXES], strides, columns);
    return layout;
}

static void sum_rows(float *total, const float *rows, int64_t count, int64_t columns,
                     bool accumulate) {
    const int64_t ld = ng_round_up(columns, LANES);
    for (int64_t j = 0; j < ld; j += LANES) {
        vec sums[CHAINS] = {0};
        int64_t i = 0;
        for (; i + CHAINS <= count; i += CHAINS) {
            UNROLL for (int k = 0; k < CHAINS; k++) sums[k] += vec_load(rows + (i + k) * ld + j);
        }
        for (; i < count; i++) sums[0] += vec_load(rows + i * ld + j);
        vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        vec_store(total + j, accumulate ? vec_load(total + j) + sum : sum);
    }
}

typedef struct {
    int64_t part, first_box, end_box, first_group, end_group, first_panel, end_panel, input, inputs;
} block;

static block block_of(const correlation *c, int64_t task) {
    const channel_plan *plan = &c->channels;
    const int64_t index = task % c->blocks, slice = index / c->column_blocks;
    block b = {.part = task / c->blocks,
               .first_group = slice / c->slices * plan->bundle,
               .first_panel = index % c->column_blocks * c->task_panels,
               .input = slice % c->slices * plan->slice};
    b.first_box = b.part * c->boxes.boxes / c->parts;
    b.end_box = (b.part + 1) * c->boxes.boxes / c->parts;
    b.end_group = NG_MIN(b.first_group + plan->bundle, plan->groups);
    b.end_panel = NG_MIN(b.first_panel + c->task_panels, plan->panels);
    b.inputs = NG_MIN(plan->inputs - b.input, plan->slice);
    return b;
}

static void add_box(const correlation *c, const block *b, const box *windows, bool accumulate,
                    const room *memory) {
    const channel_plan *plan = &c->channels;
    const int *strides = c->p->image_strides;
    const staging layout = TIERED(lay_out_box)(c->boxes.sweeps, windows, plan->pitch);
    TIERED(list_box)(memory, plan, &c->boxes, windows, &layout);
    TIERED(stage)(memory->staged, &layout,
                  c->image + (first_input_of(plan, b->first_group) + b->input) * strides[AXES],
                  strides, channels_of(plan, b->first_group, b->end_group, b->inputs));
    gathered_product job = {.b = memory->panel,
                            .rows = memory->terms,
                            .terms = memory->windows,
                            .places = memory->places,
                            .count = b->inputs * plan->taps,
                            .depth = box_size(windows),
                            .accumulate = accumulate,
                            .kind = plan->lanewise ? LANEWISE : SHARED};
    for (int64_t group = b->first_group; group < b->end_group; group++) {
        job.a = memory->staged + first_input_of(plan, group - b->first_group);
        for (int64_t panel = b->first_panel; panel < b->end_panel; panel++) {
            job.columns = columns_of(plan, group, panel);
            job.c = c->sums + sums_at(c, b->part, group, panel, b->input * plan->taps);
            stage_grid(memory->panel, c, windows, 1, first_column_of(plan, group, panel),
                       job.columns);
            TIERED(multiply_gathered)(&job);
            if (c->dbias && b->input == 0)
                sum_rows(c->sums + sums_at(c, b->part, group, panel, c->terms), job.b, job.depth,
                         job.columns, accumulate);
        }
    }
}

static void run_tasks(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const correlation *c = context;
    const channel_plan *plan = &c->channels;
    const room memory = TIERED(room_of)(plan, c->spill, worker);
    for (int64_t i = 0; i < plan->slice * plan->taps; i++)
        memory.places[i] = (int32_t)(i * plan->panel_columns);
    for (int64_t task = begin; task < end; task++) {
        const block b = block_of(c, task);
        for (int64_t i = b.first_box; i < b.end_box; i++) {
            const box windows = TIERED(box_at)(&c->boxes, i);
            add_box(c, &b, &windows, i > b.first_box, &memory);
        }
    }
}

/* With Winograd's transforms, a task keeps sums [panel][point][input][column] in its workspace. */
typedef struct {
    float *sums, *inputs, *grid;
    int64_t point_stride; /* of the sums */
} tile_sums;

static tile_sums lay_out_tile_sums(const correlation *c, tile_room *memory) {
    const channel_plan *plan = &c->channels;
    tile_sums t = {.sums = memory->rest,
                   .point_stride = plan->slice * plan->panel_columns + LINE_FLOATS};
    t.inputs = t.sums + c->task_panels * POINTS * t.point_stride;
    t.grid = t.inputs + transformed_floats(c->boxes.windows, plan->slice);
    return t;
}

static void add_tiles(const correlation *c, const block *b, const box *tiles, bool accumulate,
                      tile_room *memory) {
    const channel_plan *plan = &c->channels;
    const tile_sums t = lay_out_tile_sums(c, memory);
    const int *strides = c->p->image_strides;
    TIERED(transform_inputs)(t.inputs, memory, &c->boxes, tiles,
                             c->image + b->input * strides[AXES], strides, b->inputs);
    gathered_product job = {.rows = memory->input_offsets,
                            .terms = memory->tile_offsets,
                            .places = memory->places,
                            .count = b->inputs,
                            .depth = box_size(tiles),
                            .accumulate = accumulate};
    for (int64_t panel = b->first_panel; panel < b->end_panel; panel++) {
        const staging layout =
            stage_grid(memory->staged, c, tiles, SIDE, first_column_of(plan, 0, panel),
                       columns_of(plan, 0, panel));
        const int64_t ld = job.columns = layout.pitch, stride = job.depth * ld + LINE_FLOATS;
        if (c->dbias && b->input == 0)
            sum_rows(c->sums + sums_at(c, b->part, 0, panel, c->terms), memory->staged,
                     layout.floats / ld, ld, accumulate);
        TIERED(list_offsets)(memory->corners, tiles->count, layout.window_steps);
        for (int64_t tile = 0; tile < job.depth; tile++) {
            for (int64_t j = 0; j < ld; j += LANES)
                evaluate_square(t.grid + tile * ld + j, stride,
                                memory->staged + memory->corners[tile] + j, layout.tap_steps[2], ld,
                                SIDE);
        }
        for (int point = 0; point < POINTS; point++) {
            job.a = t.inputs + point * LINE_FLOATS;
            job.b = t.grid + point * stride;
            job.c = t.sums + ((panel - b->first_panel) * POINTS + point) * t.point_stride;
            TIERED(multiply_gathered)(&job);
        }
    }
}

/* From points to taps. False if a sum is not finite. */
static bool collect_kernels(const correlation *c, const block *b, int64_t panel,
                            tile_room *memory) {
    const tile_sums t = lay_out_tile_sums(c, memory);
    const int64_t ld = c->channels.panel_columns, columns = columns_of(&c->channels, 0, panel);
    const float *from = t.sums + (panel - b->first_panel) * POINTS * t.point_stride;
    float *to = c->sums + sums_at(c, b->part, 0, panel, b->input * 9);
    vec taps[SIDE][SIDE], residue = {0};
    for (int64_t i = 0; i < b->inputs; i++, from += ld, to += 9 * ld) {
        for (int64_t j = 0; j < columns; j += LANES) {
            vec total = {0};
            collect_square(taps, from + j, t.point_stride, 3);
            UNROLL for (int tap = 0; tap < 9; tap++) {
                vec_store(to + tap * ld + j, taps[tap / 3][tap % 3]);
                total += taps[tap / 3][tap % 3];
            }
            residue += vec_fill_past(total * 0, columns - j, 0);
        }
    }
    return all_finite(residue);
}

static void run_tiled_tasks(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const correlation *c = context;
    tile_room *memory = (tile_room *)worker->workspace;
    for (int64_t i = 0; i < c->channels.slice; i++)
        memory->places[i] = (int32_t)(i * c->channels.panel_columns);
    for (int64_t task = begin; task < end && !*c->spoilt; task++) {
        const block b = block_of(c, task);
        for (int64_t i = b.first_box; i < b.end_box; i++) {
            const box tiles = TIERED(box_at)(&c->boxes, i);
            add_tiles(c, &b, &tiles, i > b.first_box, memory);
        }
        for (int64_t panel = b.first_panel; panel < b.end_panel; panel++) {
            if (!collect_kernels(c, &b, panel, memory)) *c->spoilt = true;
        }
    }
}

/* Adds the other parts' sums for some terms to the first part's, and returns those. */
static const float *add_parts(const correlation *c, int64_t group, int64_t panel, int64_t term,
                              int64_t terms) {
    float *total = c->sums + sums_at(c, 0, group, panel, term);
    for (int64_t part = 1; part < c->parts; part++)
        row_add(total, c->sums + sums_at(c, part, group, panel, term),
                terms * c->channels.panel_columns);
    return total;
}

/* An item is JOINED_TERMS terms of a panel. */
static void join_parts(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const correlation *c = context;
    const channel_plan *plan = &c->channels;
    const int64_t pieces = ng_ceil_div(c->terms, JOINED_TERMS);
    for (int64_t item = begin; item < end; item++) {
        const int64_t group = item / pieces / plan->panels, panel = item / pieces % plan->panels;
        const int64_t term = item % pieces * JOINED_TERMS;
        const int64_t terms = NG_MIN(c->terms - term, JOINED_TERMS);
        const int64_t column = first_column_of(plan, group, panel);
        const int64_t columns = columns_of(plan, group, panel);
        strided_matrix sums = {add_parts(c, group, panel, term, terms), 1, plan->panel_columns, 0};
        TIERED(copy_matrix)(c->dweights + column * c->terms + term, c->terms, terms, sums, columns,
                            terms);
        if (c->dbias && term == 0)
            memcpy(c->dbias + column, add_parts(c, group, panel, c->terms, 1),
                   (size_t)columns * sizeof(float));
    }
}

static bool correlate(const ng_node *node, bool tiled, ng_worker *caller) {
    atomic_bool spoilt = false;
    correlation c = plan_correlation(&node->filter, tiled);
    const channel_plan *plan = &c.channels;
    c.image = operand(node, NG_FILTER_GRAD_IMAGE);
    c.grid = operand(node, NG_FILTER_GRAD_GRID);
    c.dweights = operand(node, NG_FILTER_GRAD_DW);
    c.dbias = operand(node, NG_FILTER_GRAD_DBIAS);
    c.sums = scratch_of(node);
    c.spill = c.sums + sums_at(&c, c.parts, 0, 0, 0);
    c.spoilt = &spoilt;
    ng_parallel(caller, tiled ? run_tiled_tasks : run_tasks, &c, c.parts * c.blocks, 1);
    if (spoilt) return false;
    ng_parallel(caller, join_parts, &c,
                plan->groups * plan->panels * ng_ceil_div(c.terms, JOINED_TERMS),
                ng_grain(c.parts * NG_MIN(c.terms, JOINED_TERMS) * plan->panel_columns));
    return true;
}

void TIERED(filter_grad)(const ng_node *node, ng_worker *caller) {
    if (!TIERED(suits_winograd)(&node->filter) || !correlate(node, true, caller))
        correlate(node, false, caller);
}

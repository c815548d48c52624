/* NG_OP_FILTER_GRAD; filter.h has the method. A task owns a block of the weights, a slice of inputs
 * by a few panels of columns, and sums it over one part of the boxes. The parts are then added in
 * order. They depend on the shape alone, so the bits do not depend on the number of threads. */
#include "filter.h"
#include "rows.h"

#define TASK_PANELS (128 / PANEL_COLUMNS)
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
    int64_t terms, slices, column_blocks, blocks, parts;
} correlation;

static correlation plan_correlation(const ng_filter_params *p) {
    correlation c = {
        .p = p, .channels = TIERED(plan_channels)(p), .boxes = TIERED(plan_sweeps)(p, NULL)};
    const channel_plan *plan = &c.channels;
    c.terms = plan->inputs * plan->taps;
    c.slices = ng_ceil_div(plan->inputs, plan->slice);
    c.column_blocks = ng_ceil_div(plan->panels, TASK_PANELS);
    c.blocks = ng_ceil_div(plan->groups, plan->bundle) * c.slices * c.column_blocks;

    const int64_t all = c.boxes.windows;
    const int64_t work = all * (c.terms + 16) * ng_round_up(plan->all_columns, LANES);
    const int64_t wanted = ng_ceil_div(NG_MIN(WANTED_TASKS, work / (4 * TASK_WORK) + 1), c.blocks);
    c.parts = 1;
    while (c.parts < wanted && 2 * c.parts * PART_WINDOWS <= all) c.parts *= 2;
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
    correlation c = plan_correlation(&node->filter);
    return (size_t)(sums_at(&c, c.parts, 0, 0, 0) + TIERED(spilled_floats)(&c.channels)) *
           sizeof(float);
}

/* Copies some channels of the grid's box into rows of whole vectors. */
static void stage_grid(float *to, const correlation *c, const box *windows, int64_t first,
                       int64_t columns) {
    ng_sweep sweeps[AXES];
    for (int axis = 0; axis < AXES; axis++)
        sweeps[axis] = (ng_sweep){.taps = 1, .size = c->boxes.sweeps[axis].count, .stride = 1};
    const staging layout = TIERED(lay_out_box)(sweeps, windows, ng_round_up(columns, LANES));
    const int *strides = c->p->grid_strides;
    TIERED(stage)(to, &layout, c->grid + first * strides[AXES], strides, columns);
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
    int64_t part, first_group, end_group, first_panel, end_panel, input, inputs;
} block;

static block block_of(const correlation *c, int64_t task) {
    const channel_plan *plan = &c->channels;
    const int64_t index = task % c->blocks, slice = index / c->column_blocks;
    block b = {.part = task / c->blocks,
               .first_group = slice / c->slices * plan->bundle,
               .first_panel = index % c->column_blocks * TASK_PANELS,
               .input = slice % c->slices * plan->slice};
    b.end_group = NG_MIN(b.first_group + plan->bundle, plan->groups);
    b.end_panel = NG_MIN(b.first_panel + TASK_PANELS, plan->panels);
    b.inputs = NG_MIN(plan->inputs - b.input, plan->slice);
    return b;
}

static void add_box(const correlation *c, const block *b, const box *windows, bool accumulate,
                    const room *memory) {
    const channel_plan *plan = &c->channels;
    const int *strides = c->p->image_strides;
    const int64_t *counts = windows->count;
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
                            .depth = counts[0] * counts[1] * counts[2] * counts[3],
                            .accumulate = accumulate,
                            .lanewise = plan->lanewise};
    for (int64_t group = b->first_group; group < b->end_group; group++) {
        job.a = memory->staged + first_input_of(plan, group - b->first_group);
        for (int64_t panel = b->first_panel; panel < b->end_panel; panel++) {
            job.columns = columns_of(plan, group, panel);
            job.c = c->sums + sums_at(c, b->part, group, panel, b->input * plan->taps);
            stage_grid(memory->panel, c, windows, first_column_of(plan, group, panel), job.columns);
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
        const int64_t first = b.part * c->boxes.boxes / c->parts;
        for (int64_t i = first; i < (b.part + 1) * c->boxes.boxes / c->parts; i++) {
            const box windows = TIERED(box_at)(&c->boxes, i);
            add_box(c, &b, &windows, i > first, &memory);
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
        strided_matrix sums = {add_parts(c, group, panel, term, terms), 1, plan->panel_columns};
        TIERED(copy_matrix)(c->dweights + column * c->terms + term, c->terms, terms, sums, columns,
                            terms);
        if (c->dbias && term == 0)
            memcpy(c->dbias + column, add_parts(c, group, panel, c->terms, 1),
                   (size_t)columns * sizeof(float));
    }
}

void TIERED(filter_grad)(const ng_node *node, ng_worker *caller) {
    correlation c = plan_correlation(&node->filter);
    const channel_plan *plan = &c.channels;
    c.image = operand(node, NG_FILTER_GRAD_IMAGE);
    c.grid = operand(node, NG_FILTER_GRAD_GRID);
    c.dweights = operand(node, NG_FILTER_GRAD_DW);
    c.dbias = operand(node, NG_FILTER_GRAD_DBIAS);
    c.sums = scratch_of(node);
    c.spill = c.sums + sums_at(&c, c.parts, 0, 0, 0);
    ng_parallel(caller, run_tasks, &c, c.parts * c.blocks, 1);
    ng_parallel(caller, join_parts, &c,
                plan->groups * plan->panels * ng_ceil_div(c.terms, JOINED_TERMS),
                ng_grain(c.parts * NG_MIN(c.terms, JOINED_TERMS) * plan->panel_columns));
}

/* NG_OP_FILTER; filter.h has the method. The weights are first packed into panels of columns. A
 * task then owns a box of results, for a bundle of groups or for some panels of one. A transposed
 * filter does both for each phase. Inputs are added slice by slice, whatever the boxes, so the bits
 * do not depend on the number of threads. */
#include "winograd.h"

#define TASK_COLUMNS 512
#define SUM_FLOATS (64 * 1024) /* results that wait in the cache for the next slice */
#define FEWEST_WINDOWS 96      /* that make up for fetching a box's weights */
#define TASKS_PER_THREAD 4
#define ACROSS_COST 8 /* of adding up a vector and storing that, in multiplications of vectors */

typedef struct {
    const ng_filter_params *p;
    const float *x, *weights, *bias;
    float *out, *packed, *spill;
    channel_plan channels;
    box_plan boxes;
    int64_t taps;                /* of this sweep */
    int64_t out_strides[AXES];   /* between neighbouring pixels */
    int64_t task_panels, shares; /* a box has a task for each share of the columns */
    bool tasks_pack;             /* the weights, which with one box then never leave the cache */
} filtering;

/* With few columns, vectors are better filled by inputs, though each result then needs its lanes
 * added up. */
static channel_plan plan_filter(const ng_filter_params *p) {
    channel_plan plan = TIERED(plan_channels)(p);
    const int64_t terms = plan.slice * plan.taps;
    plan.across = plan.slice % LANES == 0 && plan.inputs % LANES == 0 &&
                  plan.columns * (terms / LANES + ACROSS_COST) < terms * 3 / 4;
    if (!plan.across) return plan;
    plan.panels = ng_ceil_div(plan.columns, PANEL_VECTORS);
    plan.panel_columns = ng_ceil_div(plan.columns, plan.panels);
    return plan;
}

static int64_t packed_floats(const channel_plan *plan, int64_t taps) {
    return plan->groups * plan->panels * plan->panel_columns * plan->inputs * taps;
}

size_t TIERED(filter_scratch)(const ng_node *node) {
    channel_plan plan = plan_filter(&node->filter);
    int64_t floats = packed_floats(&plan, plan.taps) + TIERED(spilled_floats)(&plan);
    size_t tiled =
        TIERED(suits_winograd)(&node->filter) ? TIERED(winograd_scratch)(&node->filter) : 0;
    return NG_MAX((size_t)floats * sizeof(float), tiled);
}

/* A panel is [input][tap][column], with its columns padded to whole vectors. With `across` it is
 * [vector of inputs][tap][column][lane]. */
INLINE float *panel_at(const filtering *f, int64_t group, int64_t panel, int64_t input) {
    const channel_plan *plan = &f->channels;
    const int64_t before = (group * plan->panels + panel) * plan->panel_columns * plan->inputs;
    const int64_t ld = ng_round_up(columns_of(plan, group, panel), plan->across ? 1 : LANES);
    return f->packed + (before + input * ld) * f->taps;
}

/* Lists the sweep's taps by their numbers in the kernel. */
static void list_taps(int32_t *table, const filtering *f) {
    int64_t counts[AXES] = {1}, steps[AXES] = {0}, first = 0, stride = 1;
    for (int axis = AXES - 1; axis > 0; stride *= f->p->axes[--axis].taps) {
        const ng_sweep *sweep = &f->boxes.sweeps[axis];
        counts[axis] = sweep->taps;
        steps[axis] = sweep->tap_step * stride;
        first += sweep->first_tap * stride;
    }
    for (int64_t i = TIERED(list_offsets)(table, counts, steps); i-- > 0;)
        table[i] += (int32_t)first;
}

/* The weights of a panel for one input, with a column for each column and a row for each tap. */
static strided_matrix kernels_of(const ng_filter_params *p, const channel_plan *plan,
                                 const float *weights, int64_t group, int64_t panel,
                                 int64_t input) {
    const int64_t taps = ng_filter_taps(p), column = panel * plan->panel_columns;
    const int64_t pair =
        p->transposed ? input * plan->columns + column : column * plan->inputs + input;
    return (strided_matrix){weights + (group * plan->inputs * plan->columns + pair) * taps, 1,
                            p->transposed ? taps : plan->inputs * taps, 0};
}

void TIERED(pack_kernels)(float *to, const ng_filter_params *p, const channel_plan *plan,
                          const float *weights, int64_t group, int64_t panel, int64_t first,
                          int64_t inputs) {
    const int64_t taps = ng_filter_taps(p), columns = columns_of(plan, group, panel);
    const int64_t ld = ng_round_up(columns, LANES), together = p->transposed ? 1 : inputs;
    strided_matrix from = kernels_of(p, plan, weights, group, panel, first);
    from.ahead = p->transposed ? 2 * plan->columns * taps : 64;
    for (int64_t i = 0; i < inputs; i += together, from.data += plan->columns * taps)
        TIERED(copy_matrix)(to + i * taps * ld, ld, ld, from, together * taps, columns);
}

/* `table` is from list_taps. */
static void pack_slice(float *to, const filtering *f, int64_t group, int64_t panel, int64_t first,
                       const int32_t *table) {
    const channel_plan *plan = &f->channels;
    const int64_t columns = columns_of(plan, group, panel), ld = ng_round_up(columns, LANES);
    const int64_t inputs = NG_MIN(plan->inputs - first, plan->slice);
    if (f->taps == ng_filter_taps(f->p) && !plan->across) {
        TIERED(pack_kernels)(to, f->p, plan, f->weights, group, panel, first, inputs);
        return;
    }
    for (int64_t i = 0; i < inputs; i++) {
        const strided_matrix from = kernels_of(f->p, plan, f->weights, group, panel, first + i);
        for (int64_t tap = 0; tap < f->taps; tap++) {
            float *row = plan->across
                             ? to + (i / LANES * f->taps + tap) * columns * LANES + i % LANES
                             : to + (i * f->taps + tap) * ld;
            for (int64_t j = 0; j < columns; j++)
                row[plan->across ? j * LANES : j] = from.data[j * from.column_stride + table[tap]];
        }
    }
}

/* An item is a slice of a panel. */
static void pack_weights(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const filtering *f = context;
    const channel_plan *plan = &f->channels;
    const int64_t slices = ng_ceil_div(plan->inputs, plan->slice);
    int32_t *table = TIERED(room_of)(plan, f->spill, worker).taps;
    list_taps(table, f);
    for (int64_t item = begin; item < end; item++) {
        int64_t group = item / slices / plan->panels, panel = item / slices % plan->panels;
        int64_t first = item % slices * plan->slice;
        pack_slice(panel_at(f, group, panel, first), f, group, panel, first, table);
    }
}

/* Fills the table of where a box's results go, and returns where it counts from. */
static float *list_places(int32_t *table, const filtering *f, const box *windows, int64_t *count) {
    int64_t steps[AXES];
    float *corner = f->out;
    for (int axis = 0; axis < AXES; axis++) {
        const ng_sweep *sweep = &f->boxes.sweeps[axis];
        steps[axis] = sweep->step * f->out_strides[axis];
        corner += sweep->first * f->out_strides[axis] + windows->first[axis] * steps[axis];
    }
    *count = TIERED(list_offsets)(table, windows->count, steps);
    return corner;
}

static void run_task(const filtering *f, int64_t task, const room *memory) {
    const channel_plan *plan = &f->channels;
    const int64_t share = task % f->shares, parts = ng_ceil_div(plan->panels, f->task_panels);
    const int64_t first_group = share / parts * plan->bundle;
    const int64_t end_group = NG_MIN(first_group + plan->bundle, plan->groups);
    const int64_t first_panel = share % parts * f->task_panels;
    const int64_t end_panel = NG_MIN(first_panel + f->task_panels, plan->panels);
    const int *strides = source_strides(f->p);

    const box windows = TIERED(box_at)(&f->boxes, task / f->shares);
    staging layout = TIERED(lay_out_box)(f->boxes.sweeps, &windows, plan->pitch);
    /* A copy does not pay for pixels that only one tap reads. */
    const bool in_place = f->taps == 1 && strides[AXES] == 1 && !plan->lanewise &&
                          TIERED(view_box)(&layout, f->boxes.sweeps, &windows, strides);
    TIERED(list_box)(memory, plan, &f->boxes, &windows, &layout);
    gathered_product job = {.rows = memory->windows,
                            .terms = memory->terms,
                            .places = memory->places,
                            .kind = plan->across     ? ACROSS
                                    : plan->lanewise ? LANEWISE
                                                     : SHARED};
    float *corner = list_places(memory->places, f, &windows, &job.count);

    for (int64_t input = 0; input < plan->inputs; input += plan->slice) {
        const int64_t inputs = NG_MIN(plan->inputs - input, plan->slice);
        const float *pixels = f->x + (first_input_of(plan, first_group) + input) * strides[AXES];
        if (!in_place) {
            TIERED(stage)(memory->staged, &layout, pixels, strides,
                          channels_of(plan, first_group, end_group, inputs));
            pixels = memory->staged;
        }
        job.depth = inputs / (plan->across ? LANES : 1) * f->taps;
        job.accumulate = input > 0;
        for (int64_t group = first_group; group < end_group; group++) {
            job.a = pixels + layout.origin + first_input_of(plan, group - first_group);
            for (int64_t panel = first_panel; panel < end_panel; panel++) {
                if (f->tasks_pack) pack_slice(memory->panel, f, group, panel, input, memory->taps);
                job.b = f->tasks_pack ? memory->panel : panel_at(f, group, panel, input);
                job.bias = advance(f->bias, first_column_of(plan, group, panel));
                job.c = corner + first_column_of(plan, group, panel);
                job.columns = columns_of(plan, group, panel);
                TIERED(multiply_gathered)(&job);
            }
        }
    }
}

static void run_tasks(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const filtering *f = context;
    const room memory = TIERED(room_of)(&f->channels, f->spill, worker);
    if (f->tasks_pack) list_taps(memory.taps, f);
    for (int64_t task = begin; task < end; task++) run_task(f, task, &memory);
}

/* Makes enough tasks for the threads: by smaller boxes, and then by fewer columns in each. Returns
 * the multiplications of one, with a result's store counted as some. */
static int64_t share_out(filtering *f) {
    const channel_plan *plan = &f->channels;
    const int64_t bundles = ng_ceil_div(plan->groups, plan->bundle), all = f->boxes.windows;
    const int64_t cost = plan->bundle * plan->panel_columns * (plan->inputs * f->taps + 16);
    const int64_t wanted = NG_MIN(ng_pool_size() * TASKS_PER_THREAD,
                                  all * bundles * plan->panels * cost / TASK_WORK + 1);

    int64_t parts = ng_ceil_div(plan->columns, TASK_COLUMNS);
    int64_t most = NG_MAX(ng_ceil_div(all * bundles * parts, wanted), 2 * FEWEST_WINDOWS);
    if (plan->slice < plan->inputs) most = NG_MIN(most, SUM_FLOATS * parts / plan->columns);
    TIERED(cut_boxes)(&f->boxes, plan, most);
    parts = NG_MAX(parts, ng_ceil_div(wanted, f->boxes.boxes * bundles));
    f->task_panels = ng_ceil_div(plan->panels, parts);
    f->shares = bundles * ng_ceil_div(plan->panels, f->task_panels);
    if (f->boxes.boxes * f->shares < NG_MIN(wanted, ng_pool_size()))
        TIERED(cut_boxes)(&f->boxes, plan, ng_ceil_div(all * f->shares, ng_pool_size()));
    return f->boxes.windows * f->task_panels * cost;
}

static void run_sweep(filtering *f, const int *phases, ng_worker *caller) {
    const channel_plan *plan = &f->channels;
    f->boxes = TIERED(plan_sweeps)(f->p, phases);
    f->taps = 1;
    for (int axis = 0; axis < AXES; axis++) f->taps *= f->boxes.sweeps[axis].taps;
    const int64_t work = share_out(f);
    f->tasks_pack =
        f->boxes.boxes == 1 && plan->slice * f->taps * plan->panel_columns <= PANEL_ROOM;
    if (!f->tasks_pack && f->taps)
        ng_parallel(caller, pack_weights, f,
                    plan->groups * plan->panels * ng_ceil_div(plan->inputs, plan->slice),
                    ng_grain(plan->slice * f->taps * plan->panel_columns));
    ng_parallel(caller, run_tasks, f, f->boxes.boxes * f->shares, NG_MAX(TASK_WORK / work, 1));
}

void TIERED(filter)(const ng_node *node, ng_worker *caller) {
    const ng_filter_params *p = &node->filter;
    if (TIERED(suits_winograd)(p) && TIERED(winograd_filter)(node, caller)) return;
    filtering f = {.p = p,
                   .x = operand(node, NG_FILTER_X),
                   .weights = operand(node, NG_FILTER_W),
                   .bias = operand(node, NG_FILTER_BIAS),
                   .out = operand(node, NG_FILTER_OUT),
                   .packed = scratch_of(node),
                   .channels = plan_filter(p)};
    f.spill = f.packed + packed_floats(&f.channels, f.channels.taps);
    int counts[NG_WINDOW_AXES], phases[NG_WINDOW_AXES];
    f.out_strides[AXES - 1] = f.channels.all_columns;
    for (int i = NG_WINDOW_AXES - 1; i >= 0; i--) {
        f.out_strides[i] =
            f.out_strides[i + 1] * (p->transposed ? p->axes[i].size : p->axes[i].places);
        counts[i] = p->transposed ? ng_phases(p->axes[i]) : 1;
    }
    for (phases[0] = 0; phases[0] < counts[0]; phases[0]++) {
        for (phases[1] = 0; phases[1] < counts[1]; phases[1]++) {
            for (phases[2] = 0; phases[2] < counts[2]; phases[2]++) run_sweep(&f, phases, caller);
        }
    }
}

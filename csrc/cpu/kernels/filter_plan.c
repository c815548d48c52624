/* How a filter's channels and windows are cut into pieces that fit the cache. */
#include "filter.h"

#define SLICE_TERMS 576 /* a panel of weights this deep stays in the level 2 cache */
#define BUNDLE_CHANNELS 64
#define STAGED_FLOATS (LANES == 16 ? 48 * 1024 : 32 * 1024)
#define VAST_TAPS 1024
#define WIDTH_FAVOUR 4 /* boxes are this much wider than high, as rows lie together in memory */

static int64_t most_taps(const ng_filter_params *p) {
    if (!p->transposed) return ng_filter_taps(p);
    int64_t taps = 1;
    for (int i = 0; i < NG_WINDOW_AXES; i++)
        taps *= ng_ceil_div(p->axes[i].taps, ng_image_sweep(p->axes[i], 0).tap_step);
    return taps;
}

/* Whole vectors unless most would be padding, and not so round that pixels share cache sets. */
static int64_t pitch_for(int64_t channels, bool lanewise) {
    if (channels < LANES / 4 && !lanewise) return channels;
    int64_t pitch = ng_round_up(channels, LANES);
    return pitch % 128 ? pitch : pitch + LANES;
}

channel_plan TIERED(plan_channels)(const ng_filter_params *p) {
    channel_plan plan = {.lanewise = ng_filter_is_depthwise(p),
                         .groups = p->groups,
                         .inputs = p->transposed ? p->outputs : p->inputs,
                         .columns = p->transposed ? p->inputs : p->outputs,
                         .taps = most_taps(p),
                         .bundle = 1};
    plan.all_columns = plan.groups * plan.columns;
    if (plan.lanewise) {
        plan.columns = NG_MIN(plan.all_columns, PANEL_COLUMNS);
        plan.groups = ng_ceil_div(plan.all_columns, plan.columns);
    }
    plan.panels = ng_ceil_div(plan.columns, PANEL_COLUMNS);
    plan.panel_columns = ng_round_up(ng_ceil_div(plan.columns, plan.panels), LANES);

    int64_t most = plan.taps > VAST_TAPS ? 1 : ng_round_up(SLICE_TERMS / plan.taps + 1, LANES);
    plan.slice = ng_ceil_div(plan.inputs, ng_ceil_div(plan.inputs, most));
    plan.slice = NG_MIN(NG_MIN(ng_round_up(plan.slice, LANES), most), plan.inputs);
    if (plan.slice == plan.inputs && plan.taps <= VAST_TAPS)
        plan.bundle = NG_MIN(NG_MAX(BUNDLE_CHANNELS / first_input_of(&plan, 1), 1), plan.groups);
    plan.pitch = pitch_for(channels_of(&plan, 0, plan.bundle, plan.slice), plan.lanewise);
    plan.staged_floats = ng_round_up(NG_MAX(STAGED_FLOATS, 4 * plan.taps * plan.pitch), 16);
    return plan;
}

box_plan TIERED(plan_sweeps)(const ng_filter_params *p, const int *phases) {
    const ng_window_axis batch = {
        .size = p->batch, .places = p->batch, .taps = 1, .stride = 1, .dilation = 1};
    box_plan plan = {.sweeps[0] = ng_grid_sweep(batch), .boxes = 1, .windows = 1};
    for (int i = 0; i < NG_WINDOW_AXES; i++)
        plan.sweeps[i + 1] =
            p->transposed ? ng_image_sweep(p->axes[i], phases[i]) : ng_grid_sweep(p->axes[i]);
    for (int axis = 0; axis < AXES; axis++) {
        plan.windows *= plan.extents[axis] = plan.sweeps[axis].count;
        plan.cuts[axis] = 1;
    }
    return plan;
}

/* Cuts between images cost nothing. Others make neighbouring boxes copy the same pixels. */
static int axis_to_halve(const int64_t extents[AXES]) {
    if (extents[0] > 1) return 0;
    int axis = extents[1] >= extents[2] ? 1 : 2;
    return extents[axis] == 1 || extents[3] > WIDTH_FAVOUR * extents[axis] ? 3 : axis;
}

static bool copy_fits(const box_plan *plan, const channel_plan *channels) {
    box whole = {0};
    memcpy(whole.count, plan->extents, sizeof whole.count);
    return TIERED(lay_out_box)(plan->sweeps, &whole, channels->pitch).floats <=
           channels->staged_floats;
}

void TIERED(cut_boxes)(box_plan *plan, const channel_plan *channels, int64_t most) {
    while (plan->windows > NG_MIN(most, BOX_WINDOWS) || !copy_fits(plan, channels)) {
        int axis = axis_to_halve(plan->extents);
        plan->windows /= plan->extents[axis];
        plan->boxes /= plan->cuts[axis];
        plan->windows *= plan->extents[axis] = ng_ceil_div(plan->extents[axis], 2);
        plan->boxes *= plan->cuts[axis] =
            ng_ceil_div(plan->sweeps[axis].count, plan->extents[axis]);
    }
}

box TIERED(box_at)(const box_plan *plan, int64_t index) {
    box found;
    for (int axis = AXES - 1; axis >= 0; index /= plan->cuts[axis--]) {
        found.first[axis] = index % plan->cuts[axis] * plan->extents[axis];
        found.count[axis] =
            NG_MIN(plan->sweeps[axis].count - found.first[axis], plan->extents[axis]);
    }
    return found;
}

static int64_t table_size(const channel_plan *plan) {
    return ng_round_up(NG_MAX(plan->slice * plan->taps, BOX_WINDOWS), 16);
}

static int64_t room_floats(const channel_plan *plan) {
    return plan->staged_floats + PANEL_ROOM + 4 * table_size(plan);
}

int64_t TIERED(spilled_floats)(const channel_plan *plan) {
    return room_floats(plan) > NG_WORKSPACE_FLOATS ? room_floats(plan) * ng_pool_size() : 0;
}

room TIERED(room_of)(const channel_plan *plan, float *spill, const ng_worker *worker) {
    const int64_t floats = room_floats(plan), size = table_size(plan);
    float *start =
        floats > NG_WORKSPACE_FLOATS ? spill + worker->index * floats : worker->workspace;
    float *panel = start + plan->staged_floats;
    int32_t *tables = (int32_t *)(panel + PANEL_ROOM);
    return (room){start, panel, tables, tables + size, tables + 2 * size, tables + 3 * size};
}

void TIERED(list_box)(const room *memory, const channel_plan *channels, const box_plan *boxes,
                      const box *windows, const staging *layout) {
    const ng_sweep *s = boxes->sweeps;
    const int64_t *steps = layout->tap_steps;
    TIERED(list_offsets)(memory->windows, windows->count, layout->window_steps);
    const int64_t together = channels->across ? LANES : 1;
    TIERED(list_offsets)(memory->terms,
                         (int64_t[]){channels->slice / together, s[1].taps, s[2].taps, s[3].taps},
                         (int64_t[]){together, steps[1], steps[2], steps[3]});
}

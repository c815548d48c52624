/* NG_OP_FILTER, NG_OP_POOLING and their gradients. */
#include <string.h>

#include "lower_chunks.h"

#define INVOCATIONS 128
#define TILE_K 16        /* as in filter.comp */
#define TAPS_AT_ONCE 9   /* of channelwise_grad.comp */
#define JOINED_AT_ONCE 8 /* parts that one invocation of filter_join.comp would like */

/* The push constants of spirv/filter.glsl, which explains them. */
typedef struct {
    ng_window_axis axes[NG_WINDOW_AXES];
    int32_t batch, groups, inputs, columns, transposed, has_bias, parts, part_size, team, divisor,
        count_padding;
} arguments;

/* Bindings. */
enum { X, FACTOR, BIAS, RESULT, CHOICES, CHOSEN };

typedef struct {
    int m, n, own_m, own_n;
    float speed; /* on a full device, relative to the best tile */
} tile;

/* Each has INVOCATIONS, and fits the shared memory that Vulkan guarantees. */
static const tile TILES[] = {
    {128, 64, 8, 8, 1.0f}, {128, 32, 8, 4, 0.8f}, {64, 64, 8, 4, 0.85f},
    {128, 16, 4, 4, 0.5f}, {64, 32, 4, 4, 0.6f},  {32, 64, 4, 4, 0.6f},
};

static arguments arguments_of(const ng_filter_params *p, ng_operand bias) {
    bool depthwise = ng_filter_is_depthwise(p);
    arguments args = {.batch = p->batch,
                      .groups = depthwise ? 1 : p->groups,
                      .inputs = p->transposed ? p->outputs : p->inputs,
                      .columns = depthwise       ? p->groups
                                 : p->transposed ? p->inputs
                                                 : p->outputs,
                      .transposed = p->transposed,
                      .has_bias = (int32_t)ng_vk_present(bias),
                      .parts = 1};
    memcpy(args.axes, p->axes, sizeof args.axes);
    return args;
}

static int64_t terms_of(const arguments *args) {
    return (int64_t)args->inputs * args->axes[0].taps * args->axes[1].taps * args->axes[2].taps;
}

/* Of the result, or in a gradient of the grid. */
static int64_t pixels_of(const arguments *args) {
    int64_t pixels = args->batch;
    for (int i = 0; i < NG_WINDOW_AXES; i++)
        pixels *= args->transposed ? args->axes[i].size : args->axes[i].places;
    return pixels;
}

static int64_t partial_chunks(const arguments *args) {
    return args->groups * (terms_of(args) + 1) * ng_vk_chunks(args->columns);
}

static bool emit(ng_vk_lowering *lowering, ng_vk_dispatch dispatch, const arguments *args,
                 int64_t groups) {
    dispatch.constants[0] = INVOCATIONS;
    memcpy(dispatch.push, args, sizeof *args);
    return ng_vk_chunked(lowering, &dispatch, groups);
}

/* ---- Windows that keep channels apart ---- */

/* `dispatch` has its bindings. */
static bool emit_channelwise(ng_vk_lowering *lowering, ng_vk_dispatch dispatch,
                             const arguments *args, int function) {
    const uint32_t constants[] = {
        0,        args->columns % 4 == 0, dispatch.bindings[X].dtype,
        function, args->transposed,       ng_vk_present(dispatch.bindings[CHOICES])};
    memcpy(dispatch.constants, constants, sizeof constants);
    dispatch.shader = NG_VK_VARIANT(lowering->caps, "channelwise");
    return emit(lowering, dispatch, args,
                ng_ceil_div(pixels_of(args) * ng_vk_chunks(args->columns), INVOCATIONS));
}

bool ng_vk_lower_pooling(ng_vk_lowering *lowering) {
    const ng_operand *operands = lowering->node->operands;
    const ng_pooling_params *p = &lowering->node->pooling;
    arguments args = {.batch = p->batch,
                      .columns = p->channels,
                      .transposed = lowering->node->op == NG_OP_POOLING_GRAD,
                      .divisor = p->divisor,
                      .count_padding = p->count_padding};
    memcpy(args.axes, p->axes, sizeof args.axes);
    ng_vk_dispatch dispatch = {
        .bindings = {[X] = operands[NG_POOLING_X], [RESULT] = operands[NG_POOLING_OUT]}};
    dispatch.bindings[args.transposed ? CHOSEN : CHOICES] = operands[NG_POOLING_CHOSEN];
    return emit_channelwise(lowering, dispatch, &args, p->function);
}

static int64_t most_parts(const ng_vk_caps *caps, const arguments *args) {
    return NG_MAX((int64_t)NG_MIN(caps->max_operand / 2, 64 << 20) / (16 * partial_chunks(args)),
                  1);
}

static void cut_places(arguments *args, int64_t parts, int64_t unit) {
    args->part_size = (int32_t)ng_round_up(ng_ceil_div(pixels_of(args), parts), unit);
    args->parts = (int32_t)ng_ceil_div(pixels_of(args), args->part_size);
}

/* Sets the parts and teams of a depthwise gradient, and returns the workgroups of one part. */
static int64_t plan_channelwise_grad(const ng_vk_caps *caps, arguments *args) {
    int64_t chunks = ng_vk_chunks(args->columns), teams = ng_vk_power_of_two(chunks, 4, 16);
    int64_t groups = ng_ceil_div(chunks, teams) * ng_ceil_div(terms_of(args), TAPS_AT_ONCE);
    int64_t parts = ng_ceil_div(4 * (int64_t)caps->compute_units, groups);
    args->team = (int32_t)(INVOCATIONS / teams);
    cut_places(args, NG_MIN(parts, most_parts(caps, args)), 4 * (int64_t)args->team);
    return groups;
}

/* ---- Products ---- */

/* The product's sizes. A transposed filter has one for each phase, of which this is the largest. */
typedef struct {
    int64_t m, k, count;
} product;

static product product_of(const arguments *args, bool gradient) {
    if (gradient)
        return (product){terms_of(args), args->part_size, (int64_t)args->parts * args->groups};
    product p = {args->batch, args->inputs, args->groups};
    for (const ng_window_axis *a = args->axes; a < args->axes + NG_WINDOW_AXES; a++) {
        ng_sweep sweep = args->transposed ? ng_image_sweep(*a, 0) : ng_grid_sweep(*a);
        p.m *= sweep.count;
        p.k *= ng_ceil_div(a->taps, sweep.tap_step);
        p.count *= args->transposed ? ng_phases(*a) : 1;
    }
    return p;
}

static int64_t workgroups_of(const arguments *args, const tile *t, bool gradient) {
    product p = product_of(args, gradient);
    return p.count * ng_ceil_div(p.m, t->m) * ng_ceil_div(args->columns, t->n);
}

/* The time, in multiply-adds of one compute unit at full speed. */
static double cost_of(const ng_vk_caps *caps, const arguments *args, const tile *t, bool gradient) {
    /* It takes a few workgroups on a unit to hide each other's waits. */
    double turns = (double)ng_ceil_div(workgroups_of(args, t, gradient), caps->compute_units) + 1;
    double depth = (double)ng_round_up(product_of(args, gradient).k, TILE_K) + 2 * TILE_K;
    double joining = gradient ? 120.0 * args->parts * (double)partial_chunks(args) : 0;
    return turns * t->m * t->n * depth / t->speed + joining / caps->compute_units;
}

/* For a gradient, this also sets the parts. */
static const tile *choose_tile(const ng_vk_caps *caps, arguments *args, bool gradient) {
    const int64_t most =
        gradient ? NG_MIN(most_parts(caps, args), ng_ceil_div(pixels_of(args), TILE_K)) : 1;
    const tile *best = NULL;
    double least = 0;
    arguments trial = *args;
    for (const tile *t = TILES; t < TILES + NG_COUNT(TILES); t++) {
        trial.parts = 1;
        const int64_t tiles = workgroups_of(&trial, t, gradient);
        for (int64_t turns = 1; turns <= (gradient ? 6 : 1); turns++) {
            if (gradient)
                cut_places(&trial, NG_MIN(NG_MAX(turns * caps->compute_units / tiles, 1), most),
                           TILE_K);
            double cost = cost_of(caps, &trial, t, gradient);
            if (!best || cost < least) best = t, least = cost, *args = trial;
        }
    }
    return best;
}

/* `dispatch` has its bindings. */
static bool emit_product(ng_vk_lowering *lowering, ng_vk_dispatch dispatch, const arguments *args,
                         const tile *t, bool gradient) {
    const uint32_t constants[] = {0,
                                  args->inputs % 4 == 0,
                                  dispatch.bindings[X].dtype,
                                  gradient,
                                  args->columns % 4 == 0,
                                  t->m,
                                  t->n,
                                  t->own_m,
                                  t->own_n};
    memcpy(dispatch.constants, constants, sizeof constants);
    dispatch.shader = NG_VK_VARIANT(lowering->caps, "filter");
    return emit(lowering, dispatch, args, workgroups_of(args, t, gradient));
}

bool ng_vk_lower_filter(ng_vk_lowering *lowering) {
    const ng_operand *operands = lowering->node->operands, x = operands[NG_FILTER_X];
    const ng_filter_params *p = &lowering->node->filter;
    arguments args = arguments_of(p, operands[NG_FILTER_BIAS]);
    int64_t chunks = args.groups * terms_of(&args) * ng_vk_chunks(args.columns);
    ng_operand packed = ng_vk_scratch(lowering, x.dtype, 4 * chunks);
    ng_vk_dispatch pack = {.shader = NG_VK_VARIANT(lowering->caps, "filter_pack"),
                           .constants = {[2] = operands[NG_FILTER_W].dtype, x.dtype},
                           .bindings = {operands[NG_FILTER_W], packed}};
    if (!emit(lowering, pack, &args, ng_ceil_div(chunks, INVOCATIONS))) return false;

    ng_vk_dispatch dispatch = {.bindings = {[X] = x,
                                            [FACTOR] = ng_vk_reading(packed),
                                            [BIAS] = operands[NG_FILTER_BIAS],
                                            [RESULT] = operands[NG_FILTER_OUT]}};
    if (ng_filter_is_depthwise(p))
        return emit_channelwise(lowering, dispatch, &args, NG_WINDOW_WEIGHTED);
    return emit_product(lowering, dispatch, &args, choose_tile(lowering->caps, &args, false),
                        false);
}

static bool emit_join(ng_vk_lowering *lowering, arguments args, ng_operand partials) {
    const ng_operand *operands = lowering->node->operands;
    args.team = (int32_t)ng_vk_power_of_two(ng_ceil_div(args.parts, JOINED_AT_ONCE), 1, 32);
    ng_vk_dispatch join = {.shader = "filter_join",
                           .bindings = {ng_vk_reading(partials), operands[NG_FILTER_GRAD_DW],
                                        operands[NG_FILTER_GRAD_DBIAS]}};
    return emit(lowering, join, &args, ng_ceil_div(partial_chunks(&args), INVOCATIONS / args.team));
}

bool ng_vk_lower_filter_grad(ng_vk_lowering *lowering) {
    const ng_operand *operands = lowering->node->operands;
    const ng_filter_params *p = &lowering->node->filter;
    arguments args = arguments_of(p, operands[NG_FILTER_GRAD_DBIAS]);
    const tile *t = ng_filter_is_depthwise(p) ? NULL : choose_tile(lowering->caps, &args, true);
    int64_t groups = t ? 0 : plan_channelwise_grad(lowering->caps, &args);
    ng_operand partials = ng_vk_scratch(lowering, NG_F32, 4 * partial_chunks(&args) * args.parts);
    ng_vk_dispatch dispatch = {
        .shader = NG_VK_VARIANT(lowering->caps, "channelwise_grad"),
        .constants = {0, args.columns % 4 == 0, operands[NG_FILTER_GRAD_GRID].dtype, TAPS_AT_ONCE},
        .bindings = {[X] = operands[NG_FILTER_GRAD_IMAGE],
                     [FACTOR] = operands[NG_FILTER_GRAD_GRID],
                     [RESULT] = partials}};
    bool emitted = t ? emit_product(lowering, dispatch, &args, t, true)
                     : emit(lowering, dispatch, &args, groups * args.parts);
    return emitted && emit_join(lowering, args, partials);
}

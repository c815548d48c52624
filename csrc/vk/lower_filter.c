/* NG_OP_FILTER, NG_OP_POOLING and their gradients. */
#include <string.h>

#include "lower_chunks.h"

#define INVOCATIONS 128
#define PARTIAL_BYTES (64u << 20)
#define TABLE_BYTES 20   /* of shared memory for each row of a tile, in filter_product.glsl */
#define FEWEST_TURNS 16  /* of an invocation's loop, that make up for joining its team */
#define MOST_TURNS 8192  /* old software drivers end a shader's loops after 65,535 in all */
#define TAPS_AT_ONCE 9   /* of channelwise_grad.comp */
#define JOINED_AT_ONCE 8 /* parts that one invocation of filter_join.comp would like */

/* The push constants of spirv/filter.glsl, which explains them. */
typedef struct {
    ng_window_axis axes[NG_WINDOW_AXES];
    int32_t batch, groups, inputs, columns, transposed, has_bias, parts, part_size, team, divisor,
        count_padding;
} arguments;

/* The specialisation constants of spirv/filter_product.glsl. Other shaders share the first three.
 */
enum {
    THREADS,
    ALIGNED,
    TYPE,
    GRADIENT,
    COLUMNS_ALIGNED,
    TILE_M,
    TILE_N,
    OWN_M,
    OWN_N,
    OUT_TYPE,
    SHARED_QUADS,
    MATRIX_M,
    MATRIX_N,
    MATRIX_K
};

/* Bindings. */
enum { X, FACTOR, BIAS, RESULT, CHOICES, CHOSEN };

typedef struct {
    int m, n, k;      /* of a workgroup's step */
    int own_m, own_n; /* the sums of one invocation, or with matrices of one subgroup */
    float speed;      /* on a full device, relative to the best plain tile */
    const ng_vk_matrix_shape *matrix; /* NULL for the plain kernel */
} tile;

/* Each has INVOCATIONS, and fits the shared memory that Vulkan guarantees. */
static const tile PLAIN_TILES[] = {
    {128, 64, 16, 8, 8, 1.0f, NULL}, {128, 32, 16, 8, 4, 0.83f, NULL},
    {64, 64, 16, 8, 4, 0.95f, NULL}, {128, 16, 16, 4, 4, 0.59f, NULL},
    {64, 32, 16, 4, 4, 0.78f, NULL}, {32, 64, 16, 4, 4, 0.8f, NULL},
};

/* These are shared among however many subgroups INVOCATIONS make. */
static const tile MATRIX_TILES[] = {
    {128, 128, 32, .speed = 4.4f}, {128, 64, 32, .speed = 3.8f}, {128, 32, 32, .speed = 2.7f},
    {64, 64, 32, .speed = 3.0f},   {64, 32, 32, .speed = 2.2f},  {64, 16, 32, .speed = 1.3f},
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
    dispatch.constants[THREADS] = INVOCATIONS;
    memcpy(dispatch.push, args, sizeof *args);
    return ng_vk_chunked(lowering, &dispatch, groups);
}

/* ---- Windows that keep channels apart ---- */

/* The invocations that share a result: more as its window is large and the results are few. */
static int32_t team_for(const ng_vk_caps *caps, const arguments *args, int64_t results) {
    int64_t turns = 1;
    for (const ng_window_axis *a = args->axes; a < args->axes + NG_WINDOW_AXES; a++)
        turns *= args->transposed
                     ? NG_MIN(ng_ceil_div((int64_t)a->taps * a->dilation, a->stride), a->places)
                     : NG_MIN(a->taps, a->size);
    int64_t idle = 8 * (int64_t)INVOCATIONS * caps->compute_units / results;
    int64_t wanted = NG_MAX(NG_MIN(idle, turns / FEWEST_TURNS), turns / MOST_TURNS);
    return (int32_t)ng_vk_power_of_two(wanted, 1, INVOCATIONS);
}

/* `dispatch` has its bindings. */
static bool emit_channelwise(ng_vk_lowering *lowering, ng_vk_dispatch dispatch, arguments args,
                             int function) {
    enum { FUNCTION = TYPE + 1, TRANSPOSED, CHOOSES, TEAMS };
    const int64_t results = pixels_of(&args) * ng_vk_chunks(args.columns);
    args.team = team_for(lowering->caps, &args, results);
    dispatch.shader = NG_VK_VARIANT(lowering->caps, "channelwise");
    dispatch.constants[ALIGNED] = args.columns % 4 == 0;
    dispatch.constants[TYPE] = dispatch.bindings[X].dtype;
    dispatch.constants[FUNCTION] = function;
    dispatch.constants[TRANSPOSED] = args.transposed;
    dispatch.constants[CHOOSES] = ng_vk_present(dispatch.bindings[CHOICES]);
    dispatch.constants[TEAMS] = args.team > 1;
    return emit(lowering, dispatch, &args, ng_ceil_div(results, INVOCATIONS / args.team));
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
    return emit_channelwise(lowering, dispatch, args, p->function);
}

/* Cuts a sum of `length` into about `parts` parts of whole `unit`s. Each has `chunks` results. */
static void cut_sum(const ng_vk_caps *caps, arguments *args, int64_t length, int64_t parts,
                    int64_t unit, int64_t chunks) {
    parts = NG_MAX(parts, ng_ceil_div(length, (int64_t)8 * MOST_TURNS));
    int64_t room = (int64_t)NG_MIN(caps->max_operand / 2, PARTIAL_BYTES) / (16 * chunks);
    args->part_size =
        (int32_t)ng_round_up(ng_ceil_div(length, NG_MAX(NG_MIN(parts, room), 1)), unit);
    args->parts = (int32_t)ng_ceil_div(length, args->part_size);
}

/* Sets the parts and teams of a depthwise gradient, and returns the workgroups of one part. */
static int64_t plan_channelwise_grad(const ng_vk_caps *caps, arguments *args) {
    int64_t chunks = ng_vk_chunks(args->columns), teams = ng_vk_power_of_two(chunks, 4, 16);
    int64_t groups = ng_ceil_div(chunks, teams) * ng_ceil_div(terms_of(args), TAPS_AT_ONCE);
    int64_t parts = ng_ceil_div(4 * (int64_t)caps->compute_units, groups);
    args->team = (int32_t)(INVOCATIONS / teams);
    cut_sum(caps, args, pixels_of(args), parts, 4 * (int64_t)args->team, partial_chunks(args));
    return groups;
}

/* ---- Products ---- */

/* The product's sizes. A transposed filter has one for each phase, of which this is the largest. */
typedef struct {
    int64_t m, k, count;
} product;

static product product_of(const arguments *args, bool gradient) {
    if (gradient) return (product){terms_of(args), pixels_of(args), args->groups};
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
    return args->parts * p.count * ng_ceil_div(p.m, t->m) * ng_ceil_div(args->columns, t->n);
}

/* The results of one part. */
static int64_t chunks_of(const arguments *args, bool gradient) {
    return gradient ? partial_chunks(args)
                    : ng_vk_chunks(pixels_of(args) * args->groups * args->columns);
}

/* The time, in multiply-adds of one compute unit at full speed. */
static double cost_of(const ng_vk_caps *caps, const arguments *args, const tile *t, bool gradient) {
    /* A step also waits for memory, which other workgroups on the unit can hide. */
    const double wait = 7e4, dispatch = 5e5, joined_chunk = 200;
    double turns = (double)ng_ceil_div(workgroups_of(args, t, gradient), caps->compute_units);
    double step = turns * t->m * t->n * t->k / t->speed + wait / turns;
    double cost = ((double)args->part_size / t->k + 2) * step;
    if (args->parts == 1 && !gradient) return cost;
    return cost + dispatch +
           joined_chunk * args->parts * (double)chunks_of(args, gradient) / caps->compute_units;
}

/* The 16-byte words of shared memory for filter_matrix.comp's steps, and then for its strips. */
static int shared_quads(const tile *t, bool gradient) {
    int a = gradient ? t->k * (t->m / 8 + 1) : t->m * (t->k / 8 + 1), b = t->k * (t->n / 8 + 1);
    int subgroups = t->m / t->own_m * (t->n / t->own_n);
    return NG_MAX(a + b, subgroups * (int)t->matrix->m * (t->own_n / 4 + 2));
}

/* Gives each subgroup a near-square part of the tile. False if that is not whole matrices. */
static bool share_tile(const ng_vk_caps *caps, tile *t, bool gradient) {
    const ng_vk_matrix_shape *matrix = t->matrix;
    t->own_m = t->m;
    t->own_n = t->n;
    for (uint32_t owners = INVOCATIONS / caps->subgroup_size; owners > 1; owners /= 2)
        *(t->own_m >= t->own_n ? &t->own_m : &t->own_n) /= 2;
    /* Narrow subgroups have the registers for few sums, and software compiles many for minutes. */
    const int lanes = (int)caps->subgroup_size;
    return t->own_m * t->own_n <= lanes * lanes * lanes / 4 && t->own_m % matrix->m == 0 &&
           t->own_n % matrix->n == 0 && t->k % matrix->k == 0 &&
           (uint32_t)t->own_n <= 4 * caps->subgroup_size &&
           matrix->m * t->own_n % (4 * caps->subgroup_size) == 0 &&
           16u * shared_quads(t, gradient) + TABLE_BYTES * t->m <= caps->shared_bytes;
}

typedef struct {
    tile tile;
    arguments args; /* with the parts */
    bool gradient;
    double cost; /* 0 until a tile has been considered */
} method;

/* Replaces `best` by the cheapest parts for this tile, if they cost less. */
static void consider(const ng_vk_caps *caps, const tile *t, method *best) {
    arguments args = best->args;
    args.parts = 1;
    const bool gradient = best->gradient;
    const int64_t tiles = workgroups_of(&args, t, gradient);
    for (int64_t turns = 0; turns <= 6; turns++) {
        cut_sum(caps, &args, product_of(&args, gradient).k, turns * caps->compute_units / tiles,
                t->k, chunks_of(&args, gradient));
        double cost = cost_of(caps, &args, t, gradient);
        if (best->cost == 0 || cost < best->cost) *best = (method){*t, args, gradient, cost};
    }
}

static method choose(const ng_vk_caps *caps, const arguments *args, ng_dtype type, bool gradient) {
    method best = {.tile = PLAIN_TILES[0], .args = *args, .gradient = gradient};
    bool matrices = caps->tier >= NG_VK_MATRIX && caps->matrix[type].m &&
                    caps->subgroup_size <= INVOCATIONS && (args->inputs | args->columns) % 8 == 0;
    for (int i = 0; matrices && i < NG_COUNT(MATRIX_TILES); i++) {
        tile t = MATRIX_TILES[i];
        t.matrix = &caps->matrix[type];
        if (share_tile(caps, &t, gradient)) consider(caps, &t, &best);
    }
    if (best.cost > 0) return best;
    for (int i = 0; i < NG_COUNT(PLAIN_TILES); i++) consider(caps, &PLAIN_TILES[i], &best);
    return best;
}

/* `dispatch` has its bindings. */
static bool emit_product(ng_vk_lowering *lowering, ng_vk_dispatch dispatch, const method *how) {
    const tile *t = &how->tile;
    uint32_t *constants = dispatch.constants;
    constants[ALIGNED] = how->args.inputs % 4 == 0;
    constants[TYPE] = dispatch.bindings[X].dtype;
    constants[GRADIENT] = how->gradient;
    constants[COLUMNS_ALIGNED] = how->args.columns % 4 == 0;
    constants[TILE_M] = t->m;
    constants[TILE_N] = t->n;
    constants[OWN_M] = t->own_m;
    constants[OWN_N] = t->own_n;
    constants[OUT_TYPE] = dispatch.bindings[RESULT].dtype;
    dispatch.shader = NG_VK_VARIANT(lowering->caps, "filter");
    if (t->matrix) {
        dispatch.shader = constants[TYPE] == NG_F16 ? "filter_matrix_f16" : "filter_matrix_bf16";
        dispatch.full_subgroups = true;
        constants[SHARED_QUADS] = shared_quads(t, how->gradient);
        constants[MATRIX_M] = t->matrix->m;
        constants[MATRIX_N] = t->matrix->n;
        constants[MATRIX_K] = t->matrix->k;
    }
    return emit(lowering, dispatch, &how->args, workgroups_of(&how->args, t, how->gradient));
}

static bool emit_in_parts(ng_vk_lowering *lowering, ng_vk_dispatch dispatch, const method *how) {
    const int64_t chunks = chunks_of(&how->args, false);
    const ng_operand out = dispatch.bindings[RESULT];
    dispatch.bindings[RESULT] = ng_vk_scratch(lowering, NG_F32, 4 * chunks * how->args.parts);
    ng_vk_dispatch sum = {
        .shader = NG_VK_VARIANT(lowering->caps, "filter_sum"),
        .constants = {[ALIGNED] = true, [TYPE] = out.dtype},
        .bindings = {[X] = ng_vk_reading(dispatch.bindings[RESULT]), [RESULT] = out}};
    return emit_product(lowering, dispatch, how) &&
           emit(lowering, sum, &how->args, ng_ceil_div(chunks, INVOCATIONS));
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
        return emit_channelwise(lowering, dispatch, args, NG_WINDOW_WEIGHTED);
    method how = choose(lowering->caps, &args, x.dtype, false);
    return how.args.parts == 1 ? emit_product(lowering, dispatch, &how)
                               : emit_in_parts(lowering, dispatch, &how);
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
    const ng_operand *operands = lowering->node->operands, grid = operands[NG_FILTER_GRAD_GRID];
    const bool depthwise = ng_filter_is_depthwise(&lowering->node->filter);
    method how = {.tile = PLAIN_TILES[0],
                  .args = arguments_of(&lowering->node->filter, operands[NG_FILTER_GRAD_DBIAS])};
    const int64_t groups = depthwise ? plan_channelwise_grad(lowering->caps, &how.args) : 0;
    if (!depthwise) how = choose(lowering->caps, &how.args, grid.dtype, true);

    const arguments *args = &how.args;
    ng_operand partials = ng_vk_scratch(lowering, NG_F32, 4 * partial_chunks(args) * args->parts);
    ng_vk_dispatch dispatch = {
        .shader = NG_VK_VARIANT(lowering->caps, "channelwise_grad"),
        .constants = {[ALIGNED] = args->columns % 4 == 0, [TYPE] = grid.dtype, TAPS_AT_ONCE},
        .bindings = {[X] = operands[NG_FILTER_GRAD_IMAGE], [FACTOR] = grid, [RESULT] = partials}};
    bool emitted = depthwise ? emit(lowering, dispatch, args, groups * args->parts)
                             : emit_product(lowering, dispatch, &how);
    return emitted && emit_join(lowering, *args, partials);
}

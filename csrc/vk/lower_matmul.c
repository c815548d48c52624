/* NG_OP_MATMUL: picks a kernel, a tile and a split of k. */
#include "lower_chunks.h"

#include <string.h>

/* The specialisation constants of the shaders spirv/matmul*. */
enum {
    THREADS,
    OUT_TYPE,
    PRE_TYPE,
    RESIDUAL_TYPE,
    ACTIVATION,
    HAS_BIAS,
    HAS_RESIDUAL,
    HAS_PRE,
    SLOPE,
    OUT_ALIGNED,
    A_TYPE,
    B_TYPE,
    A_ALONG_K,
    B_ALONG_K,
    TILE_M,
    TILE_N,
    TILE_K,
    STAGES,
    IN_ALIGNED,
    OWN_M,
    OWN_N,
    SHARED_QUADS,
    MODE,
    MATRIX_M,
    MATRIX_N,
    MATRIX_K,
    DRIVER_ROUNDS,
};

/* Their push constants. */
typedef struct {
    uint32_t size[2], ld[2], batch_stride[2], last[2], tiles[2];
    uint32_t k, ldc, batches, splits, split_k, has_scale;
    float alpha;
} arguments;

typedef struct {
    int m, n, k;      /* of a workgroup's step */
    int own_m, own_n; /* the sums of one invocation, or with matrices of one subgroup */
    int stages;       /* steps in shared memory */
    float speed;      /* on a full device, relative to the best tile */
} tile;

static const tile PLAIN_TILES[] = {
    {128, 128, 16, 8, 8, 2, 1.0f},
    {128, 64, 8, 8, 8, 2, 0.9f},
    {64, 64, 16, 8, 4, 1, 0.7f},
    {32, 32, 32, 4, 4, 1, 0.4f},
};

static const tile MATRIX_TILES[] = {
    {128, 128, 32, 64, 64, 2, 1.0f},
    {128, 64, 32, 64, 32, 2, 0.8f},
    {64, 64, 64, 32, 32, 1, 0.6f},
    {32, 32, 64, 16, 16, 1, 0.3f},
};

typedef struct {
    const ng_vk_matrix_shape *matrix; /* NULL for the plain kernel */
    tile tile;
    int64_t splits, split_k;
    int mode, threads2;
} method;

/* ---- Choosing ---- */

static uint32_t threads_of(const ng_vk_caps *caps, const method *how) {
    const tile *t = &how->tile;
    uint32_t owners = (uint32_t)((t->m / t->own_m) * (t->n / t->own_n));
    return how->matrix ? owners * caps->subgroup_size : owners;
}

/* One side of a step of matmul_matrix.comp, whose rows are padded by 16 bytes. */
static int side_bytes(int extent, int k, bool along_k) {
    return along_k ? extent * (2 * k + 16) : k * (2 * extent + 16);
}

static uint32_t shared_bytes_of(const ng_matmul_params *p, const method *how) {
    const tile *t = &how->tile;
    if (!how->matrix) return (uint32_t)(t->stages * t->k * (t->m + t->n + 4) * 4);
    int step = side_bytes(t->m, t->k, !p->transpose_a) + side_bytes(t->n, t->k, p->transpose_b);
    int strips = (t->m / t->own_m) * (t->n / t->own_n) * (int)how->matrix->m * (t->own_n + 8) * 4;
    return (uint32_t)NG_MAX(t->stages * step, strips);
}

static bool fits(const ng_vk_caps *caps, const ng_matmul_params *p, const method *how) {
    const ng_vk_matrix_shape *matrix = how->matrix;
    const tile *t = &how->tile;
    if (matrix && (t->own_m % matrix->m || t->own_n % matrix->n || t->k % matrix->k)) return false;
    return threads_of(caps, how) <= caps->max_invocations &&
           shared_bytes_of(p, how) <= caps->shared_bytes;
}

static int64_t partial_count(const ng_matmul_params *p, int64_t splits) {
    return splits * p->batch * p->m * ng_round_up(p->n, 4);
}

/* In multiply-adds of one compute unit at full speed. */
static double cost_of(const ng_vk_caps *caps, const ng_matmul_params *p, const method *how) {
    const tile *t = &how->tile;
    double rate = how->matrix ? 8 : 1, units = caps->compute_units;
    int64_t groups = p->batch * ng_ceil_div(p->m, t->m) * ng_ceil_div(p->n, t->n) * how->splits;
    double turns = (double)ng_ceil_div(groups, caps->compute_units);
    double step = NG_MAX(turns * t->m * t->n * t->k / t->speed, 5e4 * rate);
    double cost = step * (double)(how->split_k / t->k + 1);
    if (how->splits == 1) return cost;
    return cost + rate * (4e5 + 60.0 * (double)partial_count(p, how->splits) / units);
}

/* Replaces `best` by the cheapest split of this tile, if that costs less. */
static void consider(const ng_vk_caps *caps, const ng_matmul_params *p, method how, method *best) {
    if (!fits(caps, p, &how)) return;
    int64_t steps = ng_ceil_div(p->k, how.tile.k);
    for (int64_t wanted = 1; wanted <= steps; wanted += 1 + wanted / 8) {
        how.split_k = ng_ceil_div(steps, wanted) * how.tile.k;
        how.splits = ng_ceil_div(p->k, how.split_k);
        if (how.splits > 1 && (size_t)partial_count(p, how.splits) > caps->max_operand / 8) return;
        if (!best->splits || cost_of(caps, p, &how) < cost_of(caps, p, best)) *best = how;
    }
}

/* MATRIX_TILES are for 32 lanes or more. Fewer have the registers for less. */
static tile for_subgroup(tile t, uint32_t lanes) {
    int by = 32 / (int)NG_MIN(lanes, 32);
    return (tile){t.m / by, t.n / by, t.k / by, t.own_m / by, t.own_n / by, t.stages, t.speed};
}

static method choose(const ng_vk_caps *caps, const ng_node *node) {
    const ng_matmul_params *p = &node->matmul;
    ng_dtype type = node->operands[NG_MATMUL_A].dtype;
    method best = {0};
    if (caps->tier >= NG_VK_MATRIX && type == node->operands[NG_MATMUL_B].dtype &&
        caps->matrix[type].m) {
        for (int i = 0; i < NG_COUNT(MATRIX_TILES); i++) {
            tile scaled = for_subgroup(MATRIX_TILES[i], caps->subgroup_size);
            consider(caps, p, (method){.matrix = &caps->matrix[type], .tile = scaled}, &best);
        }
        if (best.splits) return best;
    }
    for (int i = 0; i < NG_COUNT(PLAIN_TILES); i++)
        consider(caps, p, (method){.tile = PLAIN_TILES[i]}, &best);
    return best;
}

/* ---- Dispatching ---- */

static bool all_f32(const ng_vk_dispatch *dispatch) {
    for (int i = 0; i < NG_VK_MAX_BINDINGS; i++)
        if (dispatch->bindings[i].buffer && dispatch->bindings[i].dtype != NG_F32) return false;
    return true;
}

static uint32_t last_index(int64_t batches, int64_t stride, int64_t rows, int64_t ld,
                           int64_t columns) {
    return (uint32_t)((batches - 1) * stride + (rows - 1) * ld + columns - 1);
}

static arguments arguments_of(const ng_node *node, const method *how) {
    const ng_matmul_params *p = &node->matmul;
    bool ta = p->transpose_a, tb = p->transpose_b;
    return (arguments){
        .size = {p->m, p->n},
        .ld = {p->lda, p->ldb},
        .batch_stride = {p->batch_a, p->batch_b},
        .last = {last_index(p->batch, p->batch_a, ta ? p->k : p->m, p->lda, ta ? p->m : p->k),
                 last_index(p->batch, p->batch_b, tb ? p->n : p->k, p->ldb, tb ? p->k : p->n)},
        .tiles = {ng_ceil_div(p->m, how->tile.m), ng_ceil_div(p->n, how->tile.n)},
        .k = p->k,
        .ldc = p->ldc,
        .batches = p->batch,
        .splits = how->splits,
        .split_k = how->split_k,
        .has_scale = node->operands[NG_MATMUL_SCALE].buffer != NULL,
        .alpha = p->alpha,
    };
}

/* A dispatch that has the node's epilogue and nothing else yet. */
static ng_vk_dispatch epilogue_of(const ng_node *node) {
    const ng_operand *operands = node->operands;
    const ng_operand *pre = &operands[NG_MATMUL_PRE], *residual = &operands[NG_MATMUL_RESIDUAL];
    ng_vk_dispatch dispatch = {.constants = {
                                   [OUT_TYPE] = operands[NG_MATMUL_OUT].dtype,
                                   [PRE_TYPE] = ng_vk_type(*pre),
                                   [RESIDUAL_TYPE] = ng_vk_type(*residual),
                                   [ACTIVATION] = node->matmul.activation,
                                   [HAS_BIAS] = operands[NG_MATMUL_BIAS].buffer != NULL,
                                   [HAS_RESIDUAL] = residual->buffer != NULL,
                                   [HAS_PRE] = pre->buffer != NULL,
                                   [SLOPE] = node->matmul.slope,
                                   [OUT_ALIGNED] = node->matmul.ldc % 4 == 0,
                               }};
    for (int i = NG_MATMUL_BIAS; i <= NG_MATMUL_OUT; i++) dispatch.bindings[i] = operands[i];
    return dispatch;
}

static bool emit(ng_vk_lowering *lowering, ng_vk_dispatch *dispatch, arguments args,
                 int64_t groups) {
    memcpy(dispatch->push, &args, sizeof args);
    return ng_vk_chunked(lowering, dispatch, groups);
}

/* Completes a dispatch that has an epilogue with the product that feeds it. */
static bool emit_product(ng_vk_lowering *lowering, const method *how, ng_vk_dispatch dispatch,
                         arguments args) {
    const ng_matmul_params *p = &lowering->node->matmul;
    uint32_t *constants = dispatch.constants;
    dispatch.bindings[NG_MATMUL_A] = lowering->node->operands[NG_MATMUL_A];
    dispatch.bindings[NG_MATMUL_B] = lowering->node->operands[NG_MATMUL_B];
    constants[THREADS] = threads_of(lowering->caps, how);
    constants[A_TYPE] = dispatch.bindings[NG_MATMUL_A].dtype;
    constants[B_TYPE] = dispatch.bindings[NG_MATMUL_B].dtype;
    constants[A_ALONG_K] = !p->transpose_a;
    constants[B_ALONG_K] = p->transpose_b;
    constants[TILE_M] = how->tile.m;
    constants[TILE_N] = how->tile.n;
    constants[TILE_K] = how->tile.k;
    constants[STAGES] = how->tile.stages;
    constants[IN_ALIGNED] =
        (p->lda | p->ldb | p->batch_a | p->batch_b) % (how->matrix ? 8 : 4) == 0;
    constants[OWN_M] = how->tile.own_m;
    constants[OWN_N] = how->tile.own_n;
    constants[MODE] = how->mode;
    dispatch.shader = all_f32(&dispatch) ? "matmul" : "matmul_half";
    if (how->matrix) {
        dispatch.shader = constants[A_TYPE] == NG_F16 ? "matmul_matrix_f16" : "matmul_matrix_bf16";
        dispatch.full_subgroups = true;
        constants[SHARED_QUADS] = shared_bytes_of(p, how) / 16;
        constants[MATRIX_M] = how->matrix->m;
        constants[MATRIX_N] = how->matrix->n;
        constants[MATRIX_K] = how->matrix->k;
    }
    int64_t tiles = (int64_t)args.tiles[0] * args.tiles[1];
    return emit(lowering, &dispatch, args, tiles * p->batch * how->splits);
}

/* The products of the pieces of k go to scratch as they are, and a second kernel joins them. */
static bool emit_split(ng_vk_lowering *lowering, const method *how, arguments args) {
    const ng_matmul_params *p = &lowering->node->matmul;
    ng_operand partials = ng_vk_scratch(lowering, NG_F32, partial_count(p, how->splits));
    ng_vk_dispatch bare = {.constants[OUT_ALIGNED] = true,
                           .bindings[NG_MATMUL_OUT] = ng_vk_writing(partials)};
    arguments bare_args = args;
    bare_args.ldc = ng_round_up(p->n, 4);
    bare_args.has_scale = false;
    bare_args.alpha = 1.0f;
    if (!emit_product(lowering, how, bare, bare_args)) return false;

    enum { JOIN_THREADS = 128 };
    ng_vk_dispatch join = epilogue_of(lowering->node);
    join.bindings[0] = ng_vk_reading(partials);
    join.constants[THREADS] = JOIN_THREADS;
    join.shader = all_f32(&join) ? "matmul_join" : "matmul_join_half";
    return emit(lowering, &join, args, ng_ceil_div(partial_count(p, 1) / 4, JOIN_THREADS));
}

bool ng_vk_lower_matmul(ng_vk_lowering *lowering) {
    method how = choose(lowering->caps, lowering->node);
    arguments args = arguments_of(lowering->node, &how);
    if (how.splits > 1) return emit_split(lowering, &how, args);
    return emit_product(lowering, &how, epilogue_of(lowering->node), args);
}

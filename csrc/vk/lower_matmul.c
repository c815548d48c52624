/* NG_OP_MATMUL: picks a kernel, a tile and a split of k. */
#include "fuse.h"
#include "lower_chunks.h"

#include <math.h>
#include <string.h>

#define MAX_BAND 16 /* rows of tiles; see matmul_tile.glsl */
#define JOIN_THREADS 128
#define BARRIER_COST 4e5 /* in the plain kernel's multiply-adds; see cost_of */
#define MATRIX_SCALE 8   /* how many of the matrix kernel's take as long as one of those */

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
    IN_ALIGNED,
    RAGGED,
    OWN_M,
    OWN_N,
    SHARED_QUADS,
    MATRIX_M,
    MATRIX_N,
    MATRIX_K,
    ONE_STEP,
    NORM,
    NORM_ADDS,
};
enum { NO_NORM, WITH_NORM, WITH_NORM_GRAD };

/* x / value = (x + (x multiplier >> 32)) >> shift, for x below 2^31. */
typedef struct {
    uint32_t value, multiplier, shift;
} radix;

/* Their push constants. */
typedef struct {
    uint32_t size[2], ld[2], batch_stride[2], last[2];
    uint32_t k, ldc, splits, split_k, has_scale;
    float alpha, epsilon;
    radix radices[4]; /* a tile's row in its band, column, band and batch; see also matmul_join */
} arguments;

typedef struct {
    int m, n, k;      /* of a workgroup's step */
    int own_m, own_n; /* the sums of one invocation, or with matrices of one subgroup */
    float speed;      /* on a full device, relative to the best tile */
} tile;

/* All of these fit the limits that Vulkan guarantees. */
static const tile PLAIN_TILES[] = {
    {128, 64, 16, 8, 8, 1.0f},
    {64, 64, 16, 8, 4, 0.9f},
    {32, 32, 32, 4, 4, 0.65f},
};

/* A larger tile reads less for each product. Larger ones still, or a second step in shared memory,
 * leave room for too few workgroups. VK_NV_cooperative_matrix2 is slower at every size. */
static const tile MATRIX_TILES[] = {
    {128, 128, 64, 64, 64, 1.0f},  /* needs 36 KiB of shared memory */
    {128, 128, 32, 64, 64, 0.85f}, /* 20 KiB */
    {128, 64, 64, 32, 64, 0.65f},  /* 27 KiB */
    {64, 64, 128, 32, 32, 0.53f},  /* 35 KiB */
    {64, 64, 64, 32, 32, 0.47f},   /* 18 KiB */
    {32, 32, 128, 16, 16, 0.24f},  /* 20 KiB */
    {32, 32, 64, 16, 16, 0.2f},    /* 10 KiB */
};

/* For matmul_norm.glsl. Each column of tiles repeats the norm, so they are wide rather than tall.
 */
static const tile NORM_TILES[] = {
    {32, 128, 128, 32, 16, 0.5f}, /* 43 KiB */
    {32, 32, 128, 16, 16, 0.24f},
};

typedef struct {
    const ng_vk_matrix_shape *matrix; /* NULL for the plain kernel */
    tile tile;
    int64_t splits, split_k;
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
    if (!how->matrix) return (uint32_t)(t->k * (t->m + t->n + 4) * 4);
    int step = side_bytes(t->m, t->k, !p->transpose_a) + side_bytes(t->n, t->k, p->transpose_b);
    int strips = (t->m / t->own_m) * (t->n / t->own_n) * (int)how->matrix->m * (t->own_n + 8) * 4;
    return (uint32_t)NG_MAX(step, strips);
}

/* Whether the tile is made of whole matrices, and its invocations all get the same work. */
static bool divides_evenly(const ng_vk_caps *caps, const method *how) {
    const ng_vk_matrix_shape *matrix = how->matrix;
    const tile *t = &how->tile;
    return t->own_m % matrix->m == 0 && t->own_n % matrix->n == 0 && t->k % matrix->k == 0 &&
           NG_MIN(t->m, t->n) * t->k % (8 * threads_of(caps, how)) == 0 &&
           matrix->m * t->own_n % (4 * caps->subgroup_size) == 0;
}

static bool fits(const ng_vk_caps *caps, const ng_matmul_params *p, const method *how) {
    return (!how->matrix || divides_evenly(caps, how)) &&
           threads_of(caps, how) <= caps->max_invocations &&
           shared_bytes_of(p, how) <= caps->shared_bytes;
}

static int64_t partial_count(const ng_matmul_params *p, int64_t splits) {
    return splits * p->batch * p->m * ng_round_up(p->n, 4);
}

/* The time, in multiply-adds of one compute unit at full speed. */
static double cost_of(const ng_vk_caps *caps, const ng_matmul_params *p, const method *how) {
    const tile *t = &how->tile;
    int64_t groups = p->batch * ng_ceil_div(p->m, t->m) * ng_ceil_div(p->n, t->n) * how->splits;
    double units = caps->compute_units * (p->share > 0 ? p->share : 1.0);
    /* Workgroups share a unit in pairs. One that is alone has nothing to hide its waits behind. */
    double turns = ceil((double)groups / units);
    turns += 0.4 * fmod(turns, 2);
    /* Work other than multiplying takes the same time in both kernels, so it costs more in the
     * faster one. These are the epilogue, a barrier, and writing and reading a partial sum. */
    double scale = how->matrix ? MATRIX_SCALE : 1, area = t->m * t->n;
    double cost = turns * area * ((double)how->split_k + scale * area / 800) / t->speed;
    if (how->splits == 1) return cost;
    return cost + scale * (BARRIER_COST + 30.0 * (double)partial_count(p, how->splits) / units);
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

/* The tables of tiles are for 32 lanes or more. Fewer have the registers for less. */
static tile for_subgroup(tile t, uint32_t lanes, const ng_vk_matrix_shape *matrix) {
    int by = 32 / (int)NG_MIN(lanes, 32);
    int own_m = NG_MAX(t.own_m / by, (int)matrix->m), own_n = NG_MAX(t.own_n / by, (int)matrix->n);
    return (tile){t.m / t.own_m * own_m, t.n / t.own_n * own_n, t.k / by, own_m, own_n, t.speed};
}

/* The best of some tiles on cooperative matrices. It has no splits if none can serve. */
static method choose_among(const ng_vk_caps *caps, const ng_node *node, const tile *tiles,
                           int count) {
    ng_dtype type = node->operands[NG_MATMUL_A].dtype;
    method best = {0};
    if (caps->tier < NG_VK_MATRIX || type != node->operands[NG_MATMUL_B].dtype ||
        !caps->matrix[type].m)
        return best;
    for (int i = 0; i < count; i++) {
        const ng_vk_matrix_shape *matrix = &caps->matrix[type];
        tile scaled = for_subgroup(tiles[i], caps->subgroup_size, matrix);
        consider(caps, &node->matmul, (method){.matrix = matrix, .tile = scaled}, &best);
    }
    return best;
}

static method choose(const ng_vk_caps *caps, const ng_node *node) {
    const ng_matmul_params *p = &node->matmul;
    method best = choose_among(caps, node, MATRIX_TILES, NG_COUNT(MATRIX_TILES));
    if (best.splits) return best;
    best = (method){.tile = PLAIN_TILES[0], .splits = 1};
    best.split_k = ng_round_up(p->k, best.tile.k);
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

static radix radix_of(int64_t value) {
    uint32_t shift = 0;
    while ((INT64_C(1) << shift) < value) shift++;
    return (radix){value, ((((UINT64_C(1) << shift) - value) << 32) / value) + 1, shift};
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
        .k = p->k,
        .ldc = p->ldc,
        .splits = how->splits,
        .split_k = how->split_k,
        .has_scale = node->operands[NG_MATMUL_SCALE].buffer != NULL,
        .alpha = p->alpha,
        .radices[3] = radix_of(p->batch),
    };
}

/* A dispatch that has the node's epilogue and nothing else yet. */
static ng_vk_dispatch epilogue_of(const ng_node *node) {
    const ng_operand *operands = node->operands;
    ng_vk_dispatch dispatch = {
        .constants[OUT_TYPE] = operands[NG_MATMUL_OUT].dtype,
        .constants[PRE_TYPE] = ng_vk_type(operands[NG_MATMUL_PRE]),
        .constants[RESIDUAL_TYPE] = ng_vk_type(operands[NG_MATMUL_RESIDUAL]),
        .constants[ACTIVATION] = node->matmul.activation,
        .constants[HAS_BIAS] = ng_vk_present(operands[NG_MATMUL_BIAS]),
        .constants[HAS_RESIDUAL] = ng_vk_present(operands[NG_MATMUL_RESIDUAL]),
        .constants[HAS_PRE] = ng_vk_present(operands[NG_MATMUL_PRE]),
        .constants[SLOPE] = node->matmul.slope,
        .constants[OUT_ALIGNED] = node->matmul.ldc % 4 == 0,
    };
    for (int i = NG_MATMUL_BIAS; i <= NG_MATMUL_OUT; i++) dispatch.bindings[i] = operands[i];
    if (node->matmul.slope) {
        dispatch.bindings[NG_MATMUL_OUT + 1] = operands[NG_MATMUL_PRE];
        dispatch.bindings[NG_MATMUL_PRE] = (ng_operand){0};
    }
    return dispatch;
}

/* Completes a dispatch that has an epilogue with the product that feeds it, and returns how many
 * workgroups it needs. */
static int64_t add_product(const ng_vk_caps *caps, const ng_node *node, const method *how,
                           arguments args, ng_vk_dispatch *dispatch) {
    const ng_matmul_params *p = &node->matmul;
    uint32_t *constants = dispatch->constants;
    dispatch->bindings[NG_MATMUL_A] = node->operands[NG_MATMUL_A];
    dispatch->bindings[NG_MATMUL_B] = node->operands[NG_MATMUL_B];
    constants[THREADS] = threads_of(caps, how);
    constants[A_TYPE] = dispatch->bindings[NG_MATMUL_A].dtype;
    constants[B_TYPE] = dispatch->bindings[NG_MATMUL_B].dtype;
    constants[A_ALONG_K] = !p->transpose_a;
    constants[B_ALONG_K] = p->transpose_b;
    constants[TILE_M] = how->tile.m;
    constants[TILE_N] = how->tile.n;
    constants[TILE_K] = how->tile.k;
    constants[IN_ALIGNED] =
        (p->lda | p->ldb | p->batch_a | p->batch_b) % (how->matrix ? 8 : 4) == 0;
    constants[RAGGED] = p->k % how->tile.k != 0;
    constants[ONE_STEP] = how->matrix && p->k <= how->tile.k;
    constants[OWN_M] = how->tile.own_m;
    constants[OWN_N] = how->tile.own_n;
    dispatch->shader = all_f32(dispatch) ? "matmul" : "matmul_half";
    if (how->matrix) {
        dispatch->shader = constants[A_TYPE] == NG_F16 ? "matmul_matrix_f16" : "matmul_matrix_bf16";
        dispatch->full_subgroups = true;
        constants[SHARED_QUADS] = shared_bytes_of(p, how) / 16;
        constants[MATRIX_M] = how->matrix->m;
        constants[MATRIX_N] = how->matrix->n;
        constants[MATRIX_K] = how->matrix->k;
    }

    int64_t down = ng_ceil_div(p->m, how->tile.m), across = ng_ceil_div(p->n, how->tile.n);
    int64_t bands = ng_ceil_div(down, MAX_BAND), height = ng_ceil_div(down, bands);
    args.radices[0] = radix_of(height);
    args.radices[1] = radix_of(across);
    args.radices[2] = radix_of(bands);
    memcpy(dispatch->push, &args, sizeof args);
    return height * across * bands * p->batch * how->splits;
}

static bool emit_product(ng_vk_lowering *lowering, const method *how, ng_vk_dispatch dispatch,
                         arguments args) {
    int64_t groups = add_product(lowering->caps, lowering->node, how, args, &dispatch);
    return ng_vk_chunked(lowering, &dispatch, groups);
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

    ng_vk_dispatch join = epilogue_of(lowering->node);
    join.bindings[0] = ng_vk_reading(partials);
    join.constants[THREADS] = JOIN_THREADS;
    join.shader = all_f32(&join) ? "matmul_join" : "matmul_join_half";
    args.radices[0] = radix_of(ng_ceil_div(p->n, 4));
    args.radices[1] = radix_of(p->m);
    memcpy(join.push, &args, sizeof args);
    return ng_vk_chunked(lowering, &join, ng_ceil_div(partial_count(p, 1) / 4, JOIN_THREADS));
}

bool ng_vk_lower_matmul(ng_vk_lowering *lowering) {
    const ng_node *node = lowering->node;
    method how = choose(lowering->caps, node);
    arguments args = arguments_of(node, &how);
    if (how.splits > 1) return emit_split(lowering, &how, args);
    return emit_product(lowering, &how, epilogue_of(node), args);
}

/* ---- With the norm before it: see matmul_norm.glsl ---- */

/* Whether the product's A is `result`, the rows of a norm, and it has the bindings to spare. */
static bool reads_rows(const ng_node *product, ng_operand result, const ng_norm_params *norm) {
    const ng_matmul_params *p = &product->matmul;
    const ng_operand *o = product->operands, a = o[NG_MATMUL_A];
    return ng_vk_same_place(a, result) && a.dtype == result.dtype && p->batch == 1 &&
           !p->transpose_a && p->m == norm->rows && p->k == norm->width && p->lda == p->k &&
           (p->lda | p->ldb | p->batch_a | p->batch_b) % 8 == 0 && !o[NG_MATMUL_BIAS].buffer &&
           !o[NG_MATMUL_SCALE].buffer && (p->slope || !o[NG_MATMUL_PRE].buffer);
}

/* Whether it is an RMS norm, or its gradient, with no parameters and operands of one type. */
static bool is_bare(const ng_node *norm) {
    for (int i = 0; i < NG_MAX_OPERANDS; i++)
        if (norm->operands[i].buffer && norm->operands[i].dtype != norm->operands[0].dtype)
            return false;
    return !norm->norm.center && norm->operands[0].dtype != NG_F32; /* as any parameter is */
}

/* Whether anything but A makes the product wait for the whole of the norm. */
static bool has_other_hazard(const ng_node *product, const ng_node *norm) {
    for (int i = NG_MATMUL_B; i < NG_MAX_OPERANDS; i++) {
        for (int j = 0; j < NG_MAX_OPERANDS; j++) {
            ng_operand a = product->operands[i], b = norm->operands[j];
            if (ng_vk_overlap(a, b) && (a.written || b.written)) return true;
        }
    }
    return false;
}

/* It has no splits if the norm is better done by itself. */
static method choose_with_norm(const ng_vk_caps *caps, const ng_node *product) {
    const ng_matmul_params *p = &product->matmul;
    method how = choose_among(caps, product, NORM_TILES, NG_COUNT(NORM_TILES));
    method alone = choose(caps, product);
    bool gains = how.splits && p->k <= how.tile.k &&
                 cost_of(caps, p, &how) < cost_of(caps, p, &alone) + MATRIX_SCALE * BARRIER_COST;
    return gains ? how : (method){0};
}

size_t ng_vk_fuse_norm(const ng_vk_fusion *fusion, const ng_node *first, ng_vk_dispatch *dispatch) {
    const ng_node *product = first + 1;
    const ng_operand *o = first->operands;
    bool grad = first->op == NG_OP_NORM_GRAD;
    ng_operand result = o[grad ? NG_NORM_GRAD_DX : NG_NORM_OUT];
    if ((!grad && first->op != NG_OP_NORM) || product == fusion->end ||
        product->op != NG_OP_MATMUL || !is_bare(first) ||
        !reads_rows(product, result, &first->norm) || has_other_hazard(product, first))
        return 0;
    method how = choose_with_norm(fusion->caps, product);
    if (!how.splits) return 0;

    arguments args = arguments_of(product, &how);
    args.epsilon = first->norm.epsilon;
    *dispatch = epilogue_of(product);
    int64_t groups = add_product(fusion->caps, product, &how, args, dispatch);
    if (groups > fusion->caps->max_groups[0]) return 0;
    dispatch->groups[0] = (uint32_t)groups;
    dispatch->groups[1] = dispatch->groups[2] = 1;
    dispatch->constants[NORM] = grad ? WITH_NORM_GRAD : WITH_NORM;
    dispatch->bindings[NG_MATMUL_A] = o[grad ? NG_NORM_GRAD_DY : NG_NORM_X];
    dispatch->bindings[NG_MATMUL_PRE] = result;
    if (grad) {
        dispatch->bindings[NG_MATMUL_BIAS] = o[NG_NORM_GRAD_X];
        dispatch->bindings[NG_MATMUL_SCALE] = o[NG_NORM_GRAD_RESIDUAL];
        dispatch->constants[NORM_ADDS] = ng_vk_present(o[NG_NORM_GRAD_RESIDUAL]);
    }
    return 2;
}

/* Attention and its gradient on Vulkan. A single token over a cache is one fused dispatch. Anything
 * else is a pass over single rows (attention_prepare.comp), where there is work for one that the
 * tiles cannot take on, and then a tiled kernel, on cooperative matrices if the device has them for
 * the type. */
#include "lower.h"

#include <math.h>
#include <string.h>

/* As in spirv/attention.glsl. */
enum { LANES = 8, PIECE_DIMS = 4 * LANES, PLAIN_THREADS = 128 };

#define SHORT_TILES 4 /* at most, in a short sequence */

/* Specialisation constants: those of every kernel, and then each kind's own. */
enum {
    THREADS,
    TYPE,
    KEY_TYPE,
    VALUE_TYPE,
    HEAD,
    ROTARY,
    QK_NORM,
    CACHED,
    SHUFFLES,
    OWN_CONSTANTS
};
enum {
    ROWS = OWN_CONSTANTS,
    COLUMNS,
    STEP,
    MATRIX_M,
    MATRIX_N,
    MATRIX_K,
    EMULATED,
    SHORT,
    PREPARES
};
enum { RESULT_TYPE = OWN_CONSTANTS };
enum { SPLITS = OWN_CONSTANTS };

typedef struct {
    uint32_t start, sequence, head, row;
} row_strides;

typedef struct {
    uint32_t first_sequence, tokens, heads, kv_heads, group, window, capacity, splits;
    uint32_t has_positions, has_lse;
    float epsilon, scale;
    row_strides queries, keys, values;
} push_constants;

/* What the dispatches of one node have in common. */
typedef struct {
    ng_vk_lowering *lowering;
    const ng_vk_caps *caps;
    const ng_attention_params *params;
    bool grad, cached, encoded; /* encoded: rotated or normed */
    bool tiles_prepare;         /* PREPARES of attention_tiles.glsl */
    ng_operand qkv, turns;
    ng_operand queries, keys, values; /* as attended with: in qkv, the scratch or the cache */
    push_constants push;
} attention_job;

typedef struct {
    int64_t subgroups, rows, columns, step;
} matrix_tiling;

/* Rows of [batch, length, heads, head_size], counting heads from `first_head`. */
static row_strides by_token(const ng_attention_params *params, int64_t heads, int64_t first_head) {
    int64_t size = params->head_size;
    return (row_strides){(uint32_t)(first_head * size), (uint32_t)(params->length * heads * size),
                         (uint32_t)size, (uint32_t)(heads * size)};
}

static row_strides by_slot(const ng_attention_params *params) {
    int64_t head = params->capacity * params->head_size;
    return (row_strides){0, (uint32_t)(params->kv_heads * head), (uint32_t)head,
                         (uint32_t)params->head_size};
}

/* A job whose queries, keys and values are those in qkv. */
static attention_job start_job(ng_vk_lowering *lowering, ng_operand qkv, ng_operand turns) {
    const ng_attention_params *params = &lowering->node->attention;
    int64_t all_heads = params->heads + 2 * params->kv_heads;
    return (attention_job){
        .lowering = lowering,
        .caps = lowering->caps,
        .params = params,
        .grad = lowering->node->op == NG_OP_ATTENTION_GRAD,
        .encoded = turns.buffer || params->qk_norm,
        .qkv = qkv,
        .turns = turns,
        .queries = qkv,
        .keys = qkv,
        .values = qkv,
        .push = {.tokens = (uint32_t)params->length,
                 .heads = (uint32_t)params->heads,
                 .kv_heads = (uint32_t)params->kv_heads,
                 .group = (uint32_t)(params->heads / params->kv_heads),
                 .window = (uint32_t)params->length,
                 .splits = 1,
                 .epsilon = params->epsilon,
                 .scale = (float)(1 / sqrt((double)params->head_size)),
                 .queries = by_token(params, all_heads, 0),
                 .keys = by_token(params, all_heads, params->heads),
                 .values = by_token(params, all_heads, params->heads + params->kv_heads)}};
}

static void use_cache(attention_job *job, ng_operand keys, ng_operand values) {
    job->cached = true;
    job->keys = keys;
    job->values = values;
    job->push.keys = job->push.values = by_slot(job->params);
    job->push.capacity = (uint32_t)job->params->capacity;
    job->push.window = (uint32_t)job->params->window;
}

/* Makes room for the encoded queries, and for the keys unless they go to a cache. */
static void use_scratch(attention_job *job) {
    const ng_attention_params *params = job->params;
    int64_t heads = params->heads + (job->cached ? 0 : params->kv_heads);
    job->queries = ng_vk_scratch(job->lowering, job->qkv.dtype,
                                 params->batch * params->length * heads * params->head_size);
    job->push.queries = by_token(params, heads, 0);
    if (job->cached) return;
    job->keys = job->queries;
    job->push.keys = by_token(params, heads, params->heads);
}

static bool has_half(const attention_job *job) { return job->caps->tier >= NG_VK_HALF; }

static bool has_shuffles(const attention_job *job) {
    return has_half(job) && job->caps->subgroup_size >= LANES;
}

static ng_vk_dispatch start_dispatch(const attention_job *job, const char *shader,
                                     int64_t threads) {
    return (ng_vk_dispatch){.shader = shader,
                            .constants = {[THREADS] = (uint32_t)threads,
                                          [TYPE] = job->qkv.dtype,
                                          [KEY_TYPE] = job->keys.dtype,
                                          [VALUE_TYPE] = job->values.dtype,
                                          [HEAD] = (uint32_t)job->params->head_size,
                                          [ROTARY] = job->turns.buffer != NULL,
                                          [QK_NORM] = job->params->qk_norm,
                                          [CACHED] = job->cached,
                                          [SHUFFLES] = has_shuffles(job)}};
}

/* Runs x by y workgroups for every sequence. */
static bool emit(attention_job *job, ng_vk_dispatch *dispatch, int64_t x, int64_t y) {
    const ng_attention_params *params = job->params;
    const uint32_t *limits = job->caps->max_groups;
    if (x > limits[0] || y > limits[1])
        return ng_fail(NG_VALUE_ERROR,
                       "attention: %lld tokens of %lld heads are more than this device can "
                       "dispatch",
                       (long long)params->length, (long long)params->heads);
    int tile_axis = dispatch->constants[SHORT] ? 2 : 0, sequence_axis = 2 - tile_axis;
    dispatch->groups[tile_axis] = (uint32_t)x;
    dispatch->groups[1] = (uint32_t)y;
    for (int64_t first = 0; first < params->batch; first += limits[sequence_axis]) {
        job->push.first_sequence = (uint32_t)first;
        memcpy(dispatch->push, &job->push, sizeof job->push);
        dispatch->groups[sequence_axis] =
            (uint32_t)NG_MIN(params->batch - first, limits[sequence_axis]);
        if (!ng_vk_emit(job->lowering, dispatch)) return false;
    }
    return true;
}

/* `own` are the bindings from 4 on, in which the forward pass and the gradient differ. */
static bool emit_prepare(attention_job *job, const ng_operand own[4]) {
    static const char *const shaders[2][2] = {
        {"attention_prepare", "attention_prepare_half"},
        {"attention_prepare_grad", "attention_prepare_grad_half"}};
    ng_vk_dispatch dispatch = start_dispatch(job, shaders[job->grad][has_half(job)], PLAIN_THREADS);
    dispatch.bindings[0] = job->turns;
    if (job->encoded) dispatch.bindings[1] = ng_vk_writing(job->queries);
    if (job->encoded || job->cached) dispatch.bindings[2] = ng_vk_writing(job->keys);
    dispatch.bindings[3] = job->qkv;
    memcpy(dispatch.bindings + 4, own, 4 * sizeof *own);
    return emit(job, &dispatch, job->params->heads,
                ng_ceil_div(job->params->length, PLAIN_THREADS / LANES));
}

static ng_vk_dispatch plain_dispatch(const attention_job *job) {
    static const char *const shaders[2][2] = {
        {"attention_plain", "attention_plain_half"},
        {"attention_plain_grad", "attention_plain_grad_half"}};
    ng_vk_dispatch dispatch = start_dispatch(job, shaders[job->grad][has_half(job)], PLAIN_THREADS);
    /* An invocation keeps at most 64 sums. */
    int64_t sums_per_row = ng_ceil_div(job->params->head_size, PIECE_DIMS) * (job->grad ? 8 : 4);
    int64_t team_rows = NG_MIN(64 / sums_per_row, 4);
    dispatch.constants[ROWS] = (uint32_t)(team_rows * PLAIN_THREADS / LANES);
    dispatch.constants[COLUMNS] = PIECE_DIMS;
    return dispatch;
}

static bool is_matrix_side(uint32_t side) { return side == 8 || side == 16; }

/* Of the devices whose matrices are used, only software ones have so few lanes. */
static bool is_emulated(const attention_job *job) { return job->caps->subgroup_size <= 8; }

static bool converts_in_registers(const attention_job *job, ng_vk_matrix_shape shape) {
    return job->caps->tier >= NG_VK_MATRIX2 && shape.n == shape.k;
}

/* What the shared arrays of attention_matrix.glsl and its two kernels add up to. */
static int64_t matrix_shared_bytes(const attention_job *job, ng_vk_matrix_shape shape,
                                   matrix_tiling tiling) {
    int64_t tile_rows = NG_MAX(tiling.rows, tiling.columns);
    int64_t tiles = 2 * tile_rows * (ng_round_up(job->params->head_size, 16) + 8) * 2;
    int64_t tables = 16 + (int64_t)shape.m * shape.n * 4;
    int64_t own = job->grad ? tile_rows * 8 : tiling.rows * shape.n * 4;
    int64_t weights = converts_in_registers(job, shape) ? job->caps->matrix2_reserved_bytes
                                                        : tiling.rows * (tiling.step + 8) * 2;
    return tiles + tables + own + weights;
}

/* False if the matrix kernels cannot serve. */
static bool choose_tiling(const attention_job *job, matrix_tiling *tiling) {
    const ng_vk_caps *caps = job->caps;
    if (caps->tier < NG_VK_MATRIX || job->qkv.dtype == NG_F32 || !has_shuffles(job)) return false;
    ng_vk_matrix_shape shape = caps->matrix[job->qkv.dtype];
    if (!is_matrix_side(shape.m) || !is_matrix_side(shape.n) || !is_matrix_side(shape.k))
        return false;
    /* The columns and the step are the most that the registers hold. */
    bool wide = job->params->head_size > 64;
    for (int64_t subgroups = 4; subgroups >= 1; subgroups /= 2) {
        int64_t rows = subgroups * shape.m, threads = subgroups * caps->subgroup_size;
        int64_t columns = NG_MAX(wide ? rows / 2 : rows, 16), least = NG_MAX(shape.n, shape.k);
        int64_t step = is_emulated(job) ? least : NG_MAX(job->grad ? columns / 2 : columns, least);
        *tiling = (matrix_tiling){subgroups, rows, columns, step};
        if (threads <= caps->max_invocations && threads >= tiling->columns &&
            matrix_shared_bytes(job, shape, *tiling) <= caps->shared_bytes)
            return true;
    }
    return false;
}

/* Every tile that meets a row then prepares it again, and in the gradient twice as many do. */
static bool tiles_can_prepare(const attention_job *job) {
    int64_t size = job->params->head_size;
    matrix_tiling tiling;
    return !job->cached && (size == 16 || size == 32 || size == 64) &&
           choose_tiling(job, &tiling) && tiling.rows == tiling.columns &&
           job->params->length <= (job->grad ? 1 : SHORT_TILES) * tiling.rows;
}

static ng_vk_dispatch matrix_dispatch(const attention_job *job, matrix_tiling tiling) {
    static const char *const shaders[2][2][2] = {
        {{"attention_matrix_f16", "attention_matrix_bf16"},
         {"attention_matrix2_f16", "attention_matrix2_bf16"}},
        {{"attention_matrix_grad_f16", "attention_matrix_grad_bf16"},
         {"attention_matrix2_grad_f16", "attention_matrix2_grad_bf16"}}};
    ng_vk_matrix_shape shape = job->caps->matrix[job->qkv.dtype];
    ng_vk_dispatch dispatch = start_dispatch(
        job, shaders[job->grad][converts_in_registers(job, shape)][job->qkv.dtype == NG_BF16],
        tiling.subgroups * job->caps->subgroup_size);
    dispatch.constants[ROWS] = (uint32_t)tiling.rows;
    dispatch.constants[COLUMNS] = (uint32_t)tiling.columns;
    dispatch.constants[STEP] = (uint32_t)tiling.step;
    dispatch.constants[MATRIX_M] = shape.m;
    dispatch.constants[MATRIX_N] = shape.n;
    dispatch.constants[MATRIX_K] = shape.k;
    dispatch.constants[EMULATED] = is_emulated(job);
    dispatch.constants[SHORT] = job->params->length <= SHORT_TILES * tiling.rows;
    dispatch.constants[PREPARES] = job->tiles_prepare;
    dispatch.full_subgroups = true;
    return dispatch;
}

/* `own` are the bindings from 4 on. */
static bool emit_tiles(attention_job *job, const ng_operand own[4]) {
    const ng_attention_params *params = job->params;
    matrix_tiling tiling;
    ng_vk_dispatch dispatch =
        choose_tiling(job, &tiling) ? matrix_dispatch(job, tiling) : plain_dispatch(job);
    dispatch.bindings[0] = job->turns;
    dispatch.bindings[1] = ng_vk_reading(job->queries);
    dispatch.bindings[2] = ng_vk_reading(job->keys);
    dispatch.bindings[3] = ng_vk_reading(job->values);
    memcpy(dispatch.bindings + 4, own, 4 * sizeof *own);
    return emit(job, &dispatch, ng_ceil_div(params->length, dispatch.constants[ROWS]),
                params->heads + (job->grad ? params->kv_heads : 0));
}

/* What the shared arrays of attention_decode.comp add up to. */
static int64_t decode_shared_bytes(const attention_job *job, int64_t threads) {
    int64_t row_bytes = ng_round_up(job->params->head_size, PIECE_DIMS) * 4 + 16;
    return threads / LANES * row_bytes + (has_shuffles(job) ? 1 : threads) * 16;
}

static bool heads_fill_device(const attention_job *job) {
    return job->params->batch * job->params->heads > job->caps->compute_units;
}

static int64_t decode_threads(const attention_job *job) {
    int64_t threads = heads_fill_device(job) ? 128 : 256;
    while (threads > job->caps->max_invocations ||
           decode_shared_bytes(job, threads) > job->caps->shared_bytes)
        threads /= 2;
    return threads;
}

/* One workgroup reads a long cache too slowly, and for a short one a second dispatch costs more
 * than it saves. How full the cache is, only the device knows. */
static int64_t decode_splits(const attention_job *job) {
    return job->params->window <= 2048 || heads_fill_device(job) ? 1 : 8;
}

static bool emit_merge(attention_job *job, ng_operand parts, ng_operand lses) {
    const ng_operand *operands = job->lowering->node->operands;
    ng_vk_dispatch dispatch =
        start_dispatch(job, has_half(job) ? "attention_merge_half" : "attention_merge", 64);
    dispatch.constants[SPLITS] = job->push.splits;
    dispatch.bindings[0] = ng_vk_reading(parts);
    dispatch.bindings[1] = ng_vk_reading(lses);
    dispatch.bindings[2] = operands[NG_ATTENTION_OUT];
    dispatch.bindings[3] = operands[NG_ATTENTION_LSE];
    job->push.has_lse = operands[NG_ATTENTION_LSE].buffer != NULL;
    return emit(job, &dispatch, 1, job->params->heads);
}

static bool emit_decode(attention_job *job) {
    const ng_attention_params *params = job->params;
    const ng_operand *operands = job->lowering->node->operands;
    ng_operand result = operands[NG_ATTENTION_OUT], lse = operands[NG_ATTENTION_LSE];
    int64_t splits = decode_splits(job);
    if (splits > 1) {
        int64_t parts = params->batch * params->heads * splits;
        result = ng_vk_writing(ng_vk_scratch(job->lowering, NG_F32, parts * params->head_size));
        lse = ng_vk_writing(ng_vk_scratch(job->lowering, NG_F32, parts));
        job->push.splits = (uint32_t)splits;
        job->push.has_lse = true;
    }
    ng_vk_dispatch dispatch = start_dispatch(
        job, has_half(job) ? "attention_decode_half" : "attention_decode", decode_threads(job));
    dispatch.constants[RESULT_TYPE] = result.dtype;
    dispatch.bindings[0] = job->turns;
    dispatch.bindings[1] = job->qkv;
    dispatch.bindings[2] = ng_vk_writing(job->keys);
    dispatch.bindings[3] = ng_vk_writing(job->values);
    dispatch.bindings[4] = ng_vk_reading(operands[NG_ATTENTION_POSITIONS]);
    dispatch.bindings[5] = result;
    dispatch.bindings[6] = lse;
    return emit(job, &dispatch, splits, params->heads) &&
           (splits == 1 || emit_merge(job, result, lse));
}

bool ng_vk_lower_attention(ng_vk_lowering *lowering) {
    const ng_operand *operands = lowering->node->operands;
    ng_operand positions = operands[NG_ATTENTION_POSITIONS], lse = operands[NG_ATTENTION_LSE];
    attention_job job =
        start_job(lowering, operands[NG_ATTENTION_QKV], operands[NG_ATTENTION_TURNS]);
    job.push.has_positions = positions.buffer != NULL;
    job.push.has_lse = lse.buffer != NULL;
    if (operands[NG_ATTENTION_KEYS].buffer)
        use_cache(&job, operands[NG_ATTENTION_KEYS], operands[NG_ATTENTION_VALUES]);
    if (job.cached && job.params->length == 1) return emit_decode(&job);

    job.tiles_prepare = tiles_can_prepare(&job);
    if (!job.tiles_prepare && (job.encoded || job.cached)) {
        if (job.encoded) use_scratch(&job);
        if (!emit_prepare(&job, (ng_operand[4]){positions, operands[NG_ATTENTION_VALUES]}))
            return false;
    }
    return emit_tiles(&job, (ng_operand[4]){positions, operands[NG_ATTENTION_OUT], lse});
}

bool ng_vk_lower_attention_grad(ng_vk_lowering *lowering) {
    const ng_operand *operands = lowering->node->operands;
    const ng_attention_params *params = &lowering->node->attention;
    attention_job job =
        start_job(lowering, operands[NG_ATTENTION_GRAD_QKV], operands[NG_ATTENTION_GRAD_TURNS]);
    ng_operand out = operands[NG_ATTENTION_GRAD_OUT], dout = operands[NG_ATTENTION_GRAD_DOUT];
    ng_operand lse = operands[NG_ATTENTION_GRAD_LSE], dqkv = operands[NG_ATTENTION_GRAD_DQKV];
    job.tiles_prepare = tiles_can_prepare(&job);
    if (job.tiles_prepare) return emit_tiles(&job, (ng_operand[4]){dout, lse, dqkv, out});

    if (job.encoded) use_scratch(&job);
    ng_operand offsets =
        ng_vk_scratch(lowering, NG_F32, 2 * params->batch * params->heads * params->length);
    return emit_prepare(&job, (ng_operand[4]){out, dout, lse, ng_vk_writing(offsets)}) &&
           emit_tiles(&job, (ng_operand[4]){dout, ng_vk_reading(offsets), dqkv});
}

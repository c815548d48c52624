/* NG_OP_CONV: a dispatch for each layer, with the results between them in scratch. */
#include <string.h>

#include "conv_weights.h"

/* The specialisation constants of the shaders spirv/conv*. */
enum {
    THREADS,
    FOLDED,
    X_SHIFT,
    HAS_SKIP,
    POOL,
    ROWS,
    BLOCKS,
    ACROSS,
    DOWN,
    DEEP,
    SHARED_QUADS,
    BLOCK_QUADS,
    FOLDED_BLOCK_QUADS,
    WIDTH,
    BLOCK,
    CHUNK,
    TYPE,
    UNROLLED,
};

enum { RESULT = NG_VK_CONV_SOURCES }; /* the last of their images */

/* Their push constants. */
typedef struct {
    uint32_t size[2], chunks[2], weights_at[2], pixel_pitch[3], chunk_pitch[3];
    uint32_t bias_at, blocks, result_pieces;
} arguments;

typedef struct {
    int rows, blocks;       /* of a team */
    int across, down, deep; /* teams of a workgroup */
} tile;

/* The fastest on a large image comes first. Those of one block are for narrow results. */
static const tile PLAIN_TILES[] = {
    {4, 2, 4, 2, 4},
    {4, 2, 2, 2, 4},
    {4, 1, 4, 4, 1},
};
static const tile MATRIX_TILES[] = {
    {8, 2, 2, 2, 1}, {4, 2, 2, 2, 1}, {2, 2, 2, 2, 1},
    {8, 1, 2, 2, 1}, {4, 1, 2, 2, 1}, {2, 1, 2, 2, 1},
};

typedef struct {
    const ng_vk_caps *caps;
    const ng_conv_params *params;
    int layer;
    ng_vk_conv_layout layout;
} layer_job;

/* ---- Choosing ---- */

static int team_width(const layer_job *job) {
    return job->layout.matrix ? (int)job->layout.matrix->m : 8;
}

static uint32_t threads_of(const layer_job *job, const tile *t) {
    uint32_t team = job->layout.matrix ? job->caps->subgroup_size : (uint32_t)team_width(job);
    return team * (uint32_t)(t->across * t->down * t->deep);
}

/* The weights and pixels of one chunk. */
static int step_quads(const layer_job *job, const tile *t, int source) {
    const ng_vk_conv_layout *layout = &job->layout;
    int shrink = layout->folded && source == NG_VK_CONV_X ? 2 : 1;
    int columns = t->across * team_width(job) / shrink + 2, lines = t->down * t->rows / shrink + 2;
    int pieces = layout->matrix ? layout->chunk / 8 : 1;
    return t->deep * t->blocks * layout->sources[source].block_quads +
           columns * (lines * pieces + 1);
}

/* What the matrix kernel needs to write its result. */
static int strip_quads(const layer_job *job, const tile *t) {
    if (!job->layout.matrix) return 0;
    return t->across * t->down * t->deep * team_width(job) * (job->layout.block / 4 + 2);
}

static uint32_t shared_quads(const layer_job *job, const tile *t) {
    int step = NG_MAX(step_quads(job, t, NG_VK_CONV_X), step_quads(job, t, NG_VK_CONV_SKIP));
    return (uint32_t)NG_MAX(step, strip_quads(job, t));
}

static bool fits(const layer_job *job, const tile *t) {
    /* Devices with smaller matrices have fewer registers, or compile each product slowly. */
    const ng_vk_matrix_shape *matrix = job->layout.matrix;
    if (matrix && 32 * (uint32_t)t->rows > matrix->m * matrix->n) return false;
    return job->layout.narrow == (t->blocks == 1) &&
           threads_of(job, t) <= job->caps->max_invocations &&
           16 * shared_quads(job, t) <= job->caps->shared_bytes;
}

static void count_groups(const layer_job *job, const tile *t, uint32_t groups[3]) {
    groups[0] = (uint32_t)(job->layout.blocks / (t->blocks * t->deep));
    groups[1] = (uint32_t)ng_ceil_div(job->params->width, (int64_t)t->across * team_width(job));
    groups[2] = (uint32_t)ng_ceil_div(job->params->height, (int64_t)t->down * t->rows);
}

/* The first tile that occupies half of the device, or else the last that fits. */
static const tile *choose(const layer_job *job) {
    const tile *tiles = job->layout.matrix ? MATRIX_TILES : PLAIN_TILES, *best = NULL;
    int count = job->layout.matrix ? NG_COUNT(MATRIX_TILES) : NG_COUNT(PLAIN_TILES);
    for (const tile *t = tiles; t < tiles + count; t++) {
        if (!fits(job, t)) continue;
        uint32_t groups[3];
        count_groups(job, t, groups);
        best = t;
        if ((int64_t)groups[0] * groups[1] * groups[2] * 2 >= job->caps->compute_units) break;
    }
    return best;
}

/* ---- Dispatching ---- */

static int stored_outputs(const ng_vk_conv_layout *layout) {
    return layout->narrow ? 4 : ng_conv_padded(layout->outputs);
}

/* A piece is what an invocation loads or stores at once. */
static int pieces_in(const ng_vk_conv_layout *layout, int channels) {
    return (int)ng_ceil_div(channels, layout->matrix ? 8 : 4);
}

/* Between layers, each chunk of channels is an image of its own, so that a step reads whole cache
 * lines. */
static void set_pitches(arguments *args, const layer_job *job, int image, int channels,
                        bool between_layers) {
    uint32_t chunk = pieces_in(&job->layout, job->layout.chunk);
    args->pixel_pitch[image] = between_layers ? chunk : (uint32_t)pieces_in(&job->layout, channels);
    args->chunk_pitch[image] = between_layers ? chunk * args->size[0] * args->size[1] : chunk;
}

static arguments arguments_of(const layer_job *job) {
    const ng_vk_conv_layout *layout = &job->layout;
    arguments args = {.size = {job->params->width, job->params->height},
                      .bias_at = layout->bias_at,
                      .blocks = layout->blocks,
                      .result_pieces = pieces_in(layout, stored_outputs(layout))};
    for (int i = 0; i < NG_VK_CONV_SOURCES; i++) {
        args.chunks[i] = layout->sources[i].chunks;
        args.weights_at[i] = layout->sources[i].at;
        set_pitches(&args, job, i, ng_conv_padded(layout->sources[i].channels), job->layer > 0);
    }
    set_pitches(&args, job, RESULT, stored_outputs(layout), job->layer < job->params->layers - 1);
    return args;
}

static ng_vk_dispatch dispatch_of(const layer_job *job, const tile *t) {
    const ng_vk_conv_layout *layout = &job->layout;
    ng_dtype type = job->params->dtype;
    ng_vk_dispatch dispatch = {
        .shader = layout->matrix   ? "conv_matrix"
                  : type == NG_F16 ? "conv_half"
                                   : "conv",
        .constants =
            {
                [THREADS] = threads_of(job, t),
                [FOLDED] = layout->folded,
                [X_SHIFT] = layout->upsample && !layout->folded,
                [HAS_SKIP] = layout->sources[NG_VK_CONV_SKIP].channels > 0,
                [POOL] = layout->pool,
                [ROWS] = t->rows,
                [BLOCKS] = t->blocks,
                [ACROSS] = t->across,
                [DOWN] = t->down,
                [DEEP] = t->deep,
                [SHARED_QUADS] = shared_quads(job, t),
                [BLOCK_QUADS] = layout->sources[NG_VK_CONV_SKIP].block_quads,
                [FOLDED_BLOCK_QUADS] = layout->sources[NG_VK_CONV_X].block_quads,
                [WIDTH] = team_width(job),
                [BLOCK] = layout->block,
                [CHUNK] = layout->chunk,
                [TYPE] = type,
                /* Worth its compile time only for many products. */
                [UNROLLED] = layout->matrix && t->rows > 2,
            },
        .full_subgroups = layout->matrix != NULL,
    };
    arguments args = arguments_of(job);
    memcpy(dispatch.push, &args, sizeof args);
    count_groups(job, t, dispatch.groups);
    return dispatch;
}

bool ng_vk_lower_conv(ng_vk_lowering *lowering) {
    const ng_conv_params *p = &lowering->node->conv;
    const ng_operand *operands = lowering->node->operands;
    ng_operand x = operands[NG_CONV_X];
    for (int layer = 0; layer < p->layers; layer++) {
        layer_job job = {lowering->caps, p, layer, ng_vk_conv_layout_of(lowering->caps, p, layer)};
        const tile *t = choose(&job);
        if (!t) return ng_fail(NG_DEVICE_ERROR, "no convolution kernel fits this device's limits");
        int64_t count = p->height * p->width * stored_outputs(&job.layout);
        ng_vk_dispatch dispatch = dispatch_of(&job, t);
        dispatch.bindings[NG_CONV_X] = ng_vk_reading(x);
        if (layer == 0) dispatch.bindings[NG_CONV_SKIP] = operands[NG_CONV_SKIP];
        dispatch.bindings[NG_CONV_WEIGHTS] = operands[NG_CONV_WEIGHTS];
        x = layer < p->layers - 1 ? ng_vk_scratch(lowering, p->dtype, count)
                                  : operands[NG_CONV_OUT];
        dispatch.bindings[NG_CONV_OUT] = x;
        if (!ng_vk_emit(lowering, &dispatch)) return false;
    }
    return true;
}

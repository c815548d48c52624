/* NG_OP_NORM and its gradient. A task owns whole rows. */
#include "kernels.h"
#include "rows.h"

#define MAX_PARTS 64
#define MIN_PART_ROWS 16

/* The normalised row is (x - mean) scale. */
typedef struct {
    float mean, scale;
} moments;

INLINE moments measure(const ng_norm_params *p, const float *x) {
    const int64_t width = p->width;
    float mean = p->center ? row_sum(x, width) / (float)width : 0;
    vec squares[CHAINS] = {0};
    FOR_CHAINS(width, {
        vec centred = vec_fill_past(vec_load_some(x + i, left) - mean, left, 0);
        squares[chain] += centred * centred;
    });
    return (moments){mean, 1 / sqrtf(chains_sum(squares) / (float)width + p->epsilon)};
}

void TIERED(norm_row)(const ng_norm_params *params, const float *x, const float *gain,
                      const float *shift, float *out) {
    const int64_t width = params->width;
    moments m = measure(params, x);
    for (int64_t i = 0; i < width; i += LANES) {
        int64_t left = width - i;
        vec y = (vec_load_some(x + i, left) - m.mean) * m.scale;
        if (gain) y *= vec_load_some(gain + i, left);
        if (shift) y += vec_load_some(shift + i, left);
        vec_store_some(out + i, y, left);
    }
}

static void norm_rows(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const float *x = operand(node, NG_NORM_X);
    float *out = operand(node, NG_NORM_OUT);
    for (int64_t at = begin * node->norm.width; at < end * node->norm.width; at += node->norm.width)
        TIERED(norm_row)(&node->norm, x + at, operand(node, NG_NORM_GAIN),
                         operand(node, NG_NORM_SHIFT), out + at);
}

void TIERED(norm)(const ng_node *node, ng_worker *caller) {
    ng_parallel(caller, norm_rows, node, node->norm.rows, ng_grain(node->norm.width));
}

/* With y the normalised row and g = dy gain: dx = scale (g - mean(g) - y mean(g y)), where mean(g)
 * is left out without `center`. Adds the row's terms to sums?, which is dgain, then dshift. */
static void grad_row(const ng_node *node, int64_t row, float *sums) {
    const int64_t width = node->norm.width;
    const float *x = advance(operand(node, NG_NORM_GRAD_X), row * width);
    const float *dy = advance(operand(node, NG_NORM_GRAD_DY), row * width);
    const float *residual = advance(operand(node, NG_NORM_GRAD_RESIDUAL), row * width);
    const float *gain = operand(node, NG_NORM_GRAD_GAIN);
    float *dx = advance(operand(node, NG_NORM_GRAD_DX), row * width);

    moments m = measure(&node->norm, x);
    vec g_sums[CHAINS] = {0}, gx_sums[CHAINS] = {0};
    FOR_CHAINS(width, {
        vec g = vec_load_some(dy + i, left);
        if (gain) g *= vec_load_some(gain + i, left);
        g_sums[chain] += g;
        gx_sums[chain] += g * (vec_load_some(x + i, left) - m.mean);
    });
    float g_mean = node->norm.center ? chains_sum(g_sums) / (float)width : 0;
    float gy_mean = chains_sum(gx_sums) * m.scale / (float)width;
    for (int64_t i = 0; i < width; i += LANES) {
        int64_t left = width - i;
        vec y = (vec_load_some(x + i, left) - m.mean) * m.scale, g = vec_load_some(dy + i, left);
        if (sums) {
            vec_store_some(sums + i, vec_load_some(sums + i, left) + g * y, left);
            vec_store_some(sums + width + i, vec_load_some(sums + width + i, left) + g, left);
        }
        if (gain) g *= vec_load_some(gain + i, left);
        vec result = (g - g_mean - y * gy_mean) * m.scale;
        if (residual) result += vec_load_some(residual + i, left);
        vec_store_some(dx + i, result, left);
    }
}

/* Rows are summed in parts that the shape alone decides, and the parts in order. */
static int64_t part_count(const ng_norm_params *p) {
    return NG_MIN(ng_ceil_div(p->rows, MIN_PART_ROWS), MAX_PARTS);
}

static bool has_sums(const ng_node *node) {
    return node->operands[NG_NORM_GRAD_DGAIN].buffer || node->operands[NG_NORM_GRAD_DSHIFT].buffer;
}

size_t TIERED(norm_grad_scratch)(const ng_node *node) {
    if (!has_sums(node)) return 0;
    return (size_t)(part_count(&node->norm) * 2 * node->norm.width) * sizeof(float);
}

static void grad_parts(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_norm_params *p = &node->norm;
    int64_t parts = part_count(p);
    for (int64_t part = begin; part < end; part++) {
        float *sums = has_sums(node) ? scratch_of(node) + part * 2 * p->width : NULL;
        if (sums) memset(sums, 0, 2 * p->width * sizeof(float));
        for (int64_t row = p->rows * part / parts; row < p->rows * (part + 1) / parts; row++)
            grad_row(node, row, sums);
    }
}

void TIERED(norm_grad)(const ng_node *node, ng_worker *caller) {
    const ng_norm_params *p = &node->norm;
    int64_t parts = part_count(p);
    ng_parallel(caller, grad_parts, node, parts, ng_grain(p->rows / parts * p->width));
    if (!has_sums(node)) return;
    float *sums = scratch_of(node);
    for (int64_t part = 1; part < parts; part++)
        row_add(sums, sums + part * 2 * p->width, 2 * p->width);
    float *dgain = operand(node, NG_NORM_GRAD_DGAIN), *dshift = operand(node, NG_NORM_GRAD_DSHIFT);
    if (dgain) memcpy(dgain, sums, p->width * sizeof(float));
    if (dshift) memcpy(dshift, sums + p->width, p->width * sizeof(float));
}

/* NG_OP_SQUARES, NG_OP_CLIP and NG_OP_ADAMW. A task owns a run of elements. */
#include "kernels.h"
#include "rows.h"

#define SUM_RUN 4096 /* elements summed in single precision */

static int64_t part_size(const ng_squares_params *p) {
    return ng_round_up(ng_ceil_div(p->count, p->parts), LANES);
}

static void square_parts(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const float *x = operand(node, NG_SQUARES_X);
    float *partials = operand(node, NG_SQUARES_PARTIALS);
    int64_t size = part_size(&node->squares);
    for (int64_t part = begin; part < end; part++) {
        int64_t stop = NG_MIN((part + 1) * size, node->squares.count);
        double sum = 0;
        for (int64_t at = part * size; at < stop; at += SUM_RUN)
            sum += row_dot(x + at, x + at, NG_MIN(stop - at, SUM_RUN));
        partials[part] = (float)sum;
    }
}

void TIERED(squares)(const ng_node *node, ng_worker *caller) {
    ng_parallel(caller, square_parts, node, node->squares.parts,
                ng_grain(part_size(&node->squares)));
}

static void adjust_loss_scale(ng_optimizer_state *state) {
    if (state->skip) {
        state->loss_scale = fmaxf(state->loss_scale / 2, 1);
        state->good_steps = 0;
    } else if (++state->good_steps >= NG_SCALE_GROWTH_STEPS) {
        state->loss_scale = fminf(state->loss_scale * 2, NG_MAX_LOSS_SCALE);
        state->good_steps = 0;
    }
}

void TIERED(clip)(const ng_node *node, ng_worker *caller) {
    (void)caller;
    const ng_optimizer_settings *settings = operand(node, NG_CLIP_SETTINGS);
    ng_optimizer_state *state = operand(node, NG_CLIP_STATE);
    float sum = row_sum(operand(node, NG_CLIP_PARTIALS), node->clip.parts);
    float limit = settings->clip_norm;
    state->grad_norm = sqrtf(sum) / state->loss_scale;
    state->skip = !isfinite(sum);
    state->grad_factor =
        (limit > 0 ? limit / fmaxf(limit, state->grad_norm) : 1) / state->loss_scale;
    if (!state->skip) {
        state->step++;
        state->correction[0] += (1 - settings->beta1) * (1 - state->correction[0]);
        state->correction[1] += (1 - settings->beta2) * (1 - state->correction[1]);
    }
    if (node->clip.dynamic_scale) adjust_loss_scale(state);
}

static void update_elements(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_optimizer_settings s = *(ng_optimizer_settings *)operand(node, NG_ADAMW_SETTINGS);
    const ng_optimizer_state state = *(ng_optimizer_state *)operand(node, NG_ADAMW_STATE);
    const float *grad = operand(node, NG_ADAMW_GRAD);
    float *weights = operand(node, NG_ADAMW_W);
    float *means = operand(node, NG_ADAMW_M), *variances = operand(node, NG_ADAMW_V);
    const float rate = s.learning_rate / state.correction[0], unbias = 1 / state.correction[1];
    const float decay = node->adamw.decay ? s.learning_rate * s.weight_decay : 0;
    for (int64_t i = begin; i < end; i += LANES) {
        int64_t left = end - i;
        vec g = vec_load_some(grad + i, left) * state.grad_factor;
        vec m = s.beta1 * vec_load_some(means + i, left) + (1 - s.beta1) * g;
        vec v = s.beta2 * vec_load_some(variances + i, left) + (1 - s.beta2) * g * g;
        vec w = vec_load_some(weights + i, left);
        w -= rate * m / (vec_sqrt(v * unbias) + s.epsilon) + decay * w;
        vec_store_some(means + i, m, left);
        vec_store_some(variances + i, v, left);
        vec_store_some(weights + i, w, left);
    }
}

void TIERED(adamw)(const ng_node *node, ng_worker *caller) {
    const ng_optimizer_state *state = operand(node, NG_ADAMW_STATE);
    if (!state->skip) ng_parallel(caller, update_elements, node, node->adamw.count, ng_grain(4));
}

/* The nodes of an optimiser step. See also node.h. */
#ifndef NG_NODES_OPTIMIZER_H
#define NG_NODES_OPTIMIZER_H

#include "../base.h"

/* Fills partials (f32 [parts]) with numbers whose sum is the sum of x^2 (f32 [count]). */
enum { NG_SQUARES_X, NG_SQUARES_PARTIALS };
typedef struct {
    int64_t count, parts;
} ng_squares_params;

/* What the host sets before each optimiser step. */
typedef struct {
    float learning_rate, beta1, beta2, epsilon, weight_decay;
    float clip_norm; /* 0 for none */
} ng_optimizer_settings;

/* What the optimiser keeps on the device. */
typedef struct {
    int32_t step;        /* updates made */
    int32_t good_steps;  /* since the loss scale last changed */
    int32_t skip;        /* 1 if this step's gradients are not finite */
    float loss_scale;    /* gradients arrive multiplied by this */
    float grad_norm;     /* unscaled, before clipping */
    float grad_factor;   /* unscales and clips */
    float correction[2]; /* 1 - beta^step */
} ng_optimizer_state;

/* Updates state from settings and s = sum(partials[parts]):
 *   grad_norm = sqrt(s) / loss_scale;  skip = s is not finite
 *   grad_factor = (clip_norm / max(clip_norm, grad_norm), or 1 without clipping) / loss_scale
 *   unless skip: step += 1, and correction[i] += (1 - beta_i) (1 - correction[i])
 * Then, with `dynamic_scale`: a skip halves loss_scale (to 1 at least), and NG_SCALE_GROWTH_STEPS
 * good steps double it (to NG_MAX_LOSS_SCALE at most); either resets good_steps. */
enum { NG_CLIP_PARTIALS, NG_CLIP_SETTINGS, NG_CLIP_STATE };
typedef struct {
    int64_t parts;
    bool dynamic_scale;
} ng_clip_params;

/* Unless state.skip, in place, on f32 [count], with g = grad grad_factor:
 *   m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g^2
 *   w -= learning_rate (m / correction[0] / (sqrt(v / correction[1]) + epsilon) + decay? w),
 * the last term being weight_decay w with `decay`. */
enum { NG_ADAMW_GRAD, NG_ADAMW_SETTINGS, NG_ADAMW_STATE, NG_ADAMW_W, NG_ADAMW_M, NG_ADAMW_V };
typedef struct {
    int64_t count;
    bool decay;
} ng_adamw_params;

#endif

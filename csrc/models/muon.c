/* Muon moves a matrix along its Nesterov momentum u with all singular values set to about 1:
 *   w -= rate (0.2 sqrt(larger side) orthogonalised(u) + weight_decay w)
 * Matrices of one shape are stacked, so that they share each product. */
#include "muon.h"

#include <math.h>
#include <stdlib.h>

#include "../ops/layers.h"

#define MOMENTUM 0.95f
#define UPDATE_RMS 0.2f /* about AdamW's, so that one learning rate serves both */
#define ITERATIONS 5
/* Each iteration maps a singular value s to A s + B s^3 + C s^5, which is steep at 0. */
#define A 3.4445f
#define B (-4.7750f)
#define C 2.0315f
#define FIRST_NORM 256.0f /* keeps f16 entries normal while they shrink by A each iteration */
#define MOST_STACKED ((int64_t)1 << 24) /* elements */

#define FIELD(t, type, name, dtype)                                                                \
    NG_TENSOR(ng_reinterpret(                                                                      \
        ng_slice(ng_reshape(t, NG_SHAPE(-1)), 0, offsetof(type, name) / 4, 1, 1), dtype))
#define MAP(function, x, y, z) NG_TENSOR(ng_map((ng_formula){function, 0, x, y, z}))
#define NONE NG_NUMBER(0)

typedef struct {
    ng_value skip, grad_factor, rate, kept; /* on the device; kept = 1 - rate weight_decay */
    ng_dtype compute;
} step_values;

/* What a step does to one matrix, in the order of its memory: w = kept w + size direction. */
typedef struct {
    const ng_trained_tensor *of;
    ng_value momentum, direction, size;
} move;

static void unless_skipped(const step_values *s, ng_tensor *target, ng_value value) {
    ng_map_into(target, (ng_formula){NG_MAP_SELECT, 0, s->skip, NG_TENSOR(target), value});
}

static ng_tensor *product(ng_tensor *a, ng_tensor *b, float alpha, ng_tensor *residual) {
    if (ng_failed()) return NULL;
    ng_tensor *out = ng_empty(a->device, a->dtype, ng_with_last(a->shape, ng_dim(b, -1)));
    return ng_emit_product(
        (ng_product){.a = a, .b = b, .alpha = alpha, .residual = residual, .out = out});
}

/* Newton-Schulz iteration on a stack. The result is to be multiplied by *scale: carrying the factor
 * A outside lets each iteration be three products and nothing else. */
static ng_tensor *orthogonalise(ng_tensor *u, ng_dtype compute, float *scale) {
    ng_value squares = NG_TENSOR(ng_reduce(ng_mul(u, u), NG_REDUCE_SUM, 2 | 4));
    ng_value norms = MAP(NG_MAP_FMA, MAP(NG_MAP_SQRT, squares, NONE, NONE),
                         NG_NUMBER(1 / FIRST_NORM), NG_NUMBER(1e-7f / FIRST_NORM));
    ng_tensor *x = ng_map_into(ng_empty_like(u, compute),
                               NG_FORMULA(NG_MAP_DIV, .a = NG_TENSOR(u), .b = norms));
    *scale = 1 / FIRST_NORM;
    for (int i = 0; i < ITERATIONS && x; i++) {
        bool wide = ng_dim(x, 1) <= ng_dim(x, 2);
        ng_tensor *xt = ng_transpose(x);
        ng_tensor *gram = product(wide ? x : xt, wide ? xt : x, *scale * *scale, NULL);
        ng_tensor *polynomial = product(gram, gram, C / B, gram);
        x = product(wide ? polynomial : x, wide ? x : polynomial, B / A, x);
        *scale *= A;
    }
    return x;
}

static ng_tensor *layer_of(ng_tensor *stack, int64_t index, ng_shape shape) {
    return ng_reshape(ng_slice(stack, 0, index, 1, 1), shape);
}

static void find_moves(move *group, int64_t count, const step_values *s) {
    const ng_tensor *first = group[0].of->weight;
    ng_tensor *rows = ng_in_order_of(first, group[0].of->weight);
    if (!rows) return;
    ng_shape shape = rows->shape;
    ng_tensor *u = ng_empty(first->device, NG_F32, NG_SHAPE(count, shape.dims[0], shape.dims[1]));
    for (int64_t i = 0; i < count; i++) {
        ng_value m = NG_TENSOR(ng_in_order_of(first, group[i].of->m));
        ng_value g = MAP(NG_MAP_MUL, NG_TENSOR(ng_in_order_of(first, group[i].of->gradient)),
                         s->grad_factor, NONE);
        group[i].momentum = MAP(NG_MAP_FMA, m, NG_NUMBER(MOMENTUM), g);
        ng_map_into(layer_of(u, i, shape),
                    (ng_formula){NG_MAP_FMA, 0, group[i].momentum, NG_NUMBER(MOMENTUM), g});
    }
    float scale;
    ng_tensor *directions = orthogonalise(u, s->compute, &scale);
    scale *= -UPDATE_RMS * sqrtf((float)NG_MAX(shape.dims[0], shape.dims[1]));
    ng_value size = MAP(NG_MAP_MUL, s->rate, NG_NUMBER(scale), NONE);
    for (int64_t i = 0; i < count; i++) {
        group[i].direction = NG_TENSOR(layer_of(directions, i, shape));
        group[i].size = size;
    }
}

static void make_move(const move *to, const step_values *s) {
    const ng_trained_tensor *t = to->of;
    unless_skipped(s, ng_in_order_of(t->weight, t->m), to->momentum);
    ng_tensor *w = ng_in_order_of(t->weight, t->weight);
    ng_value kept = t->decay ? MAP(NG_MAP_MUL, NG_TENSOR(w), s->kept, NONE) : NG_TENSOR(w);
    unless_skipped(s, w, MAP(NG_MAP_FMA, to->direction, to->size, kept));
}

static bool alike(const ng_tensor *a, const ng_tensor *b) {
    return ng_same_shape(a->shape, b->shape) && ng_is_column_major(a) == ng_is_column_major(b);
}

void ng_muon_update(const ng_trained_tensor *tensors, size_t count, ng_tensor *settings,
                    ng_tensor *state, ng_dtype compute) {
    move *moves = ng_calloc(count, sizeof *moves);
    if (!moves) return;
    int64_t total = 0;
    for (size_t i = 0; i < count; i++)
        if (ng_uses_muon(&tensors[i])) moves[total++].of = &tensors[i];
    step_values s = {.skip = FIELD(state, ng_optimizer_state, skip, NG_I32),
                     .grad_factor = FIELD(state, ng_optimizer_state, grad_factor, NG_F32),
                     .rate = FIELD(settings, ng_optimizer_settings, learning_rate, NG_F32),
                     .compute = state->device->half_activations ? compute : NG_F32};
    ng_value decay = FIELD(settings, ng_optimizer_settings, weight_decay, NG_F32);
    s.kept = MAP(NG_MAP_SUB, NG_NUMBER(1), MAP(NG_MAP_MUL, s.rate, decay, NONE), NONE);
    for (int64_t begin = 0, end; begin < total && !ng_failed(); begin = end) {
        const ng_tensor *first = moves[begin].of->weight;
        end = begin + 1;
        for (int64_t i = end; i < total && (end + 1 - begin) * ng_size(first) <= MOST_STACKED;
             i++) {
            const ng_trained_tensor *candidate = moves[i].of;
            if (!alike(first, candidate->weight)) continue;
            moves[i].of = moves[end].of;
            moves[end++].of = candidate;
        }
        find_moves(moves + begin, end - begin, &s);
    }
    for (int64_t i = 0; i < total && !ng_failed(); i++) make_move(&moves[i], &s);
    free(moves);
}

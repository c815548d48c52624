/* AdamW and Muon, with global-norm clipping and loss scaling, all on the device. */
#ifndef NG_OPTIMIZER_H
#define NG_OPTIMIZER_H

#include "../ops/ops.h"

/* All f32. The moments have the weight's layout, which is row- or column-major. A matrix without
 * `v` is trained by Muon. Without `m` either, a gradient only counts towards the state. */
typedef struct {
    ng_tensor *weight, *gradient, *m, *v;
    bool decay;
} ng_trained_tensor;

static inline bool ng_uses_muon(const ng_trained_tensor *t) { return t->m && !t->v; }

/* One update in place; none if a gradient is not finite. `settings` and `state` are i32 tensors
 * that hold an ng_optimizer_settings and an ng_optimizer_state. `compute` is the type of the
 * model's products: Muon's have it too, and f16 makes the loss scale dynamic. */
bool ng_optimizer_step(const ng_trained_tensor *tensors, size_t count, ng_tensor *settings,
                       ng_tensor *state, ng_dtype compute);

/* t with its elements in the order in which `weight` stores its own. Accepts NULL. */
static inline ng_tensor *ng_in_order_of(const ng_tensor *weight, ng_tensor *t) {
    t = ng_detach(t);
    return ng_is_column_major(weight) ? ng_transpose(t) : t;
}

#endif

/* AdamW with global-norm clipping and loss scaling, all on the device. */
#ifndef NG_OPTIMIZER_H
#define NG_OPTIMIZER_H

#include "../ops/ops.h"

/* All f32. The moments have the weight's layout, which is row- or column-major. */
typedef struct {
    ng_tensor *weight, *gradient, *m, *v;
    bool decay;
} ng_trained_tensor;

/* One update in place; none if a gradient is not finite. `settings` and `state` are i32 tensors
 * that hold an ng_optimizer_settings and an ng_optimizer_state. */
bool ng_adamw_step(const ng_trained_tensor *tensors, size_t count, ng_tensor *settings,
                   ng_tensor *state, bool dynamic_scale);

#endif

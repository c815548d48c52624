/* Muon's part of ng_optimizer_step, once the state knows the gradients' norm.
 * It changes no tensor until all its products, which can take seconds, are done. */
#ifndef NG_MUON_H
#define NG_MUON_H

#include "optimizer.h"

void ng_muon_update(const ng_trained_tensor *tensors, size_t count, ng_tensor *settings,
                    ng_tensor *state, ng_dtype compute);

#endif

/* Drawing the next token on the device, so that decoding never waits for the host. */
#ifndef NG_SAMPLING_H
#define NG_SAMPLING_H

#include "../ops/ops.h"

/* The i32 tensors of NG_OP_SAMPLE, each with a row for every stream. All are changed in place. */
typedef struct {
    ng_tensor *samplers, *seen, *positions, *tokens, *history;
} ng_streams;

/* logits is [streams, vocab], and may be overwritten. */
bool ng_sample(ng_tensor *logits, ng_streams streams);

#endif

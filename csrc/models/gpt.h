/* The GPT: one definition for every architecture, for training, prompts and decoding. */
#ifndef NG_GPT_H
#define NG_GPT_H

#include "../ops/layers.h"

typedef struct {
    const char *name;
    ng_tensor *tensor;
} ng_named_tensor;

/* `tensors` holds the parameters under the names of nanogpt/config.py, and may add:
 *   NAME_scales                    for int8 weights
 *   rope_turns                     for rotary positions
 *   dropout_seed                   with a dropout rate
 *   positions, block_I_keys, block_I_values    a KV cache
 * Gains, biases and the position table are used if they are there. */
typedef struct {
    int layers, activation;
    int64_t heads, kv_heads, window;
    bool gated, center, qk_norm;
    float epsilon, dropout;
    ng_dtype compute; /* of matrix products */
    ng_dtype stream;  /* of the residual stream */
    const ng_named_tensor *tensors;
    size_t tensor_count;
} ng_gpt;

/* From ids [batch, length] to the stream [batch, length, width], before and after all blocks. */
ng_tensor *ng_gpt_embed(const ng_gpt *gpt, ng_tensor *ids);
ng_tensor *ng_gpt_blocks(const ng_gpt *gpt, ng_tensor *ids);
/* One block, which also shows its queries, keys and values, and the stream after attention. */
ng_tensor *ng_gpt_block(const ng_gpt *gpt, int index, ng_tensor *x, ng_tensor **qkv,
                        ng_tensor **middle);

/* From the stream to the final norm's output, the f32 logits or the mean loss. */
ng_tensor *ng_gpt_features(const ng_gpt *gpt, ng_tensor *x);
ng_tensor *ng_gpt_logits(const ng_gpt *gpt, ng_tensor *x);
ng_tensor *ng_gpt_loss(const ng_gpt *gpt, ng_tensor *x, ng_tensor *targets, float smoothing);

#endif

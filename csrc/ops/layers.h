/* The ops of a transformer's layers. They keep to the rules of ops.h. */
#ifndef NG_OPS_LAYERS_H
#define NG_OPS_LAYERS_H

#include "ops.h"

/* ---- Norms (norm.c) ---- */

typedef struct {
    ng_tensor *gain, *shift; /* or NULL */
    bool center;
    float epsilon;
} ng_norm_layer;

/* Over the last axis. */
ng_tensor *ng_norm(ng_tensor *x, ng_norm_layer norm, ng_dtype dtype);
bool ng_check_norm(const ng_tensor *x, ng_norm_layer norm);

/* ---- Products (matmul.c, low_rank.c, linear.c) ---- */

/* As NumPy's. */
ng_tensor *ng_matmul(ng_tensor *a, ng_tensor *b);

/* One NG_OP_MATMUL, with no gradient: out = epilogue(alpha scale a @ b). The matrices
 * are all [rows, columns] or all [batch, rows, columns], with any strides. `out` and `pre` are
 * dense, and may have columns to spare as padding. */
typedef struct {
    ng_tensor *a, *b, *b_scales, *bias, *scale, *residual, *pre, *out;
    int activation;
    bool slope;
    float alpha; /* 0 means 1 */
    float share; /* see NG_OP_MATMUL */
} ng_product;
ng_tensor *ng_emit_product(ng_product product);

/* weight + a @ b, laid out as the weight. A layer that uses the result passes its gradient straight
 * to a and b, and never makes one of the weight's size. */
ng_tensor *ng_low_rank_sum(ng_tensor *weight, ng_tensor *a, ng_tensor *b, ng_dtype dtype);

/* x @ weight + bias. A column-major weight [inputs, outputs] is fastest. An int8 one comes with
 * scales [outputs, ceil(inputs / NG_QUANT_GROUP)], and has no gradient. */
typedef struct {
    ng_tensor *weight, *scales, *bias;
} ng_layer;

typedef struct {
    const ng_norm_layer *norm; /* applied to x first */
    int activation;
    bool gated;          /* the layer's outputs are [gates, values]; gives act(gates) values */
    ng_tensor *residual; /* added last; the result then has its type */
    ng_dtype compute;    /* of the product's inputs, and of the result... */
    bool exact_result;   /* ...unless this asks for f32 */
} ng_linear_options;

ng_tensor *ng_linear(ng_tensor *x, ng_layer layer, ng_linear_options options);
/* Two layers, with the norm and activation on the first and the residual on the second. */
ng_tensor *ng_mlp(ng_tensor *x, ng_layer hidden, ng_layer out, ng_linear_options options);

/* ---- Attention (attention.c) ---- */

typedef struct {
    int64_t heads, kv_heads;
    ng_tensor *turns; /* or NULL */
    bool qk_norm;
    float epsilon;
    /* A cache, or NULLs. There is no gradient with one. */
    ng_tensor *positions, *keys, *values;
    int64_t window;
} ng_attention_options;

/* From [batch, length, (heads + 2 kv_heads) head_size] to [batch, length, heads head_size]. See
 * NG_OP_ATTENTION. */
ng_tensor *ng_attention(ng_tensor *qkv, ng_attention_options options);

/* ---- Embeddings (embed.c) ---- */

typedef struct {
    ng_tensor *table, *scales;     /* [vocab, width]; scales as in ng_layer */
    ng_tensor *places, *positions; /* or NULL; see NG_OP_EMBED */
} ng_embedding;

/* Ids out of range are clamped: callers check them where they enter. NULL ids give every row. */
ng_tensor *ng_embed(ng_embedding embedding, ng_tensor *ids, ng_dtype dtype);

/* ---- Losses (loss.c) ---- */

/* The mean cross-entropy over the targets that are not negative; 0 if there is none. */
ng_tensor *ng_cross_entropy(ng_tensor *logits, ng_tensor *targets, float smoothing);
/* The same for the logits x @ layer.weight, in less time and memory. Any norm is applied to x
 * first. */
ng_tensor *ng_linear_cross_entropy(ng_tensor *x, const ng_norm_layer *norm, ng_layer layer,
                                   ng_tensor *targets, float smoothing, ng_dtype compute);

/* ---- Dropout (dropout.c) ---- */

/* residual (or NULL) + x with a share `rate` zeroed. seed is i32 [2]. */
ng_tensor *ng_dropout(ng_tensor *x, float rate, ng_tensor *seed, uint32_t stream,
                      ng_tensor *residual);

#endif

/* The nodes of a transformer, from its products to its loss and sampling. See also node.h. */
#ifndef NG_NODES_LAYERS_H
#define NG_NODES_LAYERS_H

#include "../base.h"

/* For each of `batch` products: u = alpha scale?[0] (A B) + bias?[n], with A [m, k] and B [k, n].
 *   without `slope`:  pre? = u;  out = act(u) + residual?
 *   with `slope`:     out = u act'(pre) + residual?, where for NG_ACT_RELU2 `pre` holds act's
 *                     result h rather than its argument, so act' = 2 sqrt(h).
 * A (act) is stored [m, k], or [k, m] with `transpose_a`, in rows `lda` apart; B (float) likewise.
 * out, pre and residual (act) are [m, n] in rows `ldc` apart. Padding between rows may hold
 * anything, NaN too; the padding of out and pre may be overwritten. Batches are `batch_a`,
 * `batch_b` (either may be 0) and m ldc elements apart. bias and scale are f32. `residual` may be
 * `out`. On a device with `int8_products`, a lone, dense, transposed B may be i8 with b_scales?, as
 * NG_OP_MATVEC's W.
 *
 * Weights are stored [n, k], so a layer's forward pass has `transpose_b`, its input gradient has
 * neither, and its weight gradient has `transpose_a`, a long k and an f32 result.
 *
 * `share` is a hint, or 0: this product is so much of the work of a run of them, which are meant to
 * start together with the first. */
enum {
    NG_MATMUL_A,
    NG_MATMUL_B,
    NG_MATMUL_BIAS,
    NG_MATMUL_SCALE,
    NG_MATMUL_RESIDUAL,
    NG_MATMUL_PRE,
    NG_MATMUL_OUT,
    NG_MATMUL_B_SCALES
};
typedef struct {
    int64_t batch, m, n, k, lda, ldb, ldc, batch_a, batch_b;
    bool transpose_a, transpose_b, slope;
    int activation;
    float alpha, share;
} ng_matmul_params;

/* A layer on at most NG_FEW_ROWS rows, for decoding. All but W is f32.
 *   h = x[m, k], or with `normalize` NG_OP_NORM of it (gain?, shift?, center, epsilon)
 *   u = h W^T + bias?;  out[m, n] = act(u) + residual?
 * With `gated`, W and bias have 2n rows and out = act(u[:, :n]) u[:, n:] + residual?.
 * W [n, k] is float, or i8 (k a multiple of 16) times scales[n, ceil(k / NG_QUANT_GROUP)]. */
enum {
    NG_MATVEC_X,
    NG_MATVEC_W,
    NG_MATVEC_SCALES,
    NG_MATVEC_GAIN,
    NG_MATVEC_SHIFT,
    NG_MATVEC_BIAS,
    NG_MATVEC_RESIDUAL,
    NG_MATVEC_OUT
};
typedef struct {
    int64_t m, n, k;
    int activation;
    bool gated, normalize, center;
    float epsilon;
} ng_matvec_params;

/* For each row of x[rows, width] (act): c = x - mean(x) with `center`, else x;
 * out (act) = c / sqrt(mean(c^2) + epsilon) gain? + shift?. gain and shift are f32 [width]. */
enum { NG_NORM_X, NG_NORM_GAIN, NG_NORM_SHIFT, NG_NORM_OUT };
/* dx (act) = residual? (act) + the gradient of that for dy (act); dgain? and dshift? are f32. */
enum {
    NG_NORM_GRAD_X,
    NG_NORM_GRAD_GAIN,
    NG_NORM_GRAD_DY,
    NG_NORM_GRAD_RESIDUAL,
    NG_NORM_GRAD_DX,
    NG_NORM_GRAD_DGAIN,
    NG_NORM_GRAD_DSHIFT
};
typedef struct {
    int64_t rows, width;
    bool center;
    float epsilon;
} ng_norm_params;

/* Causal attention. qkv (act) is [batch, length, heads + 2 kv_heads, head_size]: the queries, the
 * keys, then the values. Query head h uses key and value head h / (heads / kv_heads). head_size is
 * any number up to NG_MAX_HEAD, and even with `turns`.
 *
 * Token t of sequence b has position p = positions?[b] + t (i32). With turns? (i32 [head_size / 2],
 * read as unsigned), each pair (x[2j], x[2j + 1]) of q and k is rotated by the angle
 * 2 pi ((p turns[j]) mod 2^32) / 2^32. Then, with `qk_norm`, q and k are divided by
 * sqrt(mean(x^2) + epsilon). out (qkv's type) [batch, length, heads, head_size] is
 * softmax(q k^T / sqrt(head_size)) v over the keys at positions p - window + 1 to p, and
 * lse? (f32 [batch, heads, length]) is the natural log of that softmax's denominator.
 *
 * keys? and values? (act, maybe not qkv's type; [batch, kv_heads, capacity, head_size]) are a ring
 * cache and come with `positions`: the op stores each new rotated and normed key, and each value,
 * in slot p mod capacity, and finds earlier ones there. No slot that it needs is one that it
 * overwrites. Slots outside the window hold finite numbers. Without a cache, window >= length. */
enum {
    NG_ATTENTION_QKV,
    NG_ATTENTION_TURNS,
    NG_ATTENTION_POSITIONS,
    NG_ATTENTION_KEYS,
    NG_ATTENTION_VALUES,
    NG_ATTENTION_OUT,
    NG_ATTENTION_LSE
};
/* dqkv = the gradient of that, without a cache, for dout. Both have qkv's type. */
enum {
    NG_ATTENTION_GRAD_QKV,
    NG_ATTENTION_GRAD_TURNS,
    NG_ATTENTION_GRAD_OUT,
    NG_ATTENTION_GRAD_LSE,
    NG_ATTENTION_GRAD_DOUT,
    NG_ATTENTION_GRAD_DQKV
};
typedef struct {
    int64_t batch, length, heads, kv_heads, head_size, window, capacity;
    bool qk_norm;
    float epsilon;
} ng_attention_params;

/* out[b, t] (act) = table[ids?[b, t]] + places?[positions?[b] + t], in rows of `width`. Without
 * ids, row b length + t is read. table [vocab, width] is float, or i8 with `scales` as in
 * NG_OP_MATVEC; places [place_count, width] is f32. Both indices are clamped to their table. */
enum {
    NG_EMBED_TABLE,
    NG_EMBED_SCALES,
    NG_EMBED_IDS,
    NG_EMBED_PLACES,
    NG_EMBED_POSITIONS,
    NG_EMBED_OUT
};
/* dtable[v] (f32) = residual?[v] (f32) + the sum of the rows of dy (act) whose id is v. */
enum { NG_EMBED_GRAD_IDS, NG_EMBED_GRAD_DY, NG_EMBED_GRAD_RESIDUAL, NG_EMBED_GRAD_DTABLE };
typedef struct {
    int64_t batch, length, width, vocab, place_count;
} ng_embed_params;

/* For each row of logits (act; `vocab` columns, rows `ld` apart), with p its softmax, t its target
 * (i32) and e = smoothing:
 *   losses (f32)            = -(1 - e) log p[t] - e mean(log p)
 *   grad? (logits' layout)  = grad_scale (p - (1 - e) onehot(t) - e / vocab)
 * Both are 0 where t is outside [0, vocab). `grad` may be `logits`; padding is as in matmul. */
enum { NG_XENT_LOGITS, NG_XENT_TARGETS, NG_XENT_LOSSES, NG_XENT_GRAD };
typedef struct {
    int64_t rows, vocab, ld;
    float smoothing, grad_scale;
} ng_xent_params;

/* out[i] (act) = residual?[i] (act) + (uniform_i >= rate ? x[i] (act) / (1 - rate) : 0), with the
 * random numbers of codes.h for seed (i32 [2]) and `stream`. */
enum { NG_DROPOUT_X, NG_DROPOUT_SEED, NG_DROPOUT_RESIDUAL, NG_DROPOUT_OUT };
typedef struct {
    int64_t count;
    uint32_t stream;
    float rate;
} ng_dropout_params;

/* One stream's way of sampling. */
typedef struct {
    float temperature;        /* 0 is greedy */
    int32_t top_k;            /* 0 for none */
    float top_p;              /* 1 for none */
    float min_p;              /* 0 for none */
    float repetition_penalty; /* 1 for none */
    uint32_t seed[2];
    uint32_t drawn; /* tokens drawn so far; the op counts it up */
} ng_sampler;

/* Draws a token for each row b of logits (f32 [batch, vocab]) with samplers[b], in this order:
 *  1. Where bit v mod 32 of seen[b, v / 32] (i32 [batch, ceil(vocab / 32)]) is set, a positive
 *     logit is divided by the repetition penalty, and a negative one multiplied.
 *  2. At temperature 0 the largest wins (the lowest id on a tie). Else p = softmax(logit / T).
 *  3. top_k keeps the k likeliest. top_p keeps the likeliest of those up to and including the one
 *     that brings their share to top_p. min_p keeps p >= min_p max(p). Ties with a kept token stay.
 *  4. The token is the first, in id order, at which the running share of the kept tokens passes
 *     uniform_drawn of stream 0.
 * Then tokens[b] and history[b, drawn mod history_size] (i32) become the token, its `seen` bit is
 * set, and drawn and positions[b] (i32) go up by one. If a logit is NaN or +inf, history gets -1
 * and tokens 0. `logits` may be overwritten. */
enum {
    NG_SAMPLE_LOGITS,
    NG_SAMPLE_SAMPLERS,
    NG_SAMPLE_SEEN,
    NG_SAMPLE_POSITIONS,
    NG_SAMPLE_TOKENS,
    NG_SAMPLE_HISTORY
};
typedef struct {
    int64_t batch, vocab, history_size;
} ng_sample_params;

#endif

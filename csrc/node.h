/* The op set, as back ends see it: each op's operands, parameters and formula.
 *
 * What holds for every op:
 *  - Shapes and types are checked before a node is made, and no size is zero. No operand has 2^31
 *    elements or more.
 *  - Operands are dense and row-major unless the op has strides, and start on a multiple of the
 *    device's `alignment`. An operand marked "?" may be absent (its buffer is NULL).
 *  - Arithmetic is fp32; stores round to nearest even and do not clamp. Only the inputs of matrix
 *    products (in attention too) may be held in a 16-bit type on the way.
 *  - "float" is f32, f16 or bf16. "act" is the same on a device with `half_activations`, and f32
 *    on others.
 *  - Outputs do not overlap inputs, unless the op says so.
 *  - The same inputs give the same bits on the same device. */
#ifndef NG_NODE_H
#define NG_NODE_H

#include "base.h"
#include "codes.h"
#include "window.h"

typedef int ng_dtype; /* NG_F32, ... */
static inline size_t ng_dtype_size(ng_dtype dtype) { return NG_BYTES(dtype); }

/* A back end's allocation. On a device with `host_memory` it is the address itself. */
typedef struct ng_buffer ng_buffer;

typedef struct {
    ng_buffer *buffer;
    size_t offset, bytes; /* the range of the buffer that the op may touch */
    ng_dtype dtype;
    bool written;
    bool last_use; /* in a plan: no other operand or later node needs what the range holds */
} ng_operand;

/* One step of an NG_OP_MAP. It has arguments of `type` (f32, i32, i64 or c64) in the registers a, b
 * and c. A cast goes between the first three, or rounds an f32 to f16 or bf16; from a float it
 * truncates and saturates, and NaN gives 0. */
typedef struct {
    unsigned function : 8, type : 4, a : 6, b : 6, c : 6;
} ng_map_step;

/* out = register `result` after the steps, element by element. The first NG_MAP_INPUTS registers
 * hold the inputs, and each step fills the next. A register has its operand's ng_register_type; u8
 * and bool store its low byte. With no steps, equal types are copied bit for bit.
 *
 * Element (i0, i1, ...) of operand j is at start[j] + sum(i strides[j]), counted in elements from
 * the operand's offset; input strides may be zero or negative. `out` may be exactly an input. */
enum { NG_MAP_OUT = NG_MAP_INPUTS };
#define NG_MAP_CONSTANTS 16
typedef struct {
    int ndim; /* at least 1 */
    int input_count, step_count, constant_count, result;
    int32_t shape[NG_MAP_DIMS];
    int32_t strides[NG_MAP_INPUTS + 1][NG_MAP_DIMS], start[NG_MAP_INPUTS + 1];
    uint32_t constants[NG_MAP_CONSTANTS];
    ng_map_step steps[NG_MAP_STEPS];
} ng_map_params;

static inline ng_dtype ng_register_type(ng_dtype dtype) {
    if (dtype == NG_F16 || dtype == NG_BF16) return NG_F32;
    return ng_dtype_size(dtype) == 1 ? NG_I32 : dtype;
}
/* How many of a step's arguments are registers. */
int ng_map_arity(int function);
/* At most NG_MAP_WORDS. */
static inline int ng_map_words(const ng_map_params *p) {
    return (p->input_count + 1) * (p->ndim + 1) + p->ndim + p->constant_count;
}

/* out[outer, inner] = function over n of x[outer, n, inner] (float, i32, i64, u8 or bool). out is
 * i64 for integers and positions, and otherwise f32 and divided by `divisor`.
 *
 * NG_OP_SCAN takes no 16-bit floats, and keeps each running sum or product in out[outer, n, inner].
 * With NG_REDUCE_NONZERO, x is bool [n], and out gets the positions of as many true ones as fit. */
enum { NG_REDUCE_X, NG_REDUCE_OUT };
typedef struct {
    int function;
    int64_t outer, n, inner;
    float divisor;
} ng_reduce_params;

/* out[rows, keep] (i64) = the positions of the first `keep` elements of each row of x[rows, n] (as
 * in NG_OP_REDUCE), in sorted order. Equal ones keep their order, and NaN counts as the largest. */
enum { NG_SORT_X, NG_SORT_OUT };
typedef struct {
    int64_t rows, n, keep;
    bool descending;
} ng_sort_params;

/* out[count] (i64) = how many of sorted[n] are less than each of x[count], or with `right` are not
 * greater. Both have the same type, and the order is that of NG_OP_SORT. */
enum { NG_SEARCH_SORTED, NG_SEARCH_X, NG_SEARCH_OUT };
typedef struct {
    int64_t n, count;
    bool right;
} ng_search_params;

/* Element (i, j, k) of an operand is at start + the sum of those times strides, in elements. */
typedef struct {
    int64_t start, strides[3];
} ng_walk;

/* With table[outer, n, inner] and values[outer, m, inner] of any one type, and with p =
 * index[i, j, k] (i32 or i64), plus n if that is negative:
 *   NG_OP_GATHER:   values[i, j, k] = table[i, p, k], or table[i, 0, k] if p is out of range.
 *                   values is dense, and the whole of its storage.
 *   NG_OP_SCATTER:  table[i, p, k] = function(table[i, p, k], values[i, j, k]) for j = 0, 1, ...,
 *                   unless p is out of range. All but NG_REDUCE_LAST need f32, i32 or i64.
 *                   `distinct` promises that no p repeats along j, or that the order is no matter.
 */
enum { NG_INDEX_TABLE, NG_INDEX_INDEX, NG_INDEX_VALUES };
typedef struct {
    int function;
    bool distinct;
    int64_t outer, n, m, inner;
    ng_walk table, index, values;
} ng_index_params;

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

/* General convolution, between an image [batch, pixels along the axes, groups inputs] and a grid
 * [batch, places along the axes, groups outputs] as in window.h. W (float) is [groups, outputs,
 * inputs, taps along the axes], and pixels outside the image are zeros. x and out are act:
 *   out (the grid)[o, g, n] = bias?[g, n] (f32) + sum(W[g, n, c, t] x[tap t at o, g, c])
 * With `transposed`, x is the grid, and out is the image: bias?[g, c] plus the transpose of that
 * sum. On a device with `strided_filters`, an image or grid that is read lies as its strides say,
 * of which none is negative. */
enum { NG_FILTER_X, NG_FILTER_W, NG_FILTER_BIAS, NG_FILTER_OUT };
/* dW[g, n, c, t] (f32) = sum(grid[o, g, n] image[tap t at o, g, c]), both of one act type, and
 * dbias?[g, n] (f32) = sum(grid[o, g, n]). */
enum { NG_FILTER_GRAD_IMAGE, NG_FILTER_GRAD_GRID, NG_FILTER_GRAD_DW, NG_FILTER_GRAD_DBIAS };
typedef struct {
    int batch, groups, inputs, outputs;
    ng_window_axis axes[NG_WINDOW_AXES];
    int image_strides[NG_WINDOW_AXES + 2], grid_strides[NG_WINDOW_AXES + 2];
    bool transposed;
} ng_filter_params;

static inline int64_t ng_filter_taps(const ng_filter_params *p) {
    return (int64_t)p->axes[0].taps * p->axes[1].taps * p->axes[2].taps;
}
static inline int64_t ng_filter_places(const ng_filter_params *p) {
    return (int64_t)p->batch * p->axes[0].places * p->axes[1].places * p->axes[2].places;
}
static inline bool ng_filter_is_depthwise(const ng_filter_params *p) {
    return p->inputs == 1 && p->outputs == 1;
}

/* out, a grid, = a function of the pixels of the image x under each window. Both are act, with
 * `channels` last.
 *   NG_WINDOW_MAX: the first of the largest, or the last NaN. chosen? (i32, like out) is its
 *     pixel's number within the image. A window that has no pixels gives -infinity and -1.
 *   NG_WINDOW_MEAN: the sum over `divisor`, or if that is 0 over the number of taps on the image,
 *     and with `count_padding` on its padding. There is no dilation.
 * In NG_OP_POOLING_GRAD, x is the grid's gradient, out is the image's, and `chosen` is read. */
enum { NG_POOLING_X, NG_POOLING_CHOSEN, NG_POOLING_OUT };
typedef struct {
    int function, batch, channels, divisor;
    ng_window_axis axes[NG_WINDOW_AXES];
    bool count_padding;
} ng_pooling_params;

/* A stage of a U-Net: `layers` 3x3 convolutions in a row, each with a bias and then ReLU, and each
 * seeing zeros outside the image:
 *   out[y, x, o] = max(0, bias[o] + sum(w[o, i, r, s] in[y + r - 1, x + s - 1, i]))
 * The first layer's input is x's channels followed by those of skip?. Images are [height, width,
 * channels], all f32, or all f16 on a device with `half_activations`; results between layers may be
 * held in that type. With `upsample`, x has half the height and width, and each of its pixels is
 * repeated 2x2. With `pool`, out has half the height and width, and holds the maxima of 2x2 blocks.
 * Either way height and width are even; otherwise they are arbitrary.
 *
 * An image's channels are stored padded with zeros: to a multiple of NG_CONV_CHANNELS, or to 4 in
 * an `out` of at most 4. `weights` (i32) holds the bytes that the back end's pack_conv gave for
 * these parameters; they do not depend on height and width. */
enum { NG_CONV_X, NG_CONV_SKIP, NG_CONV_WEIGHTS, NG_CONV_OUT };
typedef struct {
    int64_t height, width;
    int x_channels, skip_channels; /* all channel counts are without padding */
    int layers, channels[NG_CONV_LAYERS];
    bool upsample, pool;
    ng_dtype dtype;
} ng_conv_params;

/* A layer in host memory: weight [outputs, inputs, 3, 3] and bias [outputs]. */
typedef struct {
    const float *weight, *bias;
} ng_conv_layer;

static inline int ng_conv_inputs(const ng_conv_params *p, int layer) {
    return layer ? p->channels[layer - 1] : p->x_channels + p->skip_channels;
}
static inline int ng_conv_padded(int channels) {
    return (int)ng_round_up(channels, NG_CONV_CHANNELS);
}
static inline int ng_conv_out_padded(const ng_conv_params *p) {
    int channels = p->channels[p->layers - 1];
    return channels <= 4 ? 4 : ng_conv_padded(channels);
}

/* Where an image lies in an operand of any type: element (y, x, channel) is at start + the sum of
 * those times strides, counted in elements of `format`. A grey image has a channel stride of 0. */
typedef struct {
    int format; /* a float type, NG_U8, NG_U16 or NG_F64 */
    int64_t start, strides[3];
} ng_image_layout;

static inline int64_t ng_format_size(int format) { return NG_BYTES(format); }

/* The arguments of to_network and to_stored in pixels.h. Where an op has the operands scale? and
 * encoded? (f32 [1]), they take the place of these. */
typedef struct {
    int curve;
    float scale;
    bool encoded;
} ng_pixel_coding;

/* out (f32 [1]) = survey_result (pixels.h) over an image cut into near-equal bins. */
enum { NG_SURVEY_IMAGE, NG_SURVEY_OUT };
typedef struct {
    int function;
    int64_t height, width;
    ng_image_layout image;
} ng_survey_params;

/* out (act) [out_height, out_width, NG_CONV_CHANNELS] = to_network of the three channels of main,
 * then of albedo? (with no curve or scale), then of normal? (signed, with no scale; it comes with
 * albedo). The other channels, and the pixels outside the images, are 0. */
enum { NG_FROM_MAIN, NG_FROM_ALBEDO, NG_FROM_NORMAL, NG_FROM_SCALE, NG_FROM_ENCODED, NG_FROM_OUT };
typedef struct {
    int64_t height, width, out_height, out_width;
    ng_image_layout images[3];
    ng_pixel_coding coding;
} ng_from_images_params;

/* out, a dense image [height, width, channels] in `format`, = to_stored(from_network) of the window
 * at (top, left) of result (act [any, result_width, 4]). With 1 or 2 channels the colour is the
 * mean of three. With 2 or 4 the last is alpha: clear? (like result) by NG_CURVE_CLEAR, or else the
 * bits of the same window of alpha?. Up to 15 bytes after out may be overwritten on a GPU. */
enum { NG_TO_RESULT, NG_TO_CLEAR, NG_TO_ALPHA, NG_TO_SCALE, NG_TO_ENCODED, NG_TO_OUT };
typedef struct {
    int64_t height, width, top, left, result_width;
    int channels, format;
    ng_image_layout alpha;
    ng_pixel_coding coding;
} ng_to_image_params;

typedef enum {
    NG_OP_MAP,
    NG_OP_REDUCE,
    NG_OP_SCAN,
    NG_OP_SORT,
    NG_OP_SEARCH,
    NG_OP_GATHER,
    NG_OP_SCATTER,
    NG_OP_MATMUL,
    NG_OP_MATVEC,
    NG_OP_NORM,
    NG_OP_NORM_GRAD,
    NG_OP_ATTENTION,
    NG_OP_ATTENTION_GRAD,
    NG_OP_EMBED,
    NG_OP_EMBED_GRAD,
    NG_OP_XENT,
    NG_OP_DROPOUT,
    NG_OP_SQUARES,
    NG_OP_CLIP,
    NG_OP_ADAMW,
    NG_OP_SAMPLE,
    NG_OP_FILTER,
    NG_OP_FILTER_GRAD,
    NG_OP_POOLING,
    NG_OP_POOLING_GRAD,
    NG_OP_CONV,
    NG_OP_SURVEY,
    NG_OP_FROM_IMAGES,
    NG_OP_TO_IMAGE,
    NG_OP_COUNT
} ng_op;

#define NG_MAX_OPERANDS 8

typedef struct {
    ng_op op;
    ng_operand operands[NG_MAX_OPERANDS];
    ng_operand scratch; /* as many bytes as the back end asked for, uninitialised */
    union {
        ng_map_params map;
        ng_reduce_params reduce;
        ng_sort_params sort;
        ng_search_params search;
        ng_index_params index;
        ng_matmul_params matmul;
        ng_matvec_params matvec;
        ng_norm_params norm;
        ng_attention_params attention;
        ng_embed_params embed;
        ng_xent_params xent;
        ng_dropout_params dropout;
        ng_squares_params squares;
        ng_clip_params clip;
        ng_adamw_params adamw;
        ng_sample_params sample;
        ng_filter_params filter;
        ng_pooling_params pooling;
        ng_conv_params conv;
        ng_survey_params survey;
        ng_from_images_params from_images;
        ng_to_image_params to_image;
    };
} ng_node;

const char *ng_op_name(ng_op op);
bool ng_node_writes(const ng_node *node, int operand);
static inline bool ng_node_in_group(const ng_node *node) {
    return node->op == NG_OP_MATMUL && node->matmul.share > 0;
}
/* Estimates, for profiles and for cutting work into pieces. */
double ng_node_flops(const ng_node *node);
double ng_node_bytes(const ng_node *node);

#endif

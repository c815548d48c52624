/* Ops on tensors. Each checks its arguments, emits nodes, and has a gradient unless it says not.
 * Ownership and errors are as in tensor.h. */
#ifndef NG_OPS_H
#define NG_OPS_H

#include "../tensor.h"
#include "functions.h"

/* ---- Views (view.c) ---- */

/* Copies if it must. One size may be -1. */
ng_tensor *ng_reshape(ng_tensor *t, ng_shape shape);
ng_tensor *ng_permute(ng_tensor *t, ng_shape axes);
/* Swaps the last two axes. */
ng_tensor *ng_transpose(ng_tensor *t);
ng_tensor *ng_slice(ng_tensor *t, int axis, int64_t start, int64_t count, int64_t step);
ng_tensor *ng_broadcast(ng_tensor *t, ng_shape shape);
/* The same bits as another type of their size. No gradient. */
ng_tensor *ng_reinterpret(ng_tensor *t, ng_dtype dtype);
/* Between c64 and f32 with a last axis of 2 parts. The way back copies if it must. */
ng_tensor *ng_as_real(ng_tensor *t);
ng_tensor *ng_as_complex(ng_tensor *t);
/* One after another along an axis, in their promoted type (concat.c). */
ng_tensor *ng_concat(ng_tensor *const *parts, size_t count, int axis);
bool ng_broadcast_shapes(ng_shape a, ng_shape b, ng_shape *out);
/* Uninitialised and dense, with t's shape and its order of axes in memory. */
ng_tensor *ng_empty_like(const ng_tensor *t, ng_dtype dtype);
/* The same for another shape of as many axes. */
ng_tensor *ng_empty_in_order(const ng_tensor *t, ng_dtype dtype, ng_shape shape);
bool ng_is_column_major(const ng_tensor *t);

/* ---- Element by element (map.c) ---- */

typedef struct {
    int function, activation; /* NG_MAP_... (codes.h and functions.h), NG_ACT_... */
    ng_value a, b, c;
} ng_formula;
#define NG_FORMULA(function_name, ...) ((ng_formula){.function = function_name, __VA_ARGS__})

/* The type in which two types meet: that of the higher kind (bool, integer, float, complex), and
 * within a kind the smallest that holds both. */
ng_dtype ng_promote(ng_dtype a, ng_dtype b);
/* A number only counts where its kind is higher than the tensors'. */
ng_dtype ng_promote_with_number(ng_dtype of_tensors, ng_dtype of_numbers);
/* Broadcasts and promotes. The result is laid out like the first input of its shape. */
ng_tensor *ng_map(ng_formula formula);
/* Into an existing tensor of any type, which is exactly an input or overlaps none. No gradient. */
ng_tensor *ng_map_into(ng_tensor *out, ng_formula formula);
/* The same for any target that may be changed: see ng_assign. Fails if it would lose a kind. */
bool ng_update(ng_tensor *target, ng_formula formula);
ng_tensor *ng_add(ng_tensor *a, ng_tensor *b);
ng_tensor *ng_mul(ng_tensor *a, ng_tensor *b);
ng_tensor *ng_scaled(ng_tensor *t, float factor);
ng_tensor *ng_full(ng_device *device, ng_dtype dtype, ng_shape shape, float number);
/* A new tensor laid out as by ng_empty_like. */
ng_tensor *ng_copy(ng_tensor *t, ng_dtype dtype);
/* These return t itself if it already is as asked, and NULL for NULL. */
ng_tensor *ng_cast(ng_tensor *t, ng_dtype dtype);
ng_tensor *ng_dense(ng_tensor *t, ng_dtype dtype); /* row-major and aligned */
/* Overwrites `target`, which may overlap the value. No gradient. */
bool ng_assign(ng_tensor *target, ng_value value);

/* ---- Between devices (transfer.c) ---- */

ng_tensor *ng_to(ng_tensor *t, ng_device *device);

/* ---- Reductions (reduce.c) ---- */

/* Over the axes whose bits are set; they stay, with size 1. The result is f32 for floats and means,
 * and i64 for integers and positions. A position counts through those axes, which are adjacent. */
ng_tensor *ng_reduce(ng_tensor *t, int function, unsigned axes);
/* Sums away what broadcasting from `shape` added. */
ng_tensor *ng_sum_to(ng_tensor *t, ng_shape shape);
/* Running sums or products, in the types of ng_reduce. */
ng_tensor *ng_scan(ng_tensor *t, int function, int axis);
/* The flat positions of the first `count` true elements. It must have that many. */
ng_tensor *ng_nonzero(ng_tensor *mask, int64_t count);

/* ---- Order (sort.c). No gradients. ---- */

/* See NG_OP_SORT. `keep` is at most the size of the axis. */
ng_tensor *ng_argsort(ng_tensor *t, int axis, int64_t keep, bool descending);
/* See NG_OP_SEARCH. */
ng_tensor *ng_search(ng_tensor *sorted, ng_tensor *x, bool right);

/* ---- Indexing (gather.c) ---- */

/* Positions along `axis`, in an integer tensor with as many axes as the one that it indexes. The
 * others broadcast. Negative ones count from the end. Those out of range do no harm, but callers
 * check them where they enter. `distinct` promises that none repeats along the axis. */
typedef struct {
    ng_tensor *at;
    int axis;
    bool distinct;
} ng_index;

ng_tensor *ng_gather(ng_tensor *t, ng_index index);
/* Here the positions have any shape, which takes the place of the axis. */
ng_tensor *ng_take(ng_tensor *t, ng_index index);
/* A copy of t with the values put in by NG_REDUCE_LAST, SUM, MAX or MIN. */
ng_tensor *ng_scatter(ng_tensor *t, ng_index index, ng_tensor *values, int function);
/* The same in place, and then returns t. No gradient. */
ng_tensor *ng_scatter_into(ng_tensor *t, ng_index index, ng_tensor *values, int function);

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

/* ---- Convolution and pooling (filter.c, pooling.c) ---- */

/* As PyTorch's arguments, for images [batch?, channels, `rank` axes]. Each list has one number, or
 * one for each axis. Results have their channels last in memory. */
typedef struct {
    int rank;
    ng_shape stride, padding, dilation;
} ng_window;

typedef struct {
    ng_window window;
    int64_t groups;
    bool same_padding, transposed;
    ng_shape output_padding;
} ng_filter_options;

/* The weight is [outputs, inputs / groups, taps...], or transposed [inputs, outputs / groups,
 * taps...]. The result has x's type. */
ng_tensor *ng_filter(ng_tensor *x, ng_tensor *weight, ng_tensor *bias,
                     const ng_filter_options *options);

typedef struct {
    ng_window window;
    ng_shape taps;
    int function; /* NG_WINDOW_MAX or NG_WINDOW_MEAN */
    int divisor;  /* see NG_OP_POOLING */
    bool ceil_mode, count_padding;
} ng_pooling_options;

/* `chosen`, unless it is NULL, gets the pixels that the maxima come from. */
ng_tensor *ng_pooling(ng_tensor *x, const ng_pooling_options *options, ng_tensor **chosen);

/* ---- The denoiser's stages of convolutions (conv.c) ---- */

#define NG_CONV_MOST_CHANNELS 1024

/* See NG_OP_CONV. The parameters' height and width are not used: they come from the input. */
typedef struct {
    ng_conv_params params;
    ng_tensor *weights; /* from ng_pack_conv */
} ng_conv_stage;

ng_tensor *ng_pack_conv(ng_device *device, const ng_conv_params *params,
                        const ng_conv_layer *layers);
/* The images' channels are padded. No gradient. */
ng_tensor *ng_conv(const ng_conv_stage *stage, ng_tensor *x, ng_tensor *skip);

/* ---- Images (pixels.c). No gradients. ---- */

/* Grey, grey and alpha, RGB or RGBA pixels in the storage of `data`, from the start of which the
 * layout counts. They lie within it. */
typedef struct {
    ng_tensor *data;
    int64_t shape[3];
    ng_image_layout layout;
} ng_image;

/* The range of elements that an image touches. */
void ng_image_extent(const ng_image *image, int64_t *begin, int64_t *end);

/* Its last channel, as a grey image. */
static inline ng_image ng_image_alpha(ng_image image) {
    image.layout.start += (image.shape[2] - 1) * image.layout.strides[2];
    image.shape[2] = 1;
    return image;
}

/* As ng_pixel_coding, with numbers that may come from ng_survey. */
typedef struct {
    int curve;
    ng_value scale, encoded;
} ng_coding;

ng_tensor *ng_survey(const ng_image *image, int function);
/* Fills `out` from one to three images: see NG_OP_FROM_IMAGES. */
bool ng_from_images(ng_tensor *out, const ng_image *images, int count, ng_coding coding);
/* Fills `out`, the whole of its storage: see NG_OP_TO_IMAGE. Without `clear`, any alpha is that of
 * `source`. */
bool ng_to_image(const ng_image *out, ng_tensor *result, ng_tensor *clear, const ng_image *source,
                 int64_t top, int64_t left, ng_coding coding);

#endif

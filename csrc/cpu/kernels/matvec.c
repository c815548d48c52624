/* NG_OP_MATVEC, which is bound by the speed at which W arrives. A task owns some rows of W and
 * takes their dot products with each row of h, a few of each at a time. */
#include "epilogue.h"
#include "rows.h"

#define W_ROWS 4
#define H_ROWS (VECTOR_REGISTERS == 32 ? 4 : 2)
#define CHUNK 64 /* results of a row that are finished together */
#define PREFETCH_BYTES 2048

/* A few rows of W, and of h padded with zeros to whole vectors. */
typedef struct {
    const void *w[W_ROWS];
    const float *scales[W_ROWS];
    const float *h;
    int64_t k, ldh, ahead; /* ahead: bytes from a weight to the one to prefetch */
} dots;

INLINE void add_products(const dots *d, ng_dtype dtype, int h_rows, vec sums[H_ROWS][W_ROWS],
                         int64_t at, int64_t left) {
    UNROLL for (int j = 0; j < W_ROWS; j++) {
        vec w = vec_load_as(d->w[j], dtype, at, left);
        UNROLL for (int i = 0; i < h_rows; i++) sums[i][j] += w * vec_load(d->h + i * d->ldh + at);
    }
}

INLINE void prefetch_weights(const dots *d, ng_dtype dtype, int64_t at) {
    UNROLL for (int j = 0; j < W_ROWS; j++)
        __builtin_prefetch((const char *)element_at(d->w[j], dtype, at) + d->ahead);
}

INLINE void sum_floats(const dots *d, ng_dtype dtype, int h_rows, vec sums[H_ROWS][W_ROWS]) {
    const int line = CACHE_LINE / (int)ng_dtype_size(dtype);
    int64_t at = 0;
    for (; at + line <= d->k; at += line) {
        prefetch_weights(d, dtype, at);
        UNROLL for (int i = 0; i < line; i += LANES)
            add_products(d, dtype, h_rows, sums, at + i, LANES);
    }
    for (; at < d->k; at += LANES) add_products(d, dtype, h_rows, sums, at, d->k - at);
}

INLINE void add_group(const dots *d, int h_rows, vec sums[H_ROWS][W_ROWS], int64_t at,
                      int64_t count) {
    UNROLL for (int j = 0; j < W_ROWS; j++) {
        vec group[H_ROWS] = {0};
        UNROLL for (int64_t k = 0; k < NG_QUANT_GROUP; k += LANES) {
            if (k >= count) break;
            vec w = vec_load_as(d->w[j], NG_I8, at + k, LANES);
            UNROLL for (int i = 0; i < h_rows; i++) group[i] +=
                w * vec_load(d->h + i * d->ldh + at + k);
        }
        float scale = d->scales[j][(uint64_t)at / NG_QUANT_GROUP];
        UNROLL for (int i = 0; i < h_rows; i++) sums[i][j] += group[i] * scale;
    }
}

INLINE void sum_quantized(const dots *d, int h_rows, vec sums[H_ROWS][W_ROWS]) {
    int64_t at = 0;
    for (; at + NG_QUANT_GROUP <= d->k; at += NG_QUANT_GROUP) {
        prefetch_weights(d, NG_I8, at);
        add_group(d, h_rows, sums, at, NG_QUANT_GROUP);
    }
    if (at < d->k) add_group(d, h_rows, sums, at, d->k - at);
}

/* u[i CHUNK + j] = row i of h . row j of W */
INLINE void take_dots(const dots *d, ng_dtype dtype, int h_rows, float *u) {
    vec sums[H_ROWS][W_ROWS] = {0};
    if (dtype == NG_I8)
        sum_quantized(d, h_rows, sums);
    else
        sum_floats(d, dtype, h_rows, sums);
    UNROLL for (int i = 0; i < h_rows; i++) {
        UNROLL for (int j = 0; j < W_ROWS; j++) u[i * CHUNK + j] = vec_sum(sums[i][j]);
    }
}

/* u[m, CHUNK] = h times rows `first` to `first` + `count` - 1 of W. */
INLINE void multiply_as(const ng_node *node, ng_dtype dtype, const float *h, int64_t first,
                        int64_t count, float *u) {
    const ng_matvec_params *p = &node->matvec;
    const void *w = operand(node, NG_MATVEC_W);
    const float *scales = operand(node, NG_MATVEC_SCALES);
    int64_t groups = ng_ceil_div(p->k, NG_QUANT_GROUP);
    dots d = {.k = p->k, .ldh = ng_round_up(p->k, LANES)};
    d.ahead = ng_round_up(PREFETCH_BYTES, W_ROWS * p->k * (int64_t)ng_dtype_size(dtype));
    for (int64_t j = 0; j < count; j += W_ROWS) {
        UNROLL for (int r = 0; r < W_ROWS; r++) {
            int64_t row = first + NG_MIN(j + r, count - 1);
            d.w[r] = element_at(w, dtype, row * p->k);
            if (dtype == NG_I8) d.scales[r] = scales + row * groups;
        }
        for (int64_t i = 0; i < p->m;) {
            int h_rows = p->m - i >= H_ROWS ? H_ROWS : p->m - i >= 2 ? 2 : 1;
            d.h = h + i * d.ldh;
            if (h_rows == 1)
                take_dots(&d, dtype, 1, u + i * CHUNK + j);
            else if (h_rows == H_ROWS)
                take_dots(&d, dtype, H_ROWS, u + i * CHUNK + j);
            else
                take_dots(&d, dtype, 2, u + i * CHUNK + j);
            i += h_rows;
        }
    }
}

static void multiply_rows(const ng_node *node, const float *h, int64_t first, int64_t count,
                          float *u) {
    switch (dtype_of(node, NG_MATVEC_W)) {
    case NG_F32: multiply_as(node, NG_F32, h, first, count, u); break;
    case NG_F16: multiply_as(node, NG_F16, h, first, count, u); break;
    case NG_BF16: multiply_as(node, NG_BF16, h, first, count, u); break;
    default: multiply_as(node, NG_I8, h, first, count, u);
    }
}

static int64_t input_floats(const ng_matvec_params *p) { return p->m * ng_round_up(p->k, LANES); }

size_t TIERED(matvec_scratch)(const ng_node *node) {
    int64_t floats = input_floats(&node->matvec);
    return floats > NG_WORKSPACE_FLOATS ? (size_t)floats * sizeof(float) : 0;
}

static void prepare_input(const ng_node *node, float *h) {
    const ng_matvec_params *p = &node->matvec;
    const float *x = operand(node, NG_MATVEC_X);
    ng_norm_params norm = {1, p->k, p->center, p->epsilon};
    for (int64_t i = 0; i < p->m; i++) {
        float *row = h + i * ng_round_up(p->k, LANES);
        row_widen(row, x, NG_F32, i * p->k, p->k);
        if (p->normalize)
            TIERED(norm_row)(&norm, row, operand(node, NG_MATVEC_GAIN),
                             operand(node, NG_MATVEC_SHIFT), row);
    }
}

/* u = act(u + bias?) (gate + bias?[n:]), with the bias from this chunk's first column on. */
static void apply_gate(const ng_matvec_params *p, float *u, const float *gate, const float *bias,
                       int64_t count) {
    for (int64_t i = 0; i < p->m; i++) {
        for (int64_t j = 0; j < count; j += LANES) {
            vec a = vec_load(u + i * CHUNK + j), b = vec_load(gate + i * CHUNK + j);
            if (bias) {
                a += vec_load_some(bias + j, count - j);
                b += vec_load_some(bias + p->n + j, count - j);
            }
            vec_store(u + i * CHUNK + j, vec_activate(p->activation, a) * b);
        }
    }
}

static void run_columns(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const ng_node *node = context;
    const ng_matvec_params *p = &node->matvec;
    /* Each thread making its own h is quicker than all waiting for one. */
    bool shared = input_floats(p) > NG_WORKSPACE_FLOATS;
    float *h = shared ? scratch_of(node) : worker->workspace;
    if (!shared && worker->memo < 0) prepare_input(node, h);
    worker->memo = 0;

    const float *bias = operand(node, NG_MATVEC_BIAS);
    epilogue whole = {
        .bias = p->gated ? NULL : bias,
        .residual = operand(node, NG_MATVEC_RESIDUAL),
        .out = operand(node, NG_MATVEC_OUT),
        .ldc = p->n,
        .alpha = 1,
        .activation = p->gated ? NG_ACT_NONE : p->activation,
    };
    _Alignas(CACHE_LINE) float u[NG_FEW_ROWS * CHUNK], gate[NG_FEW_ROWS * CHUNK];
    for (int64_t first = begin; first < end; first += CHUNK) {
        int64_t count = NG_MIN(end - first, CHUNK);
        multiply_rows(node, h, first, count, u);
        if (p->gated) {
            multiply_rows(node, h, p->n + first, count, gate);
            apply_gate(p, u, gate, advance(bias, first), count);
        }
        epilogue e = epilogue_at(whole, 0, first);
        finish(&e, u, CHUNK, p->m, count);
    }
}

void TIERED(matvec)(const ng_node *node, ng_worker *caller) {
    const ng_matvec_params *p = &node->matvec;
    if (input_floats(p) > NG_WORKSPACE_FLOATS) prepare_input(node, scratch_of(node));
    int64_t grain = ng_round_up(ng_grain(p->k), CACHE_LINE / sizeof(float));
    ng_parallel(caller, run_columns, node, p->n, grain);
}

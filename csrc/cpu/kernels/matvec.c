/* NG_OP_MATVEC, which is bound by the speed at which W arrives. A task owns some rows of W. For one
 * row of h it reads them strictly in order, which memory serves fastest; for more, it takes a few
 * rows of each at a time, so that every load is used several times. Prefetching runs on from the
 * end of a task into what its thread reads next. */
#include "epilogue.h"
#include "rows.h"

#define W_ROWS 4
#define H_ROWS (VECTOR_REGISTERS == 32 ? 4 : 2)
#define CHUNK 64 /* results of a row that are finished together */
#define STEP NG_QUANT_GROUP
#define PREFETCH_BYTES 8192
#define GATED_RUN 4096 /* gates that are taken before their values */

/* Rows of W that end at `end`, and the memory that will be read after them. */
typedef struct {
    int64_t end;
    const void *then;
} run;

/* `w_rows` rows of W, and `h_rows` of h padded with zeros to whole vectors. */
typedef struct {
    ng_dtype dtype;
    int w_rows, h_rows;
    const void *w[W_ROWS];
    const float *scales[W_ROWS];
    const float *h;
    int64_t k, ldh;
    intptr_t ahead; /* bytes from what is read to what is prefetched */
} dots;

/* Adds the products of `count` <= STEP terms. A lone row of W uses the sums of all W_ROWS. */
INLINE void add_floats(const dots *d, vec sums[H_ROWS][W_ROWS], int64_t at, int64_t count) {
    UNROLL for (int k = 0; k < STEP; k += LANES) {
        if (k >= count) break;
        UNROLL for (int j = 0; j < d->w_rows; j++) {
            vec w = vec_load_as(d->w[j], d->dtype, at + k, count - k);
            int chain = d->w_rows == 1 ? k / LANES % W_ROWS : j;
            UNROLL for (int i = 0; i < d->h_rows; i++) sums[i][chain] +=
                w * vec_load(d->h + i * d->ldh + at + k);
        }
    }
}

INLINE void add_group(const dots *d, vec sums[H_ROWS][W_ROWS], int64_t at, int64_t count) {
    UNROLL for (int j = 0; j < d->w_rows; j++) {
        vec group[H_ROWS];
        UNROLL for (int k = 0; k < STEP; k += LANES) {
            if (k >= count) break;
            vec w = vec_load_as(d->w[j], NG_I8, at + k, LANES);
            UNROLL for (int i = 0; i < d->h_rows; i++) {
                vec h = vec_load(d->h + i * d->ldh + at + k);
                group[i] = k ? group[i] + w * h : w * h;
            }
        }
        float scale = d->scales[j][(uint64_t)at / STEP];
        UNROLL for (int i = 0; i < d->h_rows; i++) sums[i][j] += group[i] * scale;
    }
}

INLINE void add_terms(const dots *d, vec sums[H_ROWS][W_ROWS], int64_t at, int64_t count) {
    const char *next =
        (const char *)element_at(d->w[d->w_rows - 1], d->dtype, at * d->w_rows) + d->ahead;
    const int bytes = d->w_rows * STEP * (int)ng_dtype_size(d->dtype);
    UNROLL for (int i = 0; i < bytes; i += CACHE_LINE) __builtin_prefetch(next + i);
    if (d->dtype == NG_I8)
        add_group(d, sums, at, count);
    else
        add_floats(d, sums, at, count);
}

/* The lanes of lanes[i CHUNK + j] get to add up to row i of h . row j of W. */
INLINE void take_dots(dots d, int h_rows, vec *lanes) {
    d.h_rows = h_rows;
    vec sums[H_ROWS][W_ROWS] = {0};
    int64_t at = 0;
    for (; at + STEP <= d.k; at += STEP) add_terms(&d, sums, at, STEP);
    if (at < d.k) add_terms(&d, sums, at, d.k - at);
    if (d.w_rows == 1 && d.dtype != NG_I8) sums[0][0] += sums[0][1] + (sums[0][2] + sums[0][3]);
    UNROLL for (int i = 0; i < h_rows; i++) {
        UNROLL for (int j = 0; j < d.w_rows; j++) lanes[i * CHUNK + j] = sums[i][j];
    }
}

INLINE void take_all_dots(const ng_node *node, dots d, run rows, int64_t first, int64_t count,
                          vec *lanes) {
    const int64_t m = node->matvec.m, groups = ng_ceil_div(d.k, STEP);
    const void *w = operand(node, NG_MATVEC_W);
    const float *scales = operand(node, NG_MATVEC_SCALES), *h = d.h;
    const intptr_t end = (intptr_t)element_at(w, d.dtype, rows.end * d.k);
    const intptr_t jump = (intptr_t)rows.then - end;

    for (int64_t j = 0; j < count; j += d.w_rows) {
        UNROLL for (int r = 0; r < d.w_rows; r++) {
            int64_t row = first + NG_MIN(j + r, count - 1);
            d.w[r] = element_at(w, d.dtype, row * d.k);
            if (d.dtype == NG_I8) d.scales[r] = scales + row * groups;
        }
        d.ahead = PREFETCH_BYTES + (end - (intptr_t)d.w[0] <= PREFETCH_BYTES ? jump : 0);
        if (d.dtype == NG_I8) __builtin_prefetch(d.scales[0] + 2 * PREFETCH_BYTES / STEP);
        if (d.w_rows == 1) {
            take_dots(d, 1, lanes + j);
            continue;
        }
        /* The last rows of h are made up to a full set with some before them. */
        for (int64_t i = 0, h_rows; i < m; i += h_rows) {
            h_rows = m - i > 2 && m >= H_ROWS ? H_ROWS : 2;
            i = NG_MIN(i, m - h_rows);
            d.h = h + i * d.ldh;
            if (h_rows == H_ROWS)
                take_dots(d, H_ROWS, lanes + i * CHUNK + j);
            else
                take_dots(d, 2, lanes + i * CHUNK + j);
        }
    }
}

/* u[m, CHUNK] = h times rows `first` to `first` + `count` - 1 of W. */
INLINE void multiply_as(const ng_node *node, ng_dtype dtype, const float *h, run rows,
                        int64_t first, int64_t count, float *u) {
    const ng_matvec_params *p = &node->matvec;
    dots d = {.dtype = dtype, .h = h, .k = p->k, .ldh = ng_round_up(p->k, LANES)};
    vec lanes[NG_FEW_ROWS * CHUNK];
    if (p->m == 1) {
        d.w_rows = 1;
        take_all_dots(node, d, rows, first, count, lanes);
    } else {
        d.w_rows = W_ROWS;
        take_all_dots(node, d, rows, first, count, lanes);
    }
    for (int64_t i = 0; i < p->m * CHUNK; i += CHUNK) {
        for (int64_t j = i; j < i + count; j += LANES) vec_store(u + j, vec_sums(lanes + j));
    }
}

static void multiply_rows(const ng_node *node, const float *h, run rows, int64_t first,
                          int64_t count, float *u) {
    switch (dtype_of(node, NG_MATVEC_W)) {
    case NG_F32: multiply_as(node, NG_F32, h, rows, first, count, u); break;
    case NG_F16: multiply_as(node, NG_F16, h, rows, first, count, u); break;
    case NG_BF16: multiply_as(node, NG_BF16, h, rows, first, count, u); break;
    default: multiply_as(node, NG_I8, h, rows, first, count, u);
    }
}

static int64_t input_floats(const ng_matvec_params *p) { return p->m * ng_round_up(p->k, LANES); }

/* A workspace has the gates, and then h if that fits. */
#define GATE_FLOATS (NG_FEW_ROWS * GATED_RUN)
static bool shares_input(const ng_matvec_params *p) {
    return GATE_FLOATS + input_floats(p) > NG_WORKSPACE_FLOATS;
}

size_t TIERED(matvec_scratch)(const ng_node *node) {
    return shares_input(&node->matvec) ? (size_t)input_floats(&node->matvec) * sizeof(float) : 0;
}

static void prepare_input(const ng_node *node, float *h) {
    const ng_matvec_params *p = &node->matvec;
    const float *x = operand(node, NG_MATVEC_X);
    const float *gain = operand(node, NG_MATVEC_GAIN), *shift = operand(node, NG_MATVEC_SHIFT);
    prefetch_rows(x, p->k, p->m, p->k);
    prefetch_rows(gain, 0, 1, p->k);
    prefetch_rows(shift, 0, 1, p->k);
    ng_norm_params norm = {1, p->k, p->center, p->epsilon};
    for (int64_t i = 0; i < p->m; i++) {
        float *row = h + i * ng_round_up(p->k, LANES);
        row_widen(row, x, NG_F32, i * p->k, p->k);
        if (p->normalize) TIERED(norm_row)(&norm, row, gain, shift, row);
    }
}

/* u = act(gates + bias?) (u + bias?[n:]), with the bias from this chunk's first column on. */
static void apply_gate(const ng_matvec_params *p, float *u, const float *gates, const float *bias,
                       int64_t count) {
    for (int64_t i = 0; i < p->m; i++) {
        for (int64_t j = 0; j < count; j += LANES) {
            vec a = vec_load(gates + i * CHUNK + j), b = vec_load(u + i * CHUNK + j);
            if (bias) {
                a += vec_load_some(bias + j, count - j);
                b += vec_load_some(bias + p->n + j, count - j);
            }
            vec_store(u + i * CHUNK + j, vec_activate(p->activation, a) * b);
        }
    }
}

static const void *row_of_w(const ng_node *node, int64_t row) {
    return element_at(operand(node, NG_MATVEC_W), dtype_of(node, NG_MATVEC_W),
                      row * node->matvec.k);
}

/* Columns `begin` to `end` - 1 of the result; `then` is as in a run. */
static void make_columns(const ng_node *node, const float *h, int64_t begin, int64_t end,
                         const void *then, float *gates) {
    const ng_matvec_params *p = &node->matvec;
    const int64_t values = p->gated ? p->n : 0; /* their first row of W */
    const float *bias = operand(node, NG_MATVEC_BIAS);
    epilogue whole = {
        .bias = p->gated ? NULL : bias,
        .residual = operand(node, NG_MATVEC_RESIDUAL),
        .out = operand(node, NG_MATVEC_OUT),
        .ldc = p->n,
        .alpha = 1,
        .activation = p->gated ? NG_ACT_NONE : p->activation,
    };
    for (int64_t first = begin; p->gated && first < end; first += CHUNK)
        multiply_rows(node, h, (run){end, row_of_w(node, values + begin)}, first,
                      NG_MIN(end - first, CHUNK), gates + (first - begin) * p->m);
    _Alignas(CACHE_LINE) float u[NG_FEW_ROWS * CHUNK];
    for (int64_t first = begin; first < end; first += CHUNK) {
        int64_t count = NG_MIN(end - first, CHUNK);
        epilogue e = epilogue_at(whole, 0, first);
        prefetch_epilogue(&e, p->m, count);
        multiply_rows(node, h, (run){values + end, then}, values + first, count, u);
        if (p->gated) apply_gate(p, u, gates + (first - begin) * p->m, advance(bias, first), count);
        finish(&e, u, CHUNK, p->m, count);
    }
}

/* What a worker is likely to read after column `end` - 1: more of its share, or of the next layer.
 */
static const void *read_after(const ng_node *node, int64_t end, const ng_worker *worker) {
    const ng_region next = worker->upcoming;
    const int64_t threads = ng_pool_size();
    if (!next.start || end < node->matvec.n * (worker->index + 1) / threads)
        return row_of_w(node, end);
    return next.start + (next.end - next.start) / threads * worker->index;
}

static void run_columns(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const ng_node *node = context;
    const ng_matvec_params *p = &node->matvec;
    /* Each thread making its own h is quicker than all waiting for one. */
    float *h = shares_input(p) ? scratch_of(node) : worker->workspace + GATE_FLOATS;
    if (!shares_input(p) && worker->memo < 0) prepare_input(node, h);
    worker->memo = 0;
    for (; p->gated && end - begin > GATED_RUN; begin += GATED_RUN)
        make_columns(node, h, begin, begin + GATED_RUN, row_of_w(node, begin + GATED_RUN),
                     worker->workspace);
    make_columns(node, h, begin, end, read_after(node, end, worker), worker->workspace);
}

void TIERED(matvec)(const ng_node *node, ng_worker *caller) {
    const ng_matvec_params *p = &node->matvec;
    if (shares_input(p)) prepare_input(node, scratch_of(node));
    int64_t row_bytes = p->k * (int64_t)ng_dtype_size(dtype_of(node, NG_MATVEC_W));
    int64_t grain = streaming_grain(p->n, row_bytes, ng_grain(p->k));
    ng_parallel(caller, run_columns, node, p->n, ng_round_up(grain, CACHE_LINE / sizeof(float)));
}

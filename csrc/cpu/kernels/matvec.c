/* NG_OP_MATVEC, which is bound by the speed at which W arrives. Memory serves two streams faster
 * than one, so W is read as two halves side by side; when gated, those are the gates and the
 * values. A task owns the same rows of both. For one row of h it reads each half strictly in order;
 * for more, it takes a few rows of each at a time, so that every load is used several times.
 * Prefetching runs on from the end of a task into what its thread reads next. */
#include "epilogue.h"
#include "rows.h"

#define W_ROWS 4
#define H_ROWS (VECTOR_REGISTERS == 32 ? 4 : 2)
#define CHUNK 32 /* rows of a half that are finished together */
#define STEP NG_QUANT_GROUP

/* Sums are laid out [row of h, half, CHUNK]. */
#define LD_SUMS (2 * CHUNK)

/* A task's rows in the first half of W, how many rows further on the second half starts, and the
 * memory that will be read after them in each half. */
typedef struct {
    int64_t begin, end, apart;
    const char *then[2];
} run;

/* `w_rows` rows of W, from the halves in turn, and `h_rows` of h padded with zeros to whole
 * vectors.
 */
typedef struct {
    ng_dtype dtype;
    int w_rows, h_rows;
    const char *w[W_ROWS];
    const float *scales[W_ROWS];
    intptr_t ahead[2]; /* bytes from what is read to what is prefetched */
    const float *h;
    int64_t k, ldh;
} dots;

/* A vector of each row of h. Without `volatile` the compiler loads it again for each row of W, and
 * loads are what limits int8. */
INLINE void load_input(const dots *d, int64_t at, vec h[H_ROWS]) {
    UNROLL for (int i = 0; i < d->h_rows; i++) h[i] =
        *(const volatile unaligned_vec *)(d->h + i * d->ldh + at);
}

/* Adds the products of `count` <= STEP terms. Two rows of W take turns with the sums of four. */
INLINE void add_floats(const dots *d, vec sums[H_ROWS][W_ROWS], int64_t at, int64_t count) {
    UNROLL for (int k = 0; k < STEP; k += LANES) {
        if (k >= count) break;
        vec h[H_ROWS];
        load_input(d, at + k, h);
        UNROLL for (int j = 0; j < d->w_rows; j++) {
            vec w = vec_load_as(d->w[j], d->dtype, at + k, count - k);
            int chain = (k / LANES * d->w_rows + j) % W_ROWS;
            UNROLL for (int i = 0; i < d->h_rows; i++) sums[i][chain] += w * h[i];
        }
    }
}

/* Takes the rows of W in pairs, for which there are registers enough. */
INLINE void add_group(const dots *d, vec sums[H_ROWS][W_ROWS], int64_t at, int64_t count) {
    UNROLL for (int pair = 0; pair < d->w_rows; pair += 2) {
        vec group[2][H_ROWS], h[H_ROWS];
        UNROLL for (int k = 0; k < STEP; k += LANES) {
            if (k >= count) break;
            load_input(d, at + k, h);
            UNROLL for (int j = 0; j < 2; j++) {
                vec w = vec_load_as(d->w[pair + j], NG_I8, at + k, LANES);
                UNROLL for (int i = 0; i < d->h_rows; i++) group[j][i] =
                    k ? group[j][i] + w * h[i] : w * h[i];
            }
        }
        UNROLL for (int j = 0; j < 2; j++) {
            float scale = d->scales[pair + j][(uint64_t)at / STEP];
            UNROLL for (int i = 0; i < d->h_rows; i++) sums[i][pair + j] += group[j][i] * scale;
        }
    }
}

INLINE void add_terms(const dots *d, vec sums[H_ROWS][W_ROWS], int64_t at, int64_t count) {
    const int term_bytes = d->w_rows / 2 * (int)ng_dtype_size(d->dtype);
    UNROLL for (int half = 0; half < 2; half++) {
        UNROLL for (int i = 0; i < STEP * term_bytes; i += CACHE_LINE)
            __builtin_prefetch(d->w[half] + d->ahead[half] + at * term_bytes + i);
    }
    if (d->dtype == NG_I8)
        add_group(d, sums, at, count);
    else
        add_floats(d, sums, at, count);
}

/* The lanes of each of `lanes` get to add up to one row of h . one row of W. */
INLINE void take_dots(dots d, int h_rows, vec *lanes) {
    d.h_rows = h_rows;
    vec sums[H_ROWS][W_ROWS] = {0};
    int64_t at = 0;
    for (; at + STEP <= d.k; at += STEP) add_terms(&d, sums, at, STEP);
    if (at < d.k) add_terms(&d, sums, at, d.k - at);
    UNROLL for (int i = 0; i < h_rows; i++) {
        UNROLL for (int j = 0; j < d.w_rows; j++) {
            if (d.w_rows == 2 && d.dtype != NG_I8) sums[i][j] += sums[i][j + 2];
            lanes[i * LD_SUMS + j % 2 * CHUNK + j / 2] = sums[i][j];
        }
    }
}

/* The last rows of h are made up to a full set with some before them. */
INLINE void take_dots_of_rows(dots d, int64_t m, vec *lanes) {
    const float *h = d.h;
    for (int64_t i = 0, h_rows; i < m; i += h_rows) {
        h_rows = m - i > 2 && m >= H_ROWS ? H_ROWS : 2;
        i = NG_MIN(i, m - h_rows);
        d.h = h + i * d.ldh;
        if (h_rows == H_ROWS)
            take_dots(d, H_ROWS, lanes + i * LD_SUMS);
        else
            take_dots(d, 2, lanes + i * LD_SUMS);
    }
}

/* How far ahead of each half. Floats are slowed by the distance that int8 needs. */
INLINE int64_t prefetch_bytes(ng_dtype dtype) { return dtype == NG_I8 ? 6144 : 4096; }

/* Takes `count` rows of each half from row `first` on. An odd last row is taken twice. */
INLINE void take_chunk(const ng_node *node, dots d, int64_t m, const run *rows, int64_t first,
                       int64_t count, vec *lanes) {
    const int64_t groups = ng_ceil_div(d.k, STEP),
                  row_bytes = d.k * (int64_t)ng_dtype_size(d.dtype);
    const int64_t apart = rows->apart, lead = prefetch_bytes(d.dtype);
    const char *w = operand(node, NG_MATVEC_W), *end = w + rows->end * row_bytes;
    const float *scales = advance(operand(node, NG_MATVEC_SCALES), first * groups);
    const int step = d.w_rows / 2;
    d.ahead[0] = d.ahead[1] = lead;
    w += first * row_bytes;
    for (int64_t j = 0; j < count; j += step, w += step * row_bytes) {
        UNROLL for (int r = 0; r < d.w_rows; r++) {
            int64_t offset = r % 2 * apart + (r >= 2 && j + 1 < count);
            d.w[r] = w + offset * row_bytes;
            if (d.dtype != NG_I8) continue;
            d.scales[r] = scales + offset * groups;
            if (r < 2) __builtin_prefetch(d.scales[r] + 2 * lead / STEP);
        }
        if (d.dtype == NG_I8) scales += step * groups;
        if (__builtin_expect(end - w <= lead, 0)) {
            d.ahead[0] = lead + ((intptr_t)rows->then[0] - (intptr_t)end);
            d.ahead[1] = lead + ((intptr_t)rows->then[1] - (intptr_t)end) - apart * row_bytes;
        }
        if (m == 1)
            take_dots(d, 1, lanes + j);
        else
            take_dots_of_rows(d, m, lanes + j);
    }
}

INLINE void multiply_as(const ng_node *node, ng_dtype dtype, const float *h, const run *rows,
                        int64_t first, int64_t count, float *u) {
    const ng_matvec_params *p = &node->matvec;
    dots d = {.dtype = dtype, .w_rows = W_ROWS, .h = h, .k = p->k, .ldh = ng_round_up(p->k, LANES)};
    vec lanes[NG_FEW_ROWS * LD_SUMS];
    if (p->m == 1) {
        d.w_rows = 2;
        take_chunk(node, d, 1, rows, first, count, lanes);
    } else {
        take_chunk(node, d, p->m, rows, first, count, lanes);
    }
    for (int64_t i = 0; i < p->m * LD_SUMS; i += CHUNK) {
        for (int64_t j = i; j < i + count; j += LANES) vec_store(u + j, vec_sums(lanes + j));
    }
}

/* u = h times `count` <= CHUNK rows of each half, from row `first` on. */
static void multiply_rows(const ng_node *node, const float *h, const run *rows, int64_t first,
                          int64_t count, float *u) {
    switch (dtype_of(node, NG_MATVEC_W)) {
    case NG_F32: multiply_as(node, NG_F32, h, rows, first, count, u); break;
    case NG_F16: multiply_as(node, NG_F16, h, rows, first, count, u); break;
    case NG_BF16: multiply_as(node, NG_BF16, h, rows, first, count, u); break;
    default: multiply_as(node, NG_I8, h, rows, first, count, u);
    }
}

static int64_t input_floats(const ng_matvec_params *p) { return p->m * ng_round_up(p->k, LANES); }
static bool shares_input(const ng_matvec_params *p) {
    return input_floats(p) > NG_WORKSPACE_FLOATS;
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

/* Makes act(gate + bias?) (value + bias?[n:]) in the gates' place; the bias is this chunk's. */
static void apply_gate(const ng_matvec_params *p, float *u, const float *bias, int64_t count) {
    for (float *row = u; row < u + p->m * LD_SUMS; row += LD_SUMS) {
        for (int64_t j = 0; j < count; j += LANES) {
            vec a = vec_load(row + j), b = vec_load(row + CHUNK + j);
            if (bias) {
                a += vec_load_some(bias + j, count - j);
                b += vec_load_some(bias + p->n + j, count - j);
            }
            vec_store(row + j, vec_activate(p->activation, a) * b);
        }
    }
}

/* Tasks start on multiples of this, so that they write to different cache lines. */
#define LINE_FLOATS ((int64_t)(CACHE_LINE / sizeof(float)))

/* With an odd number of rows, the middle one is in both halves. */
static int64_t half_rows(const ng_matvec_params *p) {
    return p->gated ? p->n : ng_ceil_div(p->n, 2);
}

static void make_columns(const ng_node *node, const float *h, const run *rows) {
    const ng_matvec_params *p = &node->matvec;
    const float *bias = operand(node, NG_MATVEC_BIAS);
    const epilogue whole = {
        .bias = p->gated ? NULL : bias,
        .residual = operand(node, NG_MATVEC_RESIDUAL),
        .out = operand(node, NG_MATVEC_OUT),
        .ldc = p->n,
        .alpha = 1,
        .activation = p->gated ? NG_ACT_NONE : p->activation,
    };
    _Alignas(CACHE_LINE) float u[NG_FEW_ROWS * LD_SUMS + LANES];
    for (int64_t first = rows->begin; first < rows->end; first += CHUNK) {
        int64_t count = NG_MIN(rows->end - first, CHUNK), repeated = first == 0 && p->n % 2;
        epilogue low = epilogue_at(whole, 0, first);
        epilogue high = epilogue_at(low, 0, p->gated ? 0 : rows->apart + repeated);
        prefetch_epilogue(&low, p->m, count);
        if (!p->gated) prefetch_epilogue(&high, p->m, count);
        multiply_rows(node, h, rows, first, count, u);
        if (p->gated)
            apply_gate(p, u, advance(bias, first), count);
        else
            finish(&high, u + CHUNK + repeated, LD_SUMS, p->m, count - repeated);
        finish(&low, u, LD_SUMS, p->m, count);
    }
}

/* After its rows, a thread reads more of its share, or else its share of the next layer. */
static run run_of(const ng_node *node, int64_t begin, int64_t end, const ng_worker *worker) {
    const ng_matvec_params *p = &node->matvec;
    run rows = {begin, end, p->gated ? p->n : p->n / 2, {worker->next[0], worker->next[1]}};
    bool last = (end + LINE_FLOATS) * ng_pool_size() > half_rows(p) * (worker->index + 1);
    for (int half = 0; half < 2 && !(last && worker->next[0]); half++)
        rows.then[half] = element_at(operand(node, NG_MATVEC_W), dtype_of(node, NG_MATVEC_W),
                                     (end + half * rows.apart) * p->k);
    return rows;
}

/* An item is a row of each half. */
static void run_columns(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const ng_node *node = context;
    const ng_matvec_params *p = &node->matvec;
    const run rows = run_of(node, begin, end, worker);
    /* Each thread making its own h is quicker than all waiting for one. */
    float *h = shares_input(p) ? scratch_of(node) : worker->workspace;
    if (!shares_input(p) && worker->memo < 0) prepare_input(node, h);
    worker->memo = 0;
    make_columns(node, h, &rows);
}

static int64_t grain_of(const ng_node *node) {
    const ng_matvec_params *p = &node->matvec;
    int64_t bytes = 2 * p->k * (int64_t)ng_dtype_size(dtype_of(node, NG_MATVEC_W));
    return ng_round_up(streaming_grain(half_rows(p), bytes, ng_grain(2 * p->k)), LINE_FLOATS);
}

bool TIERED(matvec_leg)(const ng_node *node, ng_leg *leg) {
    const ng_matvec_params *p = &node->matvec;
    *leg = (ng_leg){
        .task = run_columns, .context = node, .count = half_rows(p), .grain = grain_of(node)};
    return !shares_input(p) && leg->grain * ng_pool_size() >= leg->count;
}

void TIERED(matvec)(const ng_node *node, ng_worker *caller) {
    const ng_matvec_params *p = &node->matvec;
    if (shares_input(p)) prepare_input(node, scratch_of(node));
    ng_parallel(caller, run_columns, node, half_rows(p), grain_of(node));
}

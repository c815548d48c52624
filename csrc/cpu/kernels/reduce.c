/* NG_OP_REDUCE. A long axis is cut into parts that the shape alone decides, and a second pass
 * reduces their results: that spreads the work and keeps long sums accurate. A task owns some
 * columns of one part. */
#include "kernels.h"
#include "rows.h"

#define PART_ELEMENTS 16384
#define MIN_PART_ROWS 128
#define COLUMNS 1024

/* out[outer, parts, inner] from x[outer, n, inner], `rows` of n to a part. */
typedef struct {
    ng_reduce_params p;
    const float *x;
    float *out;
    int64_t rows, parts;
} pass;

INLINE vec combine(int function, vec a, vec b) {
    return function == NG_REDUCE_SUM ? a + b : vec_max_or_nan(a, b);
}

static float reduce_row(int function, const float *x, int64_t count) {
    float sum = row_sum(x, count);
    if (function == NG_REDUCE_SUM) return sum;
    for (int64_t i = 0; isnan(sum) && i < count; i++) {
        if (isnan(x[i])) return x[i];
    }
    return row_max(x, count);
}

static void reduce_columns(const ng_reduce_params *p, float *out, const float *x, int64_t rows,
                           int64_t columns) {
    _Alignas(CACHE_LINE) float results[COLUMNS];
    row_widen(results, x, NG_F32, 0, columns);
    for (int64_t row = 1; row < rows; row++) {
        for (int64_t i = 0; i < columns; i += LANES) {
            vec next = vec_load_some(x + row * p->inner + i, columns - i);
            vec_store(results + i, combine(p->function, vec_load(results + i), next));
        }
    }
    row_scale(out, results, columns, p->scale, 0);
}

static void reduce_items(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const pass *job = context;
    const ng_reduce_params *p = &job->p;
    int64_t blocks = ng_ceil_div(p->inner, COLUMNS);
    for (int64_t item = begin; item < end; item++) {
        int64_t column = item % blocks * COLUMNS, result = item / blocks;
        int64_t first = result % job->parts * job->rows, rows = NG_MIN(p->n - first, job->rows);
        const float *x = job->x + (result / job->parts * p->n + first) * p->inner + column;
        float *out = job->out + result * p->inner + column;
        if (p->inner == 1)
            *out = reduce_row(p->function, x, rows) * p->scale;
        else
            reduce_columns(p, out, x, rows, NG_MIN(p->inner - column, COLUMNS));
    }
}

static void run_pass(ng_worker *caller, const pass *job) {
    int64_t items = job->p.outer * job->parts * ng_ceil_div(job->p.inner, COLUMNS);
    int64_t cost = NG_MIN(job->rows, job->p.n) * NG_MIN(job->p.inner, COLUMNS) + LANES;
    ng_parallel(caller, reduce_items, job, items, ng_grain(cost));
}

static int64_t part_rows(const ng_reduce_params *p) {
    return NG_MAX(PART_ELEMENTS / p->inner, MIN_PART_ROWS);
}

size_t TIERED(reduce_scratch)(const ng_node *node) {
    const ng_reduce_params *p = &node->reduce;
    int64_t parts = ng_ceil_div(p->n, part_rows(p));
    return parts == 1 ? 0 : (size_t)(p->outer * parts * p->inner) * sizeof(float);
}

void TIERED(reduce)(const ng_node *node, ng_worker *caller) {
    const ng_reduce_params *p = &node->reduce;
    pass last = {*p, operand(node, NG_REDUCE_X), operand(node, NG_REDUCE_OUT), p->n, 1};
    int64_t parts = ng_ceil_div(p->n, part_rows(p));
    if (parts > 1) {
        pass first = {*p, last.x, scratch_of(node), part_rows(p), parts};
        first.p.scale = 1;
        run_pass(caller, &first);
        last.x = first.out;
        last.p.n = last.rows = parts;
    }
    run_pass(caller, &last);
}

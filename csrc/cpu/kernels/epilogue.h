/* What NG_OP_MATMUL does to its sums on their way to memory. */
#ifndef NG_CPU_EPILOGUE_H
#define NG_CPU_EPILOGUE_H

#include "kernels.h"
#include "rows.h"

typedef struct {
    const float *bias, *residual;
    float *pre, *out;
    int64_t ldc;
    float alpha;
    int activation;
    bool slope;
} epilogue;

INLINE bool epilogue_is_copy(const epilogue *e) {
    return !e->bias && !e->residual && !e->pre && e->alpha == 1 && e->activation == NG_ACT_NONE;
}

/* The same, with its origin moved to an element of the result. */
INLINE epilogue epilogue_at(epilogue e, int64_t row, int64_t column) {
    int64_t offset = row * e.ldc + column;
    e.bias = advance(e.bias, column);
    e.residual = advance(e.residual, offset);
    e.pre = advance(e.pre, offset);
    e.out += offset;
    return e;
}

/* Called before the sums are taken, so that `finish` does not wait for memory. */
INLINE void prefetch_epilogue(const epilogue *e, int64_t rows, int64_t columns) {
    prefetch_rows(e->bias, 0, 1, columns);
    prefetch_rows(e->residual, e->ldc, rows, columns);
    prefetch_rows(e->pre, e->ldc, rows, columns);
    prefetch_rows(e->out, e->ldc, rows, columns);
}

INLINE void finish_vector(const epilogue *e, int activation, bool slope, vec sum, int64_t column,
                          int64_t at, int64_t left) {
    vec u = sum * e->alpha;
    if (e->bias) u += vec_load_some(e->bias + column, left);
    if (slope) {
        // NOLINTNEXTLINE(clang-analyzer-core.NullPointerArithm): a slope always has its `pre`
        vec pre = vec_load_some(e->pre + at, left);
        u *= activation == NG_ACT_RELU2 ? 2 * vec_sqrt(pre) : vec_slope(activation, pre);
    } else {
        if (e->pre) vec_store_some(e->pre + at, u, left);
        u = vec_activate(activation, u);
    }
    if (e->residual) u += vec_load_some(e->residual + at, left);
    vec_store_some(e->out + at, u, left);
}

INLINE void finish_as(epilogue e, int activation, bool slope, const float *sums, int64_t ld,
                      int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j += LANES)
            finish_vector(&e, activation, slope, vec_load(sums + i * ld + j), j, i * e.ldc + j,
                          columns - j);
    }
}

/* Turns sums, in rows `ld` apart that are readable in whole vectors, into results. */
static inline void finish(const epilogue *e, const float *sums, int64_t ld, int64_t rows,
                          int64_t columns) {
    if (e->slope && e->activation == NG_ACT_RELU2)
        finish_as(*e, NG_ACT_RELU2, true, sums, ld, rows, columns);
    else if (e->slope)
        finish_as(*e, e->activation, true, sums, ld, rows, columns);
    else if (e->activation == NG_ACT_NONE)
        finish_as(*e, NG_ACT_NONE, false, sums, ld, rows, columns);
    else if (e->activation == NG_ACT_RELU2)
        finish_as(*e, NG_ACT_RELU2, false, sums, ld, rows, columns);
    else
        finish_as(*e, e->activation, false, sums, ld, rows, columns);
}

#endif

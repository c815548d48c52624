/* The register tiles that every matrix product is made of, and the copies that feed them. */
#ifndef NG_CPU_TILE_H
#define NG_CPU_TILE_H

#include "kernels.h"

#define TILE_ROWS 6
#define TILE_VECTORS (VECTOR_REGISTERS / 8)
#define TILE_COLUMNS (TILE_VECTORS * LANES)

/* Rows of memory that tiles pull into the cache, a few lines at a time, while they compute. */
typedef struct {
    const char *next, *row_end;
    int64_t row_bytes, stride, rows;

} lookahead;

/* C = A B, or C += A B, over `depth` terms, where A[i, k] = a[i a_row + k a_step]. The rows of B
 * and C are contiguous and are touched in whole vectors. */
typedef struct {
    const float *a, *b;
    float *c;
    int64_t a_row, a_step, ldb, ldc, depth;
    bool accumulate;
    lookahead ahead;
} product;

typedef void tile_function(product *job);
extern tile_function *const TIERED(tiles)[TILE_ROWS][TILE_VECTORS];

/* A product of at most TILE_ROWS by TILE_COLUMNS. */
INLINE void multiply_tile(product *job, int64_t rows, int64_t columns) {
    TIERED(tiles)[rows - 1][(uint64_t)(columns - 1) / LANES](job);
}

/* A product of any size whose operands are in the cache. */
INLINE void multiply(product *job, int64_t rows, int64_t columns) {
    const float *a = job->a, *b = job->b;
    float *c = job->c;
    for (int64_t i = 0; i < rows; i += TILE_ROWS) {
        for (int64_t j = 0; j < columns; j += TILE_COLUMNS) {
            job->a = a + i * job->a_row;
            job->b = b + j;
            job->c = c + i * job->ldc + j;
            multiply_tile(job, NG_MIN(rows - i, TILE_ROWS), NG_MIN(columns - j, TILE_COLUMNS));
        }
    }
}

/* Row-major elements of any type. */
typedef struct {
    const void *data;
    ng_dtype dtype;
    int64_t ld;
} matrix;

INLINE matrix submatrix(matrix whole, int64_t row, int64_t column) {
    whole.data = element_at(whole.data, whole.dtype, row * whole.ld + column);
    return whole;
}

/* c[i ldc + j] = row i of a . row j of b, for at most TILE_ROWS rows of b; c has room for that
 * many. Both are f32, and a's rows are padded with zeros. Terms lie across the lanes, so no number
 * of rows wastes any. */
typedef struct {
    matrix a, b;
    float *c;
    int64_t a_rows, b_rows, ldc, depth;
    lookahead ahead;
} row_products;
void TIERED(multiply_rows)(row_products *job);

/* Copy `rows` by `columns` of `from` as floats, as it is or transposed, into rows `ld` apart that
 * are padded with zeros to whole vectors. */
void TIERED(pack)(float *to, int64_t ld, matrix from, int64_t rows, int64_t columns);
void TIERED(pack_transposed)(float *to, int64_t ld, matrix from, int64_t rows, int64_t columns);

INLINE lookahead look_ahead_at(matrix m, int64_t rows, int64_t columns) {
    int64_t size = (int64_t)ng_dtype_size(m.dtype), row_bytes = columns * size;
    if (rows > 0 && m.ld == columns) row_bytes *= rows, rows = 1;
    return (lookahead){m.data, (const char *)m.data + row_bytes, row_bytes, m.ld * size, rows};
}

#endif

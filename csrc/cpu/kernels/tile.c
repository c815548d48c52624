/* A tile keeps its part of C in registers. For each term it loads one row of B and multiplies it by
 * single numbers of A, so A needs no particular layout. */
#include "tile.h"

#include "rows.h"

#define TERMS_PER_FETCH 8
#define LINES_PER_FETCH 3 /* as many bytes as those terms take from A */

INLINE void fetch_ahead(lookahead *ahead) {
    const char *next = ahead->next;
    UNROLL for (int line = 0; line < LINES_PER_FETCH; line++)
        __builtin_prefetch(next + line * CACHE_LINE, 0, 2);
    next += LINES_PER_FETCH * CACHE_LINE;
    if (next >= ahead->row_end) {
        ahead->row_end += ahead->stride;
        next = ahead->row_end - ahead->row_bytes;
        ahead->rows--;
    }
    ahead->next = next;
}

INLINE void add_term(int rows, int vectors, vec sums[TILE_ROWS][TILE_VECTORS], const float *a,
                     int64_t a_row, const float *b) {
    vec b_row[TILE_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) b_row[j] = vec_load(b + j * LANES);
    UNROLL for (int i = 0; i < rows; i++) {
        vec factor = vec_splat(a[i * a_row]);
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += factor * b_row[j];
    }
}

INLINE void tile(int rows, int vectors, product *job) {
    const float *a = job->a, *b = job->b;
    const int64_t a_row = job->a_row, a_step = job->a_step, ldb = job->ldb;
    vec sums[TILE_ROWS][TILE_VECTORS];
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = vec_splat(0);
    }
    const float *const b_end = b + job->depth * ldb;
    while (job->ahead.rows > 0 && b_end - b >= TERMS_PER_FETCH * ldb) {
        fetch_ahead(&job->ahead);
        const float *const b_stop = b + TERMS_PER_FETCH * ldb;
        for (; b != b_stop; a += a_step, b += ldb) add_term(rows, vectors, sums, a, a_row, b);
    }
    for (; b != b_end; a += a_step, b += ldb) add_term(rows, vectors, sums, a, a_row, b);

    float *c = job->c;
    const int64_t ldc = job->ldc;
    if (job->accumulate) {
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] +=
                vec_load(c + i * ldc + j * LANES);
        }
    }
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < vectors; j++) vec_store(c + i * ldc + j * LANES, sums[i][j]);
    }
}

#if TILE_VECTORS == 4
#define EACH_WIDTH(X, rows) X(rows, 1) X(rows, 2) X(rows, 3) X(rows, 4)
#else
#define EACH_WIDTH(X, rows) X(rows, 1) X(rows, 2)
#endif
#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6)

#define DEFINE_TILE(rows, vectors)                                                                 \
    static void tile_##rows##x##vectors(product *job) { tile(rows, vectors, job); }
#define DEFINE_TILES(rows) EACH_WIDTH(DEFINE_TILE, rows)
EACH_HEIGHT(DEFINE_TILES)

#define LIST_TILE(rows, vectors) tile_##rows##x##vectors,
#define LIST_TILES(rows) {EACH_WIDTH(LIST_TILE, rows)},
tile_function *const TIERED(tiles)[TILE_ROWS][TILE_VECTORS] = {EACH_HEIGHT(LIST_TILES)};

INLINE void add_row_terms(int rows, vec sums[TILE_VECTORS][TILE_ROWS], const float *a, int64_t lda,
                          const float *const b[TILE_ROWS], int64_t k, int64_t left) {
    vec a_row[TILE_VECTORS];
    UNROLL for (int i = 0; i < rows; i++) a_row[i] = vec_load(a + i * lda + k);
    UNROLL for (int j = 0; j < TILE_ROWS; j++) {
        vec b_row = vec_load_some(b[j] + k, left);
        UNROLL for (int i = 0; i < rows; i++) sums[i][j] += a_row[i] * b_row;
    }
}

/* `rows` rows of a from `first` on. Each of the job's `passes` fetches its share of what is ahead.
 */
INLINE void row_tile(int rows, row_products *job, int64_t first, int64_t passes) {
    const int64_t lda = job->a.ld, depth = job->depth;
    const float *a = submatrix(job->a, first, 0).data, *b[TILE_ROWS];
    UNROLL for (int j = 0; j < TILE_ROWS; j++) b[j] =
        submatrix(job->b, NG_MIN(j, job->b_rows - 1), 0).data;
    vec sums[TILE_VECTORS][TILE_ROWS] = {0};
    int64_t k = 0, due = 0;
    for (; k + LANES <= depth; k += LANES) {
        due += TILE_ROWS * (int64_t)sizeof(vec);
        if (due > 0 && job->ahead.rows > 0) {
            fetch_ahead(&job->ahead);
            due -= passes * LINES_PER_FETCH * CACHE_LINE;
        }
        add_row_terms(rows, sums, a, lda, b, k, LANES);
    }
    if (k < depth) add_row_terms(rows, sums, a, lda, b, k, depth - k);

    vec lanes[TILE_VECTORS * TILE_ROWS + LANES] = {0};
    float totals[TILE_VECTORS * TILE_ROWS + LANES];
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < TILE_ROWS; j++) lanes[i * TILE_ROWS + j] = sums[i][j];
    }
    UNROLL for (int i = 0; i < rows * TILE_ROWS; i += LANES)
        vec_store(totals + i, vec_sums(lanes + i));
    UNROLL for (int i = 0; i < rows; i++)
        memcpy(job->c + (first + i) * job->ldc, totals + i * TILE_ROWS, TILE_ROWS * sizeof(float));
}

void TIERED(multiply_rows)(row_products *job) {
    const int64_t passes = ng_ceil_div(job->a_rows, TILE_VECTORS);
    for (int64_t pass = 0, first = 0, rows; pass < passes; pass++, first += rows) {
        rows = ng_ceil_div(job->a_rows - first, passes - pass);
#define ROW_TILE(unused, count)                                                                    \
    if (rows == (count)) row_tile(count, job, first, passes);
        EACH_WIDTH(ROW_TILE, )
    }
}

void TIERED(pack)(float *to, int64_t ld, matrix from, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        if (from.dtype == NG_F32)
            row_widen(to + i * ld, from.data, NG_F32, i * from.ld, columns);
        else
            row_widen(to + i * ld, from.data, from.dtype, i * from.ld, columns);
    }
}

INLINE void transpose_square(float *to, int64_t ld, matrix from, int64_t rows, int64_t columns) {
    vec square[LANES];
    UNROLL for (int i = 0; i < LANES; i++) square[i] =
        i < rows ? vec_load_as(from.data, from.dtype, i * from.ld, columns) : vec_splat(0);
    vec_transpose(square);
    UNROLL for (int j = 0; j < LANES; j++) {
        if (j < columns) vec_store(to + j * ld, square[j]);
    }
}

void TIERED(pack_transposed)(float *to, int64_t ld, matrix from, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i += LANES) {
        for (int64_t j = 0; j < columns; j += LANES) {
            matrix corner = submatrix(from, i, j);
            float *target = to + j * ld + i;
            bool whole = i + LANES <= rows && j + LANES <= columns;
            if (whole && from.dtype == NG_F32)
                transpose_square(target, ld, (matrix){corner.data, NG_F32, from.ld}, LANES, LANES);
            else if (whole && from.dtype == NG_F16)
                transpose_square(target, ld, (matrix){corner.data, NG_F16, from.ld}, LANES, LANES);
            else
                transpose_square(target, ld, corner, rows - i, columns - j);
        }
    }
}

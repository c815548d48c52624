/* Register tiles whose first factor is gathered through two tables of offsets. */
#include "filter.h"

#define MOST_ROWS 10 /* each takes a general register */

/* As many rows as leave registers for a row of b and a factor. */
INLINE int rows_for(int vectors) {
    return NG_MIN((VECTOR_REGISTERS - 1) / vectors - 1, MOST_ROWS) / 2 * 2;
}

/* Rows past the last repeat it, and so store the same numbers again. */
INLINE int64_t row_at(const gathered_product *job, int64_t first, int i, bool whole) {
    return whole ? first + i : NG_MIN(first + i, job->count - 1);
}

INLINE void finish_tile(int rows, int vectors, bool whole, const gathered_product *job,
                        int64_t first, vec sums[MOST_ROWS][PANEL_VECTORS]) {
    float *const c = job->c;
    const int32_t *const places = job->places;
    const int last = vectors - 1;
    const int64_t left = job->columns - last * LANES;
    if (job->accumulate) {
        UNROLL for (int i = 0; i < rows; i++) {
            const float *row = c + places[row_at(job, first, i, whole)];
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] +=
                vec_load_some(row + j * LANES, j < last ? LANES : left);
        }
    }
    UNROLL for (int i = 0; i < rows; i++) {
        float *row = c + places[row_at(job, first, i, whole)];
        UNROLL for (int j = 0; j < vectors; j++)
            vec_store_some(row + j * LANES, sums[i][j], j < last ? LANES : left);
    }
}

INLINE void finish_across(int rows, int columns, const gathered_product *job, int64_t first,
                          vec sums[MOST_ROWS][PANEL_VECTORS], const float *bias) {
    float totals[MOST_ROWS * PANEL_VECTORS + LANES] = {0};
    UNROLL for (int at = 0; at < rows * columns; at += LANES) {
        vec some[LANES];
        UNROLL for (int i = 0; i < LANES; i++) some[i] =
            at + i < rows * columns ? sums[(at + i) / columns][(at + i) % columns] : vec_splat(0);
        vec_store(totals + at, vec_sums(some));
    }
    for (int64_t i = 0; i < NG_MIN(job->count - first, rows); i++) {
        float *row = job->c + job->places[first + i];
        const float *addends = job->accumulate ? row : bias;
        UNROLL for (int j = 0; j < columns; j++) row[j] = addends[j] + totals[i * columns + j];
    }
}

INLINE void tile(int rows, int vectors, product_kind kind, bool whole, const gathered_product *job,
                 int64_t first, const float *bias) {
    const float *a[MOST_ROWS], *b = job->b;
    vec sums[MOST_ROWS][PANEL_VECTORS];
    UNROLL for (int i = 0; i < rows; i++) {
        a[i] = job->a + job->rows[row_at(job, first, i, whole)];
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] =
            kind == ACROSS ? vec_splat(0) : vec_load(bias + j * LANES);
    }
    for (const int32_t *term = job->terms, *end = term + job->depth; term != end; term++) {
        const int64_t offset = *term;
        vec b_row[PANEL_VECTORS];
        UNROLL for (int j = 0; j < vectors; j++) b_row[j] = vec_load(b + j * LANES);
        b += vectors * LANES;
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int j = 0; j < vectors; j++) sums[i][j] +=
                (kind == SHARED ? vec_splat(a[i][offset])
                                : vec_load(a[i] + offset + (kind == LANEWISE ? j * LANES : 0))) *
                b_row[j];
        }
    }
    if (kind == ACROSS)
        finish_across(rows, vectors, job, first, sums, bias);
    else
        finish_tile(rows, vectors, whole, job, first, sums);
}

INLINE void all_tiles(int vectors, product_kind kind, const gathered_product *job) {
    const int rows = rows_for(vectors);
    _Alignas(CACHE_LINE) float bias[PANEL_COLUMNS] = {0};
    if (job->bias && !job->accumulate)
        memcpy(bias, job->bias, (size_t)job->columns * sizeof(float));
    int64_t first = 0;
    for (; first + rows <= job->count; first += rows)
        tile(rows, vectors, kind, true, job, first, bias);
    if (job->count - first > rows / 2)
        tile(rows, vectors, kind, false, job, first, bias);
    else if (job->count > first)
        tile(rows / 2, vectors, kind, false, job, first, bias);
}

#if PANEL_VECTORS == 4
#define EACH_WIDTH(X) X(1) X(2) X(3) X(4)
#else
#define EACH_WIDTH(X) X(1) X(2)
#endif

#define DEFINE_WIDTH(vectors)                                                                      \
    static void shared_##vectors(const gathered_product *job) { all_tiles(vectors, SHARED, job); } \
    static void lanewise_##vectors(const gathered_product *job) {                                  \
        all_tiles(vectors, LANEWISE, job);                                                         \
    }                                                                                              \
    static void across_##vectors(const gathered_product *job) { all_tiles(vectors, ACROSS, job); }
EACH_WIDTH(DEFINE_WIDTH)

void TIERED(multiply_gathered)(const gathered_product *job) {
#define LIST_WIDTH(vectors) {shared_##vectors, lanewise_##vectors, across_##vectors},
    static void (*const widths[][3])(const gathered_product *) = {EACH_WIDTH(LIST_WIDTH)};
    widths[(job->columns - 1) / (job->kind == ACROSS ? 1 : LANES)][job->kind](job);
}

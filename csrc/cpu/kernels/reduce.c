/* NG_OP_REDUCE. A long axis is cut into parts that the shape alone decides, and a second pass
 * reduces their results: that spreads the work and keeps long sums accurate. A task owns some
 * columns of one part, or whole parts if there is one column. */
#include "folds.h"
#include "kernels.h"
#include "rows.h"

#define PART_ELEMENTS 16384
#define MIN_PART_ROWS 128
#define COLUMNS 2048
#define STREAMS 4    /* rows that are read side by side */
#define SHORT_ROW 12 /* so few to reduce that rows are better turned into columns */
#define AHEAD 1024   /* floats between a load and its prefetch */
#define NARROW 256   /* shorter rows are taken several at a time, as one row of about this length */
#define BLOCK 1024   /* an extreme's position is looked for in one block of this many, in cache */

/* `count` runs of x, one after another. Each is `rows` rows, `stride` apart, and gives `columns`
 * values (f32 or i64), or positions counted from `first`, or both. */
typedef struct {
    const void *x;
    int64_t count, rows, columns, stride, first;
    void *values;
    int64_t *positions;
} tile;

INLINE vec vec_combined(int function, vec a, vec b) {
    if (function == NG_REDUCE_SUM) return a + b;
    if (function == NG_REDUCE_PROD) return a * b;
    return vec_select(a == a, IS_LARGEST(function) ? vec_max(a, b) : vec_min(a, b), a);
}

INLINE float float_row(int function, const float *x, int64_t length) {
    float neutral = function == NG_REDUCE_SUM ? 0 : function == NG_REDUCE_PROD ? 1 : x[0];
    vec start = vec_splat(neutral), totals[CHAINS] = {start, start, start, start};
    FOR_CHAINS(length, {
        __builtin_prefetch(x + i + AHEAD);
        vec next = vec_fill_past(vec_load_some(x + i, left), left, neutral);
        totals[chain] = vec_combined(function, totals[chain], next);
    });
    vec total = vec_combined(function, vec_combined(function, totals[0], totals[1]),
                             vec_combined(function, totals[2], totals[3]));
    if (function == NG_REDUCE_SUM) return vec_sum(total);
    if (function == NG_REDUCE_PROD) {
        for (int i = 0; i < LANES; i++) neutral *= total[i];
        return neutral;
    }
    if (isnan(vec_sum(vec_select(total == total, (vec){0}, total)))) return NAN;
    return IS_LARGEST(function) ? vec_largest(total) : -vec_largest(-total);
}

/* Of the elements that equal `wanted`, or that are NaN. */
INLINE int64_t float_position(const float *x, int64_t length, float wanted) {
    vec first = vec_splat(BLOCK), at = vec_from_ints(vec_lanes());
    for (int64_t i = 0; i < length; i += LANES, at += LANES) {
        vec next = vec_load_some(x + i, length - i);
        first = vec_min(first, vec_select((next == wanted) | (next != next), at, vec_splat(BLOCK)));
    }
    return (int64_t)NG_MIN(-vec_largest(-first), (float)(length - 1));
}

/* Takes `streams` rows of `count`, `step` apart, into the totals. `rows` keeps where each extreme
 * is: the first of them is `row`, and they are `together` apart. */
INLINE void float_into_totals(int function, float *totals, int32_t *rows, const float *x,
                              int64_t step, int streams, int64_t count, int64_t row,
                              int64_t together) {
    for (int64_t j = 0, left = count; left > 0; j += LANES, left -= LANES) {
        vec total = vec_load(totals + j);
        ivec best;
        memcpy(&best, rows + j, sizeof best);
        UNROLL for (int i = 0; i < streams; i++) {
            vec next = vec_load_some(x + i * step + j, left);
            ivec stays = (IS_LARGEST(function) ? next <= total : next >= total) | (total != total);
            stays |= vec_lanes() >= (int32_t)left;
            best = (stays & best) | (~stays & (int32_t)(row + i * together));
            total = vec_combined(function, total, next);
        }
        vec_store_some(totals + j, total, left);
        if (NG_REDUCE_IS_ARG(function)) memcpy(rows + j, &best, sizeof best);
    }
}
#define float_into_extremes float_into_totals

// NOLINTBEGIN(bugprone-macro-parentheses,misc-redundant-expression): types are arguments
#define INTEGER_ROWS(name, type)                                                                   \
    INLINE int64_t name##_row(int function, const type *x, int64_t length) {                       \
        uint64_t total = function == NG_REDUCE_PROD;                                               \
        type best = x[0];                                                                          \
        for (int64_t i = 0; i < length; i++) {                                                     \
            total = COMBINED(function, uint64_t, uint64_t, total, (uint64_t)x[i]);                 \
            best = IS_LARGEST(function) ? NG_MAX(best, x[i]) : NG_MIN(best, x[i]);                 \
        }                                                                                          \
        return function <= NG_REDUCE_PROD ? (int64_t)total : best;                                 \
    }                                                                                              \
    INLINE int64_t name##_position(const type *x, int64_t length, int64_t wanted) {                \
        int64_t at = 0;                                                                            \
        while (at < length - 1 && x[at] != wanted) at++;                                           \
        return at;                                                                                 \
    }
INTEGER_ROWS(u8, uint8_t)
INTEGER_ROWS(i32, int32_t)
INTEGER_ROWS(i64, int64_t)

#define INTEGER_ABSORB(name, type, held)                                                           \
    INLINE void name(int function, held *restrict totals, int32_t *restrict rows,                  \
                     const type *restrict x, int64_t step, int streams, int64_t count,             \
                     int64_t row, int64_t together) {                                              \
        for (int64_t j = 0; j < count; j++) {                                                      \
            held total = totals[j];                                                                \
            int32_t best = rows[j];                                                                \
            UNROLL for (int i = 0; i < streams; i++) {                                             \
                held next = x[i * step + j];                                                       \
                best = BEATS(function, next, total) ? (int32_t)(row + i * together) : best;        \
                total = COMBINED(function, held, uint64_t, total, next);                           \
            }                                                                                      \
            totals[j] = total;                                                                     \
            if (NG_REDUCE_IS_ARG(function)) rows[j] = best;                                        \
        }                                                                                          \
    }
#define INTEGER_ABSORBS(name, type)                                                                \
    INTEGER_ABSORB(name##_into_totals, type, int64_t)                                              \
    INTEGER_ABSORB(name##_into_extremes, type, type)
INTEGER_ABSORBS(u8, uint8_t)
INTEGER_ABSORBS(i32, int32_t)
INTEGER_ABSORBS(i64, int64_t)

/* Reduces down the columns, in numbers of type `held`. */
#define DOWN_COLUMNS(name, absorb, type, held, result, ring)                                       \
    INLINE void name(int function, const tile *t) {                                                \
        _Alignas(CACHE_LINE) held totals[COLUMNS];                                                 \
        _Alignas(CACHE_LINE) int32_t rows[COLUMNS];                                                \
        int64_t columns = t->columns, together = columns == t->stride ? NARROW / columns : 1;      \
        together = NG_MAX(NG_MIN(together, t->rows / 8), 1);                                       \
        const type *x = t->x;                                                                      \
        for (int64_t j = 0; j < together * columns; j++) {                                         \
            totals[j] = x[j];                                                                      \
            rows[j] = 0;                                                                           \
        }                                                                                          \
        int64_t row = together, step = together * t->stride;                                       \
        for (x += step; row + STREAMS * together <= t->rows;                                       \
             row += STREAMS * together, x += STREAMS * step)                                       \
            absorb(function, totals, rows, x, step, STREAMS, together * columns, row, together);   \
        for (; row < t->rows; row += together, x += step)                                          \
            absorb(function, totals, rows, x, step, 1, NG_MIN(together, t->rows - row) * columns,  \
                   row, together);                                                                 \
        for (int32_t k = 1; k < together; k++) {                                                   \
            for (int64_t j = 0; j < columns; j++) {                                                \
                held total = totals[j], next = totals[k * columns + j];                            \
                int32_t at = rows[k * columns + j] + k;                                            \
                if (BEATS(function, next, total) ||                                                \
                    (!BEATS(function, total, next) && at < rows[j]))                               \
                    rows[j] = at;                                                                  \
                totals[j] = COMBINED(function, held, ring, total, next);                           \
            }                                                                                      \
        }                                                                                          \
        for (int64_t j = 0; t->values && j < columns; j++) ((result *)t->values)[j] = totals[j];   \
        for (int64_t j = 0; t->positions && j < columns; j++)                                      \
            t->positions[j] = t->first + rows[j];                                                  \
    }

#define TILES(name, type, result, ring)                                                            \
    DOWN_COLUMNS(name##_totals, name##_into_totals, type, result, result, ring)                    \
    DOWN_COLUMNS(name##_extremes, name##_into_extremes, type, type, result, ring)                  \
    INLINE result name##_extreme(int function, const type *x, int64_t length, int64_t *position) { \
        result best = name##_row(function, x, NG_MIN(length, BLOCK));                              \
        int64_t block = 0;                                                                         \
        for (int64_t i = BLOCK; i < length; i += BLOCK) {                                          \
            result next = name##_row(function, x + i, NG_MIN(length - i, BLOCK));                  \
            block = BEATS(function, next, best) ? i : block;                                       \
            best = COMBINED(function, result, ring, best, next);                                   \
        }                                                                                          \
        *position += block + name##_position(x + block, NG_MIN(length - block, BLOCK), best);      \
        return best;                                                                               \
    }                                                                                              \
    INLINE void name##_tile_by(int function, const tile *t) {                                      \
        if (t->stride > 1 && function <= NG_REDUCE_PROD) name##_totals(function, t);               \
        if (t->stride > 1 && function > NG_REDUCE_PROD) name##_extremes(function, t);              \
        for (int64_t i = 0; t->stride == 1 && i < t->count; i++) {                                 \
            const type *x = (const type *)t->x + i * t->rows;                                      \
            if (NG_REDUCE_IS_ARG(function)) t->positions[i] = t->first;                            \
            result value = NG_REDUCE_IS_ARG(function)                                              \
                               ? name##_extreme(function, x, t->rows, &t->positions[i])            \
                               : name##_row(function, x, t->rows);                                 \
            if (t->values) ((result *)t->values)[i] = value;                                       \
        }                                                                                          \
    }                                                                                              \
    static void name##_tile(int function, const tile *t) {                                         \
        SPECIALISE(f, function, NG_REDUCE_SUM, name##_tile_by(f, t))                               \
        SPECIALISE(f, function, NG_REDUCE_PROD, name##_tile_by(f, t))                              \
        SPECIALISE(f, function, NG_REDUCE_MAX, name##_tile_by(f, t))                               \
        SPECIALISE(f, function, NG_REDUCE_MIN, name##_tile_by(f, t))                               \
        SPECIALISE(f, function, NG_REDUCE_ARGMAX, name##_tile_by(f, t))                            \
        SPECIALISE(f, function, NG_REDUCE_ARGMIN, name##_tile_by(f, t))                            \
    }
TILES(float, float, float, float)
TILES(u8, uint8_t, int64_t, uint64_t)
TILES(i32, int32_t, int64_t, uint64_t)
TILES(i64, int64_t, int64_t, uint64_t)
// NOLINTEND(bugprone-macro-parentheses,misc-redundant-expression)

static void widen(float *out, const uint16_t *x, ng_dtype dtype, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        __builtin_prefetch(x + i + 2 * (int64_t)AHEAD);
        vec_store(out + i, dtype == NG_F16 ? vec_load_f16(x + i) : vec_load_bf16(x + i));
    }
    row_widen(out + i, x, dtype, i, count - i);
}

/* A tile of 16-bit floats as one of f32. */
static void widen_tile(tile *t, ng_dtype dtype, float *to) {
    const uint16_t *x = t->x;
    if (t->columns == t->stride)
        widen(to, x, dtype, t->count * t->rows * t->columns);
    else
        for (int64_t row = 0; row < t->rows; row++)
            widen(to + row * t->columns, x + row * t->stride, dtype, t->columns);
    t->x = to;
    t->stride = t->columns;
}

INLINE void transpose(char *restrict to, const char *restrict x, int64_t count, int64_t rows,
                      int64_t size) {
    for (int64_t row = 0; row < rows; row++)
        UNROLL for (int64_t i = 0; i < count; i++)
            memcpy(to + (row * count + i) * size, x + (i * rows + row) * size, (size_t)size);
}

/* Many short runs as the columns of one. */
static void transpose_tile(tile *t, ng_dtype dtype, void *to) {
    SPECIALISE(size, ng_dtype_size(dtype), 1, transpose(to, t->x, t->count, t->rows, size))
    SPECIALISE(size, ng_dtype_size(dtype), 4, transpose(to, t->x, t->count, t->rows, size))
    SPECIALISE(size, ng_dtype_size(dtype), 8, transpose(to, t->x, t->count, t->rows, size))
    t->x = to;
    t->stride = t->columns = t->count;
    t->count = 1;
}

/* [outer, parts, inner] from x[outer, n, inner], `rows` of n to a part. */
typedef struct {
    ng_reduce_params p;
    ng_dtype dtype;
    const void *x;
    int64_t rows, parts;
    void *values;
    int64_t *positions;
} pass;

static ng_dtype result_type(ng_dtype dtype) {
    return dtype == NG_F32 || dtype == NG_F16 || dtype == NG_BF16 ? NG_F32 : NG_I64;
}

static void reduce_tile(const pass *job, tile *t, ng_worker *worker) {
    ng_dtype dtype = job->dtype;
    if (dtype == NG_F16 || dtype == NG_BF16) {
        widen_tile(t, dtype, worker->workspace);
        dtype = NG_F32;
    }
    if (t->rows <= SHORT_ROW && t->count >= LANES)
        transpose_tile(t, dtype, worker->workspace + NG_WORKSPACE_FLOATS / 2);
    switch (dtype) {
    case NG_F32: float_tile(job->p.function, t); break;
    case NG_I32: i32_tile(job->p.function, t); break;
    case NG_I64: i64_tile(job->p.function, t); break;
    default: u8_tile(job->p.function, t);
    }
    if (job->p.divisor != 1)
        for (int64_t i = 0; i < t->count * t->columns; i++)
            ((float *)t->values)[i] /= job->p.divisor;
}

static void reduce_items(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const pass *job = context;
    const ng_reduce_params *p = &job->p;
    int64_t blocks = ng_ceil_div(p->inner, COLUMNS);
    int64_t most = p->inner == 1 && job->parts == 1 ? ng_ceil_div(COLUMNS, p->n) : 1;
    for (int64_t item = begin; item < end; item += most) {
        int64_t column = item % blocks * COLUMNS, result = item / blocks;
        int64_t first = result % job->parts * job->rows, out = result * p->inner + column;
        int64_t start = (result / job->parts * p->n + first) * p->inner + column;
        tile t = {.x = element_at(job->x, job->dtype, start),
                  .count = NG_MIN(most, end - item),
                  .rows = NG_MIN(p->n - first, job->rows),
                  .columns = NG_MIN(p->inner - column, COLUMNS),
                  .stride = p->inner,
                  .first = first,
                  .positions = job->positions ? job->positions + out : NULL};
        if (job->values) t.values = (void *)element_at(job->values, result_type(job->dtype), out);
        reduce_tile(job, &t, worker);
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

/* The parts' values, and then their positions. */
size_t TIERED(reduce_scratch)(const ng_node *node) {
    const ng_reduce_params *p = &node->reduce;
    int64_t parts = ng_ceil_div(p->n, part_rows(p));
    size_t each = NG_REDUCE_IS_ARG(p->function)
                      ? 2 * sizeof(int64_t)
                      : ng_dtype_size(result_type(dtype_of(node, NG_REDUCE_X)));
    return parts == 1 ? 0 : (size_t)(p->outer * parts * p->inner) * each;
}

void TIERED(reduce)(const ng_node *node, ng_worker *caller) {
    const ng_reduce_params *p = &node->reduce;
    bool arg = NG_REDUCE_IS_ARG(p->function);
    void *out = operand(node, NG_REDUCE_OUT);
    pass last = {*p,         dtype_of(node, NG_REDUCE_X), operand(node, NG_REDUCE_X),   p->n,
                 .parts = 1, .values = arg ? NULL : out,  .positions = arg ? out : NULL};
    int64_t parts = ng_ceil_div(p->n, part_rows(p));
    if (parts == 1) {
        run_pass(caller, &last);
        return;
    }
    int64_t *partial = (int64_t *)scratch_of(node), results = p->outer * p->inner;
    pass first = {*p, last.dtype, last.x, part_rows(p), parts, partial, NULL};
    first.p.divisor = 1;
    if (arg) first.positions = partial + results * parts;
    run_pass(caller, &first);
    last.x = partial;
    last.dtype = result_type(last.dtype);
    last.p.n = last.rows = parts;
    run_pass(caller, &last);
    for (int64_t i = 0; arg && i < results; i++) {
        int64_t part = i / p->inner * parts + last.positions[i];
        last.positions[i] = first.positions[part * p->inner + i % p->inner];
    }
}

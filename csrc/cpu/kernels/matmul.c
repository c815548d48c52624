/* NG_OP_MATMUL.
 *
 * A task owns a block of the result. For each slice of k it packs its part of B, which then stays
 * in the level 2 cache, and passes strips of A's rows over it. A is read where it lies unless it is
 * transposed. Slices depend on the shape alone and their sums are added in order, so the bits are
 * the same however the work is shared out.
 *
 * With a short A, waiting for B to arrive from memory would be much of the time. Its blocks are
 * then small, and each is fetched while the one before it is used.
 *
 * With few rows and B stored [n, k], packing B would cost more than the product. The operands then
 * change roles: A is packed, and B streams from memory through the tiles. With one tile of rows and
 * B stored [k, n], a task owns a band of columns and reads B where it lies. */
#include "epilogue.h"
#include "rows.h"
#include "tile.h"

#define B_FLOATS (LANES == 16 ? 128 * 1024 : 64 * 1024) /* half of a typical level 2 cache */
#define MAX_DEPTH 1024
#define TRANSPOSED_DEPTH (LANES == 16 ? 384 : 256)
#define STRIP_ROWS 48 /* of A, copied at once if it must be: whole tiles and whole vectors */
#define SUM_FLOATS (256 * 1024)
#define MAX_COLUMNS 512
#define COPY_COST 20 /* of an element, in multiplications */
#define FEW_ROWS 64
#define SHORT_ROWS 256
#define SHORT_BLOCK 256 /* the depth and the columns of a block of B, for a short A */
#define BAND_COLUMNS 4096
#define BAND_DEPTH 8      /* rows of B that are read side by side */
#define TASK_FLOPS 400000 /* the least that is worth a task */

typedef struct {
    float b[B_FLOATS], a[STRIP_ROWS * MAX_DEPTH], sums[SUM_FLOATS];
} workspace;
_Static_assert(sizeof(workspace) <= NG_WORKSPACE_FLOATS * sizeof(float), "workspace too small");

/* Tasks are numbered by batch, part, band, block of columns, then block of rows within the band. */
typedef struct {
    const ng_matmul_params *p;
    matrix a, b;
    const float *b_scales;
    epilogue epilogue;
    int64_t depth, columns, rows; /* of a block */
    int64_t column_blocks, bands, band_blocks;
    int64_t parts; /* above 1, each slice of k is a task of its own, which sums into `partials` */
    float *partials;
} gemm;

/* The size of the fewest, equal pieces of at most about `limit` that cover `count`. */
static int64_t even_piece(int64_t count, int64_t limit, int64_t unit) {
    limit = NG_MAX(limit / unit, 1) * unit;
    return ng_round_up(ng_ceil_div(count, ng_ceil_div(count, limit)), unit);
}

static bool has_few_rows(const ng_matmul_params *p) {
    return p->m <= FEW_ROWS && p->transpose_b && !p->transpose_a && p->n >= STRIP_ROWS &&
           p->k * (ng_round_up(p->m, LANES) + TILE_ROWS) <= NG_WORKSPACE_FLOATS / 2;
}

static bool has_one_tile_row(const ng_matmul_params *p) {
    return p->m <= TILE_ROWS && !p->transpose_b && p->n >= TILE_COLUMNS;
}

static bool is_short(const ng_matmul_params *p) { return p->m <= SHORT_ROWS && !p->transpose_a; }

/* Cuts the result into bands of rows and blocks of columns so that the busiest thread, which copies
 * or fetches the rows of A and the columns of B of each of its blocks, finishes soonest. */
static void cut_result(gemm *g, int64_t threads) {
    const ng_matmul_params *p = g->p;
    int64_t max_columns = NG_MIN(B_FLOATS / g->depth / TILE_COLUMNS * TILE_COLUMNS, MAX_COLUMNS);
    if (is_short(p)) max_columns = NG_MIN(max_columns, SHORT_BLOCK);
    int64_t least_cost = INT64_MAX;
    g->bands = 1;
    g->columns = max_columns;
    for (int64_t across = 1; across <= threads; across++) {
        int64_t bands = threads / across, rows = ng_ceil_div(p->m, bands);
        int64_t blocks = ng_round_up(ng_ceil_div(p->n, max_columns), across);
        int64_t columns = ng_round_up(ng_ceil_div(p->n, blocks), 2 * LANES);
        int64_t cost = blocks / across * (rows * columns + COPY_COST * (rows + columns));
        if (cost < least_cost) least_cost = cost, g->bands = bands, g->columns = columns;
    }
    g->column_blocks = ng_ceil_div(p->n, g->columns);
}

/* Where the packed B outlives a task, tasks cost nothing extra and are small for balance. */
static void cut_bands(gemm *g) {
    const ng_matmul_params *p = g->p;
    int64_t band_rows = ng_ceil_div(p->m, g->bands), max_rows = SUM_FLOATS / g->columns;
    if (g->depth == p->k) max_rows = NG_MAX(STRIP_ROWS, TASK_FLOPS / (2 * g->columns * p->k));
    g->rows = even_piece(band_rows, max_rows, p->transpose_a ? LANES : TILE_ROWS);
    g->band_blocks = ng_ceil_div(band_rows, g->rows);
}

/* Into how many pieces to cut each of `jobs` so that they share out evenly, or nearly so. */
static int64_t cuts_for(int64_t jobs, int64_t threads) {
    int64_t cuts = 1;
    while (jobs * cuts % threads && jobs * cuts < 4 * threads) cuts++;
    return cuts;
}

static gemm plan_gemm(const ng_matmul_params *p) {
    gemm g = {.p = p, .parts = 1};
    g.depth = even_piece(p->k, is_short(p) ? SHORT_BLOCK : MAX_DEPTH, LANES);
    if (p->transpose_a) {
        /* A power of two of slices, as most thread counts are. */
        for (g.depth = p->k; g.depth > TRANSPOSED_DEPTH;) g.depth = ng_ceil_div(g.depth, 2);
    }
    g.depth = NG_MIN(g.depth, p->k);
    int64_t threads = cuts_for(p->batch, ng_pool_size());
    double worthwhile = 2.0 * (double)(p->m * p->n) * (double)p->k / TASK_FLOPS;
    if (worthwhile < (double)threads) threads = (int64_t)worthwhile + 1;

    /* A small result with a long k would leave each thread a sliver that is mostly copying. */
    int64_t slices = ng_ceil_div(p->k, g.depth);
    if (threads > 1 && slices >= NG_MIN(threads, 8) && p->m * p->n < threads * 128 * 128) {
        g.parts = slices;
        threads = cuts_for(slices, threads);
    }
    cut_result(&g, threads);
    cut_bands(&g);
    return g;
}

static int64_t partial_floats(const ng_matmul_params *p) { return p->m * ng_round_up(p->n, LANES); }

size_t TIERED(matmul_scratch)(const ng_node *node) {
    const ng_matmul_params *p = &node->matmul;
    int64_t parts = has_few_rows(p) || has_one_tile_row(p) ? 1 : plan_gemm(p).parts;
    return parts == 1 ? 0 : (size_t)(p->batch * parts * partial_floats(p)) * sizeof(float);
}

/* One task's share of the product over one slice of k. */
typedef struct {
    matrix a, b; /* from the block's first row, column and term */
    int64_t rows, columns, depth;
    float *sums; /* NULL if this slice is all of k */
    int64_t ld_sums;
    bool accumulate;
    const epilogue *epilogue; /* NULL before the last slice */

} block;

/* Panels of TILE_COLUMNS columns, one after another. */
static void pack_b(float *to, const block *blk, bool transposed) {
    const int64_t step = transposed ? blk->depth : 8; /* keeps reads close to the order in memory */
    for (int64_t k = 0; k < blk->depth; k += step) {
        for (int64_t j = 0; j < blk->columns; j += TILE_COLUMNS) {
            int64_t columns = NG_MIN(blk->columns - j, TILE_COLUMNS);
            int64_t depth = NG_MIN(blk->depth - k, step);
            float *panel = to + j * blk->depth + k * TILE_COLUMNS;
            if (transposed)
                TIERED(pack_transposed)(panel, TILE_COLUMNS, submatrix(blk->b, j, k), columns,
                                        depth);
            else
                TIERED(pack)(panel, TILE_COLUMNS, submatrix(blk->b, k, j), depth, columns);
        }
    }
}

/* `rows` rows of a transposed B from `row` on, as floats in padded rows: `depth` terms from k on.
 */
static matrix widen_rows(float *to, const gemm *g, matrix b, int64_t row, int64_t rows, int64_t k,
                         int64_t depth) {
    const int64_t ld = ng_round_up(depth, LANES), groups = ng_ceil_div(g->p->k, NG_QUANT_GROUP);
    if (!g->b_scales) TIERED(pack)(to, ld, submatrix(b, row, k), rows, depth);
    for (int64_t i = 0; g->b_scales && i < rows; i++) {
        const float *scales = g->b_scales + (row + i) * groups;
        const void *levels = submatrix(b, row + i, k).data;
        for (int64_t j = 0; j < depth; j += LANES)
            vec_store(to + i * ld + j, vec_load_as(levels, NG_I8, j, LANES) *
                                           scales[(uint64_t)(k + j) / NG_QUANT_GROUP]);
    }
    return (matrix){to, NG_F32, ld};
}

/* As pack_b, for the block of an int8 B that starts at `column` and term k. */
static void pack_scaled_b(workspace *space, const gemm *g, const block *blk, int64_t column,
                          int64_t k) {
    for (int64_t j = 0; j < blk->columns; j += LANES) {
        int64_t count = NG_MIN(blk->columns - j, LANES), lane = j % TILE_COLUMNS;
        matrix rows = widen_rows(space->a, g, g->b, column + j, count, k, blk->depth);
        TIERED(pack_transposed)(space->b + (j - lane) * blk->depth + lane, TILE_COLUMNS, rows,
                                count, blk->depth);
    }
}

/* Rows `row` onwards of the block, whose part of A `job` points at. */
INLINE void multiply_tile_row(const block *blk, product *job, const float *packed_b, int64_t row,
                              int64_t rows) {
    _Alignas(CACHE_LINE) float spare[TILE_ROWS * TILE_COLUMNS];
    for (int64_t j = 0; j < blk->columns; j += TILE_COLUMNS) {
        int64_t columns = NG_MIN(blk->columns - j, TILE_COLUMNS);
        job->b = packed_b + j * blk->depth;
        job->c = blk->sums ? blk->sums + row * blk->ld_sums + j : spare;
        job->ldc = blk->sums ? blk->ld_sums : TILE_COLUMNS;
        if (blk->accumulate) prefetch_rows(job->c, job->ldc, rows, TILE_COLUMNS);
        if (!blk->epilogue) {
            multiply_tile(job, rows, columns);
            continue;
        }
        epilogue e = epilogue_at(*blk->epilogue, row, j);
        prefetch_epilogue(&e, rows, TILE_COLUMNS);
        bool direct = !blk->sums && columns % LANES == 0 && epilogue_is_copy(&e);
        if (direct) job->c = e.out, job->ldc = e.ldc;
        multiply_tile(job, rows, columns);
        if (!direct) finish(&e, job->c, job->ldc, rows, columns);
    }
}

/* Meanwhile it fetches `next_b`, and after that the rows of A ahead, of which `rows_after` follow
 * the block's. */
static void multiply_block(const block *blk, const float *packed_b, int64_t rows_after,
                           lookahead next_b) {
    const float *a = blk->a.data;
    const int64_t lda = blk->a.ld;
    product job = {.a_row = lda, .a_step = 1, .ldb = TILE_COLUMNS, .depth = blk->depth};
    job.accumulate = blk->accumulate;
    for (int64_t i = 0; i < blk->rows; i += TILE_ROWS) {
        int64_t rows = NG_MIN(blk->rows - i, TILE_ROWS);
        int64_t next_rows = NG_MIN(blk->rows + rows_after - i - rows, TILE_ROWS);
        lookahead next_a = look_ahead_at(submatrix(blk->a, i + rows, 0), next_rows, blk->depth);
        lookahead *ahead = next_b.rows > 0 ? &next_b : &next_a;
        job.a = a + i * lda;
        job.ahead = *ahead;
        multiply_tile_row(blk, &job, packed_b, i, rows);
        *ahead = job.ahead;
    }
}

/* A strip of a transposed A, a tile's rows at a time, so that each stays in the first cache while
 * B passes. Tiles are `depth + 1` terms apart, which leaves room to copy a little too much. */
static void pack_strip(float *to, matrix from, int64_t depth, int64_t rows) {
    for (int64_t k = 0; k < depth; k++, to += TILE_ROWS) {
        const float *terms = (const float *)from.data + k * from.ld;
        if (rows == STRIP_ROWS) {
            UNROLL for (int i = 0; i < STRIP_ROWS; i += TILE_ROWS)
                memcpy(to + i * (depth + 1), terms + i,
                       (i + TILE_ROWS < STRIP_ROWS ? 8 : TILE_ROWS) * sizeof(float));
            continue;
        }
        for (int64_t i = 0; i < rows; i += TILE_ROWS) {
            UNROLL for (int j = 0; j < TILE_ROWS; j++) to[i * (depth + 1) + j] =
                terms[NG_MIN(i + j, rows - 1)];
        }
    }
}

/* Meanwhile it fetches what the next slice will copy: its first strip of A, and its B. */
static void multiply_transposed_block(const block *blk, workspace *space, lookahead next_slice,
                                      lookahead next_b) {
    product job = {.a_row = 1, .a_step = TILE_ROWS, .ldb = TILE_COLUMNS, .depth = blk->depth};
    job.accumulate = blk->accumulate;

    for (int64_t first = 0; first < blk->rows; first += STRIP_ROWS) {
        int64_t rows = NG_MIN(blk->rows - first, STRIP_ROWS);
        pack_strip(space->a, submatrix(blk->a, 0, first), blk->depth, rows);
        lookahead next_a =
            look_ahead_at(submatrix(blk->a, 0, first + rows), blk->depth, STRIP_ROWS);
        if (first + rows == blk->rows) next_a = next_slice;
        for (int64_t i = 0; i < rows; i += TILE_ROWS) {
            lookahead *ahead = next_a.rows > 0 ? &next_a : &next_b;
            job.a = space->a + i * (blk->depth + 1);
            job.ahead = *ahead;
            multiply_tile_row(blk, &job, space->b, first + i, NG_MIN(rows - i, TILE_ROWS));
            *ahead = job.ahead;
        }
    }
}

/* Where a task's block lies. */
typedef struct {
    int64_t batch, part, row, column;
} place;

static place place_of(const gemm *g, int64_t task) {
    int64_t group = task / g->band_blocks, bands = group / g->column_blocks,
            parts = bands / g->bands;
    return (place){.batch = parts / g->parts,
                   .part = parts % g->parts,
                   .row = (bands % g->bands * g->band_blocks + task % g->band_blocks) * g->rows,
                   .column = group % g->column_blocks * g->columns};
}

/* The block of B that is packed after the one at term k. The tasks of a band each fetch a part. */
static lookahead next_block_of_b(const gemm *g, matrix b, place at, int64_t k) {
    const ng_matmul_params *p = g->p;
    k += g->depth;
    if (k >= p->k) k = 0, at.column += g->columns;
    if (!is_short(p) || at.column >= p->n) return (lookahead){0};
    int64_t depth = NG_MIN(p->k - k, g->depth), columns = NG_MIN(p->n - at.column, g->columns);
    int64_t rows = p->transpose_b ? columns : depth, task = at.row / g->rows % g->band_blocks;
    int64_t first = rows * task / g->band_blocks,
            count = rows * (task + 1) / g->band_blocks - first;
    return p->transpose_b ? look_ahead_at(submatrix(b, at.column + first, k), count, depth)
                          : look_ahead_at(submatrix(b, k + first, at.column), count, columns);
}

/* Multiplies the slice that starts at term k. The worker's memo names the block of B that it holds.
 */
static void run_slice(const gemm *g, place at, int64_t k, block *blk, ng_worker *worker) {
    const ng_matmul_params *p = g->p;
    workspace *space = (workspace *)worker->workspace;
    matrix a = submatrix(g->a, 0, at.batch * p->batch_a),
           b = submatrix(g->b, 0, at.batch * p->batch_b);
    blk->depth = NG_MIN(p->k - k, g->depth);
    blk->a = p->transpose_a ? submatrix(a, k, at.row) : submatrix(a, at.row, k);
    blk->b = p->transpose_b ? submatrix(b, at.column, k) : submatrix(b, k, at.column);

    int64_t wanted = ((p->batch_b ? at.batch : 0) * p->k + k) * p->n + at.column;
    if (worker->memo != wanted && g->b_scales)
        pack_scaled_b(space, g, blk, at.column, k);
    else if (worker->memo != wanted)
        pack_b(space->b, blk, p->transpose_b);
    worker->memo = wanted;
    if (!p->transpose_a) {
        multiply_block(blk, space->b, p->m - at.row - blk->rows, next_block_of_b(g, b, at, k));
        return;
    }
    int64_t next = k + blk->depth, next_depth = NG_MIN(p->k - next, g->depth);
    lookahead next_a = look_ahead_at(submatrix(a, next, at.row), next_depth, STRIP_ROWS);
    lookahead next_b =
        look_ahead_at(submatrix(b, next, at.column), p->transpose_b ? 0 : next_depth, blk->columns);
    multiply_transposed_block(blk, space, next_a, next_b);
}

static void run_task(const gemm *g, place at, ng_worker *worker) {
    const ng_matmul_params *p = g->p;
    block blk = {.rows = NG_MIN(p->m - at.row, g->rows),
                 .columns = NG_MIN(p->n - at.column, g->columns)};
    if (blk.rows <= 0) return;
    if (g->parts > 1) {
        blk.ld_sums = ng_round_up(p->n, LANES);
        blk.sums = g->partials + (at.batch * g->parts + at.part) * partial_floats(p) +
                   at.row * blk.ld_sums + at.column;
        run_slice(g, at, at.part * g->depth, &blk, worker);
        return;
    }
    if (g->depth < p->k) {
        blk.ld_sums = g->columns;
        blk.sums = ((workspace *)worker->workspace)->sums;
    }
    epilogue e = epilogue_at(g->epilogue, at.batch * p->m + at.row, at.column);
    for (int64_t k = 0; k < p->k; k += g->depth) {
        blk.accumulate = k > 0;
        blk.epilogue = k + g->depth >= p->k ? &e : NULL;
        run_slice(g, at, k, &blk, worker);
    }
}

static void run_tasks(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    for (int64_t task = begin; task < end; task++)
        run_task(context, place_of(context, task), worker);
}

/* An item is a row of the result. */
static void add_parts(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const gemm *g = context;
    const ng_matmul_params *p = g->p;
    int64_t ld = ng_round_up(p->n, LANES), size = partial_floats(p);
    for (int64_t row = begin; row < end; row++) {
        float *sums = g->partials + row / p->m * g->parts * size + row % p->m * ld;
        for (int64_t part = 1; part < g->parts; part++) row_add(sums, sums + part * size, ld);
        epilogue e = epilogue_at(g->epilogue, row, 0);
        finish(&e, sums, ld, 1, p->n);
    }
}

/* A thread's memory with few rows. The first `wide` of A's rows are packed as columns, `ld` apart.
 * Any that would leave a vector half empty stay rows. */
typedef struct {
    int64_t wide, ld;
    float *results, *turned_results, *columns, *rows, *widened;
} few_rows;

static few_rows lay_out_few_rows(const ng_matmul_params *p, float *memory) {
    few_rows f = {.ld = (p->m + LANES / 2 - 2) / LANES * LANES, .results = memory};
    f.wide = NG_MIN(f.ld, p->m);
    f.turned_results = f.results + FEW_ROWS * STRIP_ROWS;
    f.columns = f.turned_results + FEW_ROWS * STRIP_ROWS;
    f.rows = f.columns + f.ld * p->k;
    f.widened = f.rows + (p->m - f.wide) * ng_round_up(p->k, LANES);
    return f;
}

/* f->results[m, STRIP_ROWS] = A times `rows` rows of B from `first` on. */
static void stream_rows(const gemm *g, const few_rows *f, matrix b, int64_t first, int64_t rows) {
    const ng_matmul_params *p = g->p;
    product job = {.a_step = 1, .ldb = f->ld, .ldc = f->ld, .depth = p->k};
    row_products rest = {.a = {f->rows, NG_F32, ng_round_up(p->k, LANES)},
                         .a_rows = p->m - f->wide,
                         .ldc = STRIP_ROWS,
                         .depth = p->k};
    for (int64_t i = 0; i < rows; i += TILE_ROWS) {
        int64_t count = NG_MIN(rows - i, TILE_ROWS), next = first + i + count;
        job.ahead = look_ahead_at(submatrix(b, next, 0), NG_MIN(p->n - next, TILE_ROWS), p->k);
        matrix strip = b.dtype == NG_F32 ? submatrix(b, first + i, 0)
                                         : widen_rows(f->widened, g, b, first + i, count, 0, p->k);
        job.a = strip.data;
        job.a_row = strip.ld;
        job.b = f->columns;
        job.c = f->turned_results + i * f->ld;
        multiply(&job, count, f->wide);

        rest.b = strip;
        rest.b_rows = count;
        rest.c = f->results + f->wide * STRIP_ROWS + i;
        rest.ahead = job.ahead;
        TIERED(multiply_rows)(&rest);
    }
    TIERED(pack_transposed)(f->results, STRIP_ROWS, (matrix){f->turned_results, NG_F32, f->ld},
                            rows, f->wide);
}

/* An item is STRIP_ROWS columns of one batch's result. */
static void run_few_rows(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const gemm *g = context;
    const ng_matmul_params *p = g->p;
    const int64_t strips = ng_ceil_div(p->n, STRIP_ROWS);
    const few_rows f = lay_out_few_rows(p, worker->workspace);
    for (int64_t item = begin; item < end; item++) {
        int64_t batch = item / strips, column = item % strips * STRIP_ROWS;
        int64_t columns = NG_MIN(p->n - column, STRIP_ROWS);
        if (worker->memo != batch) {
            matrix a = submatrix(g->a, 0, batch * p->batch_a);
            TIERED(pack_transposed)(f.columns, f.ld, a, f.wide, p->k);
            TIERED(pack)(f.rows, ng_round_up(p->k, LANES), submatrix(a, f.wide, 0), p->m - f.wide,
                         p->k);
        }
        worker->memo = batch;
        epilogue e = epilogue_at(g->epilogue, batch * p->m, column);
        prefetch_epilogue(&e, p->m, columns);
        stream_rows(g, &f, submatrix(g->b, 0, batch * p->batch_b), column, columns);
        finish(&e, f.results, STRIP_ROWS, p->m, columns);
    }
}

/* An item is a band of one batch's columns. */
static void run_bands(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const gemm *g = context;
    const ng_matmul_params *p = g->p;
    float *sums = worker->workspace, *widened = sums + TILE_ROWS * g->columns;
    product job = {.a_row = p->transpose_a ? 1 : p->lda,
                   .a_step = p->transpose_a ? p->lda : 1,
                   .ldc = g->columns};
    for (int64_t item = begin; item < end; item++) {
        int64_t batch = item / g->column_blocks, column = item % g->column_blocks * g->columns;
        int64_t columns = NG_MIN(p->n - column, g->columns);
        for (int64_t k = 0; k < p->k; k += BAND_DEPTH) {
            matrix b = submatrix(g->b, k, batch * p->batch_b + column);
            job.depth = NG_MIN(p->k - k, BAND_DEPTH);
            /* Tiles read whole vectors, which only the last rows may lack. */
            if (b.dtype != NG_F32 || k + job.depth == p->k) {
                TIERED(pack)(widened, g->columns, b, job.depth, columns);
                b = (matrix){widened, NG_F32, g->columns};
            }
            job.a = (const float *)g->a.data + batch * p->batch_a + k * job.a_step;
            job.b = b.data;
            job.ldb = b.ld;
            job.c = sums;
            job.accumulate = k > 0;
            multiply(&job, p->m, columns);
        }
        epilogue e = epilogue_at(g->epilogue, batch * p->m, column);
        finish(&e, sums, g->columns, p->m, columns);
    }
}

static void multiply_in_bands(gemm *g, ng_worker *caller) {
    const ng_matmul_params *p = g->p;
    int64_t share = ng_ceil_div(p->n, cuts_for(p->batch, ng_pool_size()));
    g->columns = even_piece(share, BAND_COLUMNS, TILE_COLUMNS);
    g->column_blocks = ng_ceil_div(p->n, g->columns);
    ng_parallel(caller, run_bands, g, p->batch * g->column_blocks,
                ng_grain(p->k * g->columns / 4 + 1));
}

void TIERED(matmul)(const ng_node *node, ng_worker *caller) {
    const ng_matmul_params *p = &node->matmul;
    const float *scale = operand(node, NG_MATMUL_SCALE);
    gemm g = has_few_rows(p) || has_one_tile_row(p) ? (gemm){.p = p} : plan_gemm(p);
    g.a = (matrix){operand(node, NG_MATMUL_A), NG_F32, p->lda};
    g.b = (matrix){operand(node, NG_MATMUL_B), dtype_of(node, NG_MATMUL_B), p->ldb};
    g.b_scales = operand(node, NG_MATMUL_B_SCALES);
    if (g.parts > 1) g.partials = scratch_of(node);
    g.epilogue = (epilogue){
        .bias = operand(node, NG_MATMUL_BIAS),
        .residual = operand(node, NG_MATMUL_RESIDUAL),
        .pre = operand(node, NG_MATMUL_PRE),
        .out = operand(node, NG_MATMUL_OUT),
        .ldc = p->ldc,
        .alpha = scale ? p->alpha * *scale : p->alpha,
        .activation = p->activation,
        .slope = p->slope && p->activation != NG_ACT_NONE,
    };
    if (p->slope && !g.epilogue.slope) g.epilogue.pre = NULL;

    if (has_one_tile_row(p)) {
        multiply_in_bands(&g, caller);
        return;
    }
    if (has_few_rows(p)) {
        int64_t grain = ng_ceil_div(TASK_FLOPS, 2 * STRIP_ROWS * ng_round_up(p->m, LANES) * p->k);
        ng_parallel(caller, run_few_rows, &g, p->batch * ng_ceil_div(p->n, STRIP_ROWS), grain);
        return;
    }
    int64_t tasks = p->batch * g.parts * g.bands * g.column_blocks * g.band_blocks;
    int64_t task_flops = 2 * g.rows * g.columns * ng_ceil_div(p->k, g.parts);
    ng_parallel(caller, run_tasks, &g, tasks, NG_MAX(TASK_FLOPS / task_flops, 1));
    if (g.parts > 1) ng_parallel(caller, add_parts, &g, p->batch * p->m, ng_grain(g.parts * p->n));
}

/* NG_OP_MAP. The two innermost axes are cut into patches, and a task owns some patches. An operand
 * whose patch is not contiguous f32 passes through a buffer that is, so that each function is one
 * plain loop. */
#include "rows.h"
#include "tile.h"

#define PATCH 2048
#define TURNED_COLUMNS 64 /* of a patch, if an input's elements are neighbours down its columns */

/* One operand's part of a patch. Steps are in elements. */
typedef struct {
    void *data;
    ng_dtype dtype;
    int64_t row_step, step;
} view;

typedef struct {
    const ng_node *node;
    int64_t height, width; /* of the two innermost axes */
    int64_t rows, columns; /* of a patch */
} mapping;

INLINE void copy_as(size_t size, view to, view from, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        char *target = (char *)to.data + i * to.row_step * (int64_t)size;
        const char *source = (const char *)from.data + i * from.row_step * (int64_t)size;
        if (to.step == 1 && from.step == 1 && columns >= LANES) {
            memmove(target, source, columns * size);
        } else if (to.step == 1 && from.step == 0 && columns >= LANES) {
            uint32_t bits;
            memcpy(&bits, source, size);
            for (int64_t j = 0; j < columns; j++) memcpy(target + j * size, &bits, size);
        } else {
            for (int64_t j = 0; j < columns; j++)
                memmove(target + j * to.step * (int64_t)size,
                        source + j * from.step * (int64_t)size, size);
        }
    }
}

/* Moves bits between operands of one type. */
static void copy(view to, view from, int64_t rows, int64_t columns) {
    size_t size = ng_dtype_size(to.dtype);
    if (size == 4 && to.step == 1 && from.row_step == 1 && from.step > 1 && columns % LANES == 0)
        TIERED(pack_transposed)(to.data, to.row_step, (matrix){from.data, NG_F32, from.step},
                                columns, rows);
    else if (size == 4)
        copy_as(4, to, from, rows, columns);
    else if (size == 2)
        copy_as(2, to, from, rows, columns);
    else
        copy_as(1, to, from, rows, columns);
}

static bool is_dense(view v, int64_t rows, int64_t columns) {
    return v.step == 1 && (rows == 1 || v.row_step == columns);
}

static void fill(float *buffer, float value, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) vec_store(buffer + i, vec_splat(value));
}

/* The patch as contiguous floats: in `buffer`, unless it is that already. */
static const float *gather(view from, int64_t rows, int64_t columns, float *buffer, void *spare) {
    if (!is_dense(from, rows, columns)) {
        view dense = {from.dtype == NG_F32 ? buffer : spare, from.dtype, columns, 1};
        copy(dense, from, rows, columns);
        from = dense;
    }
    if (from.dtype == NG_F32) return from.data;
    row_widen(buffer, from.data, from.dtype, 0, rows * columns);
    return buffer;
}

static void scatter(view to, const float *results, int64_t rows, int64_t columns, void *spare) {
    bool dense = is_dense(to, rows, columns);
    row_narrow(dense ? to.data : spare, to.dtype, 0, results, rows * columns);
    if (!dense) copy(to, (view){spare, to.dtype, columns, 1}, rows, columns);
}

static int input_count(int function) {
    switch (function) {
    case NG_MAP_COPY:
    case NG_MAP_EXP:
    case NG_MAP_LOG:
    case NG_MAP_SQRT: return 1;
    case NG_MAP_SELECT:
    case NG_MAP_FMA:
    case NG_MAP_SLOPE: return 3;
    default: return 2;
    }
}

#define A vec_load_some(a + i, count - i)
#define B vec_load_some(b + i, count - i)
#define C vec_load_some(c + i, count - i)
#define EACH(result)                                                                               \
    for (int64_t i = 0; i < count; i += LANES) vec_store_some(out + i, result, count - i)

static void apply(const ng_map_params *p, float *out, const float *const in[3], int64_t count) {
    const float *a = in[0], *b = in[1], *c = in[2];
    const int activation = p->activation;
    switch (p->function) {
    case NG_MAP_ADD: EACH(A + B); break;
    case NG_MAP_SUB: EACH(A - B); break;
    case NG_MAP_MUL: EACH(A * B); break;
    case NG_MAP_DIV: EACH(A / B); break;
    case NG_MAP_FMA: EACH(A * B + C); break;
    case NG_MAP_MAX: EACH(vec_max_or_nan(A, B)); break;
    case NG_MAP_AT_LEAST: EACH(vec_select(A >= B, vec_splat(1), vec_splat(0))); break;
    case NG_MAP_SELECT: EACH(vec_select(A != 0, B, C)); break;
    case NG_MAP_EXP: EACH(vec_exp(A)); break;
    case NG_MAP_LOG: EACH(vec_log(A)); break;
    case NG_MAP_SQRT: EACH(vec_sqrt(A)); break;
    case NG_MAP_ACT: EACH(vec_activate(activation, A) * B); break;
    case NG_MAP_SLOPE: EACH(vec_slope(activation, A) * B * C); break;
    default: EACH(A);
    }
}

static void map_patch(const ng_map_params *p, const view views[4], int64_t rows, int64_t columns,
                      ng_worker *worker) {
    view out = views[NG_MAP_OUT], a = views[NG_MAP_A];
    if (p->function == NG_MAP_COPY && a.data && a.dtype == out.dtype) {
        copy(out, a, rows, columns);
        return;
    }
    float (*buffers)[PATCH + CACHE_LINE] = (void *)worker->workspace;
    float *results = buffers[NG_MAP_OUT], *spare = buffers[NG_MAP_OUT + 1];
    int64_t count = rows * columns;
    const float *in[3] = {buffers[0], buffers[1], buffers[2]};
    for (int j = 0; j < input_count(p->function); j++) {
        if (views[j].data)
            in[j] = gather(views[j], rows, columns, buffers[j], spare);
        else if (worker->memo < count)
            fill(buffers[j], p->constant[j], count);
    }
    worker->memo = NG_MAX(worker->memo, count); /* so many of each constant are in place */
    bool direct = out.dtype == NG_F32 && is_dense(out, rows, columns);
    apply(p, direct ? out.data : results, in, count);
    if (!direct) scatter(out, results, rows, columns, spare);
}

static int64_t row_step(const ng_map_params *p, int j) {
    return p->ndim > 1 ? p->strides[j][p->ndim - 2] : 0;
}

static void map_patches(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const mapping *m = context;
    const ng_map_params *p = &m->node->map;
    int64_t across = ng_ceil_div(m->width, m->columns), down = ng_ceil_div(m->height, m->rows);
    for (int64_t patch = begin; patch < end; patch++) {
        int64_t column = patch % across * m->columns, row = patch / across % down * m->rows;
        int64_t index[NG_MAP_DIMS], outer = patch / across / down;
        for (int axis = p->ndim - 3; axis >= 0; outer /= p->shape[axis--])
            index[axis] = outer % p->shape[axis];
        view views[4];
        for (int j = 0; j < 4; j++) {
            view v = {operand(m->node, j), dtype_of(m->node, j), row_step(p, j),
                      p->strides[j][p->ndim - 1]};
            int64_t at = p->start[j] + row * v.row_step + column * v.step;
            for (int axis = p->ndim - 3; axis >= 0; axis--) at += index[axis] * p->strides[j][axis];
            if (v.data) v.data = (void *)element_at(v.data, v.dtype, at);
            views[j] = v;
        }
        map_patch(p, views, NG_MIN(m->height - row, m->rows), NG_MIN(m->width - column, m->columns),
                  worker);
    }
}

void TIERED(map)(const ng_node *node, ng_worker *caller) {
    const ng_map_params *p = &node->map;
    mapping m = {node, p->ndim > 1 ? p->shape[p->ndim - 2] : 1, p->shape[p->ndim - 1], 0, PATCH};
    for (int j = 0; j < 4; j++) {
        if (operand(node, j) && row_step(p, j) == 1 && p->strides[j][p->ndim - 1] >= LANES)
            m.columns = TURNED_COLUMNS;
    }
    m.columns = NG_MIN(m.columns, m.width);
    m.rows = NG_MIN(PATCH / m.columns, m.height);
    int64_t patches = ng_ceil_div(m.width, m.columns) * ng_ceil_div(m.height, m.rows);
    for (int axis = 0; axis < p->ndim - 2; axis++) patches *= p->shape[axis];
    ng_parallel(caller, map_patches, &m, patches, ng_grain(m.rows * m.columns + 4 * LANES));
}

/* NG_OP_MAP. The two innermost axes are cut into patches, and a task owns some patches. It takes a
 * patch through all the steps, with the registers in its cache. An operand is its own register
 * where it is contiguous and of that type. */
#include "map.h"

#include "rows.h"
#include "tile.h"

#define PATCH 2048
#define CHAIN_PATCH 512   /* of a longer formula, whose registers must share the first cache */
#define TURNED_COLUMNS 32 /* of a patch, if an input's elements are neighbours down its columns */
#define LONG_ROW 192      /* is quicker where it lies than gathered with others */
#define REGISTERS (NG_MAP_INPUTS + NG_MAP_STEPS)

/* One operand's part of a patch. Steps are in elements. */
typedef struct {
    void *data;
    ng_dtype dtype;
    int64_t row_step, step;
} view;

typedef struct {
    const ng_node *node;
    int64_t height, width;    /* of the two innermost axes */
    int64_t rows, columns;    /* of a patch */
    uint8_t slots[REGISTERS]; /* in the workspace; slot 0 is for conversions */
    bool in_bytes;            /* registers are u8 rather than i32 */
} mapping;

/* What a task's patches leave for each other. */
typedef struct {
    const void *registers[REGISTERS];
    const void *sources[NG_MAP_INPUTS]; /* where the inputs' registers were gathered from */
    int64_t rows, columns;
} state;

INLINE void copy_as(size_t size, view to, view from, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        char *target = (char *)to.data + i * to.row_step * (int64_t)size;
        const char *source = (const char *)from.data + i * from.row_step * (int64_t)size;
        if (to.step == 1 && from.step == 1 && columns >= LANES) {
            memmove(target, source, columns * size);
        } else if (to.step == 1 && from.step == 0 && columns >= LANES) {
            uint64_t bits;
            memcpy(&bits, source, size);
            for (int64_t j = 0; j < columns; j++) memcpy(target + j * size, &bits, size);
        } else {
            for (int64_t j = 0; j < columns; j++)
                memmove(target + j * to.step * (int64_t)size,
                        source + j * from.step * (int64_t)size, size);
        }
    }
}

/* Four-byte elements into contiguous rows, from rows that are so too or are one repeated element.
 */
static void copy_rows(view to, view from, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++) {
        float *target = (float *)to.data + i * to.row_step;
        const float *source = (const float *)from.data + i * from.row_step;
        uint32_t bits;
        memcpy(&bits, source, sizeof bits);
        vec repeated = (vec)((uvec){0} + bits);
        int64_t j = 0;
        for (; !from.step && j + 4 * LANES <= columns; j += 4 * LANES) {
            UNROLL for (int k = 0; k < 4; k++) vec_store(target + j + k * LANES, repeated);
        }
        for (; j < columns; j += LANES)
            vec_store_some(target + j,
                           from.step ? vec_load_some(source + j, columns - j) : repeated,
                           columns - j);
    }
}

/* Moves bits between operands of one type. */
static void copy(view to, view from, int64_t rows, int64_t columns) {
    size_t size = ng_dtype_size(to.dtype);
    if (size == 4 && to.step == 1 && (from.step == 0 || (from.step == 1 && columns < LONG_ROW)))
        copy_rows(to, from, rows, columns);
    else if (size == 4 && to.step == 1 && from.row_step == 1 && from.step > 1 &&
             columns % LANES == 0)
        TIERED(pack_transposed)(to.data, to.row_step, (matrix){from.data, NG_F32, from.step},
                                columns, rows);
    else if (size == 8)
        copy_as(8, to, from, rows, columns);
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

static void widen(void *restrict to, const void *restrict from, ng_dtype dtype, int64_t count) {
    const uint8_t *bytes = from;
    if (dtype == NG_U8)
        for (int64_t i = 0; i < count; i++) ((int32_t *)to)[i] = bytes[i];
    else if (dtype == NG_BOOL)
        for (int64_t i = 0; i < count; i++) ((int32_t *)to)[i] = bytes[i] != 0;
    else if (dtype == NG_F16)
        row_widen(to, from, NG_F16, 0, count);
    else
        row_widen(to, from, NG_BF16, 0, count);
}

static void narrow(void *restrict to, ng_dtype dtype, const void *restrict from, int64_t count) {
    if (ng_dtype_size(dtype) == 1)
        for (int64_t i = 0; i < count; i++) ((uint8_t *)to)[i] = (uint8_t)((int32_t *)from)[i];
    else if (dtype == NG_F16)
        row_narrow(to, NG_F16, 0, from, count);
    else
        row_narrow(to, NG_BF16, 0, from, count);
}

static bool is_register(const mapping *m, ng_dtype dtype) {
    return m->in_bytes || ng_dtype_size(dtype) >= 4;
}

/* The patch as a register: in `slot`, unless it is that already. */
static const void *gather(const mapping *m, view from, int64_t rows, int64_t columns, void *slot,
                          void *spare) {
    bool narrower = !is_register(m, from.dtype);
    if (!is_dense(from, rows, columns)) {
        view dense = {narrower ? spare : slot, from.dtype, columns, 1};
        copy(dense, from, rows, columns);
        from = dense;
    }
    if (narrower) widen(slot, from.data, from.dtype, rows * columns);
    return narrower ? slot : from.data;
}

static void scatter(const mapping *m, view to, const void *results, int64_t rows, int64_t columns,
                    void *spare) {
    if (!is_register(m, to.dtype)) {
        void *narrowed = is_dense(to, rows, columns) ? to.data : spare;
        narrow(narrowed, to.dtype, results, rows * columns);
        results = narrowed;
    }
    if (results != to.data) copy(to, (view){(void *)results, to.dtype, columns, 1}, rows, columns);
}

static void *slot_of(const mapping *m, int slot, const ng_worker *worker) {
    int64_t floats = 2 * ng_round_up(m->rows * m->columns, CACHE_LINE) + 3 * CACHE_LINE;
    return worker->workspace + slot * floats;
}

static void fill_constants(const mapping *m, const ng_worker *worker) {
    const ng_map_params *p = &m->node->map;
    for (int i = 0; i < p->step_count; i++) {
        ng_map_step step = p->steps[i];
        if (step.function != NG_MAP_CONSTANT) continue;
        ng_dtype type = m->in_bytes ? NG_U8 : step.type;
        copy((view){slot_of(m, m->slots[NG_MAP_INPUTS + i], worker), type, 0, 1},
             (view){(void *)&p->constants[step.a], type, 0, 0}, 1, m->rows * m->columns);
    }
}

/* Asks for what follows a patch, so that memory works while the steps do. */
static void prefetch_next(view v, int64_t count) {
    int64_t bytes = count * (int64_t)ng_dtype_size(v.dtype);
    for (int64_t at = bytes; at < 2 * bytes; at += CACHE_LINE)
        __builtin_prefetch((const char *)v.data + at, 0, 2);
}

static void map_patch(const mapping *m, const view *views, int64_t rows, int64_t columns, state *s,
                      const ng_worker *worker) {
    const ng_map_params *p = &m->node->map;
    view out = views[NG_MAP_OUT];
    if (!p->step_count && views[p->result].dtype == out.dtype) {
        copy(out, views[p->result], rows, columns);
        return;
    }
    const void **registers = s->registers;
    bool same_size = s->rows == rows && s->columns == columns;
    s->rows = rows, s->columns = columns;
    void *spare = slot_of(m, 0, worker);
    for (int j = 0; j < p->input_count; j++) {
        if (same_size && s->sources[j] == views[j].data) continue; /* it is broadcast */
        s->sources[j] = views[j].data;
        registers[j] = gather(m, views[j], rows, columns, slot_of(m, m->slots[j], worker), spare);
        if (p->step_count > 2 && views[j].step == 1) prefetch_next(views[j], rows * columns);
    }
    bool direct = is_register(m, out.dtype) && is_dense(out, rows, columns);
    for (int i = 0, r = NG_MAP_INPUTS; i < p->step_count; i++, r++) {
        ng_map_step step = p->steps[i];
        int arity = ng_map_arity(step.function);
        bool last = arity && r == p->result && i == p->step_count - 1;
        void *to = direct && last ? out.data : slot_of(m, m->slots[r], worker);
        registers[r] = to;
        if (!arity) continue;
        const void *in[3] = {registers[step.a], registers[arity > 1 ? step.b : step.a],
                             registers[arity > 2 ? step.c : step.a]};
        if (m->in_bytes) step.type = NG_U8;
        TIERED(map_step)(step, to, in, rows * columns);
    }
    scatter(m, out, registers[p->result], rows, columns, spare);
}

static int64_t row_step(const ng_map_params *p, int j) {
    return p->ndim > 1 ? p->strides[j][p->ndim - 2] : 0;
}

static view view_at(const ng_node *node, int j, const int64_t *index) {
    const ng_map_params *p = &node->map;
    int64_t at = p->start[j];
    for (int axis = 0; axis < p->ndim; axis++) at += index[axis] * p->strides[j][axis];
    return (view){(void *)element_at(operand(node, j), dtype_of(node, j), at), dtype_of(node, j),
                  row_step(p, j), p->strides[j][p->ndim - 1]};
}

static void map_patches(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    const mapping *m = context;
    const ng_map_params *p = &m->node->map;
    if (worker->memo < 0) fill_constants(m, worker);
    worker->memo = 0;
    int last = p->ndim - 1;
    int64_t index[NG_MAP_DIMS] = {0}, advance[NG_MAP_DIMS];
    for (int64_t axis = last, rest = begin; axis >= 0; axis--) {
        advance[axis] = axis == last ? m->columns : axis == last - 1 ? m->rows : 1;
        int64_t places = rest ? ng_ceil_div(p->shape[axis], advance[axis]) : 1;
        index[axis] = rest % places * advance[axis];
        rest /= places;
    }
    state s;
    s.rows = s.columns = 0;
    for (int64_t patch = begin; patch < end; patch++) {
        view views[NG_MAP_INPUTS + 1];
        for (int j = 0; j < p->input_count; j++) views[j] = view_at(m->node, j, index);
        views[NG_MAP_OUT] = view_at(m->node, NG_MAP_OUT, index);
        map_patch(m, views, last ? NG_MIN(m->height - index[last - 1], m->rows) : 1,
                  NG_MIN(m->width - index[last], m->columns), &s, worker);
        for (int axis = last; axis >= 0 && (index[axis] += advance[axis]) >= p->shape[axis];)
            index[axis--] = 0;
    }
}

/* A step's slot is used again after its last reader. Inputs and constants keep theirs. */
static void assign_slots(const ng_map_params *p, uint8_t *slots) {
    uint8_t last_reader[REGISTERS] = {0}, free_slots[REGISTERS], taken = 1, free_count = 0;
    for (int i = 0; i < p->step_count; i++) {
        ng_map_step step = p->steps[i];
        const int arguments[] = {step.a, step.b, step.c};
        for (int j = 0; j < ng_map_arity(step.function); j++)
            last_reader[arguments[j]] = (uint8_t)(NG_MAP_INPUTS + i);
    }
    last_reader[p->result] = 0;
    for (int j = 0; j < p->input_count; j++) slots[j] = taken++;
    for (int r = NG_MAP_INPUTS; r < NG_MAP_INPUTS + p->step_count; r++) {
        bool stays = p->steps[r - NG_MAP_INPUTS].function == NG_MAP_CONSTANT;
        if (stays) last_reader[r] = 0;
        slots[r] = free_count && !stays ? free_slots[--free_count] : taken++;
        for (int read = NG_MAP_INPUTS; read < r; read++)
            if (last_reader[read] == r) free_slots[free_count++] = slots[read];
    }
}

/* Where the two innermost axes make too small a patch, the longest other one gives its rows. */
static const ng_node *with_longer_rows(const ng_node *node, ng_node *other) {
    const ng_map_params *p = &node->map;
    int rows = p->ndim - 2, longest = rows;
    if (rows < 1 || p->shape[rows] * p->shape[rows + 1] >= LONG_ROW) return node;
    for (int axis = 0; axis < rows; axis++)
        if (p->shape[axis] > p->shape[longest]) longest = axis;
    *other = *node;
    other->map.shape[rows] = p->shape[longest];
    other->map.shape[longest] = p->shape[rows];
    for (int j = 0; j <= NG_MAP_OUT; j++) {
        other->map.strides[j][rows] = p->strides[j][longest];
        other->map.strides[j][longest] = p->strides[j][rows];
    }
    return other;
}

/* Whether all values are bytes. Only the last step may make one that must wrap to be so. */
static bool fits_bytes(const ng_node *node) {
    const ng_map_params *p = &node->map;
    bool fits = ng_dtype_size(dtype_of(node, NG_MAP_OUT)) == 1;
    for (int j = 0; fits && j < p->input_count; j++) fits = ng_dtype_size(dtype_of(node, j)) == 1;
    for (int i = 0; fits && i < p->step_count; i++) {
        int f = p->steps[i].function;
        bool wraps =
            f == NG_MAP_ADD || f == NG_MAP_SUB || f == NG_MAP_MUL || f == NG_MAP_SHIFT_LEFT;
        fits = p->steps[i].type == NG_I32 &&
               (f == NG_MAP_CONSTANT ? p->constants[p->steps[i].a] <= UINT8_MAX
                : wraps ? i == p->step_count - 1
                        : f >= NG_MAP_MAX && f <= NG_MAP_SHIFT_RIGHT && f != NG_MAP_ABS);
    }
    return fits;
}

void TIERED(map)(const ng_node *node, ng_worker *caller) {
    ng_node reordered;
    node = with_longer_rows(node, &reordered);
    const ng_map_params *p = &node->map;
    int64_t patch = p->step_count > 2 ? CHAIN_PATCH : PATCH;
    mapping m = {node,
                 p->ndim > 1 ? p->shape[p->ndim - 2] : 1,
                 p->shape[p->ndim - 1],
                 0,
                 0,
                 {0},
                 fits_bytes(node)};
    if (m.in_bytes) patch *= 4;
    bool turned = false;
    for (int j = 0; j < p->input_count; j++)
        turned |= row_step(p, j) == 1 && p->strides[j][p->ndim - 1] >= LANES;
    m.columns = NG_MIN(turned ? TURNED_COLUMNS : patch, m.width);
    m.rows = m.columns >= LONG_ROW ? 1 : NG_MIN((turned ? PATCH : patch) / m.columns, m.height);
    assign_slots(p, m.slots);
    int64_t patches = ng_ceil_div(m.width, m.columns) * ng_ceil_div(m.height, m.rows);
    for (int axis = 0; axis < p->ndim - 2; axis++) patches *= p->shape[axis];
    int64_t cost =
        (m.rows * m.columns + 4 * LANES) * (1 + p->step_count / 2) / (m.in_bytes ? 4 : 1);
    ng_parallel(caller, map_patches, &m, patches, ng_grain(cost));
}

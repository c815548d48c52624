/* NG_OP_SCAN. Floats run in double precision, so that a long sum does not stall. A task owns some
 * columns of one slab, from top to bottom. */
#include "folds.h"
#include "kernels.h"

#define COLUMNS 512
#define GROUP 8 /* elements of a row that do not wait for the total before them */

// NOLINTBEGIN(bugprone-macro-parentheses,misc-redundant-expression): types are arguments
#define SCANS(name, type, result, ring)                                                            \
    INLINE void name##_by(int function, result *out, const type *x, const ng_reduce_params *p,     \
                          int64_t columns) {                                                       \
        int64_t n = p->n, inner = p->inner;                                                        \
        ring totals[COLUMNS], total = function == NG_REDUCE_PROD;                                  \
        if (inner == 1) {                                                                          \
            for (int64_t i = 0; i < n; i += GROUP) {                                               \
                ring part = function == NG_REDUCE_PROD;                                            \
                UNROLL for (int j = 0; j < GROUP; j++) {                                           \
                    if (i + j == n) break;                                                         \
                    part = COMBINED(function, ring, ring, part, (ring)x[i + j]);                   \
                    out[i + j] = (result)COMBINED(function, ring, ring, total, part);              \
                }                                                                                  \
                total = COMBINED(function, ring, ring, total, part);                               \
            }                                                                                      \
            return;                                                                                \
        }                                                                                          \
        for (int64_t j = 0; j < columns; j++) totals[j] = total;                                   \
        for (int64_t i = 0; i < n; i++, x += inner, out += inner) {                                \
            for (int64_t j = 0; j < columns; j++) {                                                \
                totals[j] = COMBINED(function, ring, ring, totals[j], (ring)x[j]);                 \
                out[j] = (result)totals[j];                                                        \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    static void name(void *out, const void *x, const ng_reduce_params *p, int64_t columns) {       \
        SPECIALISE(f, p->function, NG_REDUCE_SUM, name##_by(f, out, x, p, columns))                \
        SPECIALISE(f, p->function, NG_REDUCE_PROD, name##_by(f, out, x, p, columns))               \
    }
SCANS(scan_floats, float, float, double)
SCANS(scan_u8, uint8_t, int64_t, uint64_t)
SCANS(scan_i32, int32_t, int64_t, uint64_t)
SCANS(scan_i64, int64_t, int64_t, uint64_t)
// NOLINTEND(bugprone-macro-parentheses,misc-redundant-expression)

static void scan_items(const void *context, int64_t begin, int64_t end, ng_worker *worker) {
    (void)worker;
    const ng_node *node = context;
    const ng_reduce_params *p = &node->reduce;
    ng_dtype dtype = dtype_of(node, NG_REDUCE_X), result = dtype_of(node, NG_REDUCE_OUT);
    int64_t blocks = ng_ceil_div(p->inner, COLUMNS);
    for (int64_t item = begin; item < end; item++) {
        int64_t column = item % blocks * COLUMNS, start = item / blocks * p->n * p->inner + column;
        (dtype == NG_F32   ? scan_floats
         : dtype == NG_I32 ? scan_i32
         : dtype == NG_I64
             ? scan_i64
             : scan_u8)((void *)element_at(operand(node, NG_REDUCE_OUT), result, start),
                        element_at(operand(node, NG_REDUCE_X), dtype, start), p,
                        NG_MIN(p->inner - column, COLUMNS));
    }
}

/* Each position is stored, and overwritten by the next unless it counts: so nothing branches on an
 * element. Runs of eight false ones are passed over. */
static void list_nonzero(int64_t *out, int64_t room, const uint8_t *x, int64_t n) {
    int64_t found = 0, i = 0;
    for (uint64_t eight; i + 8 <= n && found + 8 <= room; i += 8) {
        memcpy(&eight, x + i, sizeof eight);
        if (!eight) continue;
        UNROLL for (int j = 0; j < 8; j++) {
            out[found] = i + j;
            found += x[i + j] != 0;
        }
    }
    for (; i < n && found < room; i++)
        if (x[i]) out[found++] = i;
}

void TIERED(scan)(const ng_node *node, ng_worker *caller) {
    const ng_reduce_params *p = &node->reduce;
    if (p->function == NG_REDUCE_NONZERO)
        list_nonzero(operand(node, NG_REDUCE_OUT),
                     (int64_t)(node->operands[NG_REDUCE_OUT].bytes / sizeof(int64_t)),
                     operand(node, NG_REDUCE_X), p->n);
    else
        ng_parallel(caller, scan_items, node, p->outer * ng_ceil_div(p->inner, COLUMNS),
                    ng_grain(p->n * NG_MIN(p->inner, COLUMNS)));
}

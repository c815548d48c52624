/* The copies that feed a filter's products: of pixels in any layout, and of weights. */
#include "filter.h"

INLINE void transpose_square(float *to, int64_t ld, int64_t room, const float *from, int64_t stride,
                             int64_t rows, int64_t columns) {
    vec square[LANES];
    UNROLL for (int j = 0; j < LANES; j++) square[j] =
        j < columns ? vec_load_some(from + j * stride, rows) : vec_splat(0);
    vec_transpose(square);
    UNROLL for (int i = 0; i < LANES; i++) {
        if (i < rows) vec_store_some(to + i * ld, square[i], room);
    }
}

static void copy_transposed(float *to, int64_t ld, int64_t room, strided_matrix from, int64_t rows,
                            int64_t columns) {
    const int64_t stride = from.column_stride;
    for (int64_t j = 0; j < columns; j += LANES) {
        for (int64_t i = 0; i < rows; i += LANES) {
            const float *corner = from.data + j * stride + i;
            for (int64_t k = 0; from.ahead && k < NG_MIN(columns - j, LANES); k++)
                __builtin_prefetch(corner + k * stride + from.ahead, 0, 2);
            if (j + LANES > columns)
                transpose_square(to + i * ld + j, ld, room - j, corner, stride, rows - i,
                                 columns - j);
            else if (i + LANES > rows)
                transpose_square(to + i * ld + j, ld, LANES, corner, stride, rows - i, LANES);
            else
                transpose_square(to + i * ld + j, ld, LANES, corner, stride, LANES, LANES);
        }
    }
}

void TIERED(copy_matrix)(float *to, int64_t ld, int64_t room, strided_matrix from, int64_t rows,
                         int64_t columns) {
    const bool adjacent = from.column_stride == 1 || columns == 1;
    if (adjacent && from.row_stride == columns && ld == columns) {
        memcpy(to, from.data, (size_t)(rows * columns) * sizeof(float));
    } else if (adjacent && columns >= LANES / 4) {
        for (int64_t i = 0; i < rows; i++, to += ld, from.data += from.row_stride) {
            for (int64_t j = 0; j < columns; j += LANES) {
                if (from.ahead) __builtin_prefetch(from.data + j + from.ahead, 0, 2);
                vec_store_some(to + j, vec_load_some(from.data + j, columns - j), room - j);
            }
        }
    } else if (from.row_stride == 1 && NG_MIN(rows, LANES) * NG_MIN(columns, LANES) >= 4 * LANES) {
        copy_transposed(to, ld, room, from, rows, columns);
    } else {
        for (int64_t j = 0; j < columns; j++, to++, from.data += from.column_stride) {
            for (int64_t i = 0; i < rows; i++) to[i * ld] = from.data[i * from.row_stride];
        }
    }
}

int64_t TIERED(list_offsets)(int32_t *table, const int64_t counts[AXES],
                             const int64_t steps[AXES]) {
    int64_t size = 1;
    table[0] = 0;
    for (int axis = AXES - 1; axis >= 0; size *= counts[axis--]) {
        for (int64_t i = 1; i < counts[axis]; i++) {
            const int32_t offset = (int32_t)(i * steps[axis]);
            for (int64_t j = 0; j < size; j++) table[i * size + j] = table[j] + offset;
        }
    }
    return size;
}

staging TIERED(lay_out_box)(const ng_sweep sweeps[AXES], const box *windows, int64_t pitch) {
    staging layout = {.pitch = pitch, .floats = pitch};
    for (int axis = AXES - 1; axis >= 0; axis--) {
        const ng_sweep *s = &sweeps[axis];
        const int64_t count = windows->count[axis], stride = layout.floats;
        const int64_t start = s->start + windows->first[axis] * s->stride;
        const int64_t reach = (int64_t)(s->taps - 1) * s->dilation, back = NG_MAX(-reach, 0);
        const int64_t span = (count - 1) * s->stride + NG_MAX(reach, back) + 1;
        const bool by_tap = s->taps * count < span;
        layout.axes[axis] =
            by_tap ? (staged_axis){s->taps, count, stride, s->size, start, s->stride, s->dilation}
                   : (staged_axis){1, span, stride, s->size, start - back, 1, 0};
        layout.window_steps[axis] = stride * (by_tap ? 1 : s->stride);
        layout.tap_steps[axis] = stride * (by_tap ? count : s->dilation);
        layout.origin += by_tap ? 0 : back * stride;
        layout.floats *= by_tap ? s->taps * count : span;
    }
    return layout;
}

bool TIERED(view_box)(staging *layout, const ng_sweep sweeps[AXES], const box *windows,
                      const int *strides) {
    staging view = {0};
    for (int axis = 0; axis < AXES; axis++) {
        const ng_sweep *s = &sweeps[axis];
        const staged_axis *a = &layout->axes[axis];
        const int64_t leaps = (a->runs - 1) * a->leap, last = a->start + (a->length - 1) * a->step;
        if (a->start + NG_MIN(leaps, 0) < 0 || last + NG_MAX(leaps, 0) >= a->size) return false;
        view.window_steps[axis] = (int64_t)s->stride * strides[axis];
        view.tap_steps[axis] = (int64_t)s->dilation * strides[axis];
        view.origin += (s->start + windows->first[axis] * s->stride) * strides[axis];
    }
    *layout = view;
    return true;
}

INLINE void clear(float *to, int64_t count) {
    if (count > 0) memset(to, 0, (size_t)count * sizeof(float));
}

/* How many steps from `start` stay below `end`. */
INLINE int64_t steps_below(int64_t start, int64_t step, int64_t end) {
    return start >= end ? 0 : step == 1 ? end - start : ng_ceil_div(end - start, step);
}

static void stage_axis(float *to, const staging *layout, int axis, const float *from,
                       const int *strides, int64_t channels) {
    const staged_axis *a = &layout->axes[axis];
    for (int64_t run = 0; run < a->runs; run++, to += a->length * a->stride) {
        const int64_t start = a->start + run * a->leap, step = a->step * strides[axis];
        const int64_t begin = NG_MIN(steps_below(start, a->step, 0), a->length);
        const int64_t end = NG_MIN(steps_below(start, a->step, a->size), a->length);
        clear(to, begin * a->stride);
        clear(to + end * a->stride, (a->length - end) * a->stride);
        if (begin == end) continue;
        const float *first = from + (start + begin * a->step) * strides[axis];
        if (axis == AXES - 1) {
            TIERED(copy_matrix)(to + begin * a->stride, a->stride, a->stride,
                                (strided_matrix){first, step, strides[AXES], strides[AXES - 2]},
                                end - begin, channels);
            continue;
        }
        for (int64_t i = begin; i < end; i++)
            stage_axis(to + i * a->stride, layout, axis + 1, first + (i - begin) * step, strides,
                       channels);
    }
}

void TIERED(stage)(float *to, const staging *layout, const float *from, const int *strides,
                   int64_t channels) {
    if (layout->floats) stage_axis(to, layout, 0, from, strides, channels);
}

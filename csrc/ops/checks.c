#include "checks.h"

bool ng_check_float(const ng_tensor *t, const char *what) {
    return !t || ng_is_float(t->dtype) ||
           ng_fail(NG_TYPE_ERROR, "%s must be floating-point, not %s; convert with astype()", what,
                   ng_dtype_name(t->dtype));
}

bool ng_check_dtype(const ng_tensor *t, ng_dtype dtype, const char *what) {
    return !t || t->dtype == dtype ||
           ng_fail(NG_TYPE_ERROR, "%s must be %s, not %s", what, ng_dtype_name(dtype),
                   ng_dtype_name(t->dtype));
}

bool ng_check_shape(const ng_tensor *t, ng_shape shape, const char *what) {
    return !t || ng_same_shape(t->shape, shape) ||
           ng_fail(NG_VALUE_ERROR, "%s must have shape %s, not %s", what, ng_shape_text(shape).text,
                   ng_shape_text(t->shape).text);
}

bool ng_check_broadcast(const ng_tensor *t, ng_shape shape) {
    int added = shape.ndim - t->shape.ndim;
    bool fits = added >= 0;
    for (int i = 0; fits && i < t->shape.ndim; i++)
        fits = t->shape.dims[i] == 1 || t->shape.dims[i] == shape.dims[added + i];
    return fits || ng_fail(NG_VALUE_ERROR, "cannot broadcast shape %s to %s",
                           ng_shape_text(t->shape).text, ng_shape_text(shape).text);
}

bool ng_check_ndim(const ng_tensor *t, int least, int most, const char *what) {
    return !t || (t->shape.ndim >= least && t->shape.ndim <= most) ||
           ng_fail(NG_VALUE_ERROR, "%s must have %s%d ax%cs, not shape %s", what,
                   least == most ? "" : "at least ", least, least == 1 ? 'i' : 'e',
                   ng_shape_text(t->shape).text);
}

bool ng_check_weights(const ng_tensor *weights, const ng_tensor *scales, int64_t rows,
                      int64_t width) {
    if (!scales) return ng_check_float(weights, "weights without scales");
    if (width % 16)
        return ng_fail(NG_VALUE_ERROR, "int8 weights need a multiple of 16 inputs, not %d",
                       (int)width);
    return ng_check_dtype(weights, NG_I8, "weights with scales") &&
           ng_check_dtype(scales, NG_F32, "scales") &&
           ng_check_shape(scales, NG_SHAPE(rows, ng_ceil_div(width, NG_QUANT_GROUP)), "scales");
}

bool ng_check_in_place(const ng_tensor *t, ng_dtype dtype, const char *what) {
    if (!t || !ng_check_dtype(t, dtype, what)) return !t;
    return (ng_is_row_major(t) && ng_is_aligned(t)) ||
           ng_fail(NG_VALUE_ERROR, "%s must be contiguous, and not a slice", what);
}

bool ng_check_records(const ng_tensor *t, int64_t count, size_t bytes, const char *what) {
    if (!t || !ng_check_in_place(t, NG_I32, what)) return !t;
    return ng_size(t) == count * (int64_t)bytes / 4 ||
           ng_fail(NG_VALUE_ERROR, "%s must hold %d times %zu bytes, and has shape %s", what,
                   (int)count, bytes, ng_shape_text(t->shape).text);
}

/* Reductions, scans, sorting, gather and scatter. nanogpt/_core.pyi names the arguments. */
#include "tensor.h"

#define FEW 512 /* indices that are quicker to read than to reduce */

static int choose_function(PyObject *object, unsigned allowed, int *function) {
    static const char *const names[] = {
        [NG_REDUCE_SUM] = "sum",   [NG_REDUCE_PROD] = "prod",     [NG_REDUCE_MAX] = "max",
        [NG_REDUCE_MIN] = "min",   [NG_REDUCE_ARGMAX] = "argmax", [NG_REDUCE_ARGMIN] = "argmin",
        [NG_REDUCE_MEAN] = "mean", [NG_REDUCE_LAST] = "last"};
    const char *offered[NG_COUNT(names)];
    for (int i = 0; i < NG_COUNT(names); i++) offered[i] = allowed >> i & 1 ? names[i] : NULL;
    return ng_py_choose(object, offered, NG_COUNT(names), "reduction", function);
}

/* One axis of t, counted from the start. */
static bool parse_axis(PyObject *object, const ng_tensor *t, int *axis) {
    Py_ssize_t given = PyNumber_AsSsize_t(object, NULL);
    if (given == -1 && PyErr_Occurred()) return false;
    *axis = (int)(given < 0 ? given + t->shape.ndim : given);
    if (given >= -t->shape.ndim && given < t->shape.ndim) return true;
    PyErr_Format(PyExc_ValueError, "axis=%R is not an axis of shape %s", object,
                 ng_shape_text(t->shape).text);
    return false;
}

/* None, an axis or a sequence of them, as bits. */
static bool parse_axes(PyObject *object, const ng_tensor *t, unsigned *axes) {
    bool several = PyArray_Check(object) ? PyArray_NDIM((PyArrayObject *)object) > 0
                                         : PySequence_Check(object) && !PyIndex_Check(object);
    Py_ssize_t count = object == Py_None ? 0 : several ? PySequence_Size(object) : 1;
    *axes = object == Py_None ? (1u << t->shape.ndim) - 1 : 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = several ? PySequence_GetItem(object, i) : Py_NewRef(object);
        int axis;
        bool parsed = item && parse_axis(item, t, &axis);
        Py_XDECREF(item);
        if (!parsed) return false;
        if (*axes >> axis & 1) {
            PyErr_Format(PyExc_ValueError, "axis=%R names an axis twice", object);
            return false;
        }
        *axes |= 1u << axis;
    }
    return count >= 0;
}

/* The array API standard's type for a result. */
static ng_dtype standard_type(ng_dtype dtype, int function) {
    if (NG_REDUCE_IS_ARG(function)) return NG_I64;
    if (function == NG_REDUCE_MAX || function == NG_REDUCE_MIN || ng_is_inexact(dtype))
        return dtype;
    return function == NG_REDUCE_MEAN ? NG_F32 : NG_I64;
}

static ng_tensor *without_axes(ng_tensor *t, unsigned axes) {
    ng_shape shape = NG_SCALAR;
    for (int i = 0; t && i < t->shape.ndim; i++)
        if (!(axes >> i & 1)) shape.dims[shape.ndim++] = t->shape.dims[i];
    return ng_reshape(t, shape);
}

NG_FUNCTION(reduce) {
    ng_tensor *t;
    PyObject *name, *axis, *wanted = Py_None;
    int function, keepdims;
    unsigned axes;
    NG_PARSE("O&OOp|O", TENSOR(t), &name, &axis, &keepdims, &wanted);
    if (!choose_function(name, ~(1u << NG_REDUCE_LAST), &function) || !parse_axes(axis, t, &axes))
        return NULL;
    if (NG_REDUCE_IS_ARG(function) && axis != Py_None && axes & (axes - 1))
        return PyErr_Format(PyExc_TypeError, "%U takes one axis or None, not %R", name, axis);
    ng_dtype dtype = standard_type(t->dtype, function);
    if (wanted != Py_None && !ng_py_dtype(wanted, &dtype)) return NULL;
    NG_RETURN_TENSOR(
        without_axes(ng_cast(ng_reduce(t, function, axes), dtype), keepdims ? 0 : axes));
}

NG_FUNCTION(scan) {
    ng_tensor *t;
    PyObject *name, *along, *wanted = Py_None;
    int function, axis;
    NG_PARSE("O&OO|O", TENSOR(t), &name, &along, &wanted);
    if (!choose_function(name, 1u << NG_REDUCE_SUM | 1u << NG_REDUCE_PROD, &function) ||
        !parse_axis(along, t, &axis))
        return NULL;
    ng_dtype dtype = standard_type(t->dtype, function);
    if (wanted != Py_None && !ng_py_dtype(wanted, &dtype)) return NULL;
    NG_RETURN_TENSOR(ng_cast(ng_scan(t, function, axis), dtype));
}

NG_FUNCTION(nonzero) {
    ng_tensor *mask;
    long long count;
    NG_PARSE("O&L", TENSOR(mask), &count);
    NG_RETURN_TENSOR(ng_nonzero(mask, count));
}

NG_FUNCTION(argsort) {
    ng_tensor *t;
    PyObject *along;
    int axis, descending;
    long long keep = 0;
    NG_PARSE("O&Op|L", TENSOR(t), &along, &descending, &keep);
    if (!parse_axis(along, t, &axis)) return NULL;
    if (PyTuple_GET_SIZE(args) == 3) keep = ng_dim(t, axis);
    NG_RETURN_TENSOR(ng_argsort(t, axis, keep, descending));
}

NG_FUNCTION(search) {
    ng_tensor *sorted, *x;
    int right;
    NG_PARSE("O&O&p", TENSOR(sorted), TENSOR(x), &right);
    NG_RETURN_TENSOR(ng_search(sorted, x, right));
}

/* With one wait for the device. */
static bool read_extremes(ng_tensor *t, int64_t extremes[2]) {
    if (ng_is_inexact(t->dtype))
        return ng_fail(NG_TYPE_ERROR, "expected integers, not %s", ng_dtype_name(t->dtype));
    if (t->dtype == NG_I64 && ng_size(t) > 0 && ng_size(t) <= FEW && ng_is_row_major(t)) {
        int64_t few[FEW];
        if (!ng_read(t, few)) return false;
        extremes[0] = extremes[1] = few[0];
        for (int64_t i = ng_size(t); i-- > 1;) {
            extremes[0] = NG_MIN(extremes[0], few[i]);
            extremes[1] = NG_MAX(extremes[1], few[i]);
        }
        return true;
    }
    ng_tensor *least = ng_reduce(t, NG_REDUCE_MIN, ~0u), *most = ng_reduce(t, NG_REDUCE_MAX, ~0u);
    ng_tensor *ends[] = {ng_reshape(least, NG_SHAPE(1)), ng_reshape(most, NG_SHAPE(1))};
    ng_tensor *both = ng_failed() ? NULL : ng_concat(ends, 2, 0);
    return both && ng_read(both, extremes);
}

NG_FUNCTION(extremes) {
    ng_tensor *t;
    int64_t extremes[2] = {0};
    NG_PARSE("O&", TENSOR(t));
    NG_RETURN_AFTER(read_extremes(t, extremes),
                    Py_BuildValue("LL", (long long)extremes[0], (long long)extremes[1]));
}

static PyObject *gather_with(ng_tensor *gather(ng_tensor *, ng_index), PyObject *args) {
    ng_tensor *t;
    ng_index index;
    PyObject *along;
    int distinct = false;
    NG_PARSE("O&O&O|p", TENSOR(t), TENSOR(index.at), &along, &distinct);
    if (!parse_axis(along, t, &index.axis)) return NULL;
    index.distinct = distinct;
    NG_RETURN_TENSOR(gather(t, index));
}

NG_FUNCTION(gather) { return gather_with(ng_gather, args); }
NG_FUNCTION(take) { return gather_with(ng_take, args); }

static PyObject *scatter_with(ng_tensor *scatter(ng_tensor *, ng_index, ng_tensor *, int),
                              PyObject *args) {
    const unsigned allowed =
        1u << NG_REDUCE_LAST | 1u << NG_REDUCE_SUM | 1u << NG_REDUCE_MAX | 1u << NG_REDUCE_MIN;
    ng_tensor *t, *values;
    ng_index index;
    PyObject *along, *name;
    int function, distinct = false;
    NG_PARSE("O&O&OO&O|p", TENSOR(t), TENSOR(index.at), &along, TENSOR(values), &name, &distinct);
    if (!choose_function(name, allowed, &function) || !parse_axis(along, t, &index.axis))
        return NULL;
    index.distinct = distinct;
    NG_RETURN_TENSOR(scatter(t, index, values, function));
}

NG_FUNCTION(scatter) { return scatter_with(ng_scatter, args); }
NG_FUNCTION(scatter_into) { return scatter_with(ng_scatter_into, args); }

static PyMethodDef functions[] = {
    NG_ENTRY(reduce),
    NG_ENTRY(scan),
    NG_ENTRY(nonzero),
    NG_ENTRY(argsort),
    NG_ENTRY(search),
    NG_ENTRY(extremes),
    NG_ENTRY(gather),
    NG_ENTRY(take),
    NG_ENTRY(scatter),
    NG_ENTRY(scatter_into),
    {0},
};

int ng_py_add_indexing(PyObject *module) { return PyModule_AddFunctions(module, functions); }

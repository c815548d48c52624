/* Convolution and pooling. nanogpt/_core.pyi names the arguments. */
#include "tensor.h"

#include "../ops/images.h"

static bool read_integer(PyObject *object, int64_t *value) {
    if (!PyIndex_Check(object) || PyBool_Check(object)) return false;
    *value = PyNumber_AsSsize_t(object, NULL);
    return !PyErr_Occurred();
}

/* An integer, or a tuple or list of them. */
static bool read_list(PyObject *object, ng_shape *list, const char *what) {
    bool several = PyTuple_Check(object) || PyList_Check(object);
    PyObject *items = several ? PySequence_Tuple(object) : PyTuple_Pack(1, object);
    if (!items) return false;
    bool ok = PyTuple_GET_SIZE(items) <= NG_MAX_DIMS;
    for (list->ndim = 0; ok && list->ndim < PyTuple_GET_SIZE(items); list->ndim++)
        ok = read_integer(PyTuple_GET_ITEM(items, list->ndim), &list->dims[list->ndim]);
    Py_DECREF(items);
    if (ok) return true;
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "%s must be an integer, or one for each axis, not %R", what,
                 object);
    return false;
}

static bool read_window(ng_window *window, PyObject *stride, PyObject *padding,
                        PyObject *dilation) {
    if (window->rank < 1 || window->rank > NG_WINDOW_AXES) {
        PyErr_Format(PyExc_ValueError, "a window cannot have %d axes", window->rank);
        return false;
    }
    window->dilation = NG_SHAPE(1);
    return read_list(stride, &window->stride, "stride") &&
           read_list(padding, &window->padding, "padding") &&
           (!dilation || read_list(dilation, &window->dilation, "dilation"));
}

/* The last argument is whether the padding is "same", or if `transposed` the output's padding. */
static PyObject *filter(PyObject *args, bool transposed) {
    ng_tensor *x, *weight, *bias;
    ng_filter_options options = {.transposed = transposed};
    PyObject *stride, *padding, *dilation, *groups, *last;
    NG_PARSE("iO&O&O&OOOOO", &options.window.rank, ng_py_tensor, &x, ng_py_tensor, &weight,
             ng_py_optional_tensor, &bias, &stride, &padding, &dilation, &groups, &last);
    options.same_padding = !transposed && last == Py_True;
    if (!read_window(&options.window, stride, padding, dilation) ||
        (transposed && !read_list(last, &options.output_padding, "output_padding")))
        return NULL;
    if (!read_integer(groups, &options.groups)) {
        PyErr_Clear();
        return PyErr_Format(PyExc_TypeError, "groups must be an integer, not %R", groups);
    }
    NG_RETURN_TENSOR(ng_filter(x, weight, bias, &options));
}

NG_FUNCTION(filter) { return filter(args, false); }
NG_FUNCTION(filter_transposed) { return filter(args, true); }

static bool read_pooling(ng_pooling_options *options, PyObject *taps, PyObject *stride,
                         PyObject *padding, PyObject *dilation) {
    return read_list(taps, &options->taps, "kernel_size") &&
           read_window(&options->window, stride == Py_None ? taps : stride, padding, dilation);
}

NG_FUNCTION(max_pool) {
    ng_tensor *x, *results[2];
    ng_pooling_options options = {.function = NG_WINDOW_MAX};
    PyObject *taps, *stride, *padding, *dilation;
    int ceil_mode, indices;
    NG_PARSE("iO&OOOOpp", &options.window.rank, ng_py_tensor, &x, &taps, &stride, &padding,
             &dilation, &ceil_mode, &indices);
    options.ceil_mode = ceil_mode;
    if (!read_pooling(&options, taps, stride, padding, dilation)) return NULL;
    NG_RETURN_AFTER(results[0] = ng_pooling(x, &options, indices ? &results[1] : NULL),
                    ng_py_wrap_all(results, 1 + indices));
}

NG_FUNCTION(mean_pool) {
    ng_tensor *x;
    ng_pooling_options options = {.function = NG_WINDOW_MEAN};
    PyObject *taps, *stride, *padding;
    int ceil_mode, count_padding;
    NG_PARSE("iO&OOOppi", &options.window.rank, ng_py_tensor, &x, &taps, &stride, &padding,
             &ceil_mode, &count_padding, &options.divisor);
    options.ceil_mode = ceil_mode;
    options.count_padding = count_padding;
    if (!read_pooling(&options, taps, stride, padding, NULL)) return NULL;
    NG_RETURN_TENSOR(ng_pooling(x, &options, NULL));
}

static PyMethodDef functions[] = {
    NG_ENTRY(filter), NG_ENTRY(filter_transposed), NG_ENTRY(max_pool), NG_ENTRY(mean_pool), {0}};

int ng_py_add_windows(PyObject *module) { return PyModule_AddFunctions(module, functions); }

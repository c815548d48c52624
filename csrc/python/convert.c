/* Converters from Python arguments. */
#include "tensor.h"

#include "../device.h"

int ng_py_optional_tensor(PyObject *object, void *tensor) {
    *(ng_tensor **)tensor = NULL;
    return object == Py_None || ng_py_tensor(object, tensor);
}

int ng_py_shape(PyObject *object, void *shape) {
    npy_intp dims[NG_MAX_DIMS];
    int ndim = PyArray_IntpFromSequence(object, dims, NG_MAX_DIMS);
    if (ndim > NG_MAX_DIMS)
        PyErr_Format(PyExc_ValueError, "a tensor has at most %d axes, not %d", NG_MAX_DIMS, ndim);
    if (PyErr_Occurred()) return 0;
    ng_shape *out = shape;
    *out = (ng_shape){.ndim = ndim};
    for (int i = 0; i < ndim; i++) out->dims[i] = dims[i];
    return 1;
}

int ng_py_device(PyObject *object, void *device) {
    if (object != Py_None && !PyUnicode_Check(object)) {
        PyErr_Format(PyExc_TypeError, "device must be None or a name such as 'cpu', not %R",
                     object);
        return 0;
    }
    const char *name = object == Py_None ? NULL : PyUnicode_AsUTF8(object);
    if (PyErr_Occurred()) return 0;
    NG_WITHOUT_GIL(*(ng_device **)device = ng_device_open(name));
    return *(ng_device **)device || ng_py_raise();
}

int ng_py_choose(PyObject *object, const char *const *names, int count, const char *what,
                 int *code) {
    for (*code = 0; *code < count && PyUnicode_Check(object); ++*code)
        if (names[*code] && PyUnicode_CompareWithASCIIString(object, names[*code]) == 0) return 1;
    PyErr_Format(PyExc_ValueError, "%R is not a known %s", object, what);
    return 0;
}

int ng_py_dtype(PyObject *object, void *dtype) {
    const char *names[NG_DTYPES];
    for (int i = 0; i < NG_COUNT(names); i++) names[i] = ng_dtype_name(i);
    return ng_py_choose(object, names, NG_COUNT(names), "dtype", dtype);
}

int ng_py_activation(PyObject *object, void *activation) {
    static const char *const names[] = {
        [NG_ACT_RELU2] = "relu2", [NG_ACT_GELU] = "gelu", [NG_ACT_SILU] = "silu"};
    *(int *)activation = NG_ACT_NONE;
    return object == Py_None || ng_py_choose(object, names, NG_COUNT(names),
                                             "activation (relu2, gelu, silu)", activation);
}

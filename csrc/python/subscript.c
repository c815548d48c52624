/* tensor[key] for integers, slices, ... and None, which give views. Python has the other keys. */
#include "tensor.h"

#include "../autograd.h"

static bool is_integer(PyObject *index) {
    return PyLong_CheckExact(index) || PyArray_IsScalar(index, Integer);
}

typedef struct {
    PyObject *const *items;
    Py_ssize_t count;
    int axes, ellipses; /* that it takes, and has */
    int added;          /* to the number of axes */
} basic_key;

static bool as_basic(PyObject *const *key, basic_key *out) {
    *out = PyTuple_Check(*key)
               ? (basic_key){PySequence_Fast_ITEMS(*key), PyTuple_GET_SIZE(*key), 0, 0, 0}
               : (basic_key){key, 1, 0, 0, 0};
    for (Py_ssize_t i = 0; i < out->count; i++) {
        PyObject *index = out->items[i];
        out->added += (index == Py_None) - is_integer(index);
        if (index == Py_Ellipsis)
            out->ellipses++;
        else if (PySlice_Check(index) || is_integer(index))
            out->axes++;
        else if (index != Py_None)
            return false;
    }
    return true;
}

static bool append_size(ng_shape *shape, int64_t size) {
    if (shape->ndim == NG_MAX_DIMS)
        return ng_fail(NG_VALUE_ERROR, "a tensor has at most %d axes", NG_MAX_DIMS);
    shape->dims[shape->ndim++] = size;
    return true;
}

/* An integer leaves an axis of size 1, which is not added to `shape`. */
static ng_tensor *cut(ng_tensor *t, int axis, PyObject *index, ng_shape *shape) {
    Py_ssize_t size = t->shape.dims[axis], start, stop, step = 1, count = 1;
    if (PySlice_Check(index)) {
        if (PySlice_Unpack(index, &start, &stop, &step) < 0) return NULL;
        count = PySlice_AdjustIndices(size, &start, &stop, step);
        append_size(shape, count);
    } else {
        start = PyNumber_AsSsize_t(index, NULL);
        if (start < -size || start >= size) {
            PyErr_Format(PyExc_IndexError, "index %S is outside axis %d, of size %zd", index, axis,
                         size);
            return NULL;
        }
        if (start < 0) start += size;
    }
    return count == size && step == 1 ? t : ng_slice(t, axis, start, count, step);
}

/* NULL with either a Python or a C error. */
static ng_tensor *view_of(ng_tensor *t, basic_key key) {
    int skipped = t->shape.ndim - key.axes, axis = 0;
    if (key.ellipses > 1) PyErr_SetString(PyExc_IndexError, "an index has at most one ellipsis");
    if (skipped < 0)
        PyErr_Format(PyExc_IndexError, "%d indices do not fit shape %s", key.axes,
                     ng_shape_text(t->shape).text);
    if (PyErr_Occurred()) return NULL;
    ng_shape shape = NG_SCALAR;
    for (Py_ssize_t i = 0; t && i < key.count; i++) {
        PyObject *index = key.items[i];
        if (index == Py_None)
            append_size(&shape, 1);
        else if (index == Py_Ellipsis)
            for (int j = 0; j < skipped; j++) append_size(&shape, t->shape.dims[axis++]);
        else
            t = cut(t, axis++, index, &shape);
    }
    while (t && axis < t->shape.ndim) append_size(&shape, t->shape.dims[axis++]);
    return t ? ng_reshape(t, shape) : NULL;
}

static PyObject *get_item(PyObject *self, PyObject *key) {
    basic_key basic;
    if (!as_basic(&key, &basic)) return PyObject_CallMethod(self, "_get_item", "(O)", key);
    size_t scope = ng_scope_open();
    ng_tensor *view = view_of(ng_py_as_tensor(self), basic);
    PyObject *result = view ? ng_py_wrap(view) : ng_py_raise();
    ng_scope_close(scope);
    return result;
}

static PyObject *assign(ng_tensor *t, basic_key key, ng_value value) {
    size_t scope = ng_scope_open();
    ng_tensor *view = view_of(t, key);
    if (view) NG_WITHOUT_GIL(ng_assign(view, value));
    PyObject *result = view && !ng_failed() ? Py_NewRef(Py_None) : ng_py_raise();
    ng_scope_close(scope);
    return result;
}

static int set_item(PyObject *self, PyObject *key, PyObject *object) {
    if (!object) return PyErr_SetString(PyExc_TypeError, "elements cannot be deleted"), -1;
    ng_tensor *t = ng_py_as_tensor(self), *given = ng_py_as_tensor(object);
    basic_key basic;
    ng_value value;
    bool plain =
        as_basic(&key, &basic) &&
        (given ? given->device == t->device && given->shape.ndim <= t->shape.ndim + basic.added
               : PyFloat_Check(object) || PyLong_Check(object));
    PyObject *done = NULL;
    if (!plain || ng_tracks(t) || ng_tracks(given))
        done = PyObject_CallMethod(self, "_set_item", "OO", key, object);
    else if (ng_py_value(object, &value))
        done = assign(t, basic, value);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

static Py_ssize_t length(PyObject *self) {
    const ng_tensor *t = ng_py_as_tensor(self);
    if (t->shape.ndim) return t->shape.dims[0];
    PyErr_SetString(PyExc_TypeError, "a tensor of shape () has no length");
    return -1;
}

PyMappingMethods ng_py_subscripts = {length, get_item, set_item};

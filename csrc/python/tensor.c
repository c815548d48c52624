/* TensorBase, which nanogpt.Tensor extends, and memory shared with NumPy. */
#include "tensor.h"

#include "../device.h"
#include "../program.h"

typedef struct {
    PyObject ob_base;
    ng_tensor *tensor;
} tensor_object;

static PyTypeObject base_type;
static PyTypeObject *public_type = &base_type;
static PyObject *dtype_names[NG_DTYPES];

static ng_tensor *tensor_of(PyObject *self) { return ((tensor_object *)self)->tensor; }

static void hold(PyObject *self, ng_tensor *t) {
    ((tensor_object *)self)->tensor = ng_retain(t);
    t->handle = self;
    t->storage->handles++;
}

static void let_go(PyObject *self, ng_tensor *t) {
    if (t->handle == self) t->handle = NULL;
    t->storage->handles--;
    ng_release(t);
}

PyObject *ng_py_wrap(ng_tensor *t) {
    if (!t) Py_RETURN_NONE;
    if (t->handle && Py_REFCNT((PyObject *)t->handle) > 0) return Py_NewRef((PyObject *)t->handle);
    PyObject *self = public_type->tp_alloc(public_type, 0);
    if (self) hold(self, t);
    return self;
}

PyObject *ng_py_wrap_all(ng_tensor *const *tensors, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *item = ng_py_wrap(tensors[i]);
        if (item)
            PyList_SET_ITEM(list, (Py_ssize_t)i, item);
        else
            Py_CLEAR(list);
    }
    return list;
}

int ng_py_tensor(PyObject *object, void *tensor) {
    if (!ng_py_as_tensor(object)) {
        PyErr_Format(PyExc_TypeError, "expected a Tensor, not %s; convert it with ng.asarray()",
                     Py_TYPE(object)->tp_name);
        return 0;
    }
    *(ng_tensor **)tensor = tensor_of(object);
    return 1;
}

PyTypeObject *ng_py_tensor_type(void) { return public_type; }

ng_tensor *ng_py_as_tensor(PyObject *object) {
    bool is_tensor = Py_IS_TYPE(object, public_type) || PyObject_TypeCheck(object, &base_type);
    return is_tensor ? tensor_of(object) : NULL;
}

static void tensor_dealloc(PyObject *self) {
    let_go(self, tensor_of(self));
    Py_TYPE(self)->tp_free(self);
}

static PyObject *integers(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (item)
            PyTuple_SET_ITEM(tuple, i, item);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

#define GETTER(name, expression)                                                                   \
    static PyObject *get_##name(PyObject *self, void *Py_UNUSED(closure)) {                        \
        const ng_tensor *t = tensor_of(self);                                                      \
        return (expression);                                                                       \
    }
GETTER(shape, integers(t->shape.dims, t->shape.ndim))
GETTER(ndim, PyLong_FromLong(t->shape.ndim))
GETTER(size, PyLong_FromLongLong(ng_size(t)))
GETTER(nbytes, PyLong_FromLongLong(ng_size(t) * (int64_t)ng_dtype_size(t->dtype)))
GETTER(strides, integers(t->strides, t->shape.ndim))
GETTER(dtype_name, Py_NewRef(dtype_names[t->dtype]))
GETTER(device, PyUnicode_FromString(t->device->id))
GETTER(requires_grad, PyBool_FromLong(t->requires_grad))
GETTER(is_packed,
       PyBool_FromLong((ng_is_row_major(t) || ng_is_column_major(t)) && ng_is_aligned(t)))
GETTER(is_leaf, PyBool_FromLong(t->leaf))
GETTER(has_values, PyBool_FromLong(t->storage->buffer != NULL))
GETTER(is_settled, PyBool_FromLong(t->storage->buffer && !ng_record_writes(t->storage)))
GETTER(stamp, t->storage->owner || t->storage->views_given != t->storage->views_returned
                  ? Py_NewRef(Py_None)
                  : PyLong_FromUnsignedLong(t->storage->version + t->storage->views_given))
GETTER(loss_scale, PyFloat_FromDouble(t->loss_scale))

static int set_requires_grad(PyObject *self, PyObject *value, void *Py_UNUSED(closure)) {
    ng_tensor *t = tensor_of(self);
    int wanted = value ? PyObject_IsTrue(value) : 0;
    if (wanted < 0) return -1;
    if (!t->leaf)
        ng_fail(NG_VALUE_ERROR, "requires_grad of a computed tensor is fixed; detach() it");
    if (wanted && !ng_is_inexact(t->dtype))
        ng_fail(NG_TYPE_ERROR, "a tensor of %s cannot require a gradient", ng_dtype_name(t->dtype));
    if (ng_failed()) return ng_py_raise(), -1;
    t->requires_grad = wanted;
    return 0;
}

static PyGetSetDef attributes[] = {
    {.name = "shape", .get = get_shape},
    {.name = "ndim", .get = get_ndim},
    {.name = "size", .get = get_size},
    {.name = "nbytes", .get = get_nbytes},
    {.name = "device", .get = get_device, .doc = "The device's id, such as 'cpu' or 'vulkan:0'."},
    {.name = "requires_grad", .get = get_requires_grad, .set = set_requires_grad},
    {.name = "_strides", .get = get_strides},
    {.name = "_dtype_name", .get = get_dtype_name},
    {.name = "_is_packed", .get = get_is_packed},
    {.name = "_is_leaf", .get = get_is_leaf},
    {.name = "_has_values", .get = get_has_values},
    {.name = "_is_settled", .get = get_is_settled},
    {.name = "_stamp", .get = get_stamp},
    {.name = "_loss_scale", .get = get_loss_scale},
    {0},
};

/* How the buffer protocol and NumPy know each dtype. */
static const struct {
    char *format;
    int numpy;
} exchanged[] = {
    [NG_F32] = {"f", NPY_FLOAT32},   [NG_F16] = {"e", NPY_FLOAT16},
    [NG_BF16] = {NULL, NPY_NOTYPE},  [NG_I32] = {"i", NPY_INT32},
    [NG_I8] = {"b", NPY_INT8},       [NG_U8] = {"B", NPY_UINT8},
    [NG_BOOL] = {"?", NPY_BOOL},     [NG_I64] = {sizeof(long) == 8 ? "l" : "q", NPY_INT64},
    [NG_C64] = {"Zf", NPY_COMPLEX64}};

static const char *why_not_exported(const ng_tensor *t, const Py_buffer *view, int flags) {
    if (!t->device->host_memory) return "the tensor is on a GPU; use .numpy() or .to('cpu')";
    if (!view->format) return "bfloat16 has no buffer format; use .astype('float32')";
    if (!t->storage->buffer) return "the tensor has no values while it is being recorded";
    if (view->readonly && flags & PyBUF_WRITABLE) return "the tensor is read-only";
    bool any_strides = (flags & PyBUF_STRIDES) == PyBUF_STRIDES;
    char order = (flags & PyBUF_ANY_CONTIGUOUS) == PyBUF_ANY_CONTIGUOUS ? 'A'
                 : (flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS   ? 'F'
                                                                        : 'C';
    if (order == 'C' && any_strides && (flags & PyBUF_C_CONTIGUOUS) != PyBUF_C_CONTIGUOUS)
        return NULL;
    return PyBuffer_IsContiguous(view, order) ? NULL : "the tensor is not contiguous";
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    const ng_tensor *t = tensor_of(self);
    Py_ssize_t *sizes = PyMem_Calloc((size_t)2 * NG_MAX_DIMS, sizeof *sizes);
    view->obj = NULL;
    if (!sizes) return PyErr_NoMemory(), -1;
    Py_ssize_t item = (Py_ssize_t)ng_dtype_size(t->dtype);
    *view = (Py_buffer){.len = ng_size(t) * item,
                        .itemsize = item,
                        .readonly = t->storage->read_only,
                        .ndim = t->shape.ndim,
                        .format = exchanged[t->dtype].format,
                        .shape = sizes,
                        .strides = sizes + NG_MAX_DIMS,
                        .internal = sizes};
    for (int i = 0; i < view->ndim; i++) {
        view->shape[i] = t->shape.dims[i];
        view->strides[i] = t->strides[i] * item;
    }
    const char *problem = why_not_exported(t, view, flags);
    if (problem) {
        PyMem_Free(sizes);
        PyErr_SetString(PyExc_BufferError, problem);
        return -1;
    }
    view->buf = ng_host_address(t);
    view->obj = Py_NewRef(self);
    t->storage->views_given++;
    if (!(flags & PyBUF_FORMAT)) view->format = NULL;
    if ((flags & PyBUF_STRIDES) != PyBUF_STRIDES) view->strides = NULL;
    if (!(flags & PyBUF_ND)) view->shape = NULL, view->ndim = 1;
    return 0;
}

static void release_buffer(PyObject *self, Py_buffer *view) {
    tensor_of(self)->storage->views_returned++;
    PyMem_Free(view->internal);
}

static Py_hash_t identity_hash(PyObject *self) { return PyBaseObject_Type.tp_hash(self); }

static PyTypeObject base_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "nanogpt._core.TensorBase",
    .tp_basicsize = sizeof(tensor_object),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_dealloc = tensor_dealloc,
    .tp_getset = attributes,
    .tp_as_number = &ng_py_operators,
    .tp_as_mapping = &ng_py_subscripts,
    .tp_richcompare = ng_py_compare,
    .tp_hash = identity_hash,
    .tp_as_buffer = &(PyBufferProcs){get_buffer, release_buffer},
};

NG_FUNCTION(set_tensor_type) {
    PyTypeObject *type;
    NG_PARSE("O!", &PyType_Type, &type);
    if (!PyType_IsSubtype(type, &base_type))
        return PyErr_Format(PyExc_TypeError, "%s does not extend TensorBase", type->tp_name);
    public_type = (PyTypeObject *)Py_NewRef(type);
    Py_RETURN_NONE;
}

/* Assignment with a gradient makes a new tensor, which the object then stands for. Whatever else
 * showed the old memory would be left behind, so there may be nothing. */
NG_FUNCTION(become) {
    PyObject *self;
    ng_tensor *next;
    NG_PARSE("O!O&", &base_type, &self, ng_py_tensor, &next);
    ng_tensor *t = tensor_of(self);
    const ng_storage *storage = t->storage;
    if (t->leaf && t->requires_grad)
        ng_fail(NG_STATE_ERROR,
                "a tensor that requires_grad can only be changed inside ng.no_grad()");
    if (storage->handles > 1 || storage->owner || storage->views_given != storage->views_returned ||
        (ng_is_recording() && !storage->recording))
        ng_fail(NG_STATE_ERROR, "assignment with a gradient needs a tensor that shares its memory "
                                "with no view, array or caller; assign to its .copy()");
    if (ng_failed()) return ng_py_raise();
    hold(self, next);
    let_go(self, t);
    next->handle = self;
    Py_RETURN_NONE;
}

void ng_py_release(void *object) {
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_DECREF((PyObject *)object);
    PyGILState_Release(gil);
}

NG_FUNCTION(borrow) {
    PyArrayObject *array;
    NG_PARSE("O!", &PyArray_Type, &array);
    ng_dtype dtype = 0;
    while (dtype < NG_COUNT(exchanged) &&
           (!exchanged[dtype].format ||
            !PyArray_EquivTypenums(PyArray_TYPE(array), exchanged[dtype].numpy)))
        dtype++;
    if (dtype == NG_COUNT(exchanged) || !PyArray_ISBEHAVED_RO(array))
        return PyErr_Format(PyExc_TypeError, "cannot share an array of %R", PyArray_DESCR(array));
    ng_shape shape = {.ndim = PyArray_NDIM(array)};
    if (shape.ndim > NG_MAX_DIMS)
        return PyErr_Format(PyExc_ValueError, "a tensor has at most %d axes, not %d", NG_MAX_DIMS,
                            shape.ndim);
    int64_t strides[NG_MAX_DIMS];
    for (int i = 0; i < shape.ndim; i++) {
        shape.dims[i] = PyArray_DIM(array, i);
        strides[i] = PyArray_STRIDE(array, i) / (int64_t)ng_dtype_size(dtype);
    }
    ng_device *cpu = ng_device_open("cpu");
    if (!cpu) return ng_py_raise();
    Py_INCREF(array);
    NG_RETURN_TENSOR(ng_borrow(cpu, dtype, shape, strides, PyArray_DATA(array),
                               !PyArray_ISWRITEABLE(array), ng_py_release, array));
}

static PyObject *write_view(ng_tensor *t, const Py_buffer *view) {
    int64_t bytes = ng_size(t) * (int64_t)ng_dtype_size(t->dtype);
    if (view->len != bytes)
        return PyErr_Format(PyExc_ValueError, "cannot write %zd bytes to a tensor of %lld",
                            view->len, (long long)bytes);
    NG_RETURN_NONE(ng_write(t, view->buf));
}

NG_FUNCTION(write) {
    ng_tensor *t;
    Py_buffer view;
    NG_PARSE("O&y*", ng_py_tensor, &t, &view);
    PyObject *result = write_view(t, &view);
    PyBuffer_Release(&view);
    return result;
}

static PyMethodDef functions[] = {
    NG_ENTRY(set_tensor_type), NG_ENTRY(become), NG_ENTRY(borrow), NG_ENTRY(write), {0}};

int ng_py_add_tensors(PyObject *module) {
    for (int i = 0; i < NG_DTYPES; i++)
        if (!(dtype_names[i] = PyUnicode_InternFromString(ng_dtype_name(i)))) return -1;
    return PyModule_AddType(module, &base_type) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}

/* New tensors, views and copies. nanogpt/_core.pyi names the arguments. */
#include "tensor.h"

static PyObject *create_with(ng_tensor *create(ng_device *, ng_dtype, ng_shape), PyObject *args) {
    ng_device *device;
    ng_dtype dtype;
    ng_shape shape;
    NG_PARSE("O&O&O&", ng_py_device, &device, ng_py_dtype, &dtype, ng_py_shape, &shape);
    NG_RETURN_TENSOR(create(device, dtype, shape));
}

NG_FUNCTION(empty) { return create_with(ng_empty, args); }
NG_FUNCTION(allocate) { return create_with(ng_allocated, args); }

NG_FUNCTION(full) {
    ng_device *device;
    ng_dtype dtype;
    ng_shape shape;
    ng_value number;
    NG_PARSE("O&O&O&O&", ng_py_device, &device, ng_py_dtype, &dtype, ng_py_shape, &shape,
             ng_py_value, &number);
    NG_RETURN_TENSOR(
        ng_map_into(ng_empty(device, dtype, shape), NG_FORMULA(NG_MAP_COPY, .a = number)));
}

NG_FUNCTION(to) {
    ng_tensor *t;
    ng_device *device;
    NG_PARSE("O&O&", TENSOR(t), ng_py_device, &device);
    NG_RETURN_TENSOR(ng_to(t, device));
}

#define OF_TENSOR(name)                                                                            \
    NG_FUNCTION(name) {                                                                            \
        ng_tensor *t;                                                                              \
        NG_PARSE("O&", TENSOR(t));                                                                 \
        NG_RETURN_TENSOR(ng_##name(t));                                                            \
    }
OF_TENSOR(detach)
OF_TENSOR(as_real)
OF_TENSOR(as_complex)

#define OF_TENSOR_AND(kind, name)                                                                  \
    NG_FUNCTION(name) {                                                                            \
        ng_tensor *t;                                                                              \
        ng_##kind argument;                                                                        \
        NG_PARSE("O&O&", TENSOR(t), ng_py_##kind, &argument);                                      \
        NG_RETURN_TENSOR(ng_##name(t, argument));                                                  \
    }
OF_TENSOR_AND(dtype, copy)
OF_TENSOR_AND(dtype, reinterpret)
OF_TENSOR_AND(shape, reshape)
OF_TENSOR_AND(shape, permute)
OF_TENSOR_AND(shape, broadcast)

NG_FUNCTION(slice) {
    ng_tensor *t;
    int axis;
    long long start, count, step;
    NG_PARSE("O&iLLL", TENSOR(t), &axis, &start, &count, &step);
    NG_RETURN_TENSOR(ng_slice(t, axis, start, count, step));
}

NG_FUNCTION(assign) {
    ng_tensor *target;
    ng_value value;
    NG_PARSE("O&O&", TENSOR(target), ng_py_value, &value);
    NG_RETURN_NONE(ng_assign(target, value));
}

static PyObject *concat(PyObject *objects, int axis, ng_tensor **parts) {
    if (!parts) return ng_py_raise();
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(objects); i++)
        if (!ng_py_tensor(PyTuple_GET_ITEM(objects, i), (void *)&parts[i])) return NULL;
    NG_RETURN_TENSOR(ng_concat(parts, (size_t)PyTuple_GET_SIZE(objects), axis));
}

NG_FUNCTION(concat) {
    PyObject *objects;
    int axis;
    NG_PARSE("O!i", &PyTuple_Type, &objects, &axis);
    ng_tensor **parts = (ng_tensor **)ng_calloc(PyTuple_GET_SIZE(objects), sizeof *parts);
    PyObject *result = concat(objects, axis, parts);
    free((void *)parts);
    return result;
}

NG_FUNCTION(same_storage) {
    ng_tensor *a, *b;
    NG_PARSE("O&O&", TENSOR(a), TENSOR(b));
    return PyBool_FromLong(a->storage == b->storage);
}

NG_FUNCTION(may_overlap) {
    ng_tensor *a, *b;
    NG_PARSE("O&O&", ng_py_tensor, &a, ng_py_tensor, &b);
    return PyBool_FromLong(ng_may_overlap(a->storage, b->storage));
}

#define PROMOTION(name)                                                                            \
    NG_FUNCTION(name) {                                                                            \
        ng_dtype a, b;                                                                             \
        NG_PARSE("O&O&", ng_py_dtype, &a, ng_py_dtype, &b);                                        \
        return PyUnicode_FromString(ng_dtype_name(ng_##name(a, b)));                               \
    }
PROMOTION(promote)
PROMOTION(promote_with_number)

static PyMethodDef functions[] = {
    NG_ENTRY(empty),
    NG_ENTRY(allocate),
    NG_ENTRY(full),
    NG_ENTRY(to),
    NG_ENTRY(detach),
    NG_ENTRY(as_real),
    NG_ENTRY(as_complex),
    NG_ENTRY(copy),
    NG_ENTRY(reinterpret),
    NG_ENTRY(reshape),
    NG_ENTRY(permute),
    NG_ENTRY(broadcast),
    NG_ENTRY(slice),
    NG_ENTRY(assign),
    NG_ENTRY(concat),
    NG_ENTRY(same_storage),
    NG_ENTRY(may_overlap),
    NG_ENTRY(promote),
    NG_ENTRY(promote_with_number),
    {0},
};

int ng_py_add_arrays(PyObject *module) { return PyModule_AddFunctions(module, functions); }

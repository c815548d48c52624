/* Passing tensors and their like between Python and C. */
#ifndef NG_PYTHON_TENSOR_H
#define NG_PYTHON_TENSOR_H

#include "binding.h"

#include "../ops/ops.h"

/* The Python object for t; None for NULL. */
PyObject *ng_py_wrap(ng_tensor *t);
/* A list of them. */
PyObject *ng_py_wrap_all(ng_tensor *const *tensors, size_t count);
/* NULL, with no error, for any other object. */
ng_tensor *ng_py_as_tensor(PyObject *object);
PyTypeObject *ng_py_tensor_type(void);
/* The type's slots (elementwise.c, subscript.c). */
extern PyNumberMethods ng_py_operators;
extern PyMappingMethods ng_py_subscripts;
PyObject *ng_py_compare(PyObject *a, PyObject *b, int comparison);
/* For ng_borrow: drops a reference to an object, with or without the GIL. */
void ng_py_release(void *object);

/* Converters for "O&" (convert.c). Tensors are borrowed from their objects. */
int ng_py_tensor(PyObject *object, void *tensor);
int ng_py_optional_tensor(PyObject *object, void *tensor);
int ng_py_value(PyObject *object, void *value);
int ng_py_shape(PyObject *object, void *shape);
int ng_py_device(PyObject *object, void *device); /* None is the default device */
/* From names. */
int ng_py_choose(PyObject *object, const char *const *names, int count, const char *what,
                 int *code);
int ng_py_dtype(PyObject *object, void *dtype);
int ng_py_activation(PyObject *object, void *activation);

/* Runs `work` without the GIL in a scope of its own, and returns `result` unless it failed. */
#define NG_RETURN_AFTER(work, result)                                                              \
    do {                                                                                           \
        size_t scope = ng_scope_open();                                                            \
        NG_WITHOUT_GIL(work);                                                                      \
        PyObject *returned = ng_failed() ? ng_py_raise() : (result);                               \
        ng_scope_close(scope);                                                                     \
        return returned;                                                                           \
    } while (0)

#define NG_RETURN_NONE(work) NG_RETURN_AFTER(work, Py_NewRef(Py_None))
#define NG_RETURN_TENSOR(expression)                                                               \
    do {                                                                                           \
        ng_tensor *computed;                                                                       \
        NG_RETURN_AFTER(computed = (expression), ng_py_wrap(computed));                            \
    } while (0)

/* Defines a module function of positional `args`, and makes its entry in a method table. */
#define NG_FUNCTION(name) static PyObject *py_##name(PyObject *Py_UNUSED(module), PyObject *args)
#define NG_ENTRY(name) {#name, py_##name, METH_VARARGS, NULL}
#define NG_PARSE(...)                                                                              \
    if (!PyArg_ParseTuple(args, __VA_ARGS__)) return NULL
#define TENSOR(name) ng_py_tensor, &(name)
#define TENSOR_OR_NONE(name) ng_py_optional_tensor, &(name)

#endif

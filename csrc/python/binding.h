/* What the binding files share. Only this directory knows of Python and NumPy. */
#ifndef NG_PYTHON_BINDING_H
#define NG_PYTHON_BINDING_H

#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL ng_numpy_api
#ifndef NG_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "../base.h"

/* Turns the thread's C error into a Python exception, clears it and returns NULL. */
PyObject *ng_py_raise(void);

/* Runs a statement with the GIL released. */
#define NG_WITHOUT_GIL(...)                                                                        \
    do {                                                                                           \
        PyThreadState *thread_state = PyEval_SaveThread();                                         \
        __VA_ARGS__;                                                                               \
        PyEval_RestoreThread(thread_state);                                                        \
    } while (0)

/* Each binding file adds its part of the module, and returns -1 on failure. */
int ng_py_add_tensors(PyObject *module);
int ng_py_add_arrays(PyObject *module);
int ng_py_add_elementwise(PyObject *module);
int ng_py_add_gradients(PyObject *module);
int ng_py_add_layers(PyObject *module);
int ng_py_add_indexing(PyObject *module);
int ng_py_add_programs(PyObject *module);
int ng_py_add_devices(PyObject *module);
int ng_py_add_gpt(PyObject *module);
int ng_py_add_windows(PyObject *module);
int ng_py_add_conv(PyObject *module);
int ng_py_add_images(PyObject *module);
int ng_py_add_unet(PyObject *module);
int ng_py_add_tokenizer(PyObject *module);

#endif

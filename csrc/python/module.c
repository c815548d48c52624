/* The module nanogpt._core: start-up, errors and interrupts. */
#define NG_IMPORTS_NUMPY
#include "binding.h"

static PyObject *errors; /* the module nanogpt.errors */

PyObject *ng_py_raise(void) {
    static const char *const names[] = {[NG_STATE_ERROR] = "Error",
                                        [NG_FORMAT_ERROR] = "FormatError",
                                        [NG_DEVICE_ERROR] = "DeviceError",
                                        [NG_OUT_OF_MEMORY] = "OutOfMemoryError"};
    ng_status status = ng_failed();
    ng_clear_error();
    if (PyErr_Occurred()) return NULL; /* raised by a signal handler or a callback */
    PyObject *type = status == NG_VALUE_ERROR  ? Py_NewRef(PyExc_ValueError)
                     : status == NG_TYPE_ERROR ? Py_NewRef(PyExc_TypeError)
                     : status == NG_OK || status == NG_INTERRUPTED
                         ? Py_NewRef(PyExc_SystemError)
                         : PyObject_GetAttrString(errors, names[status]);
    if (type) PyErr_Format(type, "%s", ng_error_message());
    Py_XDECREF(type);
    return NULL;
}

static unsigned long main_thread;

/* Only the main thread runs signal handlers, so no other needs to take the GIL for them. */
static bool signal_raised(void) {
    if (PyThread_get_thread_ident() != main_thread) return false;
    PyGILState_STATE gil = PyGILState_Ensure();
    bool raised = PyErr_CheckSignals() < 0;
    PyGILState_Release(gil);
    return raised;
}

static int find_main_thread(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    if (ident) main_thread = PyLong_AsUnsignedLong(ident);
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    return PyErr_Occurred() ? -1 : 0;
}

static int (*const parts[])(PyObject *) = {
    ng_py_add_tensors,   ng_py_add_layers,   ng_py_add_programs,
    ng_py_add_devices,   ng_py_add_gpt,      ng_py_add_conv,
    ng_py_add_images,    ng_py_add_unet,     ng_py_add_tokenizer,
    ng_py_add_windows,   ng_py_add_arrays,   ng_py_add_elementwise,
    ng_py_add_gradients, ng_py_add_indexing, NULL,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "nanogpt._core", .m_size = -1};

PyMODINIT_FUNC PyInit__core(void) {
    import_array();
    errors = PyImport_ImportModule("nanogpt.errors");
    if (!errors || find_main_thread() < 0) return NULL;
    ng_set_interrupt_hook(signal_raised);
    PyObject *module = PyModule_Create(&definition);
    for (int i = 0; module && parts[i]; i++)
        if (parts[i](module) < 0) Py_CLEAR(module);
    return module;
}

/* Recording and replaying programs. */
#include "tensor.h"

#include "../program.h"

typedef struct {
    PyObject ob_base;
    ng_program *program;
} program_object;

static ng_program *program_of(PyObject *self) { return ((program_object *)self)->program; }

static void program_dealloc(PyObject *self) {
    NG_WITHOUT_GIL(ng_program_free(program_of(self)));
    Py_TYPE(self)->tp_free(self);
}

static PyObject *program_run(PyObject *self, PyObject *args) {
    int times = 1;
    NG_PARSE("|i", &times);
    NG_RETURN_NONE(ng_program_run(program_of(self), times));
}

static PyObject *program_clashes(PyObject *self, PyObject *args) {
    PyObject *tensors;
    const char *changed;
    Py_ssize_t count;
    NG_PARSE("O!y#", &PyTuple_Type, &tensors, &changed, &count);
    count = NG_MIN(count, PyTuple_GET_SIZE(tensors));
    for (Py_ssize_t i = 0; i < count; i++) {
        ng_tensor *t;
        if (!ng_py_tensor(PyTuple_GET_ITEM(tensors, i), (void *)&t)) return NULL;
        bool clashes = ng_program_touches(program_of(self), t->storage, !changed[i]);
        for (Py_ssize_t j = 0; j < i && !clashes; j++)
            clashes = (changed[i] || changed[j]) &&
                      ng_extents_overlap(t, ng_py_as_tensor(PyTuple_GET_ITEM(tensors, j)));
        if (clashes) Py_RETURN_TRUE;
    }
    Py_RETURN_FALSE;
}

static PyObject *program_arena_bytes(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromSize_t(ng_program_arena_bytes(program_of(self)));
}

static PyTypeObject program_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "nanogpt._core.Program",
    .tp_basicsize = sizeof(program_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = program_dealloc,
    .tp_methods = (PyMethodDef[]){{"run", program_run, METH_VARARGS, NULL},
                                  {"clashes", program_clashes, METH_VARARGS, NULL},
                                  {0}},
    .tp_getset = (PyGetSetDef[]){{.name = "arena_bytes", .get = program_arena_bytes}, {0}},
};

/* Calls a function with its ops recorded, and returns the program and the function's result. */
NG_FUNCTION(record) {
    PyObject *function;
    NG_PARSE("O", &function);
    if (!ng_record_begin()) return ng_py_raise();
    PyObject *result = PyObject_CallNoArgs(function);
    program_object *self = result ? PyObject_New(program_object, &program_type) : NULL;
    if (!self) {
        ng_record_abandon();
        Py_XDECREF(result);
        return NULL;
    }
    NG_WITHOUT_GIL(self->program = ng_record_end());
    if (self->program) return Py_BuildValue("NN", self, result);
    ng_py_raise();
    Py_DECREF(self);
    Py_DECREF(result);
    return NULL;
}

/* The arena_bytes of the program that record() would give. */
NG_FUNCTION(measure) {
    PyObject *function;
    NG_PARSE("O", &function);
    if (!ng_record_begin()) return ng_py_raise();
    PyObject *result = PyObject_CallNoArgs(function);
    size_t bytes = ng_record_measure();
    Py_XDECREF(result);
    return result && !ng_failed() ? PyLong_FromSize_t(bytes) : ng_py_raise();
}

NG_FUNCTION(is_recording) {
    NG_PARSE("");
    return PyBool_FromLong(ng_is_recording());
}

NG_FUNCTION(lost_tensor) {
    NG_PARSE("");
    return PyBool_FromLong(ng_record_lost_handle());
}

static PyMethodDef functions[] = {
    NG_ENTRY(lost_tensor), NG_ENTRY(record), NG_ENTRY(measure), NG_ENTRY(is_recording), {0}};

int ng_py_add_programs(PyObject *module) {
    if (PyModule_AddType(module, &program_type) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}

/* Gradients that are Python functions. */
#include "tensor.h"

#include "../autograd.h"

enum { RESULT, ARGUMENT };

/* An exception stays set, and the C error only ends the pass. */
static ng_tensor *call_gradient(PyObject *function, ng_tensor *dy) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *returned = PyObject_CallFunction(function, "N", ng_py_wrap(dy));
    ng_tensor *gradient = NULL;
    if (!returned || !ng_py_optional_tensor(returned, (void *)&gradient))
        ng_fail(NG_INTERRUPTED, "a custom gradient failed");
    gradient = ng_autorelease(ng_retain(gradient));
    Py_XDECREF(returned);
    PyGILState_Release(gil);
    return gradient;
}

static void custom_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    if (ng_wants(origin->inputs[RESULT])) ng_add_gradient(pass, origin->inputs[RESULT], dy);
    if (ng_failed() || !ng_wants(origin->inputs[ARGUMENT])) return;
    ng_tensor *gradient = call_gradient(origin->context, dy);
    if (gradient) ng_add_gradient(pass, origin->inputs[ARGUMENT], gradient);
}

static ng_tensor *attach(ng_tensor *result, ng_tensor *argument, PyObject *function) {
    ng_tensor *out = ng_derive(ng_detach(result), (ng_origin){.backward = custom_backward,
                                                              .inputs = {result, argument},
                                                              .saved = {result, argument}});
    ng_origin *origin = out ? out->origin : NULL;
    if (origin) {
        origin->context = Py_NewRef(function);
        origin->release_context = ng_py_release;
    }
    return out;
}

NG_FUNCTION(attach_gradient) {
    ng_tensor *result, *argument;
    PyObject *function;
    NG_PARSE("O&O&O", ng_py_tensor, &result, ng_py_tensor, &argument, &function);
    size_t scope = ng_scope_open();
    ng_tensor *out = attach(result, argument, function);
    PyObject *returned = out ? ng_py_wrap(out) : ng_py_raise();
    ng_scope_close(scope);
    return returned;
}

static PyMethodDef functions[] = {NG_ENTRY(attach_gradient), {0}};

int ng_py_add_custom(PyObject *module) { return PyModule_AddFunctions(module, functions); }

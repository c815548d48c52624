/* Autograd. nanogpt/_core.pyi names the arguments. */
#include "tensor.h"

#include "../autograd.h"

/* ---- Whether ops keep a graph ---- */

NG_FUNCTION(grad_enabled) {
    NG_PARSE("");
    bool enabled = ng_set_grad_enabled(false);
    ng_set_grad_enabled(enabled);
    return PyBool_FromLong(enabled);
}

/* A context manager. One written in Python can be stopped by Ctrl-C before it restores the mode. */
typedef struct {
    PyObject ob_base;
    int inside;
    bool before;
} grad_mode;

static int grad_mode_init(PyObject *self, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    return PyArg_ParseTuple(args, "p", &((grad_mode *)self)->inside) ? 0 : -1;
}

static PyObject *grad_mode_enter(PyObject *self, PyObject *Py_UNUSED(args)) {
    grad_mode *mode = (grad_mode *)self;
    mode->before = ng_set_grad_enabled(mode->inside);
    Py_RETURN_NONE;
}

static PyObject *grad_mode_exit(PyObject *self, PyObject *Py_UNUSED(args)) {
    ng_set_grad_enabled(((grad_mode *)self)->before);
    Py_RETURN_NONE;
}

static PyTypeObject grad_mode_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "nanogpt._core.GradMode",
    .tp_basicsize = sizeof(grad_mode),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = grad_mode_init,
    .tp_methods = (PyMethodDef[]){{"__enter__", grad_mode_enter, METH_NOARGS, NULL},
                                  {"__exit__", grad_mode_exit, METH_VARARGS, NULL},
                                  {0}},
};

/* ---- The backward pass ---- */

typedef NG_LIST(ng_tensor *) tensor_list; /* one reference each */

static bool collect(void *context, ng_tensor *leaf, ng_tensor *gradient) {
    tensor_list *found = context;
    return NG_PUSH(*found, leaf) && ng_retain(leaf) && NG_PUSH(*found, gradient) &&
           ng_retain(gradient);
}

/* Whether only the caller can reach t's memory, all of which is t's, one element each. */
static bool is_unshared(const ng_tensor *t) {
    const ng_storage *storage = t->storage;
    bool alone = t->references == 1 && storage->references == (storage->recording ? 2 : 1) &&
                 !storage->release_owner && storage->bytes == ng_size(t) * ng_dtype_size(t->dtype);
    for (int i = 0; i < t->shape.ndim; i++) alone &= t->strides[i] || t->shape.dims[i] == 1;
    return alone;
}

static bool collect_unshared(void *context, ng_tensor *leaf, ng_tensor *gradient) {
    if (!is_unshared(gradient)) gradient = ng_copy(gradient, gradient->dtype);
    return gradient && collect(context, leaf, gradient);
}

static PyObject *collect_gradients(ng_tensor *root, ng_tensor *seed, bool unshared,
                                   tensor_list *found) {
    NG_RETURN_AFTER(ng_backpropagate(root, seed, unshared ? collect_unshared : collect, found),
                    ng_py_wrap_all(found->items, found->count));
}

NG_FUNCTION(gradients) {
    ng_tensor *root, *seed;
    int unshared;
    NG_PARSE("O&O&p", TENSOR(root), TENSOR(seed), &unshared);
    tensor_list found = {0};
    PyObject *result = collect_gradients(root, seed, unshared, &found);
    for (size_t i = 0; i < found.count; i++) ng_release(found.items[i]);
    free((void *)found.items);
    return result;
}

/* ---- Gradients that are Python functions ---- */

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

static PyMethodDef functions[] = {
    NG_ENTRY(grad_enabled),
    NG_ENTRY(gradients),
    NG_ENTRY(attach_gradient),
    {0},
};

int ng_py_add_gradients(PyObject *module) {
    if (PyModule_AddType(module, &grad_mode_type) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}

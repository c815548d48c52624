/* Ops and gradients. nanogpt/_core.pyi names the arguments. */
#include "tensor.h"

#include "../autograd.h"

#define TENSOR(name) ng_py_tensor, &(name)
#define OPTIONAL(name) ng_py_optional_tensor, &(name)

NG_FUNCTION(allocate) {
    ng_device *device;
    ng_dtype dtype;
    ng_shape shape;
    NG_PARSE("O&O&O&", ng_py_device, &device, ng_py_dtype, &dtype, ng_py_shape, &shape);
    NG_RETURN_TENSOR(ng_allocated(device, dtype, shape));
}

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

NG_FUNCTION(copy) {
    ng_tensor *t;
    ng_dtype dtype;
    NG_PARSE("O&O&", TENSOR(t), ng_py_dtype, &dtype);
    NG_RETURN_TENSOR(ng_copy(t, dtype));
}

NG_FUNCTION(detach) {
    ng_tensor *t;
    NG_PARSE("O&", TENSOR(t));
    NG_RETURN_TENSOR(ng_detach(t));
}

NG_FUNCTION(reinterpret) {
    ng_tensor *t;
    ng_dtype dtype;
    NG_PARSE("O&O&", TENSOR(t), ng_py_dtype, &dtype);
    NG_RETURN_TENSOR(ng_reinterpret(t, dtype));
}

#define SHAPE_FUNCTION(name)                                                                       \
    NG_FUNCTION(name) {                                                                            \
        ng_tensor *t;                                                                              \
        ng_shape shape;                                                                            \
        NG_PARSE("O&O&", TENSOR(t), ng_py_shape, &shape);                                          \
        NG_RETURN_TENSOR(ng_##name(t, shape));                                                     \
    }
SHAPE_FUNCTION(reshape)
SHAPE_FUNCTION(permute)
SHAPE_FUNCTION(broadcast)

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

NG_FUNCTION(as_real) {
    ng_tensor *t;
    NG_PARSE("O&", TENSOR(t));
    NG_RETURN_TENSOR(ng_as_real(t));
}

NG_FUNCTION(as_complex) {
    ng_tensor *t;
    NG_PARSE("O&", TENSOR(t));
    NG_RETURN_TENSOR(ng_as_complex(t));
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

NG_FUNCTION(matmul) {
    ng_tensor *a, *b;
    NG_PARSE("O&O&", TENSOR(a), TENSOR(b));
    NG_RETURN_TENSOR(ng_matmul(a, b));
}

NG_FUNCTION(low_rank_sum) {
    ng_tensor *weight, *a, *b;
    ng_dtype dtype;
    NG_PARSE("O&O&O&O&", TENSOR(weight), TENSOR(a), TENSOR(b), ng_py_dtype, &dtype);
    NG_RETURN_TENSOR(ng_low_rank_sum(weight, a, b, dtype));
}

static int to_layer(PyObject *object, void *out) {
    ng_layer *layer = out;
    return PyArg_Parse(object, "(O&O&O&)", TENSOR(layer->weight), OPTIONAL(layer->scales),
                       OPTIONAL(layer->bias));
}

static int to_norm(PyObject *object, void *out) {
    ng_norm_layer *norm = out;
    int center;
    if (!PyArg_Parse(object, "(O&O&pf)", OPTIONAL(norm->gain), OPTIONAL(norm->shift), &center,
                     &norm->epsilon))
        return 0;
    norm->center = center;
    return 1;
}

NG_FUNCTION(norm) {
    ng_tensor *x;
    ng_norm_layer norm;
    NG_PARSE("O&O&", TENSOR(x), to_norm, &norm);
    NG_RETURN_TENSOR(ng_norm(x, norm, x->dtype));
}

/* One layer, or with a second one an MLP. */
NG_FUNCTION(layers) {
    ng_tensor *x;
    ng_layer first, second = {0};
    ng_norm_layer norm;
    ng_linear_options o = {0};
    PyObject *norm_object;
    int gated;
    NG_PARSE("O&OO&pO&O&O&|O&", TENSOR(x), &norm_object, ng_py_activation, &o.activation, &gated,
             OPTIONAL(o.residual), ng_py_dtype, &o.compute, to_layer, &first, to_layer, &second);
    if (norm_object != Py_None && !to_norm(norm_object, &norm)) return NULL;
    o.norm = norm_object == Py_None ? NULL : &norm;
    o.gated = gated;
    NG_RETURN_TENSOR(second.weight ? ng_mlp(x, first, second, o) : ng_linear(x, first, o));
}

NG_FUNCTION(attention) {
    ng_tensor *qkv;
    ng_attention_options o = {0};
    int heads, kv_heads, qk_norm, window = 0;
    NG_PARSE("O&iiO&pf|O&O&O&i", TENSOR(qkv), &heads, &kv_heads, OPTIONAL(o.turns), &qk_norm,
             &o.epsilon, TENSOR(o.positions), TENSOR(o.keys), TENSOR(o.values), &window);
    o.heads = heads;
    o.kv_heads = kv_heads;
    o.qk_norm = qk_norm;
    o.window = window;
    NG_RETURN_TENSOR(ng_attention(qkv, o));
}

NG_FUNCTION(embed) {
    ng_tensor *ids;
    ng_embedding e = {0};
    ng_dtype dtype;
    NG_PARSE("O&O&O&|O&O&O&", OPTIONAL(ids), TENSOR(e.table), ng_py_dtype, &dtype,
             OPTIONAL(e.scales), OPTIONAL(e.places), OPTIONAL(e.positions));
    NG_RETURN_TENSOR(ng_embed(e, ids, dtype));
}

NG_FUNCTION(cross_entropy) {
    ng_tensor *x, *targets;
    ng_layer layer = {0};
    float smoothing;
    NG_PARSE("O&O&f|O&", TENSOR(x), TENSOR(targets), &smoothing, OPTIONAL(layer.weight));
    NG_RETURN_TENSOR(layer.weight
                         ? ng_linear_cross_entropy(x, NULL, layer, targets, smoothing, x->dtype)
                         : ng_cross_entropy(x, targets, smoothing));
}

NG_FUNCTION(dropout) {
    ng_tensor *x, *seed, *residual;
    float rate;
    unsigned stream;
    NG_PARSE("O&fO&IO&", TENSOR(x), &rate, TENSOR(seed), &stream, OPTIONAL(residual));
    NG_RETURN_TENSOR(ng_dropout(x, rate, seed, stream, residual));
}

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

static PyMethodDef functions[] = {
    NG_ENTRY(allocate),
    NG_ENTRY(full),
    NG_ENTRY(to),
    NG_ENTRY(copy),
    NG_ENTRY(detach),
    NG_ENTRY(reinterpret),
    NG_ENTRY(reshape),
    NG_ENTRY(permute),
    NG_ENTRY(broadcast),
    NG_ENTRY(slice),
    NG_ENTRY(assign),
    NG_ENTRY(as_real),
    NG_ENTRY(as_complex),
    NG_ENTRY(concat),
    NG_ENTRY(matmul),
    NG_ENTRY(low_rank_sum),
    NG_ENTRY(norm),
    NG_ENTRY(layers),
    NG_ENTRY(attention),
    NG_ENTRY(embed),
    NG_ENTRY(cross_entropy),
    NG_ENTRY(dropout),
    NG_ENTRY(grad_enabled),
    NG_ENTRY(gradients),
    {0},
};

int ng_py_add_ops(PyObject *module) {
    if (PyModule_AddType(module, &grad_mode_type) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}

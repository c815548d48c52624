/* Products, and the layers of networks. nanogpt/_core.pyi names the arguments. */
#include "tensor.h"

#include "../ops/layers.h"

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
    return PyArg_Parse(object, "(O&O&O&)", TENSOR(layer->weight), TENSOR_OR_NONE(layer->scales),
                       TENSOR_OR_NONE(layer->bias));
}

static int to_norm(PyObject *object, void *out) {
    ng_norm_layer *norm = out;
    int center;
    if (!PyArg_Parse(object, "(O&O&pf)", TENSOR_OR_NONE(norm->gain), TENSOR_OR_NONE(norm->shift),
                     &center, &norm->epsilon))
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
             TENSOR_OR_NONE(o.residual), ng_py_dtype, &o.compute, to_layer, &first, to_layer,
             &second);
    if (norm_object != Py_None && !to_norm(norm_object, &norm)) return NULL;
    o.norm = norm_object == Py_None ? NULL : &norm;
    o.gated = gated;
    NG_RETURN_TENSOR(second.weight ? ng_mlp(x, first, second, o) : ng_linear(x, first, o));
}

NG_FUNCTION(attention) {
    ng_tensor *qkv;
    ng_attention_options o = {0};
    int heads, kv_heads, qk_norm, window = 0;
    NG_PARSE("O&iiO&pf|O&O&O&i", TENSOR(qkv), &heads, &kv_heads, TENSOR_OR_NONE(o.turns), &qk_norm,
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
    NG_PARSE("O&O&O&|O&O&O&", TENSOR_OR_NONE(ids), TENSOR(e.table), ng_py_dtype, &dtype,
             TENSOR_OR_NONE(e.scales), TENSOR_OR_NONE(e.places), TENSOR_OR_NONE(e.positions));
    NG_RETURN_TENSOR(ng_embed(e, ids, dtype));
}

NG_FUNCTION(cross_entropy) {
    ng_tensor *x, *targets;
    ng_layer layer = {0};
    float smoothing;
    NG_PARSE("O&O&f|O&", TENSOR(x), TENSOR(targets), &smoothing, TENSOR_OR_NONE(layer.weight));
    NG_RETURN_TENSOR(layer.weight
                         ? ng_linear_cross_entropy(x, NULL, layer, targets, smoothing, x->dtype)
                         : ng_cross_entropy(x, targets, smoothing));
}

NG_FUNCTION(dropout) {
    ng_tensor *x, *seed, *residual;
    float rate;
    unsigned stream;
    NG_PARSE("O&fO&IO&", TENSOR(x), &rate, TENSOR(seed), &stream, TENSOR_OR_NONE(residual));
    NG_RETURN_TENSOR(ng_dropout(x, rate, seed, stream, residual));
}

static PyMethodDef functions[] = {
    NG_ENTRY(matmul),        NG_ENTRY(low_rank_sum), NG_ENTRY(norm),
    NG_ENTRY(layers),        NG_ENTRY(attention),    NG_ENTRY(embed),
    NG_ENTRY(cross_entropy), NG_ENTRY(dropout),      {0},
};

int ng_py_add_layers(PyObject *module) { return PyModule_AddFunctions(module, functions); }

/* The GPT, its optimiser and its sampler. nanogpt/_core.pyi names the arguments. */
#include "tensor.h"

#include "../models/gpt.h"
#include "../models/optimizer.h"
#include "../models/sampling.h"

typedef enum { EMBED, BLOCK, BLOCKS, FEATURES, LOGITS, LOSS } gpt_stage;

/* `items` is a tuple of (name, tensor) tuples, so nothing can change it while the GIL is free. */
static ng_named_tensor *name_tensors(PyObject *items) {
    ng_named_tensor *named = ng_calloc((size_t)PyTuple_GET_SIZE(items), sizeof *named);
    if (!named) return ng_py_raise(), NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(items, i), "sO&", &named[i].name, ng_py_tensor,
                              &named[i].tensor)) {
            free(named);
            return NULL;
        }
    }
    return named;
}

static int to_gpt(PyObject *object, void *out) {
    ng_gpt *gpt = out;
    int heads, kv_heads, window, gated, center, qk_norm;
    if (!PyArg_Parse(object, "(iiiiO&pppffO&O&)", &gpt->layers, &heads, &kv_heads, &window,
                     ng_py_activation, &gpt->activation, &gated, &center, &qk_norm, &gpt->epsilon,
                     &gpt->dropout, ng_py_dtype, &gpt->compute, ng_py_dtype, &gpt->stream))
        return 0;
    gpt->heads = heads;
    gpt->kv_heads = kv_heads;
    gpt->window = window;
    gpt->gated = gated;
    gpt->center = center;
    gpt->qk_norm = qk_norm;
    return 1;
}

/* `rest` holds the arguments after x. */
static PyObject *run_stage(const ng_gpt *gpt, gpt_stage stage, ng_tensor *x, PyObject *rest) {
    int index;
    float smoothing;
    ng_tensor *targets, *results[3];
    switch (stage) {
    case EMBED: NG_RETURN_TENSOR(ng_gpt_embed(gpt, x));
    case BLOCKS: NG_RETURN_TENSOR(ng_gpt_blocks(gpt, x));
    case FEATURES: NG_RETURN_TENSOR(ng_gpt_features(gpt, x));
    case LOGITS: NG_RETURN_TENSOR(ng_gpt_logits(gpt, x));
    case BLOCK:
        if (!PyArg_ParseTuple(rest, "i", &index)) return NULL;
        NG_RETURN_AFTER(results[0] = ng_gpt_block(gpt, index, x, &results[1], &results[2]),
                        ng_py_wrap_all(results, 3));
    default:
        if (!PyArg_ParseTuple(rest, "O&f", ng_py_tensor, &targets, &smoothing)) return NULL;
        NG_RETURN_TENSOR(ng_gpt_loss(gpt, x, targets, smoothing));
    }
}

static PyObject *call_stage(gpt_stage stage, PyObject *args) {
    ng_gpt gpt;
    PyObject *items;
    ng_tensor *x;
    PyObject *first = PyTuple_GetSlice(args, 0, 3),
             *rest = PyTuple_GetSlice(args, 3, PY_SSIZE_T_MAX);
    bool parsed =
        first && rest &&
        PyArg_ParseTuple(first, "O&O!O&", to_gpt, &gpt, &PyTuple_Type, &items, ng_py_tensor, &x);
    ng_named_tensor *named = parsed ? name_tensors(items) : NULL;
    gpt.tensors = named;
    gpt.tensor_count = named ? (size_t)PyTuple_GET_SIZE(items) : 0;
    PyObject *result = named ? run_stage(&gpt, stage, x, rest) : NULL;
    free(named);
    Py_XDECREF(first);
    Py_XDECREF(rest);
    return result;
}

NG_FUNCTION(gpt_embed) { return call_stage(EMBED, args); }
NG_FUNCTION(gpt_block) { return call_stage(BLOCK, args); }
NG_FUNCTION(gpt_blocks) { return call_stage(BLOCKS, args); }
NG_FUNCTION(gpt_features) { return call_stage(FEATURES, args); }
NG_FUNCTION(gpt_logits) { return call_stage(LOGITS, args); }
NG_FUNCTION(gpt_loss) { return call_stage(LOSS, args); }

static PyObject *update(PyObject *items, ng_trained_tensor *trained, ng_tensor *settings,
                        ng_tensor *state, ng_dtype compute) {
    Py_ssize_t count = PyTuple_GET_SIZE(items);
    for (Py_ssize_t i = 0; i < count; i++) {
        ng_trained_tensor *t = &trained[i];
        int decay;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(items, i), "O&O&O&O&p", ng_py_tensor, &t->weight,
                              ng_py_tensor, &t->gradient, ng_py_optional_tensor, &t->m,
                              ng_py_optional_tensor, &t->v, &decay))
            return NULL;
        t->decay = decay;
    }
    NG_RETURN_NONE(ng_optimizer_step(trained, (size_t)count, settings, state, compute));
}

NG_FUNCTION(optimizer_step) {
    PyObject *items;
    ng_tensor *settings, *state;
    ng_dtype compute;
    NG_PARSE("O!O&O&O&", &PyTuple_Type, &items, ng_py_tensor, &settings, ng_py_tensor, &state,
             ng_py_dtype, &compute);
    ng_trained_tensor *trained = ng_calloc((size_t)PyTuple_GET_SIZE(items), sizeof *trained);
    if (!trained) return ng_py_raise();
    PyObject *result = update(items, trained, settings, state, compute);
    free(trained);
    return result;
}

NG_FUNCTION(sample) {
    ng_tensor *logits;
    ng_streams s;
    NG_PARSE("O&O&O&O&O&O&", ng_py_tensor, &logits, ng_py_tensor, &s.samplers, ng_py_tensor,
             &s.seen, ng_py_tensor, &s.positions, ng_py_tensor, &s.tokens, ng_py_tensor,
             &s.history);
    NG_RETURN_NONE(ng_sample(logits, s));
}

static PyMethodDef functions[] = {
    NG_ENTRY(gpt_blocks),     NG_ENTRY(gpt_embed),  NG_ENTRY(gpt_block),
    NG_ENTRY(gpt_features),   NG_ENTRY(gpt_logits), NG_ENTRY(gpt_loss),
    NG_ENTRY(optimizer_step), NG_ENTRY(sample),     {0},
};

int ng_py_add_gpt(PyObject *module) { return PyModule_AddFunctions(module, functions); }

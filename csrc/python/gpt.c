/* The GPT, its optimiser and its sampler. nanogpt/_core.pyi names the arguments. */
#include "tensor.h"

#include "../models/gpt.h"
#include "../models/optimizer.h"
#include "../models/sampling.h"

#define MOST_LAYERS (1 << 24)

typedef enum { BLOCKS, TAPS, FEATURES, LOGITS, LOSS } gpt_stage;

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
    gpt->layers = NG_MAX(NG_MIN(gpt->layers, MOST_LAYERS), 0);
    gpt->heads = heads;
    gpt->kv_heads = kv_heads;
    gpt->window = window;
    gpt->gated = gated;
    gpt->center = center;
    gpt->qk_norm = qk_norm;
    return 1;
}

static PyObject *run_stage(const ng_gpt *gpt, gpt_stage stage, ng_tensor *x, ng_tensor *targets,
                           float smoothing, ng_tensor **taps) {
    switch (stage) {
    case BLOCKS: NG_RETURN_TENSOR(ng_gpt_blocks(gpt, x, NULL));
    case TAPS:
        NG_RETURN_AFTER(ng_gpt_blocks(gpt, x, taps),
                        ng_py_wrap_all(taps, (size_t)gpt->layers * NG_TAPS));
    case FEATURES: NG_RETURN_TENSOR(ng_gpt_features(gpt, x));
    case LOGITS: NG_RETURN_TENSOR(ng_gpt_logits(gpt, x));
    default: NG_RETURN_TENSOR(ng_gpt_loss(gpt, x, targets, smoothing));
    }
}

static PyObject *call_stage(gpt_stage stage, PyObject *args) {
    ng_gpt gpt;
    PyObject *items;
    ng_tensor *x, *targets = NULL;
    float smoothing = 0;
    NG_PARSE(stage == LOSS ? "O&O!O&O&f" : "O&O!O&", to_gpt, &gpt, &PyTuple_Type, &items,
             ng_py_tensor, &x, ng_py_tensor, &targets, &smoothing);
    ng_named_tensor *named = name_tensors(items);
    if (!named) return NULL;
    gpt.tensors = named;
    gpt.tensor_count = (size_t)PyTuple_GET_SIZE(items);
    ng_tensor **taps = (ng_tensor **)ng_calloc((size_t)gpt.layers * NG_TAPS, sizeof *taps);
    PyObject *result = taps ? run_stage(&gpt, stage, x, targets, smoothing, taps) : ng_py_raise();
    free((void *)taps);
    free(named);
    return result;
}

NG_FUNCTION(gpt_blocks) { return call_stage(BLOCKS, args); }
NG_FUNCTION(gpt_taps) { return call_stage(TAPS, args); }
NG_FUNCTION(gpt_features) { return call_stage(FEATURES, args); }
NG_FUNCTION(gpt_logits) { return call_stage(LOGITS, args); }
NG_FUNCTION(gpt_loss) { return call_stage(LOSS, args); }

static PyObject *update(PyObject *items, ng_trained_tensor *trained, ng_tensor *settings,
                        ng_tensor *state, bool dynamic_scale) {
    Py_ssize_t count = PyTuple_GET_SIZE(items);
    for (Py_ssize_t i = 0; i < count; i++) {
        ng_trained_tensor *t = &trained[i];
        int decay;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(items, i), "O&O&O&O&p", ng_py_tensor, &t->weight,
                              ng_py_tensor, &t->gradient, ng_py_tensor, &t->m, ng_py_tensor, &t->v,
                              &decay))
            return NULL;
        t->decay = decay;
    }
    NG_RETURN_NONE(ng_adamw_step(trained, (size_t)count, settings, state, dynamic_scale));
}

NG_FUNCTION(adamw_step) {
    PyObject *items;
    ng_tensor *settings, *state;
    int dynamic_scale;
    NG_PARSE("O!O&O&p", &PyTuple_Type, &items, ng_py_tensor, &settings, ng_py_tensor, &state,
             &dynamic_scale);
    ng_trained_tensor *trained = ng_calloc((size_t)PyTuple_GET_SIZE(items), sizeof *trained);
    if (!trained) return ng_py_raise();
    PyObject *result = update(items, trained, settings, state, dynamic_scale);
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
    NG_ENTRY(gpt_blocks), NG_ENTRY(gpt_taps),   NG_ENTRY(gpt_features), NG_ENTRY(gpt_logits),
    NG_ENTRY(gpt_loss),   NG_ENTRY(adamw_step), NG_ENTRY(sample),       {0},
};

int ng_py_add_gpt(PyObject *module) { return PyModule_AddFunctions(module, functions); }

/* One stage of convolutions by itself. nanogpt/_core.pyi names the arguments. */
#include "tensor.h"

#include "../ops/images.h"

static const char capsule_name[] = "nanogpt.conv_stage";

static void free_stage(PyObject *capsule) {
    ng_conv_stage *stage = PyCapsule_GetPointer(capsule, capsule_name);
    ng_release(stage->weights);
    free(stage);
}

static PyObject *wrap_stage(ng_conv_params params, ng_tensor *weights) {
    ng_conv_stage *stage = ng_calloc(1, sizeof *stage);
    if (!stage) return ng_py_raise();
    PyObject *capsule = PyCapsule_New(stage, capsule_name, free_stage);
    if (!capsule) return free(stage), NULL;
    *stage = (ng_conv_stage){params, ng_retain(weights)};
    return capsule;
}

static bool is_floats(PyArrayObject *array, int ndim) {
    return PyArray_TYPE(array) == NPY_FLOAT32 && PyArray_ISCARRAY_RO(array) &&
           PyArray_NDIM(array) == ndim && PyArray_SIZE(array) <= INT32_MAX;
}

/* Adds a (weight, bias) pair to the stage. */
static bool add_layer(ng_conv_params *p, ng_conv_layer *layers, PyObject *pair) {
    PyArrayObject *weight, *bias;
    if (!PyArg_Parse(pair, "(O!O!)", &PyArray_Type, &weight, &PyArray_Type, &bias)) return false;
    int i = p->layers;
    if (i == NG_CONV_LAYERS)
        return ng_fail(NG_VALUE_ERROR, "a stage has at most %d layers", NG_CONV_LAYERS);
    if (!is_floats(weight, 4) || !is_floats(bias, 1))
        return ng_fail(NG_TYPE_ERROR, "a weight and its bias are contiguous float32 arrays");
    if (!i) p->x_channels = (int)PyArray_DIM(weight, 1) - p->skip_channels;
    p->channels[i] = (int)PyArray_DIM(bias, 0);
    const npy_intp wanted[] = {p->channels[i], ng_conv_inputs(p, i), 3, 3};
    if (!PyArray_CompareLists(PyArray_DIMS(weight), wanted, 4))
        return ng_fail(NG_VALUE_ERROR, "the weight of layer %d must have shape (%d, %d, 3, 3)", i,
                       p->channels[i], ng_conv_inputs(p, i));
    layers[p->layers++] = (ng_conv_layer){PyArray_DATA(weight), PyArray_DATA(bias)};
    return true;
}

NG_FUNCTION(pack_conv) {
    ng_device *device;
    ng_conv_params p = {0};
    int upsample, pool;
    PyObject *pairs;
    NG_PARSE("O&O&ippO!", ng_py_device, &device, ng_py_dtype, &p.dtype, &p.skip_channels, &upsample,
             &pool, &PyTuple_Type, &pairs);
    p.upsample = upsample;
    p.pool = pool;
    ng_conv_layer layers[NG_CONV_LAYERS];
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(pairs); i++)
        if (!add_layer(&p, layers, PyTuple_GET_ITEM(pairs, i))) return ng_py_raise();
    ng_tensor *weights;
    NG_RETURN_AFTER(weights = ng_pack_conv(device, &p, layers), wrap_stage(p, weights));
}

NG_FUNCTION(conv) {
    PyObject *capsule;
    ng_tensor *x, *skip;
    NG_PARSE("OO&O&", &capsule, ng_py_tensor, &x, ng_py_optional_tensor, &skip);
    const ng_conv_stage *stage = PyCapsule_GetPointer(capsule, capsule_name);
    if (!stage) return NULL;
    NG_RETURN_TENSOR(ng_conv(stage, x, skip));
}

static PyMethodDef functions[] = {NG_ENTRY(pack_conv), NG_ENTRY(conv), {0}};

int ng_py_add_conv(PyObject *module) { return PyModule_AddFunctions(module, functions); }

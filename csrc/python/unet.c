/* The denoiser's network. nanogpt/_core.pyi names the arguments. */
#include "tensor.h"

#include "../models/tza.h"
#include "../models/unet.h"

static const char capsule_name[] = "nanogpt.unet";

static void free_unet(PyObject *capsule) {
    ng_unet *unet = PyCapsule_GetPointer(capsule, capsule_name);
    ng_unet_free(unet);
    free(unet);
}

static PyObject *describe(PyObject *capsule, const ng_unet *unet) {
    size_t bytes = 0;
    for (int i = 0; i < NG_UNET_STAGES; i++) bytes += unet->stages[i].weights->storage->bytes;
    return Py_BuildValue("OiNK", capsule, unet->stages[0].params.x_channels / 3,
                         PyBool_FromLong(unet->large), (unsigned long long)bytes);
}

static PyObject *load(PyObject *capsule, PyObject *file, ng_device *device, ng_dtype dtype) {
    ng_unet *unet = PyCapsule_GetPointer(capsule, capsule_name);
    const uint8_t *bytes = (const uint8_t *)PyBytes_AS_STRING(file);
    size_t size = (size_t)PyBytes_GET_SIZE(file);
    NG_RETURN_AFTER(ng_unet_load(unet, bytes, size, device, dtype), describe(capsule, unet));
}

NG_FUNCTION(unet_load) {
    PyObject *file;
    ng_device *device;
    ng_dtype dtype;
    NG_PARSE("SO&O&", &file, ng_py_device, &device, ng_py_dtype, &dtype);
    ng_unet *unet = ng_calloc(1, sizeof *unet);
    if (!unet) return ng_py_raise();
    PyObject *capsule = PyCapsule_New(unet, capsule_name, free_unet);
    if (!capsule) return free(unet), NULL;
    PyObject *result = load(capsule, file, device, dtype);
    Py_DECREF(capsule);
    return result;
}

NG_FUNCTION(unet_forward) {
    PyObject *capsule;
    ng_tensor *x;
    NG_PARSE("OO&", &capsule, ng_py_tensor, &x);
    const ng_unet *unet = PyCapsule_GetPointer(capsule, capsule_name);
    if (!unet) return NULL;
    NG_RETURN_TENSOR(ng_unet_forward(unet, x));
}

static PyObject *layers_of(bool large, int stage) {
    int count = 0;
    while (ng_unet_layer(large, stage, count)) count++;
    PyObject *names = PyTuple_New(count);
    for (int i = 0; names && i < count; i++) {
        PyObject *name = PyUnicode_FromString(ng_unet_layer(large, stage, i));
        if (!name || PyTuple_SetItem(names, i, name) < 0) Py_CLEAR(names);
    }
    return names;
}

NG_FUNCTION(unet_stages) {
    int large;
    NG_PARSE("p", &large);
    PyObject *stages = PyTuple_New(NG_UNET_STAGES);
    for (int i = 0; stages && i < NG_UNET_STAGES; i++) {
        PyObject *names = layers_of(large, i);
        if (!names || PyTuple_SetItem(stages, i, names) < 0) Py_CLEAR(stages);
    }
    return stages;
}

static PyObject *array_of(const ng_tza *archive, const char *name) {
    const ng_tza_tensor *t = ng_tza_find(archive, name);
    if (!t) return PyErr_Format(PyExc_KeyError, "%s", name);
    float *values = ng_tza_floats(t);
    if (!values) return ng_py_raise();
    npy_intp dims[NG_MAX_DIMS];
    for (int i = 0; i < t->shape.ndim; i++) dims[i] = (npy_intp)t->shape.dims[i];
    PyArrayObject *array = (PyArrayObject *)PyArray_SimpleNew(t->shape.ndim, dims, NPY_FLOAT32);
    if (array) memcpy(PyArray_DATA(array), values, (size_t)PyArray_NBYTES(array));
    free(values);
    return (PyObject *)array;
}

NG_FUNCTION(tza_array) {
    const uint8_t *file;
    Py_ssize_t size;
    const char *name;
    NG_PARSE("y#s", &file, &size, &name);
    ng_tza archive = {0};
    bool ok = ng_tza_read(&archive, file, (size_t)size);
    PyObject *array = ok ? array_of(&archive, name) : ng_py_raise();
    free(archive.items);
    return array;
}

static PyMethodDef functions[] = {
    NG_ENTRY(unet_load), NG_ENTRY(unet_forward), NG_ENTRY(unet_stages), NG_ENTRY(tza_array), {0},
};

int ng_py_add_unet(PyObject *module) { return PyModule_AddFunctions(module, functions); }

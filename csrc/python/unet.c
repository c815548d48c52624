/* The denoiser's network. nanogpt/_core.pyi names the arguments. */
#include "tensor.h"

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

static PyMethodDef functions[] = {NG_ENTRY(unet_load), NG_ENTRY(unet_forward), {0}};

int ng_py_add_unet(PyObject *module) { return PyModule_AddFunctions(module, functions); }

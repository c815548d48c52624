/* Images on a device, in types that tensors lack, and the ops on them. nanogpt/_core.pyi names the
 * arguments. */
#include "tensor.h"

#include "../device.h"
#include "../ops/images.h"

typedef struct {
    PyObject ob_base;
    ng_image image;
} image_object;

static void image_dealloc(PyObject *self) {
    ng_release(((image_object *)self)->image.data);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject image_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "nanogpt._core.Image",
    .tp_basicsize = sizeof(image_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = image_dealloc,
};

static PyObject *wrap_image(ng_image image) {
    image_object *self = PyObject_New(image_object, &image_type);
    if (!self) return NULL;
    self->image = image;
    ng_retain(image.data);
    return (PyObject *)self;
}

/* From an Image, or from a float tensor [height, width, channels]. */
static int to_image(PyObject *object, void *out) {
    ng_image *image = out;
    if (Py_IS_TYPE(object, &image_type)) {
        *image = ((image_object *)object)->image;
        return 1;
    }
    ng_tensor *t;
    if (!ng_py_tensor(object, (void *)&t)) return 0;
    if (t->shape.ndim != 3 || !ng_is_float(t->dtype)) {
        PyErr_SetString(PyExc_TypeError, "an image is a floating-point tensor with 3 axes");
        return 0;
    }
    *image = (ng_image){t,
                        {ng_dim(t, 0), ng_dim(t, 1), ng_dim(t, 2)},
                        {t->dtype, t->offset, {t->strides[0], t->strides[1], t->strides[2]}}};
    return 1;
}

static int format_of(PyArrayObject *array) {
    switch (PyArray_TYPE(array)) {
    case NPY_FLOAT32: return NG_F32;
    case NPY_FLOAT16: return NG_F16;
    case NPY_FLOAT64: return NG_F64;
    case NPY_UINT8: return NG_U8;
    case NPY_UINT16: return NG_U16;
    default: return -1;
    }
}

/* An array's pixels, as an image that begins at `memory` and has no tensor yet. */
typedef struct {
    PyArrayObject *array;
    ng_image image;
    char *memory;
    size_t bytes;
} host_image;

static int to_host_image(PyObject *object, void *out) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || format_of(array) < 0 || PyArray_NDIM(array) != 3 ||
        !PyArray_SIZE(array) || !PyArray_ISBEHAVED_RO(array)) {
        PyErr_SetString(PyExc_TypeError, "expected an aligned array of pixels, with 3 axes");
        return 0;
    }
    ng_image image = {.layout.format = format_of(array)};
    int64_t size = ng_format_size(image.layout.format), begin, end;
    for (int i = 0; i < 3; i++) {
        image.shape[i] = PyArray_DIM(array, i);
        image.layout.strides[i] = PyArray_STRIDE(array, i) / size;
    }
    ng_image_extent(&image, &begin, &end);
    image.layout.start = -begin;
    *(host_image *)out = (host_image){array, image, PyArray_BYTES(array) + begin * size,
                                      (size_t)((end - begin) * size)};
    return 1;
}

/* The array's own memory if the device can use it; else as much on the device. */
static ng_tensor *words_for(const host_image *host, ng_device *device, bool upload) {
    ng_shape shape = NG_SHAPE(ng_ceil_div((int64_t)host->bytes, 4));
    if (device->host_memory)
        return ng_borrow(device, NG_I32, shape, NULL, host->memory,
                         !PyArray_ISWRITEABLE(host->array), ng_py_release, host->array);
    ng_tensor *words = ng_allocated(device, NG_I32, shape);
    if (words && upload)
        device->backend->write(device, words->storage->buffer, 0, host->memory, host->bytes);
    return words;
}

NG_FUNCTION(image) {
    host_image host;
    ng_device *device;
    int upload;
    NG_PARSE("O&O&p", to_host_image, &host, ng_py_device, &device, &upload);
    if (device->host_memory) Py_INCREF(host.array);
    NG_RETURN_AFTER(host.image.data = words_for(&host, device, upload), wrap_image(host.image));
}

NG_FUNCTION(download_image) {
    image_object *from;
    host_image to;
    NG_PARSE("O!O&", &image_type, &from, to_host_image, &to);
    const ng_storage *storage = from->image.data->storage;
    if (!PyArray_ISCARRAY(to.array) || to.bytes > storage->bytes)
        return PyErr_Format(PyExc_ValueError, "the array does not match the image");
    ng_device *device = storage->device;
    if ((char *)storage->buffer == to.memory) Py_RETURN_NONE;
    NG_RETURN_NONE(device->backend->read(device, storage->buffer, 0, to.memory, to.bytes));
}

static int to_coding(PyObject *object, void *out) {
    static const char *const curves[] = {[NG_CURVE_NONE] = "none",     [NG_CURVE_SRGB] = "srgb",
                                         [NG_CURVE_PU] = "pu",         [NG_CURVE_LOG] = "log",
                                         [NG_CURVE_SIGNED] = "signed", [NG_CURVE_CLEAR] = "clear"};
    ng_coding *coding = out;
    PyObject *curve;
    return PyArg_Parse(object, "(OO&O&)", &curve, ng_py_value, &coding->scale, ng_py_value,
                       &coding->encoded) &&
           ng_py_choose(curve, curves, NG_COUNT(curves), "curve", &coding->curve);
}

static PyObject *survey(PyObject *args, int function) {
    ng_image image;
    NG_PARSE("O&", to_image, &image);
    NG_RETURN_TENSOR(ng_survey(&image, function));
}

NG_FUNCTION(exposure) { return survey(args, NG_SURVEY_EXPOSURE); }
NG_FUNCTION(looks_encoded) { return survey(args, NG_SURVEY_ENCODED); }

NG_FUNCTION(from_images) {
    ng_tensor *out;
    ng_coding coding;
    ng_image images[3];
    NG_PARSE("O&O&O&|O&O&", ng_py_tensor, &out, to_coding, &coding, to_image, &images[0], to_image,
             &images[1], to_image, &images[2]);
    int count = (int)PyTuple_GET_SIZE(args) - 2;
    if (coding.curve == NG_CURVE_CLEAR) images[0] = ng_image_alpha(images[0]);
    NG_RETURN_NONE(ng_from_images(out, images, count, coding));
}

NG_FUNCTION(to_image) {
    ng_image out, source;
    ng_coding coding;
    ng_tensor *result, *clear;
    int top, left;
    NG_PARSE("O&O&O&O&O&ii", to_image, &out, to_coding, &coding, ng_py_tensor, &result,
             ng_py_optional_tensor, &clear, to_image, &source, &top, &left);
    NG_RETURN_NONE(ng_to_image(&out, result, clear, &source, top, left, coding));
}

static PyMethodDef functions[] = {
    NG_ENTRY(image),
    NG_ENTRY(download_image),
    NG_ENTRY(exposure),
    NG_ENTRY(looks_encoded),
    NG_ENTRY(from_images),
    NG_ENTRY(to_image),
    {0},
};

int ng_py_add_images(PyObject *module) {
    return PyModule_AddType(module, &image_type) < 0 ? -1
                                                     : PyModule_AddFunctions(module, functions);
}

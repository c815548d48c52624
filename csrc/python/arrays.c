/* What the array functions of nanogpt/ops/ ask the core, beside ops. */
#include "tensor.h"

NG_FUNCTION(empty) {
    ng_device *device;
    ng_dtype dtype;
    ng_shape shape;
    NG_PARSE("O&O&O&", ng_py_device, &device, ng_py_dtype, &dtype, ng_py_shape, &shape);
    NG_RETURN_TENSOR(ng_empty(device, dtype, shape));
}

NG_FUNCTION(may_overlap) {
    ng_tensor *a, *b;
    NG_PARSE("O&O&", ng_py_tensor, &a, ng_py_tensor, &b);
    return PyBool_FromLong(ng_may_overlap(a->storage, b->storage));
}

#define PROMOTION(name)                                                                            \
    NG_FUNCTION(name) {                                                                            \
        ng_dtype a, b;                                                                             \
        NG_PARSE("O&O&", ng_py_dtype, &a, ng_py_dtype, &b);                                        \
        return PyUnicode_FromString(ng_dtype_name(ng_##name(a, b)));                               \
    }
PROMOTION(promote)
PROMOTION(promote_with_number)

static PyMethodDef functions[] = {
    NG_ENTRY(empty), NG_ENTRY(may_overlap), NG_ENTRY(promote), NG_ENTRY(promote_with_number), {0},
};

int ng_py_add_arrays(PyObject *module) { return PyModule_AddFunctions(module, functions); }

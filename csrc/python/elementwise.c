/* Functions of each element, and Tensor's operators. They are here rather than in Python, because a
 * small op costs less than one Python call. */
#include "tensor.h"

#include "../autograd.h"
#include "../ops/layers.h"

#define ARGUMENTS 3

/* False, with no error, for anything but a Tensor or a Python number. */
static bool plain_value(PyObject *object, ng_value *value) {
    ng_tensor *t = ng_py_as_tensor(object);
    if (t) {
        *value = NG_TENSOR(t);
    } else if (PyFloat_Check(object)) {
        *value = NG_NUMBER(PyFloat_AS_DOUBLE(object));
    } else if (PyLong_Check(object)) {
        int overflow;
        *value = NG_INTEGER(PyLong_AsLongLongAndOverflow(object, &overflow));
        if (overflow) *value = (ng_value){.kind = NG_I64, .number = PyLong_AsDouble(object)};
        if (PyBool_Check(object)) value->kind = NG_BOOL;
    } else if (PyComplex_Check(object)) {
        *value = (ng_value){.kind = NG_C64,
                            .number = PyComplex_RealAsDouble(object),
                            .imaginary = PyComplex_ImagAsDouble(object)};
    } else {
        return false;
    }
    return true;
}

int ng_py_value(PyObject *object, void *value) {
    if (!plain_value(object, value)) *(ng_value *)value = NG_NUMBER(PyFloat_AsDouble(object));
    return !PyErr_Occurred();
}

static bool plain_values(PyObject *const *objects, Py_ssize_t count, ng_value *values) {
    const ng_device *device = NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!plain_value(objects[i], &values[i]) || PyErr_Occurred()) return PyErr_Clear(), false;
        if (!values[i].tensor) continue;
        if (device && values[i].tensor->device != device) return false;
        device = values[i].tensor->device;
    }
    return true;
}

/* A leaf that wants a gradient is changed or refused. Any other tensor with a gradient is left as
 * it is, and the result takes its name. */
static PyObject *compute(ng_formula formula, PyObject *target) {
    ng_tensor *t = target ? ng_py_as_tensor(target) : NULL;
    bool tracked = ng_tracks(formula.a.tensor) || ng_tracks(formula.b.tensor);
    if (t && (!tracked || (t->leaf && t->requires_grad)))
        NG_RETURN_AFTER(ng_update(t, formula), Py_NewRef(target));
    NG_RETURN_TENSOR(ng_map(formula));
}

/* Arrays, lists and tensors elsewhere go through Tensor._operands. NotImplemented for others. */
static PyObject *apply(int function, PyObject *const *objects, Py_ssize_t count, PyObject *target) {
    ng_value v[ARGUMENTS] = {0};
    if (plain_values(objects, count, v))
        return compute((ng_formula){function, 0, v[0], v[1], v[2]}, target);
    PyObject *convert = PyObject_GetAttrString((PyObject *)ng_py_tensor_type(), "_operands");
    PyObject *all[ARGUMENTS + 1] = {target ? Py_True : Py_False};
    for (Py_ssize_t i = 0; i < count; i++) all[i + 1] = objects[i];
    PyObject *converted = convert ? PyObject_Vectorcall(convert, all, count + 1, NULL) : NULL;
    Py_XDECREF(convert);
    if (!converted || converted == Py_NotImplemented) return converted;
    bool valid = PyArg_ParseTuple(converted, "O&|O&O&", ng_py_value, &v[0], ng_py_value, &v[1],
                                  ng_py_value, &v[2]);
    PyObject *result = valid ? compute((ng_formula){function, 0, v[0], v[1], v[2]}, target) : NULL;
    Py_DECREF(converted);
    return result;
}

#define UNARY(name, function)                                                                      \
    static PyObject *name(PyObject *a) { return apply(function, &a, 1, NULL); }
#define BINARY(name, function)                                                                     \
    static PyObject *name(PyObject *a, PyObject *b) {                                              \
        return apply(function, (PyObject *[]){a, b}, 2, NULL);                                     \
    }                                                                                              \
    static PyObject *name##_in_place(PyObject *a, PyObject *b) {                                   \
        return apply(function, (PyObject *[]){a, b}, 2, a);                                        \
    }
UNARY(negative, NG_MAP_NEGATIVE)
UNARY(positive, NG_MAP_COPY)
UNARY(absolute, NG_MAP_ABS)
BINARY(add, NG_MAP_ADD)
BINARY(subtract, NG_MAP_SUB)
BINARY(multiply, NG_MAP_MUL)
BINARY(divide, NG_MAP_DIV)
BINARY(floor_divide, NG_MAP_FLOOR_DIVIDE)
BINARY(modulo, NG_MAP_REMAINDER)
BINARY(raise_to, NG_MAP_POW)
BINARY(bit_and, NG_MAP_AND)
BINARY(bit_or, NG_MAP_OR)
BINARY(bit_xor, NG_MAP_XOR)
BINARY(shift_left, NG_MAP_SHIFT_LEFT)
BINARY(shift_right, NG_MAP_SHIFT_RIGHT)

static PyObject *invert(PyObject *a) {
    bool logical = ng_py_as_tensor(a)->dtype == NG_BOOL;
    return apply(logical ? NG_MAP_LOGICAL_NOT : NG_MAP_INVERT, &a, 1, NULL);
}

static PyObject *power(PyObject *a, PyObject *b, PyObject *modulus) {
    return modulus == Py_None ? raise_to(a, b) : Py_NewRef(Py_NotImplemented);
}

static PyObject *power_in_place(PyObject *a, PyObject *b, PyObject *Py_UNUSED(modulus)) {
    return raise_to_in_place(a, b);
}

/* Tensor._matmul has the other types, and operands that need converting. */
static PyObject *matrix_multiply(PyObject *a, PyObject *b) {
    ng_tensor *x = ng_py_as_tensor(a), *y = ng_py_as_tensor(b);
    if (!x || !y || x->device != y->device || !ng_is_float(x->dtype) || !ng_is_float(y->dtype))
        return PyObject_CallMethod((PyObject *)ng_py_tensor_type(), "_matmul", "OO", a, b);
    NG_RETURN_TENSOR(ng_matmul(x, y));
}

PyNumberMethods ng_py_operators = {
    .nb_negative = negative,
    .nb_positive = positive,
    .nb_absolute = absolute,
    .nb_invert = invert,
    .nb_add = add,
    .nb_subtract = subtract,
    .nb_multiply = multiply,
    .nb_true_divide = divide,
    .nb_floor_divide = floor_divide,
    .nb_remainder = modulo,
    .nb_power = power,
    .nb_matrix_multiply = matrix_multiply,
    .nb_and = bit_and,
    .nb_or = bit_or,
    .nb_xor = bit_xor,
    .nb_lshift = shift_left,
    .nb_rshift = shift_right,
    .nb_inplace_add = add_in_place,
    .nb_inplace_subtract = subtract_in_place,
    .nb_inplace_multiply = multiply_in_place,
    .nb_inplace_true_divide = divide_in_place,
    .nb_inplace_floor_divide = floor_divide_in_place,
    .nb_inplace_remainder = modulo_in_place,
    .nb_inplace_power = power_in_place,
    .nb_inplace_and = bit_and_in_place,
    .nb_inplace_or = bit_or_in_place,
    .nb_inplace_xor = bit_xor_in_place,
    .nb_inplace_lshift = shift_left_in_place,
    .nb_inplace_rshift = shift_right_in_place,
};

PyObject *ng_py_compare(PyObject *a, PyObject *b, int comparison) {
    static const int functions[] = {[Py_LT] = NG_MAP_LESS,    [Py_LE] = NG_MAP_AT_MOST,
                                    [Py_EQ] = NG_MAP_EQUAL,   [Py_NE] = NG_MAP_NOT_EQUAL,
                                    [Py_GT] = NG_MAP_GREATER, [Py_GE] = NG_MAP_AT_LEAST};
    return apply(functions[comparison], (PyObject *[]){a, b}, 2, NULL);
}

static PyObject *by_name; /* each function's number */

static PyObject *py_map(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    PyObject *number = count ? PyDict_GetItem(by_name, args[0]) : NULL;
    int function = number ? (int)PyLong_AsLong(number) : 0;
    if (!number || ng_functions[function].arity != count - 1)
        return PyErr_Format(PyExc_ValueError, "no such function of %zd arguments", count - 1);
    PyObject *result = apply(function, args + 1, count - 1, NULL);
    if (result != Py_NotImplemented) return result;
    Py_DECREF(result);
    Py_ssize_t at = 1;
    while (at + 1 < count && ng_py_as_tensor(args[at])) at++;
    return PyErr_Format(PyExc_TypeError,
                        "%U expected a Tensor, not %s; convert it with ng.asarray()", args[0],
                        Py_TYPE(args[at])->tp_name);
}

static PyMethodDef functions[] = {{"map", (PyCFunction)(void (*)(void))py_map, METH_FASTCALL, NULL},
                                  {0}};

int ng_py_add_elementwise(PyObject *module) {
    if (!(by_name = PyDict_New())) return -1;
    for (int i = 0; i < NG_MAP_FUNCTIONS; i++) {
        if (!ng_functions[i].name) continue;
        PyObject *number = PyLong_FromLong(i);
        int status = number ? PyDict_SetItemString(by_name, ng_functions[i].name, number) : -1;
        Py_XDECREF(number);
        if (status < 0) return -1;
    }
    return PyModule_AddFunctions(module, functions);
}

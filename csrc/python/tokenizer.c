/* The tokenisers' inner loops, for nanogpt.tokenizers. */
#include "binding.h"

#include "../models/bpe.h"

static const char BPE[] = "nanogpt.bpe", WORDS[] = "nanogpt.words", INTS[] = "nanogpt.ints";

/* An "O&" converter from str to ng_text, which borrows the string's memory. */
static int as_text(PyObject *object, void *text) {
    if (!PyUnicode_Check(object)) {
        PyErr_Format(PyExc_TypeError, "text must be a str, not %s", Py_TYPE(object)->tp_name);
        return 0;
    }
    Py_ssize_t length = PyUnicode_GetLength(object);
    if (length < 0) return 0;
    *(ng_text *)text = (ng_text){PyUnicode_DATA(object), length, (int)PyUnicode_KIND(object)};
    return 1;
}

typedef struct {
    const int32_t *items;
    size_t count;
} int_view;

/* An "O&" converter from a contiguous int32 array to int_view. */
static int as_ints(PyObject *object, void *view) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || PyArray_TYPE(array) != NPY_INT32 || !PyArray_ISCARRAY_RO(array)) {
        PyErr_SetString(PyExc_TypeError, "expected a contiguous int32 array");
        return 0;
    }
    *(int_view *)view = (int_view){PyArray_DATA(array), PyArray_SIZE(array)};
    return 1;
}

static void free_ints(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, INTS)); }

/* Gives the list's memory to a new array. If the work that filled it failed, raises its error. */
static PyObject *finish_ints(bool ok, ng_ints ints) {
    npy_intp count = (npy_intp)ints.count;
    if (!ok || !count) {
        free(ints.items);
        return ok ? PyArray_SimpleNew(1, &count, NPY_INT32) : ng_py_raise();
    }
    int32_t *items = realloc(ints.items, ints.count * sizeof(int32_t));
    if (!items) items = ints.items;
    PyObject *owner = PyCapsule_New(items, INTS, free_ints);
    if (!owner) {
        free(items);
        return NULL;
    }
    PyObject *array = PyArray_SimpleNewFromData(1, &count, NPY_INT32, items);
    if (!array)
        Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) < 0)
        Py_CLEAR(array);
    return array;
}

static PyObject *text_alphabet(PyObject *Py_UNUSED(module), PyObject *string) {
    ng_text text;
    if (!as_text(string, &text)) return NULL;
    ng_ints alphabet = {0};
    bool ok;
    NG_WITHOUT_GIL(ok = ng_text_alphabet(text, &alphabet));
    PyObject *result = ok ? PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, alphabet.items,
                                                      (Py_ssize_t)alphabet.count)
                          : ng_py_raise();
    free(alphabet.items);
    return result;
}

static PyObject *encode_units(PyObject *Py_UNUSED(module), PyObject *args) {
    ng_text text;
    int_view table;
    if (!PyArg_ParseTuple(args, "O&O&", as_text, &text, as_ints, &table)) return NULL;
    if (table.count != NG_CODE_UNITS)
        return PyErr_Format(PyExc_ValueError, "the table has %zu entries, not %d", table.count,
                            NG_CODE_UNITS);
    ng_ints ids = {0};
    bool ok;
    NG_WITHOUT_GIL(ok = ng_text_encode_units(text, table.items, &ids));
    return finish_ints(ok, ids);
}

static void free_bpe(PyObject *capsule) { ng_bpe_free(PyCapsule_GetPointer(capsule, BPE)); }

static PyObject *bpe_new(PyObject *Py_UNUSED(module), PyObject *args) {
    ng_text alphabet;
    int_view symbols, merges;
    int unknown;
    if (!PyArg_ParseTuple(args, "O&O&iO&", as_text, &alphabet, as_ints, &symbols, &unknown, as_ints,
                          &merges))
        return NULL;
    if (symbols.count != alphabet.length || merges.count % 3 || merges.count > INT32_MAX)
        return PyErr_Format(PyExc_ValueError, "expected a symbol a character and three a merge");
    ng_bpe *bpe;
    NG_WITHOUT_GIL(bpe = ng_bpe_new(alphabet, symbols.items, unknown,
                                    (const ng_merge *)merges.items, (int32_t)(merges.count / 3)));
    if (!bpe) return ng_py_raise();
    PyObject *capsule = PyCapsule_New(bpe, BPE, free_bpe);
    if (!capsule) ng_bpe_free(bpe);
    return capsule;
}

static PyObject *bpe_encode(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    ng_text text, separators;
    if (!PyArg_ParseTuple(args, "OO&O&", &capsule, as_text, &text, as_text, &separators))
        return NULL;
    const ng_bpe *bpe = PyCapsule_GetPointer(capsule, BPE);
    if (!bpe) return NULL;
    ng_ints symbols = {0};
    bool ok;
    NG_WITHOUT_GIL(ok = ng_bpe_encode(bpe, text, separators, &symbols));
    return finish_ints(ok, symbols);
}

static void free_words(PyObject *capsule) {
    ng_words *words = PyCapsule_GetPointer(capsule, WORDS);
    ng_words_clear(words);
    free(words);
}

static PyObject *words_new(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    ng_words *words = ng_calloc(1, sizeof *words);
    if (!words) return ng_py_raise();
    PyObject *capsule = PyCapsule_New(words, WORDS, free_words);
    if (!capsule) free(words);
    return capsule;
}

static bool count_word(void *words, ng_text word) { return ng_words_add(words, word) >= 0; }

static PyObject *words_count(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    ng_text text, separators;
    if (!PyArg_ParseTuple(args, "OO&O&", &capsule, as_text, &text, as_text, &separators))
        return NULL;
    ng_words *words = PyCapsule_GetPointer(capsule, WORDS);
    if (!words) return NULL;
    bool ok;
    NG_WITHOUT_GIL(ok = ng_text_split(text, separators, count_word, words));
    return ok ? Py_NewRef(Py_None) : ng_py_raise();
}

static PyObject *bpe_train(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *capsule;
    ng_text alphabet;
    int merge_count;
    if (!PyArg_ParseTuple(args, "OO&i", &capsule, as_text, &alphabet, &merge_count)) return NULL;
    const ng_words *words = PyCapsule_GetPointer(capsule, WORDS);
    if (!words) return NULL;
    ng_ints pairs = {0};
    bool ok;
    NG_WITHOUT_GIL(ok = ng_bpe_train(words, alphabet, merge_count, &pairs));
    return finish_ints(ok, pairs);
}

static PyMethodDef functions[] = {
    {"text_alphabet", text_alphabet, METH_O, "The distinct characters, by first appearance."},
    {"encode_units", encode_units, METH_VARARGS, "table[unit] for each UTF-16 code unit."},
    {"bpe_new", bpe_new, METH_VARARGS, "Prepares merges for bpe_encode."},
    {"bpe_encode", bpe_encode, METH_VARARGS, "The symbols of a text."},
    {"words_new", words_new, METH_NOARGS, "An empty table of word counts, for one thread."},
    {"words_count", words_count, METH_VARARGS, "Adds a text's words to a table."},
    {"bpe_train", bpe_train, METH_VARARGS, "The left and right symbols of the learned merges."},
    {0},
};

int ng_py_add_tokenizer(PyObject *module) { return PyModule_AddFunctions(module, functions); }

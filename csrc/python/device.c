/* Devices and the profiler. */
#include "tensor.h"

#include "../device.h"
#include "../platform.h"
#include "../profile.h"

NG_FUNCTION(describe_device) {
    static const char *const kinds[] = {[NG_DISCRETE] = "discrete",
                                        [NG_INTEGRATED] = "integrated",
                                        [NG_CPU] = "cpu",
                                        [NG_SOFTWARE] = "software"};
    int index;
    const ng_device *d;
    NG_PARSE("i", &index);
    NG_RETURN_AFTER(d = index < 0 ? NULL : ng_device_at(index),
                    d ? Py_BuildValue("sssKs", d->id, d->name, kinds[d->kind],
                                      (unsigned long long)d->memory, d->features)
                      : Py_NewRef(Py_None));
}

NG_FUNCTION(device_details) {
    int index;
    const ng_device *d;
    NG_PARSE("i", &index);
    NG_RETURN_AFTER(d = index < 0 ? NULL : ng_device_at(index),
                    PyBytes_FromString(d ? d->details : ""));
}

NG_FUNCTION(open_device) {
    const ng_device *d;
    NG_PARSE("O&", ng_py_device, &d);
    return Py_BuildValue("sNNNs", d->id, PyBool_FromLong(d->half_storage),
                         PyBool_FromLong(d->half_activations), PyBool_FromLong(d->fast_f16),
                         ng_dtype_name(d->fastest_matmul));
}

NG_FUNCTION(largest_operand) {
    const ng_device *d;
    NG_PARSE("O&", ng_py_device, &d);
    return PyLong_FromSize_t(d->max_operand);
}

NG_FUNCTION(processor_count) {
    NG_PARSE("");
    return PyLong_FromLong(ng_processor_count());
}

NG_FUNCTION(gpu_absence) {
    const char *reason;
    NG_PARSE("");
    NG_RETURN_AFTER(reason = ng_gpu_absence(), PyUnicode_FromString(reason));
}

NG_FUNCTION(synchronize) {
    ng_device *device;
    NG_PARSE("O&", ng_py_device, &device);
    NG_RETURN_NONE(device->backend->synchronize(device));
}

NG_FUNCTION(set_profiling) {
    int on;
    NG_PARSE("p", &on);
    bool before = ng_profiling();
    ng_profile_enable(on);
    return PyBool_FromLong(before);
}

NG_FUNCTION(take_profile) {
    NG_PARSE("");
    size_t count;
    ng_profile_row *rows = ng_profile_take(&count);
    PyObject *list = PyList_New(0);
    for (const ng_profile_row *r = rows; list && r < rows + count; r++) {
        PyObject *row = Py_BuildValue("ssLddd", r->kernel, r->shape, (long long)r->calls,
                                      r->seconds, r->flops, r->bytes);
        if (!row || PyList_Append(list, row) < 0) Py_CLEAR(list);
        Py_XDECREF(row);
    }
    free(rows);
    return list;
}

static PyMethodDef functions[] = {
    NG_ENTRY(describe_device), NG_ENTRY(device_details),
    NG_ENTRY(open_device),     NG_ENTRY(largest_operand),
    NG_ENTRY(gpu_absence),     NG_ENTRY(synchronize),
    NG_ENTRY(set_profiling),   NG_ENTRY(take_profile),
    NG_ENTRY(processor_count), {0},
};

int ng_py_add_devices(PyObject *module) {
    Py_AtExit(ng_devices_shutdown);
    return PyModule_AddFunctions(module, functions);
}

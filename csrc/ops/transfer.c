/* Moving tensors between devices. */
#include "../device.h"
#include "internal.h"

static void transfer_backward(ng_backward *pass, const ng_origin *origin, ng_tensor *dy) {
    ng_add_gradient(pass, origin->inputs[0], ng_to(dy, origin->inputs[0]->device));
}

/* Between a device with host memory and one without, for a row-major tensor. */
static ng_tensor *cross(ng_tensor *t, ng_device *device) {
    ng_tensor *out = t ? ng_empty(device, t->dtype, t->shape) : NULL;
    if (!out) return NULL;
    void *host = ng_host_address(device->host_memory ? out : t);
    return host && (device->host_memory ? ng_read(t, host) : ng_write(out, host)) ? out : NULL;
}

ng_tensor *ng_to(ng_tensor *t, ng_device *device) {
    if (ng_failed()) return NULL;
    if (t->device == device) return t;
    if (ng_is_recording()) {
        ng_fail(NG_STATE_ERROR, "a tensor cannot move from %s to %s inside ng.compile",
                t->device->id, device->id);
        return NULL;
    }
    bool columns = ng_is_column_major(t);
    ng_tensor *moved = columns ? ng_transpose(ng_detach(t)) : ng_detach(t);
    if (moved && !ng_is_row_major(moved)) moved = ng_dense(moved, t->dtype);
    if (!t->device->host_memory && !device->host_memory)
        moved = cross(moved, ng_device_open("cpu"));
    moved = cross(moved, device);
    return ng_derive(columns ? ng_transpose(moved) : moved,
                     (ng_origin){.backward = transfer_backward, .inputs = {t}});
}

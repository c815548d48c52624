#include "tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "autograd.h"
#include "program.h"

static _Thread_local NG_LIST(ng_tensor *) scoped;

ng_storage *ng_storage_retain(ng_storage *storage) {
    if (storage) storage->references++;
    return storage;
}

void ng_storage_release(ng_storage *storage) {
    if (!storage || --storage->references > 0) return;
    if (storage->release_owner)
        storage->release_owner(storage->owner);
    else if (storage->buffer)
        storage->device->backend->free(storage->device, storage->buffer);
    free(storage);
}

bool ng_storage_allocate(ng_storage *storage) {
    storage->buffer = storage->device->backend->alloc(storage->device, NG_MAX(storage->bytes, 1));
    return storage->buffer;
}

bool ng_may_overlap(const ng_storage *a, const ng_storage *b) {
    if (a == b) return true;
    if (!(a->owner || b->owner) || !a->buffer || !b->buffer) return false;
    uintptr_t first = (uintptr_t)a->buffer, second = (uintptr_t)b->buffer;
    return first < second + b->bytes && second < first + a->bytes;
}

bool ng_storage_has_values(const ng_storage *storage) {
    if (storage->buffer) return true;
    return ng_fail(NG_STATE_ERROR, storage->recording
                                       ? "a tensor has no values while ng.compile is recording it"
                                       : "this tensor comes from a recording that failed");
}

ng_tensor *ng_retain(ng_tensor *t) {
    if (t) t->references++;
    return t;
}

/* Works through a list rather than by recursion, as a graph can be any number of ops deep. */
void ng_release(ng_tensor *t) {
    static _Thread_local ng_tensor *unreferenced;
    static _Thread_local bool draining;
    if (!t || --t->references > 0) return;
    t->next_unreferenced = unreferenced;
    unreferenced = t;
    if (draining) return;
    draining = true;
    while ((t = unreferenced)) {
        unreferenced = t->next_unreferenced;
        ng_origin_free(t->origin);
        ng_storage_release(t->storage);
        free(t);
    }
    draining = false;
}

ng_tensor *ng_autorelease(ng_tensor *t) {
    if (!t || NG_PUSH(scoped, t)) return t;
    ng_release(t);
    return NULL;
}

size_t ng_scope_open(void) { return scoped.count; }

void ng_scope_close(size_t scope) {
    while (scoped.count > scope) ng_release(scoped.items[--scoped.count]);
    if (scoped.count) return;
    free((void *)scoped.items);
    memset(&scoped, 0, sizeof scoped);
}

ng_tensor *ng_scope_return(size_t scope, ng_tensor *result) {
    result = ng_failed() ? NULL : ng_retain(result);
    ng_scope_close(scope);
    return ng_autorelease(result);
}

/* Takes over the caller's reference to `storage`. */
static ng_tensor *make(ng_storage *storage, ng_dtype dtype, ng_shape shape, const int64_t *strides,
                       int64_t offset) {
    ng_tensor *t = ng_calloc(1, sizeof *t);
    if (!t) {
        ng_storage_release(storage);
        return NULL;
    }
    *t = (ng_tensor){.references = 1,
                     .storage = storage,
                     .device = storage->device,
                     .dtype = dtype,
                     .shape = shape,
                     .offset = offset,
                     .leaf = true,
                     .loss_scale = 1};
    int64_t step = 1;
    for (int i = shape.ndim - 1; i >= 0; i--) {
        t->strides[i] = strides ? strides[i] : step;
        step *= NG_MAX(shape.dims[i], 1);
    }
    return ng_autorelease(t);
}

static bool check_size(ng_shape shape) {
    double count = 1;
    for (int i = 0; i < shape.ndim; i++) {
        if (shape.dims[i] < 0)
            return ng_fail(NG_VALUE_ERROR, "shape %s has a negative size",
                           ng_shape_text(shape).text);
        count *= (double)NG_MAX(shape.dims[i], 1);
    }
    return count <= INT32_MAX ||
           ng_fail(NG_OUT_OF_MEMORY, "a tensor holds fewer than 2^31 elements, and %s is more",
                   ng_shape_text(shape).text);
}

static ng_storage *new_storage(ng_device *device, ng_dtype dtype, ng_shape shape) {
    if (ng_failed() || !check_size(shape)) return NULL;
    if ((ng_is_half(dtype) || dtype == NG_I8) && !device->half_storage) {
        ng_fail(NG_DEVICE_ERROR, "%s (%s) cannot hold %s tensors", device->id, device->name,
                ng_dtype_name(dtype));
        return NULL;
    }
    ng_storage *storage = ng_calloc(1, sizeof *storage);
    if (!storage) return NULL;
    storage->references = 1;
    storage->made_while_recording = ng_is_recording();
    storage->device = device;
    storage->bytes = (size_t)ng_count(shape) * ng_dtype_size(dtype);
    return storage;
}

static ng_tensor *create(ng_device *device, ng_dtype dtype, ng_shape shape,
                         bool (*provide)(ng_storage *)) {
    ng_storage *storage = new_storage(device, dtype, shape);
    if (storage && provide(storage)) return make(storage, dtype, shape, NULL, 0);
    ng_storage_release(storage);
    return NULL;
}

ng_tensor *ng_empty(ng_device *device, ng_dtype dtype, ng_shape shape) {
    return create(device, dtype, shape, ng_is_recording() ? ng_record_value : ng_storage_allocate);
}

ng_tensor *ng_allocated(ng_device *device, ng_dtype dtype, ng_shape shape) {
    return create(device, dtype, shape, ng_storage_allocate);
}

ng_tensor *ng_borrow(ng_device *cpu, ng_dtype dtype, ng_shape shape, const int64_t *strides,
                     void *data, bool read_only, void (*release_owner)(void *), void *owner) {
    ng_storage *storage = new_storage(cpu, dtype, shape);
    if (!storage) {
        release_owner(owner);
        return NULL;
    }
    storage->release_owner = release_owner;
    storage->owner = owner;
    storage->read_only = read_only;
    ng_tensor *t = make(storage, dtype, shape, strides, 0);
    if (!t) return NULL;
    int64_t begin, end, size = (int64_t)ng_dtype_size(dtype);
    ng_extent(t, &begin, &end);
    t->offset = -begin;
    storage->buffer = (ng_buffer *)((char *)data + begin * size);
    storage->bytes = (size_t)((end - begin) * size);
    return t;
}

ng_tensor *ng_view(const ng_tensor *t, ng_shape shape, const int64_t *strides, int64_t offset) {
    if (ng_failed() || !check_size(shape)) return NULL;
    return make(ng_storage_retain(t->storage), t->dtype, shape, strides, offset);
}

ng_tensor *ng_detach(const ng_tensor *t) {
    return t ? ng_view(t, t->shape, t->strides, t->offset) : NULL;
}

static bool can_transfer(const ng_tensor *t) {
    if (ng_failed() || !ng_storage_has_values(t->storage)) return false;
    return ng_is_row_major(t) || ng_fail(NG_VALUE_ERROR, "the tensor must be contiguous");
}

bool ng_write(ng_tensor *t, const void *data) {
    if (!can_transfer(t)) return false;
    if (t->storage->read_only) return ng_fail(NG_VALUE_ERROR, "the tensor is read-only");
    size_t size = ng_dtype_size(t->dtype), bytes = (size_t)ng_size(t) * size;
    t->storage->version++;
    return !bytes || t->device->backend->write(t->device, t->storage->buffer,
                                               (size_t)t->offset * size, data, bytes);
}

bool ng_read(const ng_tensor *t, void *data) {
    if (!can_transfer(t)) return false;
    size_t size = ng_dtype_size(t->dtype), bytes = (size_t)ng_size(t) * size;
    return !bytes || t->device->backend->read(t->device, t->storage->buffer,
                                              (size_t)t->offset * size, data, bytes);
}

void *ng_host_address(const ng_tensor *t) {
    if (!ng_storage_has_values(t->storage)) return NULL;
    return (char *)t->storage->buffer + t->offset * (int64_t)ng_dtype_size(t->dtype);
}

int64_t ng_count(ng_shape shape) {
    int64_t count = 1;
    for (int i = 0; i < shape.ndim; i++) count *= shape.dims[i];
    return count;
}

bool ng_same_shape(ng_shape a, ng_shape b) {
    return a.ndim == b.ndim && memcmp(a.dims, b.dims, (size_t)a.ndim * sizeof a.dims[0]) == 0;
}

bool ng_is_row_major(const ng_tensor *t) {
    int64_t step = 1;
    for (int i = t->shape.ndim - 1; i >= 0; i--) {
        if (t->shape.dims[i] > 1 && t->strides[i] != step) return ng_size(t) == 0;
        step *= t->shape.dims[i];
    }
    return true;
}

bool ng_is_aligned(const ng_tensor *t) {
    return (size_t)t->offset * ng_dtype_size(t->dtype) % t->device->alignment == 0;
}

void ng_extent(const ng_tensor *t, int64_t *begin, int64_t *end) {
    *begin = *end = t->offset;
    if (!ng_size(t)) return;
    for (int i = 0; i < t->shape.ndim; i++)
        *(t->strides[i] < 0 ? begin : end) += (t->shape.dims[i] - 1) * t->strides[i];
    ++*end;
}

/* Only differences mean anything, and on a GPU only within one storage. */
static void byte_extent(const ng_tensor *t, int64_t *begin, int64_t *end) {
    int64_t size = (int64_t)ng_dtype_size(t->dtype), start = (intptr_t)t->storage->buffer;
    ng_extent(t, begin, end);
    *begin = start + *begin * size;
    *end = start + *end * size;
}

bool ng_extents_overlap(const ng_tensor *a, const ng_tensor *b) {
    if (!ng_may_overlap(a->storage, b->storage)) return false;
    int64_t a_begin, a_end, b_begin, b_end;
    byte_extent(a, &a_begin, &a_end);
    byte_extent(b, &b_begin, &b_end);
    return NG_MAX(a_begin, b_begin) < NG_MIN(a_end, b_end);
}

ng_phrase ng_shape_text(ng_shape shape) {
    ng_phrase out = {"("};
    size_t used = 1;
    for (int i = 0; i < shape.ndim; i++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64,
                                 i ? ", " : "", shape.dims[i]);
    snprintf(out.text + used, sizeof out.text - used, shape.ndim == 1 ? ",)" : ")");
    return out;
}

const char *ng_dtype_name(ng_dtype dtype) {
    static const char *const names[] = {
        [NG_F32] = "float32", [NG_F16] = "float16", [NG_BF16] = "bfloat16",
        [NG_I32] = "int32",   [NG_I8] = "int8",     [NG_U8] = "uint8",
        [NG_BOOL] = "bool",   [NG_I64] = "int64",   [NG_C64] = "complex64"};
    return names[dtype];
}

/* Tensors: strided views of reference-counted storage.
 *
 * Every function that returns a tensor leaves it owned by the thread's innermost scope, so code
 * that chains ops releases nothing by hand. Such functions do nothing and return NULL once the
 * thread has an error, so a chain needs one check, at its end. */
#ifndef NG_TENSOR_H
#define NG_TENSOR_H

#include <stdatomic.h>

#include "backend.h"

#define NG_MAX_DIMS 8

typedef struct {
    int ndim;
    int64_t dims[NG_MAX_DIMS];
} ng_shape;
#define NG_SHAPE(...)                                                                              \
    ((ng_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define NG_SCALAR ((ng_shape){0})

typedef struct ng_recording ng_recording;
typedef struct ng_origin ng_origin;

typedef struct {
    atomic_int references;
    atomic_uint version; /* goes up with each write */
    /* Views that the bindings have given out, through which it may be written unseen. */
    unsigned views_given, views_returned;
    atomic_uint handles; /* of its tensors */
    bool made_while_recording;
    ng_device *device;
    size_t bytes;
    /* Storage made while recording has no buffer: it is `value` number so-and-so of `recording`,
     * and gets one only if it is still referenced when the recording ends. */
    ng_buffer *buffer;
    const ng_recording *recording;
    size_t value;
    /* Host memory that somebody else owns. */
    void (*release_owner)(void *owner);
    void *owner;
    bool read_only;
} ng_storage;

typedef struct ng_tensor {
    atomic_int references;
    ng_storage *storage;
    ng_device *device;
    ng_dtype dtype;
    ng_shape shape;
    int64_t strides[NG_MAX_DIMS], offset; /* in elements */
    /* See autograd.h. */
    bool requires_grad, leaf;
    uint64_t serial;  /* an op's result has a higher one than its inputs */
    float loss_scale; /* what backward() should scale by, so that fp16 gradients do not vanish */
    _Atomic(ng_origin *) origin;
    void *handle; /* the bindings' object for this tensor, if there is one */
    struct ng_tensor *next_unreferenced;
} ng_tensor;

/* A tensor, or a number if `tensor` is NULL. A number takes the precision of the tensors beside it:
 * its `kind` is f32, c64, or for `integer` i64 or bool. An integer beyond 64 bits is in `number`.
 */
typedef struct {
    ng_tensor *tensor;
    ng_dtype kind;
    double number, imaginary;
    int64_t integer;
} ng_value;
#define NG_TENSOR(t) ((ng_value){.tensor = (t)})
#define NG_NUMBER(x) ((ng_value){.number = (x)})
#define NG_INTEGER(x) ((ng_value){.kind = NG_I64, .integer = (x)})
static inline float ng_real_of(ng_value x) {
    return x.integer ? (float)x.integer : (float)x.number;
}

/* Ownership. All of these accept NULL. */
ng_tensor *ng_retain(ng_tensor *t);
void ng_release(ng_tensor *t);
/* Hands one of the caller's references to the innermost scope. */
ng_tensor *ng_autorelease(ng_tensor *t);
size_t ng_scope_open(void);
void ng_scope_close(size_t scope);
/* Closes the scope, but moves `result` to the one around it. */
ng_tensor *ng_scope_return(size_t scope, ng_tensor *result);

ng_storage *ng_storage_retain(ng_storage *storage);
void ng_storage_release(ng_storage *storage);
bool ng_storage_allocate(ng_storage *storage);
/* NumPy can lend the same memory to two storages. */
bool ng_may_overlap(const ng_storage *a, const ng_storage *b);
/* Fails unless the storage holds values now. */
bool ng_storage_has_values(const ng_storage *storage);

/* Uninitialised and row-major. */
ng_tensor *ng_empty(ng_device *device, ng_dtype dtype, ng_shape shape);
/* The same, but with memory of its own even while recording. */
ng_tensor *ng_allocated(ng_device *device, ng_dtype dtype, ng_shape shape);
/* A view of host memory. `release_owner` is called once it is unused, or at once on failure. */
ng_tensor *ng_borrow(ng_device *cpu, ng_dtype dtype, ng_shape shape, const int64_t *strides,
                     void *data, bool read_only, void (*release_owner)(void *), void *owner);
/* Another view of t's storage, with no gradient. NULL strides mean row-major. */
ng_tensor *ng_view(const ng_tensor *t, ng_shape shape, const int64_t *strides, int64_t offset);
ng_tensor *ng_detach(const ng_tensor *t);

/* Copies between a row-major tensor and the host. Not while recording. */
bool ng_write(ng_tensor *t, const void *data);
bool ng_read(const ng_tensor *t, void *data);
/* The address of the first element, on a device with host memory. */
void *ng_host_address(const ng_tensor *t);

int64_t ng_count(ng_shape shape);
static inline int64_t ng_size(const ng_tensor *t) { return ng_count(t->shape); }
/* A negative axis counts from the end. */
static inline int64_t ng_dim(const ng_tensor *t, int axis) {
    return t->shape.dims[axis < 0 ? t->shape.ndim + axis : axis];
}
static inline ng_shape ng_with_last(ng_shape shape, int64_t size) {
    shape.dims[shape.ndim - 1] = size;
    return shape;
}
static inline bool ng_is_half(ng_dtype dtype) { return dtype == NG_F16 || dtype == NG_BF16; }
static inline bool ng_is_float(ng_dtype dtype) { return dtype == NG_F32 || ng_is_half(dtype); }
static inline bool ng_is_inexact(ng_dtype dtype) { return ng_is_float(dtype) || dtype == NG_C64; }
bool ng_same_shape(ng_shape a, ng_shape b);
bool ng_is_row_major(const ng_tensor *t);
bool ng_is_aligned(const ng_tensor *t);
/* The range of storage, in elements, that t touches. */
void ng_extent(const ng_tensor *t, int64_t *begin, int64_t *end);
/* Whether those ranges of two tensors meet. */
bool ng_extents_overlap(const ng_tensor *a, const ng_tensor *b);

/* For messages: ng_fail(..., "%s", ng_shape_text(t->shape).text). */
typedef struct {
    char text[NG_MAX_DIMS * 22 + 4];
} ng_phrase;
ng_phrase ng_shape_text(ng_shape shape);
const char *ng_dtype_name(ng_dtype dtype);

#endif

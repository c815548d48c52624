/* All that a back end must provide. The rest of the library reaches devices only through this.
 *
 * Any thread may call any function; the back end does its own locking. Work on one device takes
 * effect in the order of the calls, but may still be running when a call returns. */
#ifndef NG_BACKEND_H
#define NG_BACKEND_H

#include "node.h"

typedef struct ng_backend ng_backend;
typedef struct ng_plan ng_plan; /* nodes, made ready to run many times */

/* In order of preference. */
typedef enum { NG_DISCRETE, NG_INTEGRATED, NG_CPU, NG_SOFTWARE } ng_device_kind;

/* A back end's own device structure starts with this one. Devices live until the process ends. */
typedef struct {
    const ng_backend *backend;
    char id[16];        /* "cpu", "vulkan:0" */
    char name[256];     /* as its maker calls it */
    char features[256]; /* words with spaces between, the kernel tier first */
    char details[768];  /* for bug reports: lines of "name: value", one of them "tiers" */
    ng_device_kind kind;
    size_t memory;
    _Atomic bool broken; /* its driver could not open it, and `absence` says why */
    /* The rest holds once the device is open. */
    size_t alignment;   /* of operand offsets: a power of two, at most 256 */
    size_t max_buffer;  /* bytes of one allocation */
    size_t max_operand; /* bytes of one operand, scratch included */
    int reuse_distance; /* nodes before a plan reuses memory, so that neighbours can overlap */
    int64_t products_at_once; /* elements of results that it works on together, or 0 */
    bool host_memory;         /* buffers are host addresses, and work is done when a call returns */
    bool half_activations;    /* see node.h */
    bool half_storage;        /* f16, bf16 and i8 operands work at all */
    bool int8_products;       /* see NG_OP_MATMUL */
    bool strided_filters;     /* see NG_OP_FILTER */
    ng_dtype fastest_matmul;  /* the type that precision="auto" trains in */
    bool fast_f16;            /* f16 products beat f32 ones */
} ng_device;

struct ng_backend {
    /* Device number `index`, or NULL after the last. Never fails. */
    ng_device *(*device)(int index);
    /* Why devices that the user may expect are not listed, or "". */
    const char *(*absence)(void);
    /* Called before each use by name; only the first call does work. */
    bool (*open)(ng_device *device);

    /* Uninitialised, and readable to a multiple of 256 bytes. Work that uses a buffer may still be
     * running when it is freed. */
    ng_buffer *(*alloc)(ng_device *device, size_t bytes);
    void (*free)(ng_device *device, ng_buffer *buffer);
    /* `data` may be reused on return. Offsets and sizes are arbitrary. */
    bool (*write)(ng_device *device, ng_buffer *buffer, size_t offset, const void *data,
                  size_t bytes);
    bool (*read)(ng_device *device, ng_buffer *buffer, size_t offset, void *data, size_t bytes);
    bool (*synchronize)(ng_device *device);

    /* Bytes of scratch for a node. Its operands are not placed yet: a present one has a dummy,
     * non-NULL buffer. */
    size_t (*scratch)(ng_device *device, const ng_node *node);
    /* Arranges the layers of an NG_OP_CONV as its kernels want them, in `packed` unless that is
     * NULL. Returns their size in bytes, a multiple of 4. */
    size_t (*pack_conv)(ng_device *device, const ng_conv_params *params,
                        const ng_conv_layer *layers, void *packed);
    /* Runs one node once. */
    bool (*execute)(ng_device *device, const ng_node *node);

    /* `nodes` and their buffers outlive the plan. The result is that of running them in order. A
     * run may stop on ng_interrupted() before any node from `commit` on has started, not after. */
    ng_plan *(*plan)(ng_device *device, const ng_node *nodes, size_t count, size_t commit);
    /* Runs the plan `times` times over. Returns once the work that is still ahead of the device is
     * short, so that a loop of runs can be stopped promptly. */
    bool (*run)(ng_device *device, ng_plan *plan, int times);
    void (*free_plan)(ng_device *device, ng_plan *plan);

    /* Called as the process exits. Afterwards only `free` and `free_plan` may be called. */
    void (*shutdown)(void);
};

extern const ng_backend ng_cpu_backend, ng_vulkan_backend;

/* While this is true, `execute` and `run` time each kernel by itself and report it. A node of
 * several kernels reports each; `first` marks the one that is credited with the node's work. */
bool ng_profiling(void);
void ng_profile_add(const ng_node *node, const char *kernel, bool first, double seconds);

#endif

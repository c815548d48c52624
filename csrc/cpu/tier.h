/* The kernels of one instruction set. Each file in kernels/ is compiled once for each. */
#ifndef NG_CPU_TIER_H
#define NG_CPU_TIER_H

#include "../node.h"
#include "../relay.h"

typedef struct {
    void (*run)(const ng_node *node, ng_worker *caller);
    size_t (*scratch)(const ng_node *node); /* bytes; NULL for none */
} ng_cpu_kernel;

typedef struct {
    const char *name;
    ng_cpu_kernel kernels[NG_OP_COUNT];
    size_t (*pack_conv)(const ng_conv_params *params, const ng_conv_layer *layers, void *packed);
    /* For a few ops: whether a node is one short, even loop, and if so which. */
    bool (*as_leg[NG_OP_COUNT])(const ng_node *node, ng_leg *leg);
} ng_cpu_tier;

extern const ng_cpu_tier ng_tier_portable, ng_tier_avx2, ng_tier_avx512, ng_tier_neon;

#endif

/* Runs of a plan's nodes that can be done in fewer dispatches than their own lowerings take. */
#ifndef NG_VK_FUSE_H
#define NG_VK_FUSE_H

#include "lower.h"

/* Goes through a plan's nodes, and keeps what one fused dispatch leaves for the next. */
typedef struct {
    const ng_vk_caps *caps;
    const ng_node *end; /* of the plan's nodes */
    ng_buffer *scratch; /* NG_VK_FUSION_SCRATCH bytes, not placed yet */
    ng_operand parts;   /* of the last dispatch's result, if it left any */
    size_t handovers;   /* how often that has happened */
} ng_vk_fusion;

#define NG_VK_FUSION_SCRATCH ((size_t)1 << 20)

/* Each makes the one dispatch that stands for the nodes from `first` on, and returns how many those
 * are: 0 if it has none. */
size_t ng_vk_fuse_sublayer(ng_vk_fusion *fusion, const ng_node *first, ng_vk_dispatch *dispatch);
size_t ng_vk_fuse_thin_product(const ng_vk_fusion *fusion, const ng_node *first,
                               ng_vk_dispatch *dispatch);
size_t ng_vk_fuse_norm(const ng_vk_fusion *fusion, const ng_node *first, ng_vk_dispatch *dispatch);

/* The dispatch of matvec_row.comp for an NG_OP_MATVEC, whose x may be in `parts`, if that fits. */
bool ng_vk_matvec_by_row(const ng_vk_caps *caps, const ng_node *node, ng_operand parts,
                         ng_vk_dispatch *dispatch);

static inline bool ng_vk_same_place(ng_operand a, ng_operand b) {
    return a.buffer == b.buffer && a.offset == b.offset && a.bytes == b.bytes;
}

static inline bool ng_vk_overlap(ng_operand a, ng_operand b) {
    return a.buffer == b.buffer && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

/* Whether `input` is all that ever reads `output`, which is of the node before. */
static inline bool ng_vk_handed_over(ng_operand output, ng_operand input) {
    return ng_vk_same_place(output, input) && input.last_use;
}

#endif

/* From nodes to dispatches: the seam between the choice of kernels (lower_*.c) and the runtime.
 * Nothing here needs the Vulkan API. */
#ifndef NG_VK_LOWER_H
#define NG_VK_LOWER_H

#include "../node.h"

/* Each tier has all that the ones before it have. NANOGPT_VULKAN_TIER names the highest to use. */
typedef enum {
    NG_VK_PLAIN,   /* "plain": Vulkan 1.1, no optional feature, no subgroup operations, f32 only */
    NG_VK_HALF,    /* "half": 16-bit storage; subgroup arithmetic, ballot and shuffle */
    NG_VK_MATRIX,  /* "matrix": KHR cooperative matrices, f16 arithmetic, fixed subgroup size */
    NG_VK_MATRIX2, /* "matrix2": all of VK_NV_cooperative_matrix2, buffer device addresses */
} ng_vk_tier;

typedef struct {
    uint32_t m, n, k; /* all 0 if there is none */
} ng_vk_matrix_shape;

/* What kernels may rely on. NANOGPT_VULKAN_LIMITS=minimum lowers the limits to the guaranteed. */
typedef struct {
    ng_vk_tier tier;
    ng_vk_matrix_shape matrix[3]; /* by input type (NG_F16, NG_BF16), with f32 sums */
    uint32_t subgroup_size;       /* exact for a dispatch with `full_subgroups` */
    uint32_t max_invocations;     /* per workgroup */
    uint32_t max_groups[3];
    uint32_t shared_bytes;
    uint32_t matrix2_reserved_bytes; /* of shared memory */
    uint32_t compute_units;          /* reported by the driver, or a guess from the device's kind */
    int unrolled_steps; /* how long a loop of simple NG_OP_MAP steps the driver unrolls */
    size_t max_operand;
} ng_vk_caps;

#define NG_VK_MAX_BINDINGS 8
#define NG_VK_MAX_CONSTANTS 72
#define NG_VK_PUSH_WORDS 32

typedef struct {
    /* The stem of a file in spirv/compiled/. Must be a string constant. */
    const char *shader;
    /* Specialisation constants by constant_id. */
    uint32_t constants[NG_VK_MAX_CONSTANTS];
    uint32_t push[NG_VK_PUSH_WORDS];
    /* By binding number, in set 0. Hazards come from these ranges and their `written`. The runtime
     * rounds each range up to 16 bytes, and points absent ones at a real buffer. */
    ng_operand bindings[NG_VK_MAX_BINDINGS];
    /* Within max_groups. For the watchdog the runtime may run a long dispatch in pieces, with
     * vkCmdDispatchBase: gl_NumWorkGroups is then wrong, so shaders must not use it. */
    uint32_t groups[3];
    bool full_subgroups;
} ng_vk_dispatch;

typedef struct {
    const ng_vk_caps *caps;
    const ng_node *node;
    size_t scratch_bytes; /* taken so far */
    NG_LIST(ng_vk_dispatch) dispatches;
} ng_vk_lowering;

/* A node is lowered twice: once unplaced, to learn its scratch size, and once to run it. */
bool ng_vk_lower(ng_vk_lowering *lowering);

/* Takes the next `count` elements of the node's scratch, on a 256-byte boundary. */
ng_operand ng_vk_scratch(ng_vk_lowering *lowering, ng_dtype dtype, int64_t count);
bool ng_vk_emit(ng_vk_lowering *lowering, const ng_vk_dispatch *dispatch);

static inline ng_operand ng_vk_reading(ng_operand operand) {
    operand.written = false;
    return operand;
}
static inline ng_operand ng_vk_writing(ng_operand operand) {
    operand.written = true;
    return operand;
}
static inline uint32_t ng_vk_float_bits(float value) {
    return (union {
               float value;
               uint32_t bits;
           }){value}
        .bits;
}

bool ng_vk_lower_matmul(ng_vk_lowering *lowering);
bool ng_vk_lower_matvec(ng_vk_lowering *lowering);
bool ng_vk_lower_attention(ng_vk_lowering *lowering);
bool ng_vk_lower_attention_grad(ng_vk_lowering *lowering);
bool ng_vk_lower_filter(ng_vk_lowering *lowering);
bool ng_vk_lower_filter_grad(ng_vk_lowering *lowering);
bool ng_vk_lower_pooling(ng_vk_lowering *lowering);
bool ng_vk_lower_conv(ng_vk_lowering *lowering);

#endif

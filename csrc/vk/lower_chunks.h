/* The lowering of the memory-bound ops, whose kernels are built on spirv/chunks.glsl. */
#ifndef NG_VK_LOWER_CHUNKS_H
#define NG_VK_LOWER_CHUNKS_H

#include "lower.h"

/* The variant of a shader for this device. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): string literals are joined
#define NG_VK_VARIANT(caps, name) ((caps)->tier >= NG_VK_HALF ? name "_half" : name)

static inline int64_t ng_vk_chunks(int64_t elements) { return ng_ceil_div(elements, 4); }

/* An absent operand counts as f32, so that it makes no pipeline of its own. */
static inline uint32_t ng_vk_type(ng_operand operand) {
    return operand.buffer ? (uint32_t)operand.dtype : NG_F32;
}
static inline uint32_t ng_vk_present(ng_operand operand) { return operand.buffer != NULL; }

/* The smallest power of two that is at least `wanted`, kept within `least` and `most`. */
uint32_t ng_vk_power_of_two(int64_t wanted, uint32_t least, uint32_t most);
/* A workgroup size near `wanted`: a power of two, and whole subgroups. */
uint32_t ng_vk_threads(const ng_vk_caps *caps, int64_t wanted);

/* Emits a dispatch whose constants 0 and 1 are THREADS and ALIGNED, over `groups` workgroups. */
bool ng_vk_chunked(ng_vk_lowering *lowering, ng_vk_dispatch *dispatch, int64_t groups);
/* The same with an invocation for each of `items`, setting THREADS. */
bool ng_vk_by_items(ng_vk_lowering *lowering, ng_vk_dispatch *dispatch, int64_t items);

/* As NG_OP_REDUCE. With `moments`, x is first multiplied by the norm of y; see reduce.comp. */
typedef struct {
    ng_reduce_params params;
    ng_operand x, out, y, moments;
    ng_operand x_positions, out_positions; /* between the passes of NG_REDUCE_ARG... */
} ng_vk_reduction;
bool ng_vk_reduce(ng_vk_lowering *lowering, const ng_vk_reduction *reduction);

bool ng_vk_lower_map(ng_vk_lowering *lowering);
bool ng_vk_lower_dropout(ng_vk_lowering *lowering);
bool ng_vk_lower_embed(ng_vk_lowering *lowering);
bool ng_vk_lower_embed_grad(ng_vk_lowering *lowering);
bool ng_vk_lower_reduce(ng_vk_lowering *lowering);
bool ng_vk_lower_scan(ng_vk_lowering *lowering);
bool ng_vk_lower_sort(ng_vk_lowering *lowering);
bool ng_vk_lower_search(ng_vk_lowering *lowering);
bool ng_vk_lower_gather(ng_vk_lowering *lowering);
bool ng_vk_lower_scatter(ng_vk_lowering *lowering);
bool ng_vk_lower_norm(ng_vk_lowering *lowering);
bool ng_vk_lower_norm_grad(ng_vk_lowering *lowering);
bool ng_vk_lower_survey(ng_vk_lowering *lowering);
bool ng_vk_lower_from_images(ng_vk_lowering *lowering);
bool ng_vk_lower_to_image(ng_vk_lowering *lowering);
bool ng_vk_lower_xent(ng_vk_lowering *lowering);
bool ng_vk_lower_sample(ng_vk_lowering *lowering);
bool ng_vk_lower_squares(ng_vk_lowering *lowering);
bool ng_vk_lower_clip(ng_vk_lowering *lowering);
bool ng_vk_lower_adamw(ng_vk_lowering *lowering);

#endif

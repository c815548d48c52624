/* From nodes to steps, and from steps to commands. Eager work and plans both come through here. */
#include <math.h>
#include <stdlib.h>

#include "fuse.h"
#include "runtime.h"

/* Costs, in fp32 FLOPs. Rough ratios will do, since a watchdog allows 20 times the budget. */
#define BYTE_COST 16.0
#define MATRIX_FLOP_COST 0.125
#define DISPATCH_COST 1e7

static double node_cost(const ng_vk_device *device, const ng_node *node) {
    bool on_matrix_units = device->base.kind != NG_SOFTWARE && node->operands[0].dtype <= NG_BF16 &&
                           device->caps.matrix[node->operands[0].dtype].m;
    return ng_node_flops(node) * (on_matrix_units ? MATRIX_FLOP_COST : 1) +
           ng_node_bytes(node) * BYTE_COST;
}

/* Cuts along the longest axis. */
static bool add_pieces(ng_vk_step whole, double budget, ng_vk_steps *steps) {
    const uint32_t *groups = whole.dispatch.groups;
    int axis = groups[1] > groups[0];
    if (groups[2] > groups[axis]) axis = 2;
    uint64_t length = groups[axis],
             pieces = (uint64_t)fmin(ceil(whole.cost / budget), groups[axis]);
    pieces = NG_MAX(pieces, 1);
    for (uint64_t i = 0; i < pieces; i++) {
        ng_vk_step piece = whole;
        piece.base[axis] = (uint32_t)(length * i / pieces);
        piece.dispatch.groups[axis] = (uint32_t)(length * (i + 1) / pieces) - piece.base[axis];
        piece.cost = whole.cost / (double)pieces + DISPATCH_COST;
        piece.first = whole.first && i == 0;
        if (!NG_PUSH(*steps, piece)) return false;
    }
    return true;
}

bool ng_vk_add_steps(ng_vk_device *device, const ng_node *node, ng_vk_steps *steps) {
    ng_vk_lowering lowering = {.caps = &device->caps, .node = node};
    bool ok = ng_vk_lower(&lowering);
    size_t count = lowering.dispatches.count;
    for (size_t i = 0; ok && i < count; i++) {
        ng_vk_step step = {.dispatch = lowering.dispatches.items[i],
                           .node = node,
                           .cost = node_cost(device, node) / (double)count,
                           .first = i == 0};
        ok = add_pieces(step, ng_vk_budget(device), steps);
    }
    free(lowering.dispatches.items);
    return ok;
}

bool ng_vk_add_fused_steps(ng_vk_device *device, const ng_node *nodes, size_t count,
                           ng_buffer *scratch, ng_vk_steps *steps) {
    ng_vk_fusion fusion = {.caps = &device->caps, .end = nodes + count, .scratch = scratch};
    bool ok = true;
    for (const ng_node *node = nodes; ok && node < fusion.end;) {
        ng_vk_step step = {.first = true};
        size_t taken = ng_vk_fuse_sublayer(&fusion, node, &step.dispatch);
        if (!taken) taken = ng_vk_fuse_thin_product(&fusion, node, &step.dispatch);
        if (!taken) taken = ng_vk_fuse_norm(&fusion, node, &step.dispatch);
        /* The step counts as its last node's, so that it commits if any of them does. */
        for (size_t i = 0; i < taken; i++) step.cost += node_cost(device, step.node = node++);
        ok = taken ? add_pieces(step, ng_vk_budget(device), steps)
                   : ng_vk_add_steps(device, node++, steps);
    }
    if (!ok || !fusion.handovers || scratch->handle) return ok;
    ng_buffer *allocated = ng_vk_alloc(device, NG_VK_FUSION_SCRATCH);
    if (!allocated) return false;
    *scratch = *allocated;
    free(allocated);
    return true;
}

static ng_vk_range range_of(const ng_operand *operand) {
    size_t begin = operand->buffer->offset + operand->offset;
    size_t bytes = (size_t)ng_round_up((int64_t)NG_MAX(operand->bytes, 1), 16);
    return (ng_vk_range){operand->buffer->handle, begin, begin + bytes, operand->written};
}

int ng_vk_step_ranges(const ng_vk_step *step, ng_vk_range ranges[NG_VK_MAX_BINDINGS]) {
    int count = 0;
    for (int i = 0; i < NG_VK_MAX_BINDINGS; i++)
        if (step->dispatch.bindings[i].buffer)
            ranges[count++] = range_of(&step->dispatch.bindings[i]);
    return count;
}

bool ng_vk_conflict(const ng_vk_range *a, size_t a_count, const ng_vk_range *b, size_t b_count) {
    for (const ng_vk_range *x = a; x < a + a_count; x++)
        for (const ng_vk_range *y = b; y < b + b_count; y++)
            if (x->begin < y->end && y->begin < x->end && x->buffer == y->buffer &&
                (x->written || y->written))
                return true;
    return false;
}

bool ng_vk_create_descriptor_pool(ng_vk_device *device, size_t steps, VkDescriptorPool *pool) {
    const VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                       (uint32_t)steps * NG_VK_MAX_BINDINGS};
    const VkDescriptorPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                             .maxSets = (uint32_t)steps,
                                             .poolSizeCount = 1,
                                             .pPoolSizes = &size};
    return ng_vk_check(device, vkCreateDescriptorPool(device->handle, &info, NULL, pool),
                       "make descriptors");
}

/* A wider barrier makes the device flush and invalidate more caches. */
void ng_vk_barrier(VkCommandBuffer commands, ng_vk_barrier_kind kind) {
    VkPipelineStageFlags from = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, to = from;
    VkMemoryBarrier barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                               .dstAccessMask =
                                   VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
    if (kind == NG_VK_BETWEEN_ANY) {
        to = from |= VK_PIPELINE_STAGE_TRANSFER_BIT;
        barrier.srcAccessMask |= VK_ACCESS_TRANSFER_WRITE_BIT;
        barrier.dstAccessMask |= VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    } else if (kind == NG_VK_BEFORE_HOST) {
        from = VK_PIPELINE_STAGE_TRANSFER_BIT, to = VK_PIPELINE_STAGE_HOST_BIT;
        barrier.srcAccessMask = VK_ACCESS_TRANSFER_WRITE_BIT;
        barrier.dstAccessMask = VK_ACCESS_HOST_READ_BIT;
    }
    vkCmdPipelineBarrier(commands, from, to, 0, 1, &barrier, 0, NULL, 0, NULL);
}

VkResult ng_vk_create_command_pool(const ng_vk_device *device, VkCommandPool *pool) {
    const VkCommandPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = device->physical.queue_family};
    return vkCreateCommandPool(device->handle, &info, NULL, pool);
}

VkResult ng_vk_allocate_commands(const ng_vk_device *device, VkCommandPool pool,
                                 VkCommandBuffer *commands) {
    const VkCommandBufferAllocateInfo one = {.sType =
                                                 VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                             .commandPool = pool,
                                             .commandBufferCount = 1};
    return vkAllocateCommandBuffers(device->handle, &one, commands);
}

bool ng_vk_begin_commands(ng_vk_device *device, VkCommandBufferUsageFlags usage,
                          VkCommandBuffer commands) {
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                           .flags = usage};
    return ng_vk_check(device, vkBeginCommandBuffer(commands, &info), "record commands");
}

/* Each dispatch gets another part of the placeholder, or validation would see hazards in it. */
static void bind_operands(ng_vk_device *device, const ng_operand *operands, VkDescriptorSet set) {
    size_t spare = device->placeholder_turn++ * NG_VK_ALIGNMENT % device->placeholder.bytes;
    VkDescriptorBufferInfo buffers[NG_VK_MAX_BINDINGS];
    for (int i = 0; i < NG_VK_MAX_BINDINGS; i++) {
        ng_vk_range range = {device->placeholder.buffer, spare, spare + NG_VK_ALIGNMENT, false};
        if (operands[i].buffer) range = range_of(&operands[i]);
        buffers[i] = (VkDescriptorBufferInfo){range.buffer, range.begin, range.end - range.begin};
    }
    const VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                        .dstSet = set,
                                        .descriptorCount = NG_VK_MAX_BINDINGS,
                                        .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                        .pBufferInfo = buffers};
    vkUpdateDescriptorSets(device->handle, 1, &write, 0, NULL);
}

bool ng_vk_record_step(ng_vk_device *device, VkCommandBuffer commands, VkDescriptorPool pool,
                       const ng_vk_step *step) {
    const VkDescriptorSetAllocateInfo info = {.sType =
                                                  VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                              .descriptorPool = pool,
                                              .descriptorSetCount = 1,
                                              .pSetLayouts = &device->set_layout};
    VkDescriptorSet set;
    if (!ng_vk_check(device, vkAllocateDescriptorSets(device->handle, &info, &set), "bind buffers"))
        return false;
    const ng_vk_dispatch *dispatch = &step->dispatch;
    bind_operands(device, dispatch->bindings, set);
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, step->pipeline);
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, device->pipeline_layout, 0, 1,
                            &set, 0, NULL);
    vkCmdPushConstants(commands, device->pipeline_layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                       sizeof dispatch->push, dispatch->push);
    vkCmdDispatchBase(commands, step->base[0], step->base[1], step->base[2], dispatch->groups[0],
                      dispatch->groups[1], dispatch->groups[2]);
    return true;
}

/* Compute pipelines, built on first use and kept. Desktop drivers cache them on disk themselves. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

typedef struct {
    const char *name;
    const uint32_t *code;
    size_t bytes;
} embedded_shader;
#include "shader_table.h"

#define MAX_BUILDERS 16

struct ng_vk_pipeline {
    const embedded_shader *shader;
    uint32_t constants[NG_VK_MAX_CONSTANTS];
    bool full_subgroups;
    VkPipeline handle;
    VkResult result;
};

bool ng_vk_create_layouts(ng_vk_device *device) {
    VkDescriptorSetLayoutBinding bindings[NG_VK_MAX_BINDINGS];
    for (uint32_t i = 0; i < NG_VK_MAX_BINDINGS; i++)
        bindings[i] = (VkDescriptorSetLayoutBinding){i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                     VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    const VkDescriptorSetLayoutCreateInfo set = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = NG_VK_MAX_BINDINGS,
        .pBindings = bindings};
    const VkPushConstantRange push = {VK_SHADER_STAGE_COMPUTE_BIT, 0, 4 * NG_VK_PUSH_WORDS};
    const VkPipelineLayoutCreateInfo layout = {.sType =
                                                   VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                               .setLayoutCount = 1,
                                               .pSetLayouts = &device->set_layout,
                                               .pushConstantRangeCount = 1,
                                               .pPushConstantRanges = &push};
    VkResult result = vkCreateDescriptorSetLayout(device->handle, &set, NULL, &device->set_layout);
    if (result == VK_SUCCESS)
        result = vkCreatePipelineLayout(device->handle, &layout, NULL, &device->pipeline_layout);
    return ng_vk_check(device, result, "make a pipeline layout");
}

/* Turns each [[unroll]] into [[dont_unroll]]. An instruction's first word holds its length. */
static void keep_loops(uint32_t *code, size_t words) {
    enum { HEADER_WORDS = 5, OP_LOOP_MERGE = 246, CONTROL = 3, UNROLL = 1, DONT_UNROLL = 2 };
    for (size_t at = HEADER_WORDS; at < words; at += code[at] >> 16)
        if ((code[at] & 0xFFFF) == OP_LOOP_MERGE && code[at + CONTROL] == UNROLL)
            code[at + CONTROL] = DONT_UNROLL;
}

static VkResult create_module(const ng_vk_device *device, const embedded_shader *shader,
                              VkShaderModule *module) {
    uint32_t *changed = NULL;
    if (ng_vk_should_keep_loops(&device->physical, shader->name)) {
        if (!(changed = malloc(shader->bytes))) return VK_ERROR_OUT_OF_HOST_MEMORY;
        keep_loops(memcpy(changed, shader->code, shader->bytes), shader->bytes / sizeof *changed);
    }
    const VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                           .codeSize = shader->bytes,
                                           .pCode = changed ? changed : shader->code};
    VkResult result = vkCreateShaderModule(device->handle, &code, NULL, module);
    free(changed);
    return result;
}

static VkResult build(const ng_vk_device *device, ng_vk_pipeline *pipeline) {
    VkShaderModule module;
    VkResult result = create_module(device, pipeline->shader, &module);
    if (result != VK_SUCCESS) return result;

    VkSpecializationMapEntry entries[NG_VK_MAX_CONSTANTS];
    for (uint32_t i = 0; i < NG_VK_MAX_CONSTANTS; i++)
        entries[i] = (VkSpecializationMapEntry){i, 4 * i, 4};
    const VkSpecializationInfo constants = {NG_VK_MAX_CONSTANTS, entries,
                                            sizeof pipeline->constants, pipeline->constants};
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo exact_size = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
        .requiredSubgroupSize = device->caps.subgroup_size};
    /* NVIDIA's driver checks the bounds of every access unless it is told not to. */
    const VkPipelineRobustnessCreateInfo unchecked = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_ROBUSTNESS_CREATE_INFO,
        .storageBuffers = VK_PIPELINE_ROBUSTNESS_BUFFER_BEHAVIOR_DISABLED};
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .pNext = device->physical.optional_bounds_checks ? &unchecked : NULL,
        .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
        .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                  .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                  .module = module,
                  .pName = "main",
                  .pSpecializationInfo = &constants},
        .layout = device->pipeline_layout};
    if (pipeline->full_subgroups) {
        const VkPhysicalDeviceSubgroupSizeControlProperties *sizes =
            &device->physical.subgroup_sizes;
        info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
        if (sizes->minSubgroupSize != sizes->maxSubgroupSize) info.stage.pNext = &exact_size;
    }
    result =
        vkCreateComputePipelines(device->handle, VK_NULL_HANDLE, 1, &info, NULL, &pipeline->handle);
    vkDestroyShaderModule(device->handle, module, NULL);
    return result;
}

typedef struct {
    const ng_vk_device *device;
    atomic_size_t next;
} build_job;

static void *build_some(void *argument) {
    build_job *job = argument;
    for (size_t i; (i = job->next++) < job->device->pipelines.count;) {
        ng_vk_pipeline *pipeline = job->device->pipelines.items[i];
        pipeline->result = build(job->device, pipeline);
    }
    return NULL;
}

/* Builds the device's pipelines from number `first` on. */
static void build_in_parallel(const ng_vk_device *device, size_t first) {
    build_job job = {device, first};
    size_t wanted = NG_MIN(device->pipelines.count - first, MAX_BUILDERS), helpers = 0;
    if (wanted > 1) wanted = NG_MIN(wanted, (size_t)ng_processor_count());
    ng_thread threads[MAX_BUILDERS];
    while (helpers + 1 < wanted && ng_thread_start(&threads[helpers], build_some, &job)) helpers++;
    build_some(&job);
    while (helpers) ng_thread_join(threads[--helpers]);
}

static const embedded_shader *find_shader(const char *name) {
    for (int i = 0; i < NG_COUNT(shaders); i++)
        if (strcmp(shaders[i].name, name) == 0) return &shaders[i];
    ng_fail(NG_DEVICE_ERROR, "this build has no shader called '%s'", name);
    return NULL;
}

/* The pipeline for a dispatch. A new one is listed, but not built yet. */
static ng_vk_pipeline *pipeline_for(ng_vk_device *device, const ng_vk_dispatch *dispatch) {
    bool full_subgroups = dispatch->full_subgroups && device->caps.tier >= NG_VK_HALF;
    for (size_t i = 0; i < device->pipelines.count; i++) {
        ng_vk_pipeline *known = device->pipelines.items[i];
        if (memcmp(known->constants, dispatch->constants, sizeof known->constants) == 0 &&
            known->full_subgroups == full_subgroups &&
            strcmp(known->shader->name, dispatch->shader) == 0)
            return known;
    }
    const embedded_shader *shader = find_shader(dispatch->shader);
    ng_vk_pipeline *added = shader ? ng_calloc(1, sizeof *added) : NULL;
    if (!added || !NG_PUSH(device->pipelines, added)) {
        free(added);
        return NULL;
    }
    *added = (ng_vk_pipeline){.shader = shader, .full_subgroups = full_subgroups};
    memcpy(added->constants, dispatch->constants, sizeof added->constants);
    return added;
}

static void destroy_from(ng_vk_device *device, size_t first) {
    while (device->pipelines.count > first) {
        ng_vk_pipeline *pipeline = device->pipelines.items[--device->pipelines.count];
        vkDestroyPipeline(device->handle, pipeline->handle, NULL);
        free(pipeline);
    }
}

static bool build_missing(ng_vk_device *device, const ng_vk_steps *steps) {
    size_t first_new = device->pipelines.count;
    bool ok = true;
    for (size_t i = 0; ok && i < steps->count; i++)
        ok = pipeline_for(device, &steps->items[i].dispatch);
    if (ok) build_in_parallel(device, first_new);
    for (size_t i = first_new; ok && i < device->pipelines.count; i++) {
        const ng_vk_pipeline *pipeline = device->pipelines.items[i];
        char action[96];
        (void)snprintf(action, sizeof action, "compile the kernel '%s'", pipeline->shader->name);
        ok = ng_vk_check(device, pipeline->result, action);
    }
    if (!ok) destroy_from(device, first_new);
    return ok;
}

bool ng_vk_find_pipelines(ng_vk_device *device, ng_vk_steps *steps) {
    if (!build_missing(device, steps)) return false;
    for (size_t i = 0; i < steps->count; i++)
        steps->items[i].pipeline = pipeline_for(device, &steps->items[i].dispatch)->handle;
    return true;
}

void ng_vk_destroy_pipelines(ng_vk_device *device) {
    destroy_from(device, 0);
    vkDestroyPipelineLayout(device->handle, device->pipeline_layout, NULL);
    vkDestroyDescriptorSetLayout(device->handle, device->set_layout, NULL);
    device->pipeline_layout = VK_NULL_HANDLE;
    device->set_layout = VK_NULL_HANDLE;
}

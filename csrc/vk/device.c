/* Opening and closing a logical device. */
#include <string.h>

#include "runtime.h"

#define PLACEHOLDER_BYTES ((size_t)1024 * NG_VK_ALIGNMENT)

bool ng_vk_check(ng_vk_device *device, VkResult result, const char *action) {
    const char *name = device->base.name;
    if (result >= VK_SUCCESS) return true;
    if (result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY)
        return ng_fail(NG_OUT_OF_MEMORY, "%s has too little memory to %s", name, action);
    if (result != VK_ERROR_DEVICE_LOST)
        return ng_fail(NG_DEVICE_ERROR, "%s could not %s (VkResult %d)", name, action, result);
    device->lost = true;
    return ng_vk_usable(device);
}

bool ng_vk_usable(const ng_vk_device *device) {
    if (device->lost)
        return ng_fail(NG_DEVICE_ERROR,
                       "%s was lost (its driver was reset or failed), and all data on it; restart "
                       "the program to use it again",
                       device->base.name);
    return device->handle || ng_fail(NG_DEVICE_ERROR, "%s is closed", device->base.name);
}

/* Only the tier's own features are enabled, so that validation catches a kernel that uses more. */
static bool create_handle(ng_vk_device *device) {
    const ng_vk_physical *physical = &device->physical;
    const VkPhysicalDeviceSubgroupSizeControlProperties *sizes = &physical->subgroup_sizes;
    ng_vk_tier tier = device->caps.tier;
    VkPhysicalDeviceFeatures core = {.shaderInt16 = tier >= NG_VK_MATRIX && physical->int16};
    VkPhysicalDevice16BitStorageFeatures storage = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES,
        .storageBuffer16BitAccess = true};
    VkPhysicalDeviceSubgroupSizeControlFeatures size_control = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES,
        .computeFullSubgroups = true,
        .subgroupSizeControl = sizes->minSubgroupSize != sizes->maxSubgroupSize};
    /* Vulkan 1.3 promises all of these but f16 arithmetic. */
    VkPhysicalDeviceVulkan12Features version12 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .shaderFloat16 = true,
        .shaderSubgroupExtendedTypes = true,
        .vulkanMemoryModel = true,
        .vulkanMemoryModelDeviceScope = true,
        .bufferDeviceAddress = tier >= NG_VK_MATRIX2};
    VkPhysicalDeviceMaintenance4Features maintenance4 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_FEATURES, .maintenance4 = true};
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
        .cooperativeMatrix = true};
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR,
        .shaderBFloat16Type = true,
        .shaderBFloat16CooperativeMatrix = true};
    VkPhysicalDeviceCooperativeMatrix2FeaturesNV matrix2 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV,
        .cooperativeMatrixWorkgroupScope = true,
        .cooperativeMatrixFlexibleDimensions = true,
        .cooperativeMatrixReductions = true,
        .cooperativeMatrixConversions = true,
        .cooperativeMatrixPerElementOperations = true,
        .cooperativeMatrixTensorAddressing = true,
        .cooperativeMatrixBlockLoads = true};
    VkPhysicalDevicePipelineRobustnessFeatures robustness = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_ROBUSTNESS_FEATURES,
        .pipelineRobustness = true};
    bool before13 = physical->properties.apiVersion < NG_VK_VERSION(1, 3);
    const struct {
        bool wanted;
        void *features;
        const char *extension;
    } parts[] = {
        {physical->portability_subset, NULL, VK_KHR_PORTABILITY_SUBSET_EXTENSION_NAME},
        {physical->optional_bounds_checks, &robustness, VK_EXT_PIPELINE_ROBUSTNESS_EXTENSION_NAME},
        {tier >= NG_VK_HALF, &storage, NULL},
        {tier >= NG_VK_HALF, &size_control,
         before13 ? VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME : NULL},
        {tier >= NG_VK_MATRIX, &version12, NULL},
        {tier >= NG_VK_MATRIX, &maintenance4, NULL},
        {tier >= NG_VK_MATRIX, &matrix, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME},
        {device->caps.matrix[NG_BF16].m, &bf16, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME},
        {tier >= NG_VK_MATRIX2, &matrix2, VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME},
    };

    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = physical->queue_family,
                                           .queueCount = 1,
                                           .pQueuePriorities = &priority};
    const char *extensions[NG_COUNT(parts)];
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue,
                               .ppEnabledExtensionNames = extensions,
                               .pEnabledFeatures = &core};
    for (int i = 0; i < NG_COUNT(parts); i++) {
        if (!parts[i].wanted) continue;
        if (parts[i].extension) extensions[info.enabledExtensionCount++] = parts[i].extension;
        if (!parts[i].features) continue;
        memcpy((char *)parts[i].features + offsetof(VkDeviceCreateInfo, pNext),
               (const void *)&info.pNext, sizeof info.pNext);
        info.pNext = parts[i].features;
    }
    VkDevice handle;
    if (!ng_vk_check(device, vkCreateDevice(physical->handle, &info, NULL, &handle), "start"))
        return false;
    device->handle = handle;
    return true;
}

bool ng_vk_open(ng_vk_device *device) {
    if (create_handle(device) && ng_vk_create_layouts(device) && ng_vk_create_queue(device) &&
        ng_vk_create_block(device, NG_VK_DEVICE_MEMORY, PLACEHOLDER_BYTES, &device->placeholder) &&
        ng_vk_check_matrices(device))
        return true;
    ng_vk_close(device);
    return false;
}

void ng_vk_close(ng_vk_device *device) {
    if (!device->handle) return;
    (void)vkDeviceWaitIdle(device->handle);
    ng_vk_destroy_queue(device);
    ng_vk_abandon_plans(device);
    ng_vk_destroy_pipelines(device);
    ng_vk_destroy_arenas(device);
    ng_vk_destroy_block(device, &device->placeholder);
    for (int i = 0; i < NG_VK_SLICES; i++) ng_vk_destroy_block(device, &device->slices[i]);
    vkDestroyDevice(device->handle, NULL);
    device->handle = VK_NULL_HANDLE;
}

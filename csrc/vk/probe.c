/* From what a physical device reports to its tier, its limits and its description. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime.h"

#define MAX_BUFFER ((size_t)1 << 30) /* larger ones fail or run slowly on some drivers */

/* The answers that matter only while probing. A structure that was not asked for stays zero. */
typedef struct {
    VkExtensionProperties *extensions;
    uint32_t extension_count, version;
    VkPhysicalDeviceFloatControlsProperties float_controls;
    VkPhysicalDeviceCooperativeMatrix2PropertiesNV matrix2_limits;
    VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia_cores;
    VkPhysicalDeviceShaderCoreProperties2AMD amd_cores;
    VkPhysicalDevice16BitStorageFeatures storage;
    VkPhysicalDeviceSubgroupSizeControlFeatures size_control;
    VkPhysicalDeviceShaderFloat16Int8Features arithmetic;
    VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrix;
    VkPhysicalDeviceCooperativeMatrix2FeaturesNV matrix2;
    VkPhysicalDeviceShaderBfloat16FeaturesKHR bf16;
    VkPhysicalDevicePipelineRobustnessFeatures robustness;
} survey;

static bool offers(const survey *found, const char *extension) {
    return ng_vk_has_extension(found->extensions, found->extension_count, extension);
}

static bool offers_size_control(const survey *found) {
    return found->version >= NG_VK_VERSION(1, 3) ||
           offers(found, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
}

#define ASK(query, structure, type)                                                                \
    ((structure).sType = (type), (structure).pNext = (query).pNext, (query).pNext = &(structure))

static void query_properties(ng_vk_physical *physical, survey *found) {
    VkPhysicalDeviceProperties2 query = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
    ASK(query, physical->identity, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES);
    ASK(query, physical->subgroups, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
    if (found->version >= NG_VK_VERSION(1, 2) ||
        offers(found, VK_KHR_DRIVER_PROPERTIES_EXTENSION_NAME))
        ASK(query, physical->driver, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES);
    if (offers_size_control(found))
        ASK(query, physical->subgroup_sizes,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES);
    if (found->version >= NG_VK_VERSION(1, 3)) {
        ASK(query, physical->dot_products,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES);
        ASK(query, found->float_controls,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES);
    }
    if (offers(found, VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME))
        ASK(query, found->matrix2_limits,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_PROPERTIES_NV);
    if (offers(found, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME))
        ASK(query, found->nvidia_cores,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV);
    if (offers(found, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME))
        ASK(query, found->amd_cores,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD);
    vkGetPhysicalDeviceProperties2(physical->handle, &query);
}

static void query_features(ng_vk_physical *physical, survey *found) {
    VkPhysicalDeviceFeatures2 query = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
    ASK(query, found->storage, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES);
    if (offers_size_control(found))
        ASK(query, found->size_control,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES);
    if (found->version >= NG_VK_VERSION(1, 3))
        ASK(query, found->arithmetic,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_FLOAT16_INT8_FEATURES);
    if (offers(found, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME))
        ASK(query, found->matrix,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR);
    if (offers(found, VK_NV_COOPERATIVE_MATRIX_2_EXTENSION_NAME))
        ASK(query, found->matrix2,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_2_FEATURES_NV);
    if (offers(found, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME))
        ASK(query, found->bf16, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR);
    if (offers(found, VK_EXT_PIPELINE_ROBUSTNESS_EXTENSION_NAME))
        ASK(query, found->robustness,
            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_ROBUSTNESS_FEATURES);
    vkGetPhysicalDeviceFeatures2(physical->handle, &query);
    physical->optional_bounds_checks = found->robustness.pipelineRobustness;
    physical->int16 = query.features.shaderInt16;
    physical->portability_subset = offers(found, VK_KHR_PORTABILITY_SUBSET_EXTENSION_NAME);
}

/* Prefers a family without graphics, whose work does not hold up the desktop. */
static bool choose_queue_family(ng_vk_physical *physical) {
    VkQueueFamilyProperties families[16];
    uint32_t count = NG_COUNT(families);
    vkGetPhysicalDeviceQueueFamilyProperties(physical->handle, &count, families);
    bool chosen = false;
    for (uint32_t i = 0; i < count; i++) {
        if (!(families[i].queueFlags & VK_QUEUE_COMPUTE_BIT)) continue;
        chosen = true;
        physical->queue_family = i;
        physical->timestamp_bits = families[i].timestampValidBits;
        if (!(families[i].queueFlags & VK_QUEUE_GRAPHICS_BIT)) break;
    }
    return chosen;
}

static ng_vk_tier offered_tier(const ng_vk_physical *physical, const survey *found) {
    const VkSubgroupFeatureFlags operations =
        VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_ARITHMETIC_BIT |
        VK_SUBGROUP_FEATURE_BALLOT_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
    const VkPhysicalDeviceSubgroupSizeControlProperties *sizes = &physical->subgroup_sizes;
    bool exact_size = sizes->minSubgroupSize == sizes->maxSubgroupSize ||
                      (found->size_control.subgroupSizeControl &&
                       (sizes->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT));
    if (!found->storage.storageBuffer16BitAccess || !found->size_control.computeFullSubgroups ||
        !exact_size || (physical->subgroups.supportedOperations & operations) != operations)
        return NG_VK_PLAIN;

    if (!found->matrix.cooperativeMatrix || !found->arithmetic.shaderFloat16 ||
        !found->float_controls.shaderRoundingModeRTEFloat16)
        return NG_VK_HALF;

    const VkPhysicalDeviceCooperativeMatrix2FeaturesNV *more = &found->matrix2;
    bool all = more->cooperativeMatrixWorkgroupScope && more->cooperativeMatrixFlexibleDimensions &&
               more->cooperativeMatrixReductions && more->cooperativeMatrixConversions &&
               more->cooperativeMatrixPerElementOperations &&
               more->cooperativeMatrixTensorAddressing && more->cooperativeMatrixBlockLoads;
    return all ? NG_VK_MATRIX2 : NG_VK_MATRIX;
}

/* The largest shape, up to 16 each way, that multiplies `input` into f32 sums. */
static ng_vk_matrix_shape matrix_shape(VkPhysicalDevice handle, VkComponentTypeKHR input) {
    VkCooperativeMatrixPropertiesKHR shapes[128];
    uint32_t count = NG_COUNT(shapes);
    for (uint32_t i = 0; i < count; i++)
        shapes[i] = (VkCooperativeMatrixPropertiesKHR){
            .sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
    if (vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR(handle, &count, shapes) < 0) count = 0;

    ng_vk_matrix_shape best = {0};
    for (const VkCooperativeMatrixPropertiesKHR *s = shapes; s < shapes + count; s++) {
        bool usable = s->AType == input && s->BType == input &&
                      s->CType == VK_COMPONENT_TYPE_FLOAT32_KHR && s->ResultType == s->CType &&
                      s->scope == VK_SCOPE_SUBGROUP_KHR && !s->saturatingAccumulation &&
                      s->MSize <= 16 && s->NSize <= 16 && s->KSize <= 16;
        if (usable && s->MSize * s->NSize * s->KSize > best.m * best.n * best.k)
            best = (ng_vk_matrix_shape){s->MSize, s->NSize, s->KSize};
    }
    return best;
}

static void choose_tier(ng_vk_caps *caps, const ng_vk_physical *physical, const survey *found,
                        ng_vk_tier highest) {
    ng_vk_tier offered = offered_tier(physical, found), trusted = ng_vk_trusted_tier(physical);
    caps->tier = NG_MIN(NG_MIN(offered, trusted), highest);
    if (caps->tier < NG_VK_MATRIX) return;
    caps->matrix[NG_F16] = matrix_shape(physical->handle, VK_COMPONENT_TYPE_FLOAT16_KHR);
    if (!caps->matrix[NG_F16].m)
        caps->tier = NG_VK_HALF;
    else if (found->bf16.shaderBFloat16Type && found->bf16.shaderBFloat16CooperativeMatrix)
        caps->matrix[NG_BF16] = matrix_shape(physical->handle, VK_COMPONENT_TYPE_BFLOAT16_KHR);
}

static uint32_t compute_units(ng_device_kind kind, const survey *found) {
    uint32_t reported = found->nvidia_cores.shaderSMCount + found->amd_cores.activeComputeUnitCount;
    if (reported) return reported;
    return kind == NG_SOFTWARE ? (uint32_t)ng_processor_count() : kind == NG_DISCRETE ? 32 : 8;
}

static void read_limits(ng_vk_caps *caps, const ng_vk_physical *physical, bool minimum) {
    const VkPhysicalDeviceLimits *limits = &physical->properties.limits;
    const VkPhysicalDeviceSubgroupSizeControlProperties *sizes = &physical->subgroup_sizes;
    caps->subgroup_size = physical->subgroups.subgroupSize;
    caps->max_invocations =
        NG_MIN(limits->maxComputeWorkGroupInvocations, limits->maxComputeWorkGroupSize[0]);
    if (caps->tier >= NG_VK_HALF && sizes->minSubgroupSize != sizes->maxSubgroupSize)
        caps->max_invocations =
            (uint32_t)NG_MIN(caps->max_invocations,
                             (uint64_t)sizes->maxComputeWorkgroupSubgroups * caps->subgroup_size);
    for (int axis = 0; axis < 3; axis++)
        caps->max_groups[axis] = minimum ? 65535 : limits->maxComputeWorkGroupCount[axis];
    caps->shared_bytes = minimum ? 16384 : limits->maxComputeSharedMemorySize;
    caps->max_operand = NG_MIN(limits->maxStorageBufferRange, minimum ? 128u << 20 : MAX_BUFFER);
    caps->max_operand -= caps->max_operand % NG_VK_ALIGNMENT;
    if (minimum) caps->max_invocations = NG_MIN(caps->max_invocations, 128);
}

static ng_device_kind kind_of(VkPhysicalDeviceType type) {
    if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return NG_DISCRETE;
    return type == VK_PHYSICAL_DEVICE_TYPE_CPU ? NG_SOFTWARE : NG_INTEGRATED;
}

/* An integrated GPU can use every heap; a discrete one only its own. */
static size_t usable_memory(const VkPhysicalDeviceMemoryProperties *memory, ng_device_kind kind) {
    size_t largest_local = 0, total = 0;
    for (uint32_t i = 0; i < memory->memoryHeapCount; i++) {
        const VkMemoryHeap *heap = &memory->memoryHeaps[i];
        total += heap->size;
        if (heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT)
            largest_local = NG_MAX(largest_local, heap->size);
    }
    return kind == NG_DISCRETE ? largest_local : total;
}

static void write_details(ng_vk_device *device) {
    const ng_vk_caps *caps = &device->caps;
    const ng_vk_physical *physical = &device->physical;
    const VkPhysicalDeviceProperties *p = &physical->properties;
    const ng_vk_matrix_shape f16 = caps->matrix[NG_F16], bf16 = caps->matrix[NG_BF16];
    char tiers[64];
    for (int tier = 0, length = 0; tier <= (int)caps->tier; tier++)
        length += snprintf(tiers + length, sizeof tiers - length, "%s%s", tier ? ", " : "",
                           ng_vk_tier_name(tier));
    (void)snprintf(device->base.details, sizeof device->base.details,
                   "tiers: %s\n"
                   "driver: %.80s %.120s (0x%08x)\n"
                   "hardware: vendor 0x%04x, device 0x%04x, Vulkan %u.%u.%u\n"
                   "workgroups: %u invocations, %u shared bytes, subgroups of %u, grid %ux%ux%u\n"
                   "buffers: %zu bytes a binding\n"
                   "matrices: fp16 %ux%ux%u, bf16 %ux%ux%u",
                   tiers, physical->driver.driverName, physical->driver.driverInfo,
                   p->driverVersion, p->vendorID, p->deviceID, p->apiVersion >> 22,
                   p->apiVersion >> 12 & 0x3FF, p->apiVersion & 0xFFF, caps->max_invocations,
                   caps->shared_bytes, caps->subgroup_size, caps->max_groups[0],
                   caps->max_groups[1], caps->max_groups[2], caps->max_operand, f16.m, f16.n, f16.k,
                   bf16.m, bf16.n, bf16.k);
}

void ng_vk_describe(ng_vk_device *device) {
    write_details(device);
    ng_device *base = &device->base;
    const ng_vk_caps *caps = &device->caps;
    bool f16 = caps->matrix[NG_F16].m, bf16 = caps->matrix[NG_BF16].m;
    (void)snprintf(base->features, sizeof base->features, "%s%s%s", ng_vk_tier_name(caps->tier),
                   f16 ? " fp16" : "", bf16 ? " bf16" : "");
    base->alignment = NG_VK_ALIGNMENT;
    base->max_buffer = MAX_BUFFER;
    base->max_operand = caps->max_operand;
    base->reuse_distance = 4;
    /* Two large tiles for each unit, with k in three pieces. More would hold too much memory. */
    base->products_at_once = (int64_t)caps->compute_units * 2 * 128 * 128 / 3;
    base->half_storage = base->half_activations = caps->tier >= NG_VK_HALF;
    base->fastest_matmul = bf16 ? NG_BF16 : f16 ? NG_F16 : NG_F32;
    base->fast_f16 = f16;
}

/* Devices are probed one at a time. The best drivers offer about 300 extensions. */
static bool list_extensions(VkPhysicalDevice handle, survey *found) {
    static VkExtensionProperties offered[2048];
    found->extensions = offered;
    found->extension_count = NG_COUNT(offered);
    return vkEnumerateDeviceExtensionProperties(handle, NULL, &found->extension_count, offered) >=
           0;
}

const char *ng_vk_probe(ng_vk_device *device, VkPhysicalDevice handle,
                        const ng_vk_settings *settings) {
    ng_vk_physical *physical = &device->physical;
    const VkPhysicalDeviceProperties *properties = &physical->properties;
    physical->handle = handle;
    vkGetPhysicalDeviceProperties(handle, &physical->properties);
    vkGetPhysicalDeviceMemoryProperties(handle, &physical->memory);
    (void)snprintf(device->base.name, sizeof device->base.name, "%s", properties->deviceName);
    if (properties->apiVersion < NG_VK_VERSION(1, 1)) return "its driver is older than Vulkan 1.1";
    if (properties->limits.maxPerStageDescriptorStorageBuffers < NG_VK_MAX_BINDINGS)
        return "its shaders can use too few buffers";
    if (!choose_queue_family(physical)) return "it has no compute queue";

    survey found = {.version = properties->apiVersion};
    if (!list_extensions(handle, &found)) return "its driver did not list its extensions";
    query_properties(physical, &found);
    query_features(physical, &found);

    ng_vk_caps *caps = &device->caps;
    device->base.kind = kind_of(properties->deviceType);
    device->base.memory = usable_memory(&physical->memory, device->base.kind);
    choose_tier(caps, physical, &found, settings->highest_tier);
    read_limits(caps, physical, settings->minimum_limits);
    caps->compute_units = compute_units(device->base.kind, &found);
    caps->unrolled_steps = ng_vk_unrolled_steps(physical, settings->minimum_limits);
    caps->matrix2_reserved_bytes =
        found.matrix2_limits.cooperativeMatrixWorkgroupScopeReservedSharedMemory;
    ng_vk_describe(device);
    return NULL;
}

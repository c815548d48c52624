/* All that depends on who made the device or its driver. */
#include <string.h>

#include "runtime.h"

#define VENDOR_AMD 0x1002

static bool any(const ng_vk_physical *physical) {
    (void)physical;
    return true;
}

static bool is_amd(const ng_vk_physical *physical) {
    return physical->properties.vendorID == VENDOR_AMD;
}

/* Matrix units came with RDNA 3, as did this dot product. Integrated parts are left out because the
 * shape query itself has crashed on one. */
static bool is_discrete_rdna3_or_later(const ng_vk_physical *physical) {
    return physical->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU &&
           physical->dot_products.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
}

/* Earlier parts also run 8 lanes, and their matrices lose to plain kernels. */
static bool is_xe2_or_later(const ng_vk_physical *physical) {
    return physical->subgroup_sizes.minSubgroupSize >= 16;
}

/* A device that is not here gets NG_VK_HALF at most: some drivers offer matrices that they emulate
 * slowly or wrongly. */
static const struct {
    VkDriverId driver;
    ng_vk_tier tier;
    bool (*applies)(const ng_vk_physical *physical);
} TRUSTED[] = {
    {VK_DRIVER_ID_NVIDIA_PROPRIETARY, NG_VK_MATRIX2, any},
    {VK_DRIVER_ID_MESA_RADV, NG_VK_MATRIX, any},
    {VK_DRIVER_ID_AMD_PROPRIETARY, NG_VK_MATRIX, is_discrete_rdna3_or_later},
    {VK_DRIVER_ID_AMD_OPEN_SOURCE, NG_VK_MATRIX, is_discrete_rdna3_or_later},
    {VK_DRIVER_ID_INTEL_PROPRIETARY_WINDOWS, NG_VK_MATRIX, is_xe2_or_later},
    {VK_DRIVER_ID_INTEL_OPEN_SOURCE_MESA, NG_VK_MATRIX, is_xe2_or_later},
    {VK_DRIVER_ID_MESA_LLVMPIPE, NG_VK_MATRIX, any},
    {VK_DRIVER_ID_MOLTENVK, NG_VK_PLAIN, is_amd}, /* its subgroup operations give wrong results */
};

ng_vk_tier ng_vk_trusted_tier(const ng_vk_physical *physical) {
    for (int i = 0; i < NG_COUNT(TRUSTED); i++)
        if (TRUSTED[i].driver == physical->driver.driverID && TRUSTED[i].applies(physical))
            return TRUSTED[i].tier;
    return NG_VK_HALF;
}

/* A software driver is for trying things out. With loops unrolled it compiles a small model's step
 * for five times as long, to run it twice as fast. The map's loop, though, is over its steps, and
 * the denoiser runs for longer than it compiles. */
bool ng_vk_should_keep_loops(const ng_vk_physical *physical, const char *shader) {
    return physical->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU &&
           strncmp(shader, "map", strlen("map")) != 0 &&
           strncmp(shader, "conv", strlen("conv")) != 0;
}

/* Mesa unrolls any loop when asked, and takes a second for steps that are written out. NVIDIA's
 * limit was measured, and stands for the others'. */
int ng_vk_unrolled_steps(const ng_vk_physical *physical, bool minimum_limits) {
    return strstr(physical->driver.driverInfo, "Mesa") && !minimum_limits ? INT32_MAX : 24;
}

bool ng_vk_preferred_driver(const ng_vk_physical *physical) {
    VkDriverId driver = physical->driver.driverID;
    return driver == VK_DRIVER_ID_MESA_RADV || driver == VK_DRIVER_ID_NVIDIA_PROPRIETARY;
}

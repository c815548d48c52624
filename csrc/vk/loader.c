/* The Vulkan loader, opened at run time; the instance; and the validation layer. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime.h"

#define DEFINE_COMMAND(name) PFN_##name name;
NG_VK_COMMANDS(DEFINE_COMMAND)

#define VALIDATION_LAYER "VK_LAYER_KHRONOS_validation"

static const char *const LOADERS[] = {
#if defined(_WIN32)
    "vulkan-1.dll",
#elif defined(__APPLE__)
    /* dlopen does not search where the SDK and Homebrew install. MoltenVK can be its own loader. */
    "libvulkan.1.dylib", "/usr/local/lib/libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
    "libMoltenVK.dylib", "/usr/local/lib/libMoltenVK.dylib", "/opt/homebrew/lib/libMoltenVK.dylib",
#else
    "libvulkan.so.1",
#endif
};
static const char *const TIER_NAMES[] = {"plain", "half", "matrix", "matrix2"};

static VkDebugUtilsMessengerEXT messenger;
static ng_mutex report_lock = NG_MUTEX_INIT;
static char report[900]; /* the first validation error that has not been raised */

const char *ng_vk_tier_name(ng_vk_tier tier) { return TIER_NAMES[tier]; }

static const char *variable(const char *name, const char *unset) {
    const char *value = getenv(name);
    return value && *value ? value : unset;
}

/* Sets *choice to the position of the variable's value in `values`, unless it is unset. */
static bool read_choice(const char *name, const char *const *values, int count, int *choice,
                        char *reason, size_t size) {
    const char *value = variable(name, values[*choice]);
    for (*choice = 0; *choice < count; ++*choice)
        if (strcmp(value, values[*choice]) == 0) return true;
    int length = snprintf(reason, size, "%s is '%.40s', but must be one of:", name, value);
    for (int i = 0; i < count; i++)
        length +=
            snprintf(reason + length, size - (size_t)length, "%s %s", i ? "," : "", values[i]);
    return false;
}

static bool read_settings(ng_vk_settings *settings, char *reason, size_t size) {
    static const char *const LIMITS[] = {"device", "minimum"}, *const SWITCH[] = {"0", "1"};
    int tier = NG_VK_MATRIX2, minimum = 0, validate = 0;
    bool valid =
        read_choice("NANOGPT_VULKAN_TIER", TIER_NAMES, NG_COUNT(TIER_NAMES), &tier, reason, size) &&
        read_choice("NANOGPT_VULKAN_LIMITS", LIMITS, 2, &minimum, reason, size) &&
        read_choice("NANOGPT_VULKAN_VALIDATE", SWITCH, 2, &validate, reason, size);
    *settings = (ng_vk_settings){(ng_vk_tier)tier, minimum, validate};
    return valid;
}

static VkBool32 note_error(VkDebugUtilsMessageSeverityFlagBitsEXT severity,
                           VkDebugUtilsMessageTypeFlagsEXT type,
                           const VkDebugUtilsMessengerCallbackDataEXT *message, void *unused) {
    (void)severity, (void)type, (void)unused;
    /* Also printed, since nothing can be raised during shutdown. */
    (void)fprintf(stderr, "Vulkan validation: %s\n", message->pMessage);
    ng_lock(&report_lock);
    if (!*report) (void)snprintf(report, sizeof report, "%s", message->pMessage);
    ng_unlock(&report_lock);
    return VK_FALSE;
}

bool ng_vk_check_validation(void) {
    if (!messenger) return true;
    ng_lock(&report_lock);
    bool clean = !*report || ng_fail(NG_DEVICE_ERROR, "Vulkan validation: %s", report);
    *report = '\0';
    ng_unlock(&report_lock);
    return clean;
}

bool ng_vk_has_extension(const VkExtensionProperties *offered, uint32_t count, const char *name) {
    for (uint32_t i = 0; i < count; i++)
        if (strcmp(offered[i].extensionName, name) == 0) return true;
    return false;
}

static bool open_loader(void) {
    void *library = NULL;
    for (int i = 0; i < NG_COUNT(LOADERS) && !library; i++) library = ng_library_open(LOADERS[i]);
    void *entry = library ? ng_library_symbol(library, "vkGetInstanceProcAddr") : NULL;
    memcpy((void *)&vkGetInstanceProcAddr, (void *)&entry, sizeof entry);
    return entry;
}

/* With no instance this finds only the commands that need none. */
static void load_commands(VkInstance instance) {
    PFN_vkGetInstanceProcAddr find = vkGetInstanceProcAddr;
#define LOAD_COMMAND(name) name = (PFN_##name)find(instance, #name);
    NG_VK_COMMANDS(LOAD_COMMAND)
    vkGetInstanceProcAddr = find;
}

static VkResult create_instance(bool validate, VkInstance *instance) {
    const VkBool32 on = VK_TRUE;
    const VkLayerSettingEXT checks[] = {
        {VALIDATION_LAYER, "validate_sync", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1, &on},
        {VALIDATION_LAYER, "syncval_shader_accesses_heuristic", VK_LAYER_SETTING_TYPE_BOOL32_EXT, 1,
         &on},
    };
    const VkLayerSettingsCreateInfoEXT layer_settings = {
        .sType = VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
        .settingCount = NG_COUNT(checks),
        .pSettings = checks};
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .pEngineName = "nanogpt",
                                           .apiVersion = NG_VK_VERSION(1, 3)};
    const char *extensions[3], *layer = VALIDATION_LAYER;
    VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application,
                                 .ppEnabledLayerNames = &layer,
                                 .ppEnabledExtensionNames = extensions};

    /* MoltenVK is hidden without this. */
    VkExtensionProperties offered[96];
    uint32_t count = NG_COUNT(offered);
    if (vkEnumerateInstanceExtensionProperties(NULL, &count, offered) >= 0 &&
        ng_vk_has_extension(offered, count, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME)) {
        extensions[info.enabledExtensionCount++] = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
        info.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
    }
    if (validate) {
        extensions[info.enabledExtensionCount++] = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
        extensions[info.enabledExtensionCount++] = VK_EXT_LAYER_SETTINGS_EXTENSION_NAME;
        info.enabledLayerCount = 1;
        info.pNext = &layer_settings;
    }
    return vkCreateInstance(&info, NULL, instance);
}

static VkResult listen_to_validation(VkInstance instance) {
    const VkDebugUtilsMessengerCreateInfoEXT info = {
        .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
        .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
        .pfnUserCallback = note_error};
    return vkCreateDebugUtilsMessengerEXT(instance, &info, NULL, &messenger);
}

static VkInstance explain(const char *text, char *reason, size_t size) {
    (void)snprintf(reason, size, "%s", text);
    return VK_NULL_HANDLE;
}

VkInstance ng_vk_create_instance(ng_vk_settings *settings, char *reason, size_t size) {
    if (!read_settings(settings, reason, size)) return VK_NULL_HANDLE;
    if (!open_loader()) {
        (void)snprintf(reason, size, "the Vulkan loader (%s) is not installed", LOADERS[0]);
        return VK_NULL_HANDLE;
    }
    load_commands(VK_NULL_HANDLE);
    if (!vkEnumerateInstanceVersion)
        return explain("the Vulkan loader is older than version 1.1", reason, size);

    VkInstance instance;
    VkResult result = create_instance(settings->validate, &instance);
    if (result == VK_ERROR_LAYER_NOT_PRESENT)
        return explain("NANOGPT_VULKAN_VALIDATE is set, but " VALIDATION_LAYER
                       " is missing or does not load",
                       reason, size);
    if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
        return explain("no Vulkan driver was found (a container needs the GPU's graphics "
                       "libraries as well as its compute ones)",
                       reason, size);
    if (result == VK_SUCCESS) {
        load_commands(instance);
        if (settings->validate) result = listen_to_validation(instance);
        if (result == VK_SUCCESS) return instance;
        vkDestroyInstance(instance, NULL);
    }
    (void)snprintf(reason, size, "Vulkan did not start (VkResult %d)", result);
    return VK_NULL_HANDLE;
}

void ng_vk_destroy_instance(VkInstance instance) {
    if (messenger) vkDestroyDebugUtilsMessengerEXT(instance, messenger, NULL);
    messenger = VK_NULL_HANDLE;
    vkDestroyInstance(instance, NULL);
}

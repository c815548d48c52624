/* What the files of the Vulkan runtime share. A function that takes an open device needs its lock
 * held; backend.c takes it. */
#ifndef NG_VK_RUNTIME_H
#define NG_VK_RUNTIME_H

#include "../backend.h"
#include "../platform.h"
#include "lower.h"
#include "vulkan_api.h"

#define NG_VK_VERSION(major, minor) ((uint32_t)(major) << 22 | (uint32_t)(minor) << 12)

#define NG_VK_ALIGNMENT 256          /* the most that any device asks of an offset */
#define NG_VK_BATCHES 16             /* submissions in flight */
#define NG_VK_BATCH_STEPS 64         /* eager dispatches in one submission */
#define NG_VK_BATCH_STAGING 0x80000u /* bytes of small transfers in one submission */
/* Command buffers in one submission: few, as the device idles while the host hands over the first.
 */
#define NG_VK_MAX_PRERECORDED 16

typedef struct ng_vk_device ng_vk_device;

/* loader.c */

typedef struct {
    ng_vk_tier highest_tier;
    bool minimum_limits, validate;
} ng_vk_settings;

/* Reads the environment and makes the instance. On failure, `reason` says why. */
VkInstance ng_vk_create_instance(ng_vk_settings *settings, char *reason, size_t size);
void ng_vk_destroy_instance(VkInstance instance);
bool ng_vk_has_extension(const VkExtensionProperties *offered, uint32_t count, const char *name);
/* Fails, once, if the validation layer has reported an error. */
bool ng_vk_check_validation(void);
const char *ng_vk_tier_name(ng_vk_tier tier);

/* probe.c and quirks.c */

/* What a physical device says of itself. */
typedef struct {
    VkPhysicalDevice handle;
    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory;
    VkPhysicalDeviceIDProperties identity;
    VkPhysicalDeviceDriverProperties driver;
    VkPhysicalDeviceSubgroupProperties subgroups;
    VkPhysicalDeviceSubgroupSizeControlProperties subgroup_sizes;
    VkPhysicalDeviceShaderIntegerDotProductProperties dot_products;
    uint32_t queue_family, timestamp_bits;
    bool portability_subset, int16, optional_bounds_checks;
} ng_vk_physical;

/* Fills in what is known before the device is opened. Returns why it is unusable, or NULL. */
const char *ng_vk_probe(ng_vk_device *device, VkPhysicalDevice handle,
                        const ng_vk_settings *settings);
/* Derives the device's public fields from its caps. */
void ng_vk_describe(ng_vk_device *device);
/* The highest tier that is known to be right and fast on this kind of device. */
ng_vk_tier ng_vk_trusted_tier(const ng_vk_physical *physical);
bool ng_vk_should_keep_loops(const ng_vk_physical *physical, const char *shader);
int ng_vk_unrolled_steps(const ng_vk_physical *physical, bool minimum_limits);
/* Whether, of two drivers for one card, `physical` is the one to use. */
bool ng_vk_preferred_driver(const ng_vk_physical *physical);

/* device.c */

bool ng_vk_open(ng_vk_device *device);
void ng_vk_close(ng_vk_device *device);
/* Fails unless the device is open and sound. */
bool ng_vk_usable(const ng_vk_device *device);
/* Turns a failed call into an error, and notes the loss of the device. */
bool ng_vk_check(ng_vk_device *device, VkResult result, const char *action);

/* memory.c */

typedef enum { NG_VK_DEVICE_MEMORY, NG_VK_STAGING_MEMORY } ng_vk_memory_use;

/* One allocation, and a buffer over all of it. */
typedef struct {
    VkDeviceMemory memory;
    VkBuffer buffer;
    size_t bytes;
    char *mapped; /* for staging */
} ng_vk_block;

typedef struct ng_vk_arena ng_vk_arena;
struct ng_buffer {
    ng_vk_arena *arena;
    VkBuffer handle;
    size_t offset, bytes;
};

bool ng_vk_create_block(ng_vk_device *device, ng_vk_memory_use use, size_t bytes,
                        ng_vk_block *block);
void ng_vk_destroy_block(ng_vk_device *device, ng_vk_block *block);
ng_buffer *ng_vk_alloc(ng_vk_device *device, size_t bytes);
/* Returns the range to its arena. The structure itself is the caller's to free(). */
void ng_vk_free(ng_vk_device *device, const ng_buffer *buffer);
void ng_vk_destroy_arenas(ng_vk_device *device);

/* pipeline.c */

typedef struct ng_vk_pipeline ng_vk_pipeline;

/* A dispatch, or a piece of a long one, ready to record. */
typedef struct {
    ng_vk_dispatch dispatch;
    uint32_t base[3]; /* its first workgroup */
    VkPipeline pipeline;
    const ng_node *node;
    double cost; /* see ng_vk_queue.speed */
    bool first;  /* of its node */
} ng_vk_step;
typedef NG_LIST(ng_vk_step) ng_vk_steps;

bool ng_vk_create_layouts(ng_vk_device *device);
/* Gives each step its pipeline, building the missing ones in parallel. */
bool ng_vk_find_pipelines(ng_vk_device *device, ng_vk_steps *steps);
void ng_vk_destroy_pipelines(ng_vk_device *device);

/* record.c */

typedef struct {
    VkBuffer buffer;
    size_t begin, end;
    bool written;
} ng_vk_range;

/* Appends the steps of a node, cut into pieces that fit a submission. */
bool ng_vk_add_steps(ng_vk_device *device, const ng_node *node, ng_vk_steps *steps);
/* The same for a plan's nodes, some of which share a dispatch. `scratch` is allocated the first
 * time that those need it. */
bool ng_vk_add_fused_steps(ng_vk_device *device, const ng_node *nodes, size_t count,
                           ng_buffer *scratch, ng_vk_steps *steps);
/* Returns how many there are. */
int ng_vk_step_ranges(const ng_vk_step *step, ng_vk_range ranges[NG_VK_MAX_BINDINGS]);
bool ng_vk_conflict(const ng_vk_range *a, size_t a_count, const ng_vk_range *b, size_t b_count);
bool ng_vk_create_descriptor_pool(ng_vk_device *device, size_t steps, VkDescriptorPool *pool);
VkResult ng_vk_create_command_pool(const ng_vk_device *device, VkCommandPool *pool);
VkResult ng_vk_allocate_commands(const ng_vk_device *device, VkCommandPool pool,
                                 VkCommandBuffer *commands);
bool ng_vk_begin_commands(ng_vk_device *device, VkCommandBufferUsageFlags usage,
                          VkCommandBuffer commands);
bool ng_vk_record_step(ng_vk_device *device, VkCommandBuffer commands, VkDescriptorPool pool,
                       const ng_vk_step *step);

typedef enum {
    NG_VK_BETWEEN_SHADERS,
    NG_VK_BETWEEN_ANY, /* shaders and transfers */
    NG_VK_BEFORE_HOST,
} ng_vk_barrier_kind;
void ng_vk_barrier(VkCommandBuffer commands, ng_vk_barrier_kind kind);

/* queue.c */

/* One submission: eager commands, then any prerecorded command buffers. */
typedef struct {
    VkCommandPool pool;
    VkCommandBuffer commands;
    VkCommandBuffer opening, closing; /* start and stop its timer, if it is timed */
    VkDescriptorPool descriptors;
    VkFence fence;
    bool begun, timed;
    bool opened; /* whether `opening` is recorded */
    size_t steps, staged_bytes;
    double cost;
} ng_vk_batch;

/* Batches are numbered from 0. Those before `finished` are done, those before `submitted` are with
 * the device, and number `submitted` is being filled. */
typedef struct {
    VkQueue handle;
    VkQueryPool timestamps;
    ng_vk_batch batches[NG_VK_BATCHES];
    uint64_t finished, submitted;
    NG_LIST(ng_vk_range) unordered; /* touched since the last barrier */
    ng_vk_block staging;            /* NG_VK_BATCH_STAGING bytes for each batch */
    double speed;                   /* cost per second, as measured; cost is about fp32 FLOPs */
} ng_vk_queue;

bool ng_vk_create_queue(ng_vk_device *device);
void ng_vk_destroy_queue(ng_vk_device *device);
/* The most cost that one submission should have. */
double ng_vk_budget(const ng_vk_device *device);
/* The batch being filled, after submitting it if it has no room for this much more. */
ng_vk_batch *ng_vk_batch_with_room(ng_vk_device *device, double cost, size_t staged_bytes);
/* Orders the next command of that batch, which touches `ranges`, after those it depends on. */
bool ng_vk_order(ng_vk_device *device, const ng_vk_range *ranges, size_t count);
/* Runs steps through batches, timing each if the profiler is on. */
bool ng_vk_enqueue(ng_vk_device *device, const ng_vk_steps *steps);
/* Submits the batch being filled, followed by `count` command buffers of total `cost`. */
bool ng_vk_submit(ng_vk_device *device, const VkCommandBuffer *prerecorded, size_t count,
                  double cost);
/* Waits until the first `batches` batches are done. They must have been submitted. */
bool ng_vk_wait(ng_vk_device *device, uint64_t batches);
bool ng_vk_finish(ng_vk_device *device);

/* transfer.c */

bool ng_vk_write(ng_vk_device *device, ng_buffer *buffer, size_t offset, const void *data,
                 size_t bytes);
bool ng_vk_read(ng_vk_device *device, ng_buffer *buffer, size_t offset, void *data, size_t bytes);

/* plan.c */

ng_plan *ng_vk_plan(ng_vk_device *device, const ng_node *nodes, size_t count, size_t commit);
/* Lets go of the lock between submissions. */
bool ng_vk_run(ng_vk_device *device, ng_plan *plan, int times);
void ng_vk_free_plan(ng_vk_device *device, ng_plan *plan);
/* Frees the commands of every plan, which may then only be freed. */
void ng_vk_abandon_plans(ng_vk_device *device);

/* matrix_check.c */

/* Lowers the device's caps unless its cooperative matrices give a known product. */
bool ng_vk_check_matrices(ng_vk_device *device);

#define NG_VK_SLICES 4 /* of a large transfer, in flight */

struct ng_vk_device {
    ng_device base;
    ng_vk_physical physical;
    ng_vk_caps caps;

    ng_mutex lock;
    VkDevice handle; /* NULL unless open */
    bool lost;
    ng_vk_queue queue;

    NG_LIST(ng_vk_arena *) arenas;
    size_t arena_bytes;
    ng_vk_block placeholder; /* what absent operands are bound to */
    size_t placeholder_turn;
    ng_vk_block slices[NG_VK_SLICES];   /* staging for large transfers, made on first use */
    uint64_t slice_users[NG_VK_SLICES]; /* how many batches must finish before each is free */

    VkDescriptorSetLayout set_layout;
    VkPipelineLayout pipeline_layout;
    NG_LIST(ng_vk_pipeline *) pipelines;
    NG_LIST(ng_plan *) plans;
};

#endif

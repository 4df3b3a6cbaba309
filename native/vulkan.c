/* Vulkan 1.2. Work is recorded into a ring of batches, with a barrier before each command, and a
   timeline semaphore counts the batches that have finished. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "system.h"
#include "vulkan_api.h"

enum {
    MOST_DEVICES = 32,
    BATCHES = 8,
    LAUNCHES_PER_BATCH = 64,
    MOST_BUFFERS = 128,
    /* What every device can take as push constants. More words go through a buffer. */
    PUSHED_WORDS = 16,
    SPILL_BYTES = 65536,
    MOST_KEPT_STAGING = 256 << 20,
    /* Arrays leave these many of the driver's allocations free, so that they can still be read. */
    ALLOCATIONS_FOR_STAGING = 4
};

static tvf_vulkan_functions vk;
static VkInstance instance;
static VkPhysicalDevice devices[MOST_DEVICES];
static uint32_t device_count;

typedef struct buffer {
    VkBuffer buffer;
    VkDeviceMemory memory;
    /* Only for staging. A finished batch copies `wanted` bytes to `destination`, if there is one.
     */
    void *mapped, *destination;
    int64_t bytes, wanted;
    struct buffer *next;
} buffer;

typedef struct {
    VkCommandBuffer commands;
    VkDescriptorPool descriptors;
    buffer *staging, **end;
    int32_t launches;
} batch;

typedef struct {
    VkDevice device;
    VkQueue queue;
    VkSemaphore timeline;
    VkCommandPool command_pool;
    VkPhysicalDeviceMemoryProperties memory;
    double seconds_per_tick;
    uint32_t timestamp_bits;
    /* Batch n, from 1, is `batches[n % BATCHES]`. */
    batch batches[BATCHES];
    uint64_t submitted, retired;
    bool recording;
    buffer *spill, *idle_staging;
    int64_t idle_staging_bytes;
    int64_t allocations, most_allocations;
} queue;

typedef struct {
    VkDescriptorSetLayout set;
    VkPipelineLayout layout;
    VkPipeline pipeline;
} pipeline;
typedef struct {
    VkQueryPool query;
    uint64_t batch;
} event;
typedef struct {
    VkPhysicalDeviceFeatures2 v10;
    VkPhysicalDeviceVulkan11Features v11;
    VkPhysicalDeviceVulkan12Features v12;
} features;

static tvf_problem checked(VkResult code, const char *action) {
    if (code >= 0) return NULL;
    const char *meaning =
        code == VK_ERROR_OUT_OF_HOST_MEMORY || code == VK_ERROR_OUT_OF_DEVICE_MEMORY
            ? " (out of memory)"
        : code == VK_ERROR_TOO_MANY_OBJECTS    ? " (too many arrays)"
        : code == VK_ERROR_DEVICE_LOST         ? " (the device was lost)"
        : code == VK_ERROR_INCOMPATIBLE_DRIVER ? " (no driver is installed)"
                                               : "";
    return tvf_describe_problem("Vulkan could not %s: error %d%s", action, code, meaning);
}
#define VK(call, action) TVF_TRY(checked(vk.call, action))
#define INFO(type, ...) \
    { .sType = VK_STRUCTURE_TYPE_##type, __VA_ARGS__ }

static void link_features(features *f) {
    *f = (features){INFO(PHYSICAL_DEVICE_FEATURES_2, .pNext = &f->v11),
                    INFO(PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &f->v12),
                    INFO(PHYSICAL_DEVICE_VULKAN_1_2_FEATURES)};
}

static void query_features(VkPhysicalDevice device, features *f) {
    link_features(f);
    vk.GetPhysicalDeviceFeatures2(device, &f->v10);
}

/* Lower is better; -1 if it cannot run our code. */
static int rank(VkPhysicalDevice device) {
    VkPhysicalDeviceProperties properties;
    features f;
    vk.GetPhysicalDeviceProperties(device, &properties);
    if (properties.apiVersion < VK_API_VERSION_1_2) return -1;
    query_features(device, &f);
    if (!f.v10.features.shaderInt64 || !f.v12.timelineSemaphore) return -1;
    return properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0
           : properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU        ? 2
                                                                         : 1;
}

static tvf_problem find_devices(void) {
    void *library = dlopen(tvf_vulkan_library, RTLD_NOW | RTLD_LOCAL);
    if (!library) return tvf_describe_problem("%s", dlerror());
    PFN_vkGetInstanceProcAddr find =
        (PFN_vkGetInstanceProcAddr)dlsym(library, "vkGetInstanceProcAddr");
    if (!find) return "libvulkan is not a Vulkan loader";
    VkApplicationInfo application =
        INFO(APPLICATION_INFO, .pEngineName = "tvmfront", .apiVersion = VK_API_VERSION_1_2);
    VkInstanceCreateInfo info = INFO(INSTANCE_CREATE_INFO, .pApplicationInfo = &application);
    if (!instance)
        TVF_TRY(
            checked(((PFN_vkCreateInstance)find(NULL, "vkCreateInstance"))(&info, NULL, &instance),
                    "start"));
#define LOAD(name)                                             \
    if (!(vk.name = (PFN_vk##name)find(instance, "vk" #name))) \
        return "libvulkan lacks vk" #name ", so it is older than 1.2";
    TVF_VULKAN_FUNCTIONS(LOAD)
    VkPhysicalDevice all[MOST_DEVICES];
    uint32_t listed = MOST_DEVICES;
    VK(EnumeratePhysicalDevices(instance, &listed, all), "find a device");
    for (int wanted = 0; wanted < 3; wanted++)
        for (uint32_t n = 0; n < listed; n++)
            if (rank(all[n]) == wanted) devices[device_count++] = all[n];
    return device_count ? NULL : "libvulkan finds no device with Vulkan 1.2 and 64-bit integers";
}

static tvf_problem count(int32_t *found) {
    if (!device_count) TVF_TRY(find_devices());
    *found = (int32_t)device_count;
    return NULL;
}

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

static tvf_problem describe(int32_t index, tvf_device_info *info) {
    VkPhysicalDeviceVulkan11Properties v11 = INFO(PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES);
    VkPhysicalDeviceVulkan12Properties v12 =
        INFO(PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES, .pNext = &v11);
    VkPhysicalDeviceProperties2 all = INFO(PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &v12);
    const VkPhysicalDeviceLimits *limits = &all.properties.limits;
    VkPhysicalDeviceMemoryProperties memory;
    features f;
    vk.GetPhysicalDeviceProperties2(devices[index], &all);
    vk.GetPhysicalDeviceMemoryProperties(devices[index], &memory);
    query_features(devices[index], &f);
    snprintf(info->name, sizeof info->name, "%s", all.properties.deviceName);
    strcpy(info->arch, "vulkan");
    if (f.v10.features.shaderFloat64) strcat(info->features, "float64 ");
    if (f.v12.shaderBufferInt64Atomics) strcat(info->features, "atomics64 ");
    if (f.v12.shaderInt8 && f.v12.storageBuffer8BitAccess) strcat(info->features, "int8 ");
    if (f.v10.features.shaderInt16 && f.v11.storageBuffer16BitAccess)
        strcat(info->features, "int16 ");
    if (v12.shaderSignedZeroInfNanPreserveFloat32 &&
        (v12.shaderSignedZeroInfNanPreserveFloat64 || !f.v10.features.shaderFloat64))
        strcat(info->features, "float_controls ");
    if (v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE) strcat(info->features, "lavapipe ");
    for (int dim = 0; dim < 3; dim++) {
        info->max_block[dim] = limits->maxComputeWorkGroupSize[dim];
        info->max_grid[dim] = smaller(limits->maxComputeWorkGroupCount[dim], INT32_MAX);
    }
    info->max_threads = limits->maxComputeWorkGroupInvocations;
    info->shared_bytes = limits->maxComputeSharedMemorySize;
    info->max_buffers = smaller(limits->maxPerStageDescriptorStorageBuffers, MOST_BUFFERS) - 1;
    for (uint32_t n = 0; n < memory.memoryHeapCount; n++)
        if (memory.memoryHeaps[n].flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT &&
            (int64_t)memory.memoryHeaps[n].size > info->memory_bytes)
            info->memory_bytes = (int64_t)memory.memoryHeaps[n].size;
    info->max_allocation = smaller(limits->maxStorageBufferRange, info->memory_bytes);
    if (v11.maxMemoryAllocationSize < (VkDeviceSize)info->max_allocation)
        info->max_allocation = (int64_t)v11.maxMemoryAllocationSize;
    info->is_software = all.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
    return NULL;
}

static void destroy(queue *q, buffer *old) {
    vk.DestroyBuffer(q->device, old->buffer, NULL);
    vk.FreeMemory(q->device, old->memory, NULL);
    free(old);
    q->allocations--;
}

static void drop_idle_staging(queue *q) {
    for (buffer *old; (old = q->idle_staging); destroy(q, old)) q->idle_staging = old->next;
    q->idle_staging_bytes = 0;
}

static uint32_t memory_type(queue *q, uint32_t allowed, VkMemoryPropertyFlags flags) {
    uint32_t n = 0;
    while (n < q->memory.memoryTypeCount &&
           !(allowed >> n & 1 && (q->memory.memoryTypes[n].propertyFlags & flags) == flags))
        n++;
    return n;
}

static tvf_problem back(queue *q, buffer *made, bool staging) {
    VkBufferCreateInfo info =
        INFO(BUFFER_CREATE_INFO, .size = (VkDeviceSize)made->bytes,
             .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                      (staging ? 0 : VK_BUFFER_USAGE_STORAGE_BUFFER_BIT));
    VK(CreateBuffer(q->device, &info, NULL, &made->buffer), "make a buffer");
    VkMemoryRequirements needs;
    vk.GetBufferMemoryRequirements(q->device, made->buffer, &needs);
    VkMemoryPropertyFlags flags =
        staging ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
                : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    uint32_t type = memory_type(q, needs.memoryTypeBits,
                                flags | (staging ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT : 0));
    if (type == q->memory.memoryTypeCount) type = memory_type(q, needs.memoryTypeBits, flags);
    VkMemoryAllocateInfo request =
        INFO(MEMORY_ALLOCATE_INFO, .allocationSize = needs.size, .memoryTypeIndex = type);
    VK(AllocateMemory(q->device, &request, NULL, &made->memory), "allocate");
    VK(BindBufferMemory(q->device, made->buffer, made->memory, 0), "allocate");
    if (staging)
        VK(MapMemory(q->device, made->memory, 0, VK_WHOLE_SIZE, 0, &made->mapped), "map memory");
    return NULL;
}

static tvf_problem create(queue *q, int64_t bytes, bool staging, buffer **made) {
    buffer *fresh = calloc(1, sizeof *fresh);
    if (!fresh) return "the host is out of memory";
    fresh->bytes = bytes;
    q->allocations++;
    tvf_problem problem = back(q, fresh, staging);
    if (problem) destroy(q, fresh);
    else *made = fresh;
    return problem;
}

static tvf_problem start(queue *q, VkPhysicalDevice physical) {
    VkQueueFamilyProperties families[32];
    VkPhysicalDeviceProperties properties;
    uint32_t listed = 32, family = 0;
    vk.GetPhysicalDeviceQueueFamilyProperties(physical, &listed, families);
    vk.GetPhysicalDeviceProperties(physical, &properties);
    vk.GetPhysicalDeviceMemoryProperties(physical, &q->memory);
    while (family < listed && !(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) family++;
    if (family == listed) return "it has no queue for computing";
    q->seconds_per_tick = 1e-9 * properties.limits.timestampPeriod;
    q->most_allocations = properties.limits.maxMemoryAllocationCount;
    q->timestamp_bits = families[family].timestampValidBits;

    features has, use;
    query_features(physical, &has);
    link_features(&use);
#define WANT(name) use.name = has.name
    WANT(v10.features.shaderInt64), WANT(v10.features.shaderFloat64),
        WANT(v10.features.shaderInt16);
    WANT(v11.storageBuffer16BitAccess), WANT(v12.storageBuffer8BitAccess), WANT(v12.shaderInt8);
    WANT(v12.shaderBufferInt64Atomics), WANT(v12.timelineSemaphore);
    float priority = 1;
    VkDeviceQueueCreateInfo one = INFO(DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = family,
                                       .queueCount = 1, .pQueuePriorities = &priority);
    VkDeviceCreateInfo device = INFO(DEVICE_CREATE_INFO, .pNext = &use.v10,
                                     .queueCreateInfoCount = 1, .pQueueCreateInfos = &one);
    VK(CreateDevice(physical, &device, NULL, &q->device), "open the device");
    vk.GetDeviceQueue(q->device, family, 0, &q->queue);

    VkSemaphoreTypeCreateInfo counting =
        INFO(SEMAPHORE_TYPE_CREATE_INFO, .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE);
    VK(CreateSemaphore(q->device,
                       &(VkSemaphoreCreateInfo)INFO(SEMAPHORE_CREATE_INFO, .pNext = &counting),
                       NULL, &q->timeline),
       "make a semaphore");
    VkCommandPoolCreateInfo resettable =
        INFO(COMMAND_POOL_CREATE_INFO, .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
             .queueFamilyIndex = family);
    VkCommandBufferAllocateInfo commands =
        INFO(COMMAND_BUFFER_ALLOCATE_INFO, .commandBufferCount = 1);
    VK(CreateCommandPool(q->device, &resettable, NULL, &commands.commandPool),
       "make a command pool");
    q->command_pool = commands.commandPool;
    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                 LAUNCHES_PER_BATCH * MOST_BUFFERS};
    VkDescriptorPoolCreateInfo sets =
        INFO(DESCRIPTOR_POOL_CREATE_INFO, .maxSets = LAUNCHES_PER_BATCH, .poolSizeCount = 1,
             .pPoolSizes = &size);
    for (batch *each = q->batches; each < q->batches + BATCHES; each++) {
        VK(AllocateCommandBuffers(q->device, &commands, &each->commands), "make a command buffer");
        VK(CreateDescriptorPool(q->device, &sets, NULL, &each->descriptors),
           "make a descriptor pool");
    }
    return create(q, SPILL_BYTES, false, &q->spill);
}

static tvf_problem open_queue(int32_t index, void **opened) {
    queue *q = calloc(1, sizeof *q);
    tvf_problem problem = q ? start(q, devices[index]) : "the host is out of memory";
    if (problem) free(q);
    else *opened = q;
    return problem;
}

static void close_queue(int32_t index, void *opened) {
    queue *q = opened;
    drop_idle_staging(q);
    destroy(q, q->spill);
    for (batch *each = q->batches; each < q->batches + BATCHES; each++)
        vk.DestroyDescriptorPool(q->device, each->descriptors, NULL);
    vk.DestroyCommandPool(q->device, q->command_pool, NULL);
    vk.DestroySemaphore(q->device, q->timeline, NULL);
    vk.DestroyDevice(q->device, NULL);
    free(q);
}

static void stop(void) {
    if (instance && vk.DestroyInstance) vk.DestroyInstance(instance, NULL);
    instance = NULL, device_count = 0;
}

/* Waits for the batches up to `last`, and delivers what they read. */
static tvf_problem retire(queue *q, uint64_t last) {
    if (q->retired >= last) return NULL;
    VkSemaphoreWaitInfo wait = INFO(SEMAPHORE_WAIT_INFO, .semaphoreCount = 1,
                                    .pSemaphores = &q->timeline, .pValues = &last);
    VK(WaitSemaphores(q->device, &wait, UINT64_MAX), "run its queue");
    while (q->retired < last)
        for (buffer **list = &q->batches[++q->retired % BATCHES].staging, *done; (done = *list);) {
            *list = done->next;
            if (done->destination) memcpy(done->destination, done->mapped, (size_t)done->wanted);
            if (q->idle_staging_bytes + done->bytes > MOST_KEPT_STAGING) {
                destroy(q, done);
                continue;
            }
            done->next = q->idle_staging;
            q->idle_staging = done;
            q->idle_staging_bytes += done->bytes;
        }
    return NULL;
}

static batch *current(queue *q) { return &q->batches[(q->submitted + 1) % BATCHES]; }

static void barrier(queue *q, VkPipelineStageFlags stages, VkAccessFlags accesses) {
    VkMemoryBarrier all = INFO(
        MEMORY_BARRIER, .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT,
        .dstAccessMask = accesses);
    vk.CmdPipelineBarrier(current(q)->commands,
                          VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
                          stages, 0, 1, &all, 0, NULL, 0, NULL);
}

static tvf_problem flush(void *opened, bool wait) {
    queue *q = opened;
    if (q->recording) {
        uint64_t number = q->submitted + 1;
        VkTimelineSemaphoreSubmitInfo value =
            INFO(TIMELINE_SEMAPHORE_SUBMIT_INFO, .signalSemaphoreValueCount = 1,
                 .pSignalSemaphoreValues = &number);
        VkSubmitInfo work = INFO(SUBMIT_INFO, .pNext = &value, .commandBufferCount = 1,
                                 .pCommandBuffers = &current(q)->commands,
                                 .signalSemaphoreCount = 1, .pSignalSemaphores = &q->timeline);
        q->recording = false;
        VK(EndCommandBuffer(current(q)->commands), "record commands");
        VK(QueueSubmit(q->queue, 1, &work, VK_NULL_HANDLE), "run its queue");
        q->submitted = number;
    }
    return wait ? retire(q, q->submitted) : NULL;
}

/* Makes the current batch ready for a command that follows all before it. */
static tvf_problem next_command(queue *q) {
    if (!q->recording) {
        batch *fresh = current(q);
        if (q->submitted >= BATCHES) TVF_TRY(retire(q, q->submitted + 1 - BATCHES));
        VkCommandBufferBeginInfo once =
            INFO(COMMAND_BUFFER_BEGIN_INFO, .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
        VK(BeginCommandBuffer(fresh->commands, &once), "record commands");
        vk.ResetDescriptorPool(q->device, fresh->descriptors, 0);
        fresh->launches = 0, fresh->staging = NULL, fresh->end = &fresh->staging;
        q->recording = true;
    }
    barrier(q, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT,
            VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_READ_BIT |
                VK_ACCESS_TRANSFER_WRITE_BIT);
    return NULL;
}

/* Makes sure that the driver allows `count` more allocations. */
static tvf_problem make_room(queue *q, int64_t count) {
    if (q->allocations + count <= q->most_allocations) return NULL;
    TVF_TRY(flush(q, true));
    drop_idle_staging(q);
    if (q->allocations + count <= q->most_allocations) return NULL;
    return tvf_describe_problem("its driver allows only %d allocations; use fewer, larger arrays",
                                (int)q->most_allocations);
}

static tvf_problem allocate(void *q, int64_t bytes, void **memory) {
    TVF_TRY(make_room(q, 1 + ALLOCATIONS_FOR_STAGING));
    return create(q, bytes, false, (buffer **)memory);
}

static void release(void *q, void *memory) {
    if (!flush(q, true)) destroy(q, memory);
}

static void record_copy(queue *q, buffer *to, buffer *from, int64_t bytes) {
    vk.CmdCopyBuffer(current(q)->commands, from->buffer, to->buffer, 1,
                     &(VkBufferCopy){.size = (VkDeviceSize)bytes});
}

/* Starts a command, with staging memory that belongs to its batch. */
static tvf_problem stage(queue *q, int64_t bytes, void *destination, buffer **found) {
    TVF_TRY(make_room(q, 1));
    TVF_TRY(next_command(q));
    buffer **link = &q->idle_staging;
    while (*link && ((*link)->bytes < bytes || (*link)->bytes > 2 * bytes + 65536))
        link = &(*link)->next;
    if ((*found = *link)) {
        *link = (*found)->next;
        q->idle_staging_bytes -= (*found)->bytes;
    } else {
        /* Rounding a large one up could pass the limit on an allocation's size. */
        int64_t rounded = bytes < MOST_KEPT_STAGING ? (bytes + 65535) & -65536 : bytes;
        TVF_TRY(create(q, rounded, true, found));
    }
    (*found)->destination = destination, (*found)->wanted = bytes, (*found)->next = NULL;
    *current(q)->end = *found;
    current(q)->end = &(*found)->next;
    return NULL;
}

static bool delivers_to(queue *q, const char *host, int64_t bytes) {
    for (batch *each = q->batches; each < q->batches + BATCHES; each++)
        for (buffer *b = each->staging; b; b = b->next)
            if (b->destination && (char *)b->destination < host + bytes &&
                host < (char *)b->destination + b->wanted)
                return true;
    return false;
}

static tvf_problem write_memory(void *q, void *memory, const void *host, int64_t bytes) {
    buffer *staging;
    /* The host's memory is read now, so a queued copy into it must come first. */
    if (delivers_to(q, host, bytes)) TVF_TRY(flush(q, true));
    TVF_TRY(stage(q, bytes, NULL, &staging));
    memcpy(staging->mapped, host, (size_t)bytes);
    record_copy(q, memory, staging, bytes);
    return NULL;
}

static tvf_problem read_memory(void *q, void *host, void *memory, int64_t bytes) {
    buffer *staging;
    TVF_TRY(stage(q, bytes, host, &staging));
    record_copy(q, staging, memory, bytes);
    barrier(q, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    return NULL;
}

static tvf_problem copy(void *q, void *to, void *from, int64_t bytes) {
    TVF_TRY(next_command(q));
    record_copy(q, to, from, bytes);
    return NULL;
}

static bool spills(const tvf_device_function *function) {
    return function->word_count > PUSHED_WORDS;
}

static tvf_problem compile(queue *q, const tvf_device_function *function, tvf_blob image,
                           pipeline *made) {
    VkDescriptorSetLayoutBinding bindings[MOST_BUFFERS];
    uint32_t total = (uint32_t)function->buffer_count + spills(function);
    if (total > MOST_BUFFERS) return "the kernel uses too many arrays";
    for (uint32_t n = 0; n < total; n++)
        bindings[n] = (VkDescriptorSetLayoutBinding){n, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1,
                                                     VK_SHADER_STAGE_COMPUTE_BIT, NULL};
    VkDescriptorSetLayoutCreateInfo set =
        INFO(DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = total, .pBindings = bindings);
    VK(CreateDescriptorSetLayout(q->device, &set, NULL, &made->set),
       "describe the kernel's arrays");
    VkPushConstantRange range = {VK_SHADER_STAGE_COMPUTE_BIT, 0, 8 * PUSHED_WORDS};
    VkPipelineLayoutCreateInfo layout =
        INFO(PIPELINE_LAYOUT_CREATE_INFO, .setLayoutCount = 1, .pSetLayouts = &made->set,
             .pushConstantRangeCount = 1, .pPushConstantRanges = &range);
    VK(CreatePipelineLayout(q->device, &layout, NULL, &made->layout),
       "describe the kernel's arrays");
    VkShaderModuleCreateInfo code =
        INFO(SHADER_MODULE_CREATE_INFO, .codeSize = (size_t)image.bytes, .pCode = image.data);
    VkComputePipelineCreateInfo info =
        INFO(COMPUTE_PIPELINE_CREATE_INFO,
             .stage = INFO(PIPELINE_SHADER_STAGE_CREATE_INFO, .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                           .pName = "main"),
             .layout = made->layout);
    VK(CreateShaderModule(q->device, &code, NULL, &info.stage.module), "load the kernel");
    VkResult result =
        vk.CreateComputePipelines(q->device, VK_NULL_HANDLE, 1, &info, NULL, &made->pipeline);
    vk.DestroyShaderModule(q->device, info.stage.module, NULL);
    return checked(result, "compile the kernel");
}

static void unload(void *opened, const tvf_device_code *code, void *module) {
    VkDevice device = ((queue *)opened)->device;
    for (pipeline *each = module; each < (pipeline *)module + code->function_count; each++) {
        vk.DestroyPipeline(device, each->pipeline, NULL);
        vk.DestroyPipelineLayout(device, each->layout, NULL);
        vk.DestroyDescriptorSetLayout(device, each->set, NULL);
    }
    free(module);
}

static tvf_problem load(void *q, const tvf_device_code *code, void **module) {
    pipeline *made = calloc((size_t)code->function_count, sizeof *made);
    if (!made) return "the host is out of memory";
    tvf_problem problem = NULL;
    for (int32_t n = 0; !problem && n < code->function_count; n++)
        problem = compile(q, &code->functions[n], code->images[n], &made[n]);
    if (problem) unload(q, code, made);
    else *module = made;
    return problem;
}

static tvf_problem launch(void *opened, void *module, int64_t number,
                          const tvf_device_function *function, const int64_t *grid,
                          const int64_t *arguments) {
    queue *q = opened;
    const pipeline *chosen = (pipeline *)module + number;
    const int64_t *words = arguments + function->buffer_count;
    uint32_t total = (uint32_t)function->buffer_count + spills(function),
             word_bytes = 8 * (uint32_t)function->word_count;
    if (q->recording && current(q)->launches == LAUNCHES_PER_BATCH) TVF_TRY(flush(q, false));
    TVF_TRY(next_command(q));
    VkCommandBuffer commands = current(q)->commands;
    if (spills(function)) {
        vk.CmdUpdateBuffer(commands, q->spill->buffer, 0, word_bytes, words);
        TVF_TRY(next_command(q));
    } else if (word_bytes) {
        vk.CmdPushConstants(commands, chosen->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, word_bytes,
                            words);
    }
    VkDescriptorSet set;
    VkDescriptorSetAllocateInfo request =
        INFO(DESCRIPTOR_SET_ALLOCATE_INFO, .descriptorPool = current(q)->descriptors,
             .descriptorSetCount = 1, .pSetLayouts = &chosen->set);
    VK(AllocateDescriptorSets(q->device, &request, &set), "pass the arrays");
    current(q)->launches++;
    VkDescriptorBufferInfo arrays[MOST_BUFFERS];
    VkWriteDescriptorSet writes[MOST_BUFFERS];
    for (uint32_t n = 0; n < total; n++) {
        const buffer *given =
            n < (uint32_t)function->buffer_count ? (buffer *)(intptr_t)arguments[n] : q->spill;
        arrays[n] = (VkDescriptorBufferInfo){given->buffer, 0, VK_WHOLE_SIZE};
        writes[n] = (VkWriteDescriptorSet)INFO(
            WRITE_DESCRIPTOR_SET, .dstSet = set, .dstBinding = n, .descriptorCount = 1,
            .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, .pBufferInfo = &arrays[n]);
    }
    if (total) vk.UpdateDescriptorSets(q->device, total, writes, 0, NULL);
    vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, chosen->pipeline);
    vk.CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, chosen->layout, 0, 1, &set,
                             0, NULL);
    vk.CmdDispatch(commands, (uint32_t)grid[0], (uint32_t)grid[1], (uint32_t)grid[2]);
    return NULL;
}

static tvf_problem record(void *opened, void **recorded) {
    queue *q = opened;
    event marker = {.batch = q->submitted + 1}, *kept;
    TVF_TRY(next_command(q));
    if (q->timestamp_bits) {
        VkQueryPoolCreateInfo info =
            INFO(QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 1);
        VK(CreateQueryPool(q->device, &info, NULL, &marker.query), "make an event");
        vk.CmdResetQueryPool(current(q)->commands, marker.query, 0, 1);
        vk.CmdWriteTimestamp(current(q)->commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT,
                             marker.query, 0);
    }
    TVF_TRY(flush(q, false));
    if (!(kept = malloc(sizeof marker))) return "the host is out of memory";
    *kept = marker;
    *recorded = kept;
    return NULL;
}

static tvf_problem reached(void *opened, void *marker, bool wait, bool *done) {
    queue *q = opened;
    uint64_t finished = ((event *)marker)->batch;
    if (!wait) VK(GetSemaphoreCounterValue(q->device, q->timeline, &finished), "run its queue");
    *done = finished >= ((event *)marker)->batch;
    return retire(q, finished);
}

static tvf_problem elapsed(void *opened, void *start, void *end, double *seconds) {
    queue *q = opened;
    uint64_t ticks[2];
    if (!q->timestamp_bits) return "it has no clock";
    for (int n = 0; n < 2; n++)
        VK(GetQueryPoolResults(q->device, ((event *)(n ? end : start))->query, 0, 1, 8, &ticks[n],
                               8, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
           "time an event");
    uint32_t unused = 64 - q->timestamp_bits; /* The counter may wrap. */
    *seconds = q->seconds_per_tick * (double)((int64_t)((ticks[1] - ticks[0]) << unused) >> unused);
    return NULL;
}

static void forget(void *opened, void *marker) {
    queue *q = opened;
    if (!retire(q, ((event *)marker)->batch))
        vk.DestroyQueryPool(q->device, ((event *)marker)->query, NULL);
    free(marker);
}

const tvf_driver tvf_vulkan_driver = {TVF_GPU_FUNCTIONS, .stop = stop};

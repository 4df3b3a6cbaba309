/* Stands between tvmfront and the software drivers, and adds rules that GPUs' drivers have. It is
   preloaded under the name of Vulkan's loader, whose own path is VULKAN. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <glad/vulkan.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define OPENCL(name) ((__typeof__(&name))dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

enum { LOCAL_MEM_SIZE = 0x1023, KERNEL_LOCAL_MEM_SIZE = 0x11B2, OUT_OF_RESOURCES = -5 };
enum { EVENT_COMMAND_TYPE = 0x11D1, COMMAND_MARKER = 0x11FE, COMMAND_QUEUED = 0x1280 };
enum { LOCAL_BYTES = 48 << 10, KEPT_BY_NVIDIA = 16 };

int clGetDeviceInfo(void *device, unsigned which, size_t size, void *value, size_t *used) {
    int status = OPENCL(clGetDeviceInfo)(device, which, size, value, used);
    if (which == LOCAL_MEM_SIZE) *(uint64_t *)value = LOCAL_BYTES;
    return status;
}

int clGetKernelWorkGroupInfo(void *, void *, unsigned, size_t, void *, size_t *);
int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned rank, void *start, void *global,
                           void *local, unsigned count, void *before, void *event) {
    uint64_t bytes = 0;
    OPENCL(clGetKernelWorkGroupInfo)(kernel, NULL, KERNEL_LOCAL_MEM_SIZE, 8, &bytes, NULL);
    if (bytes + KEPT_BY_NVIDIA > LOCAL_BYTES) return OUT_OF_RESOURCES;
    return OPENCL(clEnqueueNDRangeKernel)(queue, kernel, rank, start, global, local, count, before,
                                          event);
}

/* Intel's driver stamps a marker without waiting for the work before it. */
int clGetEventInfo(void *, unsigned, size_t, void *, size_t *);
int clGetEventProfilingInfo(void *event, unsigned which, size_t size, void *value, size_t *used) {
    unsigned type = 0;
    OPENCL(clGetEventInfo)(event, EVENT_COMMAND_TYPE, sizeof type, &type, NULL);
    if (type == COMMAND_MARKER) return *(uint64_t *)value = 0;
    return OPENCL(clGetEventProfilingInfo)(event, which, size, value, used);
}

enum { MOST_ALLOCATIONS = 32, LARGEST_ALLOCATION = 1 << 20 };
static PFN_vkGetPhysicalDeviceProperties properties;
static PFN_vkGetPhysicalDeviceProperties2 properties2;
static PFN_vkAllocateMemory allocate;
static PFN_vkFreeMemory release;
static int allocations;

static void strict_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties *found) {
    properties(device, found);
    found->limits.maxMemoryAllocationCount = MOST_ALLOCATIONS;
}

static void strict_properties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *found) {
    properties2(device, found);
    found->properties.limits.maxMemoryAllocationCount = MOST_ALLOCATIONS;
    for (VkBaseOutStructure *each = found->pNext; each; each = each->pNext)
        if (each->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES)
            ((VkPhysicalDeviceVulkan11Properties *)each)->maxMemoryAllocationSize =
                LARGEST_ALLOCATION;
}

/* Going past either limit need not return an error. */
static VkResult strict_allocate(VkDevice device, const VkMemoryAllocateInfo *wanted,
                                const VkAllocationCallbacks *callbacks, VkDeviceMemory *memory) {
    if (++allocations > MOST_ALLOCATIONS || wanted->allocationSize > LARGEST_ALLOCATION) abort();
    return allocate(device, wanted, callbacks, memory);
}

static void strict_release(VkDevice device, VkDeviceMemory memory,
                           const VkAllocationCallbacks *callbacks) {
    allocations -= memory != VK_NULL_HANDLE;
    release(device, memory, callbacks);
}

#undef vkGetInstanceProcAddr
void *vkGetInstanceProcAddr(VkInstance instance, const char *name) {
    void *(*find)(VkInstance, const char *) = dlsym(dlopen(VULKAN, RTLD_NOW), __func__);
    void *found = find(instance, name);
#define REPLACE(text, kept) \
    if (!strcmp(name, text)) return kept = found, strict_##kept
    REPLACE("vkGetPhysicalDeviceProperties", properties);
    REPLACE("vkGetPhysicalDeviceProperties2", properties2);
    REPLACE("vkAllocateMemory", allocate);
    REPLACE("vkFreeMemory", release);
    return found;
}

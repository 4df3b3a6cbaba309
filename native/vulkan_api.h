/* The Vulkan functions that we use. Their types come from a header that glad writes at install. */
#ifndef TVMFRONT_VULKAN_API_H
#define TVMFRONT_VULKAN_API_H

#include <glad/vulkan.h>

#include "device.h"

/* clang-format off */
#define TVF_VULKAN_FUNCTIONS(X)                                                                 \
    X(DestroyInstance) X(DestroyDevice) X(DestroySemaphore) X(DestroyCommandPool)               \
    X(DestroyDescriptorPool) X(EnumeratePhysicalDevices) X(GetPhysicalDeviceProperties)         \
    X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2)                               \
    X(GetPhysicalDeviceMemoryProperties) X(GetPhysicalDeviceQueueFamilyProperties)              \
    X(CreateDevice) X(GetDeviceQueue) X(QueueSubmit) X(CreateSemaphore) X(WaitSemaphores)       \
    X(GetSemaphoreCounterValue) X(CreateBuffer) X(DestroyBuffer) X(GetBufferMemoryRequirements) \
    X(AllocateMemory) X(FreeMemory) X(BindBufferMemory) X(MapMemory) X(CreateCommandPool)       \
    X(AllocateCommandBuffers) X(BeginCommandBuffer) X(EndCommandBuffer) X(CreateDescriptorPool) \
    X(ResetDescriptorPool) X(AllocateDescriptorSets) X(UpdateDescriptorSets)                    \
    X(CreateDescriptorSetLayout) X(DestroyDescriptorSetLayout) X(CreatePipelineLayout)          \
    X(DestroyPipelineLayout) X(CreateShaderModule) X(DestroyShaderModule)                       \
    X(CreateComputePipelines) X(DestroyPipeline) X(CreateQueryPool) X(DestroyQueryPool)         \
    X(GetQueryPoolResults) X(CmdPipelineBarrier) X(CmdCopyBuffer) X(CmdUpdateBuffer)            \
    X(CmdBindPipeline) X(CmdBindDescriptorSets) X(CmdPushConstants) X(CmdDispatch)              \
    X(CmdResetQueryPool) X(CmdWriteTimestamp)
/* clang-format on */

#define TVF_VULKAN_MEMBER(name) PFN_vk##name name;
typedef struct {
    TVF_VULKAN_FUNCTIONS(TVF_VULKAN_MEMBER)
} tvf_vulkan_functions;

#endif

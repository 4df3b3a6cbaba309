/* The part of CUDA's driver API that we use, so that no SDK is needed. A test compiles this
   together with the real cuda.h. Its enums are `unsigned` here, which C takes as the same type. */
#ifndef TVMFRONT_CUDA_API_H
#define TVMFRONT_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUtensorMap_st tvf_cuda_map;

/* Each function's name, the suffix of its symbol, and its parameters. All return a status. */
#define TVF_CUDA_FUNCTIONS(X)                                                                 \
    X(Init, , unsigned)                                                                       \
    X(DriverGetVersion, , int *)                                                              \
    X(GetErrorName, , unsigned, const char **)                                                \
    X(DeviceGetCount, , int *)                                                                \
    X(DeviceGet, , CUdevice *, int)                                                           \
    X(DeviceGetName, , char *, int, CUdevice)                                                 \
    X(DeviceGetAttribute, , int *, unsigned, CUdevice)                                        \
    X(DeviceTotalMem, _v2, size_t *, CUdevice)                                                \
    X(DevicePrimaryCtxRetain, , CUcontext *, CUdevice)                                        \
    X(DevicePrimaryCtxRelease, _v2, CUdevice)                                                 \
    X(CtxGetCurrent, , CUcontext *)                                                           \
    X(CtxPushCurrent, _v2, CUcontext)                                                         \
    X(CtxPopCurrent, _v2, CUcontext *)                                                        \
    X(CtxSynchronize, , void)                                                                 \
    X(StreamCreate, , CUstream *, unsigned)                                                   \
    X(StreamDestroy, _v2, CUstream)                                                           \
    X(StreamSynchronize, , CUstream)                                                          \
    X(StreamWaitEvent, , CUstream, CUevent, unsigned)                                         \
    X(MemAlloc, _v2, CUdeviceptr *, size_t)                                                   \
    X(MemFree, _v2, CUdeviceptr)                                                              \
    X(MemHostAlloc, , void **, size_t, unsigned)                                              \
    X(MemFreeHost, , void *)                                                                  \
    X(MemcpyHtoDAsync, _v2, CUdeviceptr, const void *, size_t, CUstream)                      \
    X(MemcpyDtoHAsync, _v2, void *, CUdeviceptr, size_t, CUstream)                            \
    X(MemcpyDtoDAsync, _v2, CUdeviceptr, CUdeviceptr, size_t, CUstream)                       \
    X(ModuleLoadData, , CUmodule *, const void *)                                             \
    X(ModuleUnload, , CUmodule)                                                               \
    X(ModuleGetFunction, , CUfunction *, CUmodule, const char *)                              \
    X(FuncSetAttribute, , CUfunction, unsigned, int)                                          \
    X(LaunchKernel, , CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      unsigned, CUstream, void **, void **)                                                   \
    X(EventCreate, , CUevent *, unsigned)                                                     \
    X(EventRecord, , CUevent, CUstream)                                                       \
    X(EventQuery, , CUevent)                                                                  \
    X(EventSynchronize, , CUevent)                                                            \
    X(EventElapsedTime, , float *, CUevent, CUevent)                                          \
    X(EventDestroy, _v2, CUevent)

/* Drivers before CUDA 12 lack these. */
#define TVF_CUDA_12_FUNCTIONS(X)                                                            \
    X(TensorMapEncodeTiled, , tvf_cuda_map *, unsigned, uint32_t, void *, const uint64_t *, \
      const uint64_t *, const uint32_t *, const uint32_t *, unsigned, unsigned, unsigned, unsigned)

#define TVF_CUDA_CONSTANTS(X)                             \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2)                       \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT8, 0)                   \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                  \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT32, 2)                  \
    X(CU_TENSOR_MAP_DATA_TYPE_UINT64, 4)                  \
    X(CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                   \
    X(CU_TENSOR_MAP_SWIZZLE_NONE, 0)                      \
    X(CU_TENSOR_MAP_SWIZZLE_32B, 1)                       \
    X(CU_TENSOR_MAP_SWIZZLE_64B, 2)                       \
    X(CU_TENSOR_MAP_SWIZZLE_128B, 3)                      \
    X(CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)              \
    X(CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)               \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                        \
    X(CUDA_ERROR_NOT_READY, 600)                          \
    X(CU_STREAM_NON_BLOCKING, 1)                          \
    X(CU_EVENT_DISABLE_TIMING, 2)                         \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)       \
    X(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 2)             \
    X(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 4)             \
    X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, 5)              \
    X(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 7)              \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8) \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)       \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)   \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)   \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97)

#define TVF_CUDA_CONSTANT(name, value) TVF_##name = value,
enum { TVF_CUDA_CONSTANTS(TVF_CUDA_CONSTANT) };

#endif

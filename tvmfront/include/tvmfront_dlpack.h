/* DLPack's structures, version 1, under our own names so that they can meet the real header. */
#ifndef TVMFRONT_DLPACK_H
#define TVMFRONT_DLPACK_H

#include <stdint.h>

enum { TVF_DL_CPU = 1, TVF_DL_CUDA = 2, TVF_DL_CUDA_MANAGED = 13, TVF_DL_READ_ONLY = 1 };

typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL if dense */
    uint64_t byte_offset;
} tvf_dl_tensor;

typedef struct tvf_dl_legacy {
    tvf_dl_tensor tensor;
    void *manager;
    void (*deleter)(struct tvf_dl_legacy *);
} tvf_dl_legacy;

typedef struct tvf_dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct tvf_dl_versioned *);
    uint64_t flags;
    tvf_dl_tensor tensor;
} tvf_dl_versioned;

#endif

/* Kernels as custom calls of XLA, the compiler behind JAX. */
#ifndef TVMFRONT_XLA_H
#define TVMFRONT_XLA_H

#include "device.h"

/* From now on, a call with this key runs the kernel, which must never be unloaded. `module` is NULL
   for a CPU. Returns false if there is no memory. One thread at a time may do this. */
bool tvf_xla_add(int64_t key, const tvf_kernel *, tvf_module *);
/* XLA_FFI_Handlers. The one attribute is an array of int64: the key, then the kernel's sizes. */
void *tvf_xla_on_cpu(void *call_frame);
void *tvf_xla_on_cuda(void *call_frame);

#endif

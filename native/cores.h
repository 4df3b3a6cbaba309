/* The part of cores.c that needs pthreads, which runtime.h cannot assume. */
#ifndef TVMFRONT_CORES_H
#define TVMFRONT_CORES_H

#include <pthread.h>
#include <stdint.h>

/* Lets new threads use all the process's cores, even if OpenMP has bound their creator to one. */
void tvf_unbind_threads(const pthread_t *, int32_t count);

#endif

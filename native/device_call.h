/* What device_call.c and device_checks.c share. */
#ifndef TVMFRONT_DEVICE_CALL_H
#define TVMFRONT_DEVICE_CALL_H

#include "device.h"

struct tvf_module {
    tvf_device *device;
    const tvf_kernel *kernel;
    void *code;
    /* Where its checks report in calls that do not wait: the first if the driver has such. */
    uint32_t *visible_status;
    tvf_buffer *status;
    bool is_watched;
    tvf_module *next_watched;
    tvf_buffer *constants[];
};

struct tvf_device_call {
    tvf_module *module;
    const tvf_guest *guest;
    tvf_buffer *taken; /* returned when the call ends */
    bool waits, has_joined;
};

/* Makes any problem the call's error. */
int32_t tvf_report(tvf_call *, tvf_problem);

/* device_checks.c */
tvf_problem tvf_prepare_checks(tvf_module *);
/* The device must be idle. It keeps a failure that has not been reported. */
void tvf_finish_checks(tvf_module *);
int32_t tvf_launch_checked(tvf_call *, int64_t number, const int64_t *words);

#endif

# A device's queue, its memory and its events. The GIL is never held while waiting for a device's
# lock, since a plug-in's thread holds that lock while it waits for the GIL.

cdef extern from "device.h" nogil:
    ctypedef const char *tvf_problem

    ctypedef struct tvf_device_info:
        char name[256]
        char arch[16]
        char features[256]
        int64_t max_threads, shared_bytes, max_buffers, memory_bytes, max_allocation
        int64_t multiprocessors
        int64_t max_block[3]
        int64_t max_grid[3]
        bint is_software

    ctypedef struct tvf_driver:
        tvf_problem (*describe)(int32_t, tvf_device_info *) noexcept nogil
        tvf_problem (*open)(int32_t, void **) noexcept nogil
        tvf_problem (*allocate)(void *, int64_t, void **) noexcept nogil
        void (*release)(void *, void *) noexcept nogil
        tvf_problem (*write)(void *, void *, const void *, int64_t) noexcept nogil
        tvf_problem (*read)(void *, void *, void *, int64_t) noexcept nogil
        tvf_problem (*copy)(void *, void *, void *, int64_t) noexcept nogil
        tvf_problem (*load)(void *, const tvf_device_code *, void **) noexcept nogil
        void (*unload)(void *, const tvf_device_code *, void *) noexcept nogil
        tvf_problem (*launch)(
            void *, void *, int64_t, const tvf_device_function *, const int64_t *, const int64_t *
        ) noexcept nogil
        tvf_problem (*flush)(void *, flag) noexcept nogil
        tvf_problem (*record)(void *, void **) noexcept nogil
        tvf_problem (*reached)(void *, void *, flag, flag *) noexcept nogil
        tvf_problem (*elapsed)(void *, void *, void *, double *) noexcept nogil
        void (*forget)(void *, void *) noexcept nogil
        intptr_t (*stream)(void *) noexcept nogil
        tvf_problem (*order)(void *, intptr_t, intptr_t) noexcept nogil

    ctypedef struct tvf_buffer:
        void *memory

    ctypedef struct tvf_device:
        const tvf_driver *driver
        void *queue
        int32_t index
        tvf_device_info info
        int64_t used_bytes, idle_bytes
        bint guests_are_busy

    ctypedef struct tvf_module:
        pass

    ctypedef struct tvf_guest:
        intptr_t stream
        void *(*allocate)(void *, int64_t) noexcept nogil
        void (*release)(void *, void *) noexcept nogil
        void *context
        bint joins_queue

    const tvf_driver tvf_host_driver, tvf_opencl_driver, tvf_vulkan_driver, tvf_cuda_driver
    tvf_problem tvf_describe_problem(const char *, ...)
    tvf_problem tvf_count_devices(const tvf_driver *, int32_t *)
    tvf_device *tvf_new_device(const tvf_driver *, int32_t, const tvf_device_info *)
    tvf_problem tvf_lock(tvf_device *)
    void tvf_unlock(tvf_device *)
    tvf_problem tvf_take_buffer(tvf_device *, int64_t, tvf_buffer **)
    void tvf_return_buffer(tvf_device *, tvf_buffer *, bint)
    void tvf_empty_pool(tvf_device *)
    tvf_problem tvf_load_module(tvf_device *, const tvf_kernel *, tvf_module **)
    void tvf_unload_module(tvf_module *)
    int tvf_run_module(tvf_module *, const tvf_array *, int64_t *, bint, tvf_error *)
    int tvf_run_as_guest(
        tvf_module *, const tvf_array *, int64_t *, bint, const tvf_guest *, tvf_error *
    )
    tvf_problem tvf_wait(tvf_device *)
    int tvf_take_late_failure(tvf_device *, bint, tvf_error *)

cdef tuple ITEMSIZES = tuple([dtypes.itemsize(name) for name in dtypes.NAMES])
cdef dict DTYPE_CODES = {name: n for n, name in enumerate(dtypes.NAMES)}


cdef str text_of(const char *text):
    return (<bytes>text).decode(errors="replace")


cdef const tvf_driver *driver_named(str kind) noexcept:
    if kind == "cpu":
        return &tvf_host_driver
    if kind == "cuda":
        return &tvf_cuda_driver
    return &tvf_opencl_driver if kind == "opencl" else &tvf_vulkan_driver


def device_count(str kind):
    """Loads the driver. Raises DeviceError, with the reason, if it offers no device."""
    cdef const tvf_driver *driver = driver_named(kind)
    cdef int32_t count = 0
    cdef tvf_problem problem
    with nogil:
        problem = tvf_count_devices(driver, &count)
    if problem:
        raise DeviceError(text_of(problem))
    return count


cdef class Queue:
    cdef tvf_device *device
    cdef type array_type

    def _open(self, str kind, int index, type array_type):
        """Returns what the driver says about the device."""
        cdef const tvf_driver *driver = driver_named(kind)
        cdef tvf_device_info info
        memset(&info, 0, sizeof(info))
        cdef tvf_problem problem = driver.describe(index, &info)
        if problem:
            raise DeviceError(text_of(problem))
        self.attach(driver, index, &info, array_type)
        return {
            "name": text_of(info.name),
            "is_software": bool(info.is_software),
            "memory_bytes": info.memory_bytes,
            "target": {
                "arch": text_of(info.arch),
                "features": text_of(info.features).split(),
                "max_threads": info.max_threads,
                "max_block": (info.max_block[0], info.max_block[1], info.max_block[2]),
                "max_grid": (info.max_grid[0], info.max_grid[1], info.max_grid[2]),
                "shared_bytes": info.shared_bytes,
                "max_buffers": info.max_buffers,
                **({"cores": info.multiprocessors} if info.multiprocessors else {}),
            },
        }

    def _open_plugin(self, driver, str name, int64_t memory_bytes, type array_type):
        cdef tvf_device_info info
        memset(&info, 0, sizeof(info))
        strncpy(info.name, name.encode(errors="replace"), sizeof(info.name) - 1)
        info.memory_bytes = info.max_allocation = memory_bytes
        plugins.append(driver)
        self.attach(&plugin_driver, len(plugins) - 1, &info, array_type)

    cdef attach(self, const tvf_driver *driver, int index, tvf_device_info *info, type array_type):
        self.device, self.array_type = tvf_new_device(driver, index, info), array_type
        if not self.device:
            raise AllocationError("the host is out of memory")

    cdef int check(self, tvf_problem problem) except -1:
        if problem:
            raise DeviceError(f"on {text_of(self.device.info.name)}: {text_of(problem)}")
        return 0

    cdef int lock(self) except -1:
        cdef tvf_problem problem
        if not self.device:
            raise DeviceError("get devices from tv.device")
        with nogil:
            problem = tvf_lock(self.device)
        return self.check(problem)

    cdef int unlock(self, tvf_problem problem) except -1:
        tvf_unlock(self.device)
        return self.check(problem)

    cdef Memory describe(self, const int64_t *shape, int rank, int dtype):
        """A dense array that has no memory yet."""
        cdef Memory made = Memory.__new__(self.array_type)
        cdef int dim
        cdef double total = ITEMSIZES[dtype]
        made._device, made.device, made.rank, made.dtype_code = self, self.device, rank, dtype
        made._bytes = ITEMSIZES[dtype]
        for dim in reversed(range(rank)):
            total *= shape[dim]
            made.dims[dim], made.strides[dim] = shape[dim], made._bytes
            made._bytes = made._bytes * shape[dim] if total < 2.0**62 else 1LL << 62
        return made

    cdef Memory allocate(self, const int64_t *shape, int rank, int dtype):
        cdef Memory made = self.describe(shape, rank, dtype)
        cdef tvf_problem problem
        self.lock()
        with nogil:
            problem = tvf_take_buffer(self.device, made._bytes, &made.buffer)
        self.unlock(problem)
        made.data = made.buffer.memory
        return made

    def _empty(self, tuple shape, str dtype):
        cdef int64_t dims[TVF_MAX_RANK]
        for dim, extent in enumerate(shape[:TVF_MAX_RANK]):
            dims[dim] = extent
        return self.allocate(dims, min(len(shape), TVF_MAX_RANK), DTYPE_CODES[dtype])

    def _at(self, size_t address, tuple shape, str dtype):
        """An array in memory that is kept alive by other means, such as its `_source`."""
        cdef int64_t dims[TVF_MAX_RANK]
        for dim, extent in enumerate(shape[:TVF_MAX_RANK]):
            dims[dim] = extent
        cdef Memory made = self.describe(dims, min(len(shape), TVF_MAX_RANK), DTYPE_CODES[dtype])
        made.data = <void *>address
        return made

    def _wait(self):
        """For all its work, on any stream."""
        cdef tvf_problem problem
        self.lock()
        with nogil:
            problem = tvf_wait(self.device)
        self.unlock(problem)

    def _raise_late_failure(self):
        """Of a check, in a call that did not wait."""
        cdef tvf_error error
        cdef int status
        self.lock()
        with nogil:
            status = tvf_take_late_failure(self.device, True, &error)
        tvf_unlock(self.device)
        if status:
            raise exception_for(&error)

    def _order(self, intptr_t first, intptr_t second):
        """Makes the second stream wait for what the first has so far."""
        cdef tvf_problem problem
        self.lock()
        with nogil:
            problem = self.device.driver.order(self.device.queue, first, second)
        self.unlock(problem)

    def _guests_are_busy(self):
        return self.device != NULL and self.device.guests_are_busy

    def _was_used(self):
        return self.device != NULL and self.device.queue != NULL

    def _memory(self, bint empty_pool):
        """The bytes in use, and in the pool."""
        self.lock()
        if empty_pool:
            with nogil:
                tvf_empty_pool(self.device)
        tvf_unlock(self.device)
        return self.device.used_bytes, self.device.idle_bytes

    def _stream(self):
        self.lock()
        tvf_unlock(self.device)
        return self.device.driver.stream(self.device.queue) if self.device.driver.stream else None

    def _borrow(self, capsule, bint take_loan):
        """Without `take_loan`, the memory lasts only as long as the capsule."""
        return from_capsule(self, capsule, take_loan)


cdef class Memory:
    """A dense array. Its memory is from the pool, on loan through DLPack, or its `_source`'s."""

    cdef readonly Queue _device
    cdef readonly int64_t _bytes
    cdef public bint _read_only
    # `_owner` is the library on whose stream it is used. If it is a dense copy of one of that
    # library's arrays, that is `_original`.
    cdef public object _source, _owner, _original
    cdef tvf_device *device
    cdef tvf_buffer *buffer
    cdef void *data
    cdef int64_t dims[TVF_MAX_RANK]
    cdef int64_t strides[TVF_MAX_RANK]
    cdef int rank, dtype_code
    # Another library has seen this memory, and may still be using it on a stream of its own.
    cdef bint lent
    cdef tvf_dl_legacy *legacy_loan
    cdef tvf_dl_versioned *versioned_loan

    def __dealloc__(self):
        if not self.buffer and not self.legacy_loan and not self.versioned_loan:
            return
        with nogil:
            if not tvf_lock(self.device):
                if self.buffer:
                    tvf_return_buffer(self.device, self.buffer, not self.lent)
                else:  # The lender may reuse it at once.
                    self.device.driver.flush(self.device.queue, True)
                tvf_unlock(self.device)
        if self.legacy_loan and self.legacy_loan.deleter:
            self.legacy_loan.deleter(self.legacy_loan)
        if self.versioned_loan and self.versioned_loan.deleter:
            self.versioned_loan.deleter(self.versioned_loan)

    @property
    def _shape(self):
        return tuple([self.dims[dim] for dim in range(self.rank)])

    @property
    def _dtype(self):
        return dtypes.NAMES[self.dtype_code]

    @property
    def _address(self):
        return <size_t>self.data

    def _transfer(self, cnp.ndarray host, bint to_device):
        """Queues a copy. `host` is dense, of the same size, and must outlive it."""
        cdef void *address = cnp.PyArray_DATA(host)
        cdef tvf_problem problem
        if self._bytes:
            self._device.lock()
            with nogil:
                if to_device:
                    problem = self.device.driver.write(
                        self.device.queue, self.data, address, self._bytes
                    )
                else:
                    problem = self.device.driver.read(
                        self.device.queue, address, self.data, self._bytes
                    )
            self._device.unlock(problem)

    def _copy(self, Memory source):
        cdef tvf_problem problem
        if self._bytes and source.data != self.data:
            self._device.lock()
            with nogil:
                problem = self.device.driver.copy(
                    self.device.queue, self.data, source.data, self._bytes
                )
            self._device.unlock(problem)

    def _lend(self, bint versioned):
        """A DLPack capsule."""
        self.lent = True
        return to_capsule(self, versioned)


cdef class Marker:
    cdef readonly Queue _device
    cdef tvf_device *device
    cdef void *event

    def _record(self, Queue queue):
        cdef tvf_problem problem
        queue.lock()
        self._device, self.device = queue, queue.device
        with nogil:
            problem = self.device.driver.record(self.device.queue, &self.event)
        queue.unlock(problem)

    def __dealloc__(self):
        with nogil:
            if self.event and not tvf_lock(self.device):
                self.device.driver.forget(self.device.queue, self.event)
                tvf_unlock(self.device)

    def _reached(self, bint wait):
        cdef flag done = False
        cdef tvf_problem problem
        self._device.lock()
        with nogil:
            problem = self.device.driver.reached(self.device.queue, self.event, wait, &done)
        self._device.unlock(problem)
        return bool(done)

    def _since(self, Marker start):
        cdef double seconds = 0
        cdef tvf_problem problem
        self._device.lock()
        with nogil:
            problem = self.device.driver.elapsed(self.device.queue, start.event, self.event, &seconds)
        self._device.unlock(problem)
        return seconds

# A call with arrays of another library, which is an `Owner` from runtime/owners.py, runs on that
# library's stream and takes its memory from that library's allocator.

cdef class Guest:
    cdef Queue device
    cdef object owner
    cdef tvf_guest described
    # Of any other libraries among the arrays.
    cdef set other_streams
    # What keeps each intermediate alive, by its address.
    cdef dict intermediates
    cdef object interruption

    cdef note(self, Memory array):
        if array._owner is None:
            self.described.joins_queue = True
        elif array._owner is not self.owner:
            self.other_streams.add(array._owner.stream())

    cdef int run(
        self, tvf_module *module, tvf_array *given, int64_t *frame, bint wait, tvf_error *error
    ) except -1:
        for stream in self.other_streams:
            self.device._order(stream, self.described.stream)
        with nogil:
            tvf_run_as_guest(module, given, frame, wait, &self.described, error)
        for stream in self.other_streams:
            self.device._order(self.described.stream, stream)
        if self.interruption is not None:
            raise self.interruption
        return 0


cdef Guest guest_among(list arguments):
    """The library of the first array that has one. `arguments` has positions and arrays."""
    cdef Guest guest = None
    for _, array in arguments:
        if isinstance(array, Memory) and (<Memory>array)._owner is not None:
            guest = Guest.__new__(Guest)
            guest.device, guest.owner = (<Memory>array)._device, (<Memory>array)._owner
            break
    if guest is None:
        return None
    guest.other_streams, guest.intermediates = set(), {}
    guest.described.stream, guest.described.context = guest.owner.stream(), <void *>guest
    if guest.owner.allocates:
        guest.described.allocate, guest.described.release = guest_allocate, guest_release
    for _, array in arguments:
        if isinstance(array, Memory):
            guest.note(array)
    return guest


cdef void *guest_allocate(void *context, int64_t size) noexcept with gil:
    cdef Guest guest = <Guest>context
    try:
        source, address = guest.owner.allocate((size,), "uint8")
        guest.intermediates[address] = source
        return <void *><size_t>address
    except DeviceError:
        return NULL
    except BaseException as error:
        guest.interruption = error
        return NULL


cdef void guest_release(void *context, void *memory) noexcept with gil:
    del (<Guest>context).intermediates[<size_t>memory]

# For frameworks that must know a call's results before they have its arrays.

cdef extern from "xla.h":
    bint tvf_xla_add(int64_t, const tvf_kernel *, tvf_module *)
    void *tvf_xla_on_cpu(void *)
    void *tvf_xla_on_cuda(void *)


def parameters_of(Library library):
    """Each one's name, dtype and role."""
    roles = {code: role for role, code in ROLES.items()}
    return [
        (name, library.types[n], roles[library.kernel.parameters[n].role])
        for n, name in enumerate(library.names)
    ]


def results_for(Library library, list shapes, dict sizes):
    """The shapes of its outputs, and all its sizes by name, for inputs of these shapes."""
    cdef const tvf_kernel *kernel = library.kernel
    cdef cnp.ndarray words = cnp.PyArray_ZEROS(1, [library.frame_words], cnp.NPY_INT64, 0)
    cdef int64_t *frame = <int64_t *>cnp.PyArray_DATA(words)
    cdef bytearray room = bytearray(kernel.parameter_count * sizeof(tvf_array))
    cdef tvf_array *given = <tvf_array *><char *>room
    cdef tvf_error error
    words[: kernel.size_count] = -1
    for name, value in sizes.items():
        library.set_size(frame, name, value)
    dims = [arrays.from_numbers(shape, "a shape", "int64") for shape in shapes]
    for n in range(kernel.parameter_count):
        given[n].rank = len(dims[n]) if n < library.input_count else -1
        if n < library.input_count:
            given[n].shape = <int64_t *>cnp.PyArray_DATA(dims[n])
    if tvf_bind(kernel, given, frame, &error):
        raise library.failure(&error)
    found, start = [], kernel.size_count
    for n in range(kernel.parameter_count):
        found.append(tuple(words[start + 1 : start + 1 + kernel.parameters[n].rank].tolist()))
        start += 1 + 2 * kernel.parameters[n].rank
    return found[library.input_count :], dict(zip(library.size_numbers, words.tolist()))


def xla_handlers():
    """By XLA's names for their platforms."""
    return {
        "cpu": new_capsule(<void *>tvf_xla_on_cpu, NULL, NULL),
        "CUDA": new_capsule(<void *>tvf_xla_on_cuda, NULL, NULL),
    }


def lend_to_xla(Library library, int64_t key):
    """For good, since nothing says when XLA has dropped the last program that calls it."""
    if library.kernel.device_code and not library.module:
        library._find_device([])
    if not tvf_xla_add(key, library.kernel, library.module):
        raise AllocationError("the host is out of memory")
    Py_INCREF(library)

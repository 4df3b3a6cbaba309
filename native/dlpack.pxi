# Device arrays to and from DLPack capsules.

cdef extern from "tvmfront_dlpack.h" nogil:
    enum: TVF_DL_CPU, TVF_DL_CUDA, TVF_DL_CUDA_MANAGED, TVF_DL_READ_ONLY

    ctypedef struct tvf_dl_tensor:
        void *data
        int32_t device_type, device_id, ndim
        unsigned char code, bits
        unsigned short lanes
        int64_t *shape
        int64_t *strides
        size_t byte_offset

    ctypedef struct tvf_dl_legacy:
        tvf_dl_tensor tensor
        void *manager
        void (*deleter)(tvf_dl_legacy *) noexcept

    ctypedef struct tvf_dl_versioned:
        unsigned major, minor
        void *manager
        void (*deleter)(tvf_dl_versioned *) noexcept
        size_t flags
        tvf_dl_tensor tensor

cdef extern from "Python.h":
    bint Py_IsInitialized() nogil
    bint capsule_is "PyCapsule_IsValid"(PyObject *, const char *)
    void *capsule_pointer "PyCapsule_GetPointer"(PyObject *, const char *)
    object new_capsule "PyCapsule_New"(void *, const char *, void (*)(PyObject *) noexcept)
    int PyCapsule_SetName(object, const char *)

cdef dict DLPACK_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
cdef list DLPACK_TYPES = [
    (DLPACK_CODES[name.rstrip("0123456789")], dtypes.bits(name)) for name in dtypes.NAMES
]


cdef struct Loan:
    # The consumer gets one of these two. Each one's manager is the Loan.
    tvf_dl_legacy legacy
    tvf_dl_versioned versioned
    PyObject *array
    int64_t strides[TVF_MAX_RANK]


cdef void end_loan(void *loan) noexcept nogil:
    if Py_IsInitialized():
        with gil:
            Py_DECREF(<object>(<Loan *>loan).array)
    free(loan)


cdef void delete_legacy(tvf_dl_legacy *managed) noexcept nogil:
    end_loan(managed.manager)


cdef void delete_versioned(tvf_dl_versioned *managed) noexcept nogil:
    end_loan(managed.manager)


cdef void drop_capsule(PyObject *capsule) noexcept:
    """A consumer renames the capsule; if none did, the loan ends here."""
    if capsule_is(capsule, "dltensor"):
        delete_legacy(<tvf_dl_legacy *>capsule_pointer(capsule, "dltensor"))
    elif capsule_is(capsule, "dltensor_versioned"):
        delete_versioned(<tvf_dl_versioned *>capsule_pointer(capsule, "dltensor_versioned"))


cdef int dlpack_device_type(tvf_device *device) noexcept:
    return TVF_DL_CUDA if device.driver == &tvf_cuda_driver else TVF_DL_CPU


cdef to_capsule(Memory array, bint versioned):
    cdef Loan *loan = <Loan *>calloc(1, sizeof(Loan))
    if not loan:
        raise AllocationError("the host is out of memory")
    cdef tvf_dl_tensor *tensor = &loan.versioned.tensor if versioned else &loan.legacy.tensor
    tensor.data, tensor.ndim, tensor.lanes = array.data, array.rank, 1
    tensor.device_type, tensor.device_id = dlpack_device_type(array.device), array.device.index
    tensor.code, tensor.bits = DLPACK_TYPES[array.dtype_code]
    tensor.shape, tensor.strides = array.dims, loan.strides
    for dim in range(array.rank):
        loan.strides[dim] = array.strides[dim] // (tensor.bits // 8)
    Py_INCREF(array)
    loan.array = <PyObject *>array
    loan.legacy.manager = loan.versioned.manager = loan
    loan.legacy.deleter, loan.versioned.deleter = delete_legacy, delete_versioned
    loan.versioned.major, loan.versioned.flags = 1, TVF_DL_READ_ONLY if array._read_only else 0
    if versioned:
        return new_capsule(&loan.versioned, "dltensor_versioned", drop_capsule)
    return new_capsule(&loan.legacy, "dltensor", drop_capsule)


cdef Memory from_capsule(Queue queue, capsule, bint take_loan):
    cdef PyObject *given = <PyObject *>capsule
    cdef tvf_dl_legacy *legacy = NULL
    cdef tvf_dl_versioned *versioned = NULL
    if capsule_is(given, "dltensor"):
        legacy = <tvf_dl_legacy *>capsule_pointer(given, "dltensor")
    elif capsule_is(given, "dltensor_versioned"):
        versioned = <tvf_dl_versioned *>capsule_pointer(given, "dltensor_versioned")
    if not legacy and (not versioned or versioned.major != 1):
        raise CallError("its __dlpack__ did not return a DLPack capsule of version 1")
    cdef tvf_dl_tensor *tensor = &legacy.tensor if legacy else &versioned.tensor
    cdef int ours = dlpack_device_type(queue.device)
    if (tensor.device_type, tensor.device_id) != (ours, queue.device.index) and (
        tensor.device_type != TVF_DL_CUDA_MANAGED or ours != TVF_DL_CUDA
    ):
        raise CallError("it is on another device")
    if tensor.lanes != 1 or (tensor.code, tensor.bits) not in DLPACK_TYPES:
        raise CallError(f"its dtype is none of {listing(dtypes.NAMES)}")
    if not 0 <= tensor.ndim <= TVF_MAX_RANK:
        raise CallError(f"it has more than {TVF_MAX_RANK} dimensions")

    cdef int itemsize = tensor.bits // 8
    cdef Memory array = queue.describe(
        tensor.shape, tensor.ndim, DLPACK_TYPES.index((tensor.code, tensor.bits))
    )
    array.data = <char *>tensor.data + tensor.byte_offset
    for dim in range(tensor.ndim if tensor.strides and array._bytes else 0):
        if tensor.shape[dim] > 1 and tensor.strides[dim] * itemsize != array.strides[dim]:
            raise CallError("it is not dense and row-major; pass a contiguous copy")
    if <size_t>array.data % itemsize:
        raise CallError("it is not aligned for its dtype; pass a copy")
    if not array._bytes:  # Its address may be null, and kernels may read element 0 of anything.
        return queue.allocate(array.dims, array.rank, array.dtype_code)
    array._read_only = versioned != NULL and versioned.flags & TVF_DL_READ_ONLY
    if not take_loan:
        return array
    if legacy:
        PyCapsule_SetName(capsule, "used_dltensor")
    else:
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
    array.legacy_loan, array.versioned_loan = legacy, versioned
    return array

# cython: language_level=3, boundscheck=False, wraparound=False
"""The call path: turns Python objects into the C runtime's arguments, and its errors back."""

cimport cython
cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyTypeObject
from cpython.ref cimport PyObject, Py_DECREF, Py_INCREF
from libc.stdint cimport int32_t, int64_t, intptr_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset, strncpy
from posix.dlfcn cimport RTLD_LOCAL, RTLD_NOW, dlclose, dlerror, dlopen, dlsym

import sys

from .base import arrays, dtypes
from .base.errors import AllocationError, BoundsError, CallError, DeviceError, LoadError, listing

cnp.import_array()

cdef extern from "alloca.h":
    void *alloca(size_t)

cdef extern from *:
    """
    /* Vectorcall spares each call a tuple and a dict. Cython does not offer it to classes, and
       Python 3.11 does not pass it on to subclasses. */
    static void use_vectorcall(PyObject *self, PyTypeObject *base, void *slot, void *function) {
        PyTypeObject *type = Py_TYPE(self);
        *(vectorcallfunc *)slot = (vectorcallfunc)function;
        type->tp_vectorcall_offset = (char *)slot - (char *)self;
        if (type->tp_call == base->tp_call) type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    }
    """
    void use_vectorcall(object, PyTypeObject *, void *, void *)
    object PyVectorcall_Call(object, object, object)
    object PyObject_Vectorcall(object, PyObject **, size_t, PyObject *)
    Py_ssize_t PyVectorcall_NARGS(size_t)

cdef extern from "numpy/arrayobject.h":
    object PyArray_Empty(int, cnp.npy_intp *, void *, int)

cdef extern from "system.h":
    ctypedef unsigned long pthread_t
    pthread_t pthread_self()
    void tvf_unbind_threads(const pthread_t *, int32_t)
    int32_t tvf_usable_cores(const char *)

cdef extern from "runtime.h" nogil:
    ctypedef bint flag "bool"
    enum: TVF_ABI_VERSION, TVF_MAX_RANK
    enum: TVF_INPUT, TVF_SCALAR, TVF_OUTPUT
    enum: TVF_OK, TVF_BAD_CALL, TVF_BAD_INDEX, TVF_NO_MEMORY, TVF_DEVICE_FAILED, TVF_INTERRUPTED

    ctypedef struct tvf_parameter:
        const char *name
        const char *shape
        int32_t role, dtype, itemsize, rank, pitched

    ctypedef struct tvf_size_source:
        int32_t size, parameter, dim
        int64_t scale, offset

    ctypedef struct tvf_blob:
        const void *data
        int64_t bytes

    ctypedef void *tvf_function

    ctypedef struct tvf_device_function:
        int32_t threads[3]
        int32_t buffer_count, word_count, checked, dynamic_shared_bytes, map_count

    ctypedef struct tvf_device_code:
        const char *kind
        const tvf_blob *images
        const char *source
        int32_t image_count, function_count
        const tvf_device_function *functions

    ctypedef struct tvf_kernel:
        int64_t abi_version
        const char *name
        int32_t parameter_count, size_count, source_count, constant_count, index_site_count
        const tvf_parameter *parameters
        const char *const *sizes
        const tvf_size_source *sources
        const tvf_blob *constants
        const char *const *sites
        const tvf_function *functions
        const tvf_device_code *device_code

    ctypedef struct tvf_array:
        char *data
        const int64_t *shape
        const int64_t *strides
        int32_t rank
        bint swapped, on_device, is_new

    ctypedef struct tvf_error:
        int32_t status
        int64_t site
        char *message

    int64_t tvf_frame_words(const tvf_kernel *)
    int tvf_bind(const tvf_kernel *, const tvf_array *, int64_t *, tvf_error *)
    int tvf_run(const tvf_kernel *, const tvf_array *, int64_t *, tvf_error *)
    void tvf_run_function(const tvf_kernel *, int32_t, int64_t *, tvf_error *)
    int32_t tvf_thread_count()
    ctypedef struct tvf_note_row
    int64_t tvf_use_log(tvf_note_row *, int64_t)
    bint tvf_paranoid
    flag (*tvf_is_interrupted)() noexcept

include "devices.pxi"
include "dlpack.pxi"
include "exported.pxi"
include "guests.pxi"
include "plugins.pxi"

cdef union Word:
    int64_t int64
    double float64
    float float32

cdef str OUT = sys.intern("out")
cdef type ndarray = cnp.ndarray
cdef int FLOAT32 = dtypes.NAMES.index("float32")
cdef int FLOAT64 = dtypes.NAMES.index("float64")
cdef int INT64 = dtypes.NAMES.index("int64")
cdef size_t MOST_ON_STACK = 16 << 10
cdef double LARGEST_FLOAT32 = 3.4e38

include "dispatch.pxi"


def thread_count():
    return tvf_thread_count()


def usable_cores(str root):
    return tvf_usable_cores(root.encode())


def unbind_this_thread():
    cdef pthread_t own = pthread_self()
    tvf_unbind_threads(&own, 1)


def use_log(cnp.ndarray rows):
    return tvf_use_log(<tvf_note_row *>cnp.PyArray_DATA(rows), len(rows))


# What a signal's handler raised during a call. Only the main thread runs handlers.
cdef list interruptions = []


cdef flag is_interrupted() noexcept with gil:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        interruptions.append(error)
        return True
    return False


tvf_is_interrupted = is_interrupted


def set_paranoid(bint on):
    global tvf_paranoid
    tvf_paranoid = on


cdef inline void describe(tvf_array *described, cnp.ndarray array):
    described.data = cnp.PyArray_BYTES(array)
    described.shape = <const int64_t *>cnp.PyArray_DIMS(array)
    described.strides = <const int64_t *>cnp.PyArray_STRIDES(array)
    described.rank = cnp.PyArray_NDIM(array)
    described.swapped, described.on_device = cnp.PyArray_ISBYTESWAPPED(array), False


cdef inline bint is_unguarded(Memory borrowed):
    """Whether its library may change it at any time, on a stream that we do not know."""
    return borrowed._owner is None and not borrowed._read_only


cdef exception_for(tvf_error *error):
    message = text_of(error.message)
    if error.status == TVF_BAD_INDEX:
        return BoundsError(message)
    if error.status == TVF_DEVICE_FAILED:
        return DeviceError(message)
    return (AllocationError if error.status == TVF_NO_MEMORY else CallError)(message)


cdef inline void describe_memory(tvf_array *described, Memory array):
    described.data, described.rank = <char *>array.data, array.rank
    described.shape, described.strides = array.dims, array.strides
    described.swapped, described.on_device = False, True


@cython.no_gc_clear  # __dealloc__ needs `exported`.
cdef class Library:
    """A loaded library's kernel. The library is unloaded with it."""

    cdef void *vectorcall_slot
    cdef void *library
    cdef const tvf_kernel *kernel
    cdef Exported exported  # Owns `kernel`.
    cdef int64_t frame_words
    cdef int input_count, output_count
    cdef tvf_kernel with_constants  # The library's own, but for those.
    cdef list constants
    cdef tuple names, types, descriptors
    cdef dict size_numbers
    # These are set once a kernel for a device has been loaded on one. It may later be loaded on
    # other CUDA devices too. The collector would empty a dict of those before `__dealloc__`.
    cdef readonly Queue _device
    cdef tvf_module *module
    cdef tuple devices, modules

    def __cinit__(self):
        use_vectorcall(self, <PyTypeObject *>Library, &self.vectorcall_slot, <void *>vectorcall)
        self.devices = self.modules = ()

    def __init__(self, str path, list constants, Exported exported not None):
        if self.library:
            raise LoadError("this kernel is loaded already")
        self.library = dlopen(path.encode(), RTLD_NOW | RTLD_LOCAL)
        if not self.library:
            raise LoadError(f"cannot load the kernel: {dlerror().decode(errors='replace')}")
        self.exported = exported
        cdef const tvf_kernel *kernel = exported.find_in(self.library)
        numbers = range(kernel.parameter_count)
        self.names = tuple([kernel.parameters[n].name.decode() for n in numbers])
        self.types = tuple([dtypes.NAMES[kernel.parameters[n].dtype] for n in numbers])
        self.descriptors = tuple([dtypes.to_numpy(name) for name in self.types])
        self.output_count = sum([kernel.parameters[n].role == TVF_OUTPUT for n in numbers])
        self.input_count = kernel.parameter_count - self.output_count
        self.size_numbers = {kernel.sizes[n].decode(): n for n in range(kernel.size_count)}
        if constants:
            kernel = self.given(kernel, constants)
        self.frame_words = tvf_frame_words(kernel)
        self.kernel = kernel

    cdef const tvf_kernel *given(self, const tvf_kernel *kernel, list constants) except NULL:
        cdef cnp.ndarray blobs = cnp.PyArray_ZEROS(1, [2 * len(constants)], cnp.NPY_INT64, 0)
        blobs[0::2] = [each.ctypes.data for each in constants]
        blobs[1::2] = [each.nbytes for each in constants]
        self.constants, self.with_constants = [*constants, blobs], kernel[0]
        self.with_constants.constants = <tvf_blob *>cnp.PyArray_DATA(blobs)
        self.with_constants.constant_count = len(constants)
        return &self.with_constants

    def _run(self, int function, cnp.ndarray frame):
        """Calls one function, on a frame that the caller has made."""
        cdef tvf_error error
        cdef int64_t *words = <int64_t *>cnp.PyArray_DATA(frame)
        with nogil:
            tvf_run_function(self.kernel, function, words, &error)
        if error.status:
            raise self.failure(&error)

    def _load_on(self, Queue device):
        cdef tvf_module *module = NULL
        cdef tvf_problem problem
        with nogil:
            problem = tvf_load_module(device.device, self.kernel, &module)
        device.check(problem)
        if device in self.devices:
            with nogil:  # Another thread got there first.
                tvf_unload_module(module)
            return
        self.devices, self.modules = self.devices + (device,), self.modules + (<size_t>module,)
        if not self.module:
            self._device, self.module = device, module

    def _device_source(self):
        return text_of(self.kernel.device_code.source) if self.kernel.device_code else None

    def __dealloc__(self):
        cdef size_t module
        for module in self.modules or ():
            with nogil:
                tvf_unload_module(<tvf_module *>module)
        if self.library:
            dlclose(self.library)

    def __call__(self, /, *args, **keywords):
        return PyVectorcall_Call(self, args, keywords)

    cdef call(self, PyObject **args, Py_ssize_t positional, tuple keywords):
        cdef const tvf_kernel *kernel = self.kernel
        if not kernel:
            raise CallError("this kernel was never loaded; make kernels with tv.build")
        if positional != self.input_count:
            raise self.refusal(
                f"expected {self.input_count} inputs ({listing(self.names[:self.input_count])}), "
                f"not {positional}. Outputs go in out=, and sizes are keywords"
            )
        cdef int count = kernel.parameter_count, n, dim
        cdef size_t size = count * (sizeof(tvf_array) + sizeof(Word)) + 16 * self.frame_words
        cdef bytearray room = None if size <= MOST_ON_STACK else bytearray(size)
        cdef tvf_array *given = <tvf_array *>(alloca(size) if room is None else <void *><char *>room)
        cdef Word *scalars = <Word *>(given + count)
        cdef int64_t *frame = <int64_t *>(scalars + count)
        cdef int64_t *strides = frame + self.frame_words
        cdef tvf_error error
        # Each argument that is not a plain array or number: its position, and what it became.
        cdef list views = None
        cdef Queue home = None  # The device of the inputs, if they are on one.

        for n in range(kernel.size_count):
            frame[n] = -1
        out = None
        for n in range(len(keywords)):
            name, value = keywords[n], <object>args[positional + n]
            if name is OUT or name == OUT:
                out = value
            else:
                self.set_size(frame, name, value)

        for n in range(self.input_count):
            value = <object>args[n]
            if not self.describe_at_once(n, value, &given[n], &scalars[n]):
                views = self.describe_converted(n, value, &given[n], views)
                if given[n].on_device:
                    home = (<Memory>views[len(views) - 1][1])._device

        cdef list outputs = None
        if self.output_count > 1 or type(out) is not ndarray:
            outputs = [None] if out is None and self.output_count == 1 else self.split(out)
        for n in range(self.input_count, count):
            value = out if outputs is None else outputs[n - self.input_count]
            if value is None:
                given[n].rank = -1
            elif not self.describe_at_once(n, value, &given[n], NULL):
                views = self.describe_converted(n, value, &given[n], views)

        cdef tvf_module *module = self.module
        cdef Guest guest = None
        if views is not None or (kernel.device_code and not module):
            module = self.module_for(views or [])
            guest = guest_among(views) if module != NULL and views else None
        if tvf_bind(kernel, given, frame, &error):
            raise self.failure(&error)
        cdef int64_t *shape = frame + kernel.size_count + 1
        for n in range(count):
            given[n].is_new = given[n].rank < 0
            if given[n].rank < 0 and home is not None:
                value = outputs[n - self.input_count] = self.allocate_on(home, guest, n, shape)
                describe_memory(&given[n], <Memory>value)
            elif given[n].rank < 0:
                value = outputs[n - self.input_count] = self.allocate(n, shape)
                describe(&given[n], <cnp.ndarray>value)
            # Without the GIL, another thread could reshape the array under us.
            for dim in range(given[n].rank):
                strides[dim] = given[n].strides[dim]
            given[n].shape, given[n].strides = shape, strides
            strides += given[n].rank
            shape += 1 + 2 * given[n].rank

        cdef bint wait = False
        for n, view in views if module != NULL and views is not None else ():
            value = <object>args[n] if n < positional else (outputs or [out])[n - positional]
            wait |= view is not value and isinstance(view, Memory) and is_unguarded(view)
        if guest is not None:
            guest.run(module, given, frame, wait, &error)
        else:
            with nogil:
                if module:
                    tvf_run_module(module, given, frame, wait, &error)
                else:
                    tvf_run(kernel, given, frame, &error)
        if error.status:
            raise self.failure(&error)
        for n, view in views if guest is not None else ():
            if n >= positional and isinstance(view, Memory) and (<Memory>view)._original is not None:
                (<Memory>view)._owner.copy_back(view)
        if outputs is None:
            return out
        return outputs[0] if self.output_count == 1 else tuple(outputs)

    cdef inline bint describe_at_once(self, int n, value, tvf_array *described, Word *scalar):
        cdef const tvf_parameter *parameter = &self.kernel.parameters[n]
        cdef double number
        cdef int overflow = 0
        if parameter.role != TVF_SCALAR:
            if type(value) is not ndarray:
                return False
            if <PyObject *>cnp.PyArray_DESCR(<cnp.ndarray>value) != <PyObject *>self.descriptors[n]:
                return False
            describe(described, <cnp.ndarray>value)
            return parameter.role == TVF_INPUT or cnp.PyArray_ISWRITEABLE(<cnp.ndarray>value)
        number = PyFloat_AS_DOUBLE(value) if type(value) is float else 0
        if type(value) is int and parameter.dtype == INT64:
            scalar.int64 = PyLong_AsLongLongAndOverflow(value, &overflow)
            if overflow:
                return False
        elif type(value) is not float:
            return False
        elif parameter.dtype == FLOAT64:
            scalar.float64 = number
        elif parameter.dtype == FLOAT32 and -LARGEST_FLOAT32 < number < LARGEST_FLOAT32:
            scalar.float32 = <float>number
        else:
            return False
        described.data, described.rank, described.on_device = <char *>scalar, 0, False
        return True

    cdef list describe_converted(self, int n, value, tvf_array *described, list views):
        cdef int role = self.kernel.parameters[n].role
        views = [] if views is None else views
        if role != TVF_SCALAR and self.kernel.device_code and not isinstance(value, Memory):
            try:
                value = self._borrowed(value) if arrays.is_on_a_device(value) else value
            except CallError as problem:
                raise self.refusal(f"for {self.names[n]}, {problem}") from None
        if role != TVF_SCALAR and isinstance(value, Memory):
            self.describe_resident(n, value, described)
            views.append((n, value))
            return views
        convert = (
            arrays.as_input if role == TVF_INPUT
            else arrays.as_scalar if role == TVF_SCALAR
            else arrays.as_output
        )
        try:
            view = convert(value, self.names[n], self.types[n])
        except CallError as problem:
            raise self.refusal(problem) from None
        describe(described, view)
        views.append((n, view))
        return views

    cdef tvf_module *module_for(self, list views) except? NULL:
        """NULL for the CPU. A CUDA kernel runs on whichever of the GPUs has its arrays."""
        cdef list residents = [(n, view) for n, view in views if isinstance(view, Memory)]
        if self.kernel.device_code and not self.module:
            self._find_device([view._device for _, view in residents])
        cdef Queue device = self._device, first = residents[0][1]._device if residents else device
        if self.module and first.device.driver == device.device.driver == &tvf_cuda_driver:
            if (device := first) not in self.devices:
                self._find_device([device])
        cdef Memory array
        for n, array in residents:
            if array._device is not device and (
                self.module != NULL or array.device.driver != &tvf_host_driver
            ):
                raise self.refusal(
                    f"{self.names[n]} is on {array._device}, and the kernel runs on "
                    f"{device or 'the CPU'}; copy it with device.array or .numpy()"
                )
        return <tvf_module *><size_t>(self.modules[self.devices.index(device)] if self.module else 0)

    cdef describe_resident(self, int n, Memory array, tvf_array *described):
        cdef const tvf_parameter *parameter = &self.kernel.parameters[n]
        if not array.device:
            raise self.refusal(f"{self.names[n]} has no memory; make it with device.array")
        if array.dtype_code != parameter.dtype:
            raise self.refusal(f"{self.names[n]} must be {self.types[n]}, but it is {array._dtype}")
        if array._read_only and parameter.role == TVF_OUTPUT:
            raise self.refusal(f"out= for {self.names[n]} is read-only")
        describe_memory(described, array)

    cdef Memory allocate_on(self, Queue device, Guest guest, int n, int64_t *shape):
        cdef const tvf_parameter *parameter = &self.kernel.parameters[n]
        try:
            if guest is not None and guest.owner.allocates:
                dims = tuple([shape[dim] for dim in range(parameter.rank)])
                return guest.owner.empty(dims, self.types[n])
            if guest is not None:
                guest.described.joins_queue = True
            return device.allocate(shape, parameter.rank, parameter.dtype)
        except DeviceError as problem:
            raise DeviceError(f"{self.kernel.name.decode()}: for {self.names[n]}, {problem}") from None

    cdef set_size(self, int64_t *frame, name, value):
        cdef PyObject *number = PyDict_GetItemWithError(self.size_numbers, name)
        if not number:
            raise self.refusal(
                f"{name} is not a size; the sizes are {listing(self.size_numbers)}. "
                "Inputs go by position"
            )
        try:
            frame[<int><object>number] = arrays.as_size(value, name)
        except CallError as problem:
            raise self.refusal(problem) from None

    cdef list split(self, out):
        try:
            return arrays.as_outputs(out, list(self.names[self.input_count:]))
        except CallError as problem:
            raise self.refusal(problem) from None

    cdef allocate(self, int n, int64_t *shape):
        cdef int rank = self.kernel.parameters[n].rank
        descriptor = self.descriptors[n]
        try:
            Py_INCREF(descriptor)  # NumPy takes this reference.
            return PyArray_Empty(rank, <cnp.npy_intp *>shape, <void *>descriptor, 0)
        except (MemoryError, ValueError):
            pass
        return arrays.allocate(tuple([shape[d] for d in range(rank)]), self.names[n], self.types[n])

    cdef refusal(self, problem):
        return CallError(f"{self.kernel.name.decode()}: {problem}")

    cdef failure(self, tvf_error *error):
        if error.status == TVF_INTERRUPTED:
            return interruptions.pop()
        if error.status == TVF_BAD_INDEX and error.site >= 0:
            if place := self._location(error.site):
                return BoundsError(f"{text_of(error.message)} (defined at {place})")
        return exception_for(error)


cdef object vectorcall(Library self, PyObject **args, size_t count, PyObject *keywords):
    return self.call(args, PyVectorcall_NARGS(count), <tuple>keywords if keywords else ())


include "frameworks.pxi"

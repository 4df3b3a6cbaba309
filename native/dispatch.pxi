# `tv.jit`'s call path: from the arguments' dtypes, shapes and strides to what ran them last time.

cdef enum:
    KEY_WORDS = 512
    MOST_WORDS_OF_A_VALUE = 2 * TVF_MAX_RANK + 8
    MOST_ROUTES = 4096
    # Each argument's words start with its dtype's number, or with one of these.
    A_FLOAT = -1
    AN_INT = -2
    A_BOOL = -3
    NOTHING = -4
    ON_A_DEVICE = -5
    A_NUMPY_SCALAR = -6
    THE_OUTPUTS = -7


cdef struct Key:
    int used
    int64_t words[KEY_WORDS]


cdef inline void put(Key *key, int64_t word) noexcept:
    key.words[key.used] = word
    key.used += 1


cdef extern from *:
    int __builtin_clrsbll(long long)


cdef inline int64_t sign_and_length(int64_t value) noexcept:
    return 2 * __builtin_clrsbll(value) + (value < 0)


cdef inline bint add_to_key(Key *key, value, bint with_value, bint with_length=False):
    """False if it is not a kind of value that a key can stand for."""
    cdef cnp.ndarray array
    cdef Word word
    cdef int dim, overflow = 0
    if type(value) is ndarray:
        array = <cnp.ndarray>value
        if cnp.PyArray_NDIM(array) > TVF_MAX_RANK:
            return False
        put(key, cnp.PyArray_TYPE(array))
        put(key, 2 * cnp.PyArray_NDIM(array) + cnp.PyArray_ISBEHAVED_RO(array))
        for dim in range(cnp.PyArray_NDIM(array)):
            put(key, cnp.PyArray_DIM(array, dim))
            put(key, cnp.PyArray_STRIDE(array, dim))
    elif type(value) is float:
        word.float64 = PyFloat_AS_DOUBLE(value)
        put(key, A_FLOAT)
        put(key, word.int64 if with_value else 0)
    elif type(value) is int or type(value) is bool:
        word.int64 = PyLong_AsLongLongAndOverflow(value, &overflow)
        put(key, AN_INT if type(value) is int else A_BOOL)
        put(key, word.int64 if with_value else sign_and_length(word.int64) if with_length else 0)
    elif value is None:
        put(key, NOTHING)
    elif isinstance(value, Memory):
        put(key, ON_A_DEVICE)
        put(key, <intptr_t>(<Memory>value).device)
        put(key, (<Memory>value).dtype_code * 32 + (<Memory>value).rank)
        for dim in range((<Memory>value).rank):
            put(key, (<Memory>value).dims[dim])
    elif isinstance(value, cnp.number) and not with_value:
        put(key, A_NUMPY_SCALAR)
        put(key, <intptr_t>(<PyObject *>value).ob_type)
    else:
        return False
    return not overflow


cdef inline list with_room(Key *key, list earlier):
    """A long key moves its words to a list of `earlier` parts, which is None for a short one."""
    if key.used > KEY_WORDS - MOST_WORDS_OF_A_VALUE:
        earlier = earlier or []
        earlier.append(bytes_of(key))
        key.used = 0
    return earlier


cdef inline bytes bytes_of(Key *key):
    return (<char *>key.words)[:key.used * sizeof(int64_t)]


cdef inline intptr_t start_of(value):
    return <intptr_t>cnp.PyArray_DATA(<cnp.ndarray>value) if type(value) is ndarray else 0


cpdef Py_ssize_t first_change(list readings) except -2:
    """The position of the first `captures.Reading` that no longer holds, or -1."""
    cdef list values = []
    cdef Py_ssize_t source
    for each in readings:
        reading = <tuple>each
        source = reading[0]
        try:
            value = reading[1](None if source < 0 else values[source], reading[2])
        except (LookupError, AttributeError, TypeError, ValueError):
            return len(values)
        if not (reading[4] is None or value is reading[3] or reading[4](value, reading[3])):
            return len(values)
        values.append(value)
    return -1


cdef class Dispatcher:
    """A subclass has `_route(args, out)`, which finds a callable, `_call_slowly(args, keywords)`
    for calls that have no key, and `_refresh()` for when one of `_readings` has changed."""

    cdef void *vectorcall_slot
    cdef dict routes
    # The positions of the scalars whose values count.
    cdef set watched
    # Whether the signs and lengths of ints count.
    cdef bint by_length
    cdef public bint _takes_out
    cdef public list _readings

    def __cinit__(self):
        use_vectorcall(self, <PyTypeObject *>Dispatcher, &self.vectorcall_slot, <void *>dispatch)
        self.routes, self.watched = {}, set()

    def __call__(self, /, *args, **keywords):
        return PyVectorcall_Call(self, args, keywords)

    def _watch(self, set positions, bint by_length):
        if not positions <= self.watched or by_length > self.by_length:
            self.watched |= positions
            self.by_length |= by_length
            self.routes.clear()

    def _forget_routes(self):
        self.routes.clear()

    cdef bytes key_of(self, PyObject **args, Py_ssize_t count, tuple keywords):
        cdef Key key
        cdef Py_ssize_t n
        cdef list earlier = None
        cdef dict starts = None
        cdef tuple outs = ()
        cdef intptr_t first = 0, start
        key.used = 0
        if keywords:
            if len(keywords) > 1 or keywords[0] is not OUT or self._takes_out:
                return None
            out = <object>args[count]
            outs = <tuple>out if type(out) is tuple else (out,)
            put(&key, THE_OUTPUTS)
            put(&key, len(outs) if type(out) is tuple else -1)
            if len(outs) == 1:
                first = start_of(outs[0])
            else:
                starts = {start_of(outs[n]): n for n in range(len(outs))}
        for n in range(count + len(outs)):
            value = <object>args[n] if n < count else outs[n - count]
            if n >= count and not (
                value is None or type(value) is ndarray or isinstance(value, Memory)
            ):
                return None
            earlier = with_room(&key, earlier)
            if not add_to_key(&key, value, len(self.watched) and n in self.watched, self.by_length):
                return None
            if keywords:  # The key also says which arrays start where an output does.
                start = start_of(value)
                put(&key, start == first if starts is None else <int64_t>starts.get(start, -1))
        return bytes_of(&key) if earlier is None else b"".join([*earlier, bytes_of(&key)])


cdef object dispatch(Dispatcher self, PyObject **args, size_t flagged, PyObject *names):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged), n
    cdef tuple keywords = <tuple>names if names else ()
    if self._readings and first_change(self._readings) >= 0:
        self._refresh()
    cdef bytes key = self.key_of(args, count, keywords)
    cdef PyObject *known = PyDict_GetItemWithError(self.routes, key)
    if known:
        route = <object>known
        return PyObject_Vectorcall(route, args, count, names)
    given = [<object>args[n] for n in range(count)]
    named = {keywords[n]: <object>args[count + n] for n in range(len(keywords))}
    if key is None:
        return self._call_slowly(given, named)
    route = self._route(given, named.get(OUT))
    if len(self.routes) >= MOST_ROUTES:
        self.routes.clear()
    # Tracing may have found that a scalar's value counts.
    if (key := self.key_of(args, count, keywords)) is not None:
        self.routes[key] = route
    return PyObject_Vectorcall(route, args, count, names)

# The driver of every plug-in's device: each member calls a `tv.Driver`. A handle points to a list
# that holds the driver's own object.

cdef extern from "Python.h":
    enum: PyBUF_READ, PyBUF_WRITE
    object PyMemoryView_FromMemory(char *, Py_ssize_t, int)

cdef list plugins = []


cdef tvf_problem ask(void *driver, void **handle, str method, tuple args) noexcept:
    try:
        box = [getattr(<object>driver, method)(*args)]
    except BaseException as error:
        text = f"its driver's {method} raised {type(error).__name__}: {error}"
        encoded = text.encode(errors="replace")
        return tvf_describe_problem("%s", <const char *>encoded)
    if handle:
        Py_INCREF(box)
        handle[0] = <void *>box
    return NULL


cdef held(const void *handle):
    return (<list>handle)[0]


cdef tvf_problem plugin_open(int32_t index, void **queue) noexcept with gil:
    queue[0] = <void *>plugins[index]
    return NULL


cdef tvf_problem plugin_allocate(void *queue, int64_t size, void **memory) noexcept with gil:
    return ask(queue, memory, "allocate", (size,))


cdef void plugin_release(void *queue, void *memory) noexcept with gil:
    ask(queue, NULL, "synchronize", ())
    Py_DECREF(<object>memory)


cdef tvf_problem plugin_write(
    void *queue, void *memory, const void *host, int64_t size
) noexcept with gil:
    data = PyMemoryView_FromMemory(<char *>host, size, PyBUF_READ)
    return ask(queue, NULL, "write", (held(memory), data))


cdef tvf_problem plugin_read(void *queue, void *host, void *memory, int64_t size) noexcept with gil:
    data = PyMemoryView_FromMemory(<char *>host, size, PyBUF_WRITE)
    return ask(queue, NULL, "read", (held(memory), data))


cdef tvf_problem plugin_copy(void *queue, void *to, void *source, int64_t size) noexcept with gil:
    return ask(queue, NULL, "copy", (held(to), held(source), size))


cdef tvf_problem plugin_load(
    void *queue, const tvf_device_code *code, void **module
) noexcept with gil:
    return ask(queue, module, "load", (text_of(code.source),))


cdef void plugin_unload(void *queue, const tvf_device_code *code, void *module) noexcept with gil:
    Py_DECREF(<object>module)


cdef tvf_problem plugin_launch(
    void *queue,
    void *module,
    int64_t number,
    const tvf_device_function *function,
    const int64_t *grid,
    const int64_t *arguments,
) noexcept with gil:
    buffers = [held(<void *><intptr_t>arguments[n]) for n in range(function.buffer_count)]
    words = [arguments[function.buffer_count + n] for n in range(function.word_count)]
    threads = (function.threads[0], function.threads[1], function.threads[2])
    name, blocks = f"tvf_device_{number}", (grid[0], grid[1], grid[2])
    return ask(queue, NULL, "launch", (held(module), name, blocks, threads, buffers, words))


cdef tvf_problem plugin_flush(void *queue, flag wait) noexcept with gil:
    return ask(queue, NULL, "synchronize", ()) if wait else NULL


cdef tvf_problem plugin_record(void *queue, void **event) noexcept with gil:
    """Timed by the host's clock, once the work is done."""
    cdef tvf_problem problem = ask(queue, NULL, "synchronize", ())
    return problem if problem else tvf_host_driver.record(queue, event)


cdef tvf_driver plugin_driver
plugin_driver.open, plugin_driver.flush = plugin_open, plugin_flush
plugin_driver.allocate, plugin_driver.release = plugin_allocate, plugin_release
plugin_driver.write, plugin_driver.read, plugin_driver.copy = plugin_write, plugin_read, plugin_copy
plugin_driver.load, plugin_driver.unload = plugin_load, plugin_unload
plugin_driver.launch, plugin_driver.record = plugin_launch, plugin_record
plugin_driver.reached, plugin_driver.elapsed = tvf_host_driver.reached, tvf_host_driver.elapsed
plugin_driver.forget = tvf_host_driver.forget

# Puts together a `tvf_kernel` from a library's metadata and its table of addresses. An exported
# library has one of its own, but laid out for whichever version exported it.

cdef dict ROLES = {"input": TVF_INPUT, "scalar": TVF_SCALAR, "output": TVF_OUTPUT}


@cython.no_gc_clear
cdef class Exported:
    cdef bytes table_name
    cdef dict facts, build
    cdef void **addresses
    cdef tuple kept  # The collector would empty a list while the kernel is still loaded.

    def __init__(self, str table_name, dict facts, dict build):
        """`facts` is about a kernel, and `build` about its code for one target."""
        self.table_name, self.facts, self.build, self.kept = table_name.encode(), facts, build, ()

    cdef void *room(self, size_t count, size_t size) except NULL:
        cdef cnp.ndarray words = cnp.PyArray_ZEROS(1, [count * size // 8 + 1], cnp.NPY_INT64, 0)
        self.kept = self.kept, words
        return cnp.PyArray_DATA(words)

    cdef const char *text(self, str text) except NULL:
        cdef bytes encoded = text.encode(errors="backslashreplace")
        self.kept = self.kept, encoded
        return encoded

    cdef const char **texts(self, list items) except NULL:
        cdef const char **made = <const char **>self.room(len(items), sizeof(char *))
        for n, item in enumerate(items):
            made[n] = self.text(item)
        return made

    cdef tvf_blob *blobs(self, list items) except NULL:
        cdef tvf_blob *made = <tvf_blob *>self.room(len(items), sizeof(tvf_blob))
        for n, item in enumerate(items):
            made[n].data, made[n].bytes = self.addresses[item["address"]], item["bytes"]
        return made

    cdef tvf_parameter *parameters(self, list items) except NULL:
        cdef tvf_parameter *made = <tvf_parameter *>self.room(len(items), sizeof(tvf_parameter))
        for n, item in enumerate(items):
            made[n].name, made[n].shape = self.text(item["name"]), self.text(item["shape"])
            made[n].role, made[n].rank = ROLES[item["role"]], item["rank"]
            made[n].dtype = dtypes.NAMES.index(item["dtype"])
            made[n].itemsize = dtypes.itemsize(item["dtype"])
            made[n].pitched = self.build["pitched"][n]
        return made

    cdef tvf_size_source *sources(self, list items) except NULL:
        cdef tvf_size_source *made = <tvf_size_source *>self.room(
            len(items), sizeof(tvf_size_source)
        )
        for n, item in enumerate(items):
            made[n].size, made[n].parameter, made[n].dim, made[n].scale, made[n].offset = item
        return made

    cdef tvf_device_code *device_code(self, dict code) except NULL:
        cdef tvf_device_code *made = <tvf_device_code *>self.room(1, sizeof(tvf_device_code))
        made.kind = self.text(code["kind"])
        made.source = <const char *>self.addresses[code["source"]]
        made.images, made.image_count = self.blobs(code["images"]), len(code["images"])
        made.function_count = len(code["functions"])
        cdef tvf_device_function *functions = <tvf_device_function *>self.room(
            made.function_count, sizeof(tvf_device_function)
        )
        for n, item in enumerate(code["functions"]):
            functions[n].threads, functions[n].checked = item["threads"], item["checked"]
            functions[n].buffer_count, functions[n].word_count = item["buffers"], item["words"]
            functions[n].dynamic_shared_bytes = item.get("dynamic_shared_bytes", 0)
            functions[n].map_count = item.get("tensor_maps", 0)
        made.functions = functions
        return made

    cdef const tvf_kernel *find_in(self, void *library) except NULL:
        self.addresses = <void **>dlsym(library, self.table_name)
        if not self.addresses:
            raise LoadError(f"the library lacks the symbol {self.table_name.decode()}")
        facts, build = self.facts, self.build
        cdef tvf_kernel *made = <tvf_kernel *>self.room(1, sizeof(tvf_kernel))
        made.abi_version, made.name = TVF_ABI_VERSION, self.text(facts["name"])
        made.parameters = self.parameters(facts["parameters"])
        made.parameter_count = len(facts["parameters"])
        made.sizes, made.size_count = self.texts(facts["sizes"]), len(facts["sizes"])
        made.sources, made.source_count = self.sources(facts["sources"]), len(facts["sources"])
        made.constants = self.blobs(build["constants"])
        made.constant_count = len(build["constants"])
        made.sites, made.index_site_count = self.texts(build["sites"]), build["index_sites"]
        cdef void **functions = <void **>self.room(len(build["functions"]), sizeof(void *))
        for n, address in enumerate(build["functions"]):
            functions[n] = self.addresses[address]
        made.functions = <tvf_function *>functions
        if build["device_code"] is not None:
            made.device_code = self.device_code(build["device_code"])
        return made

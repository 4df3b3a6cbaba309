/* Calls a handler as XLA does on a GPU, with the structures of XLA's own header. */
#include <stdio.h>
#include <xla/ffi/api/c_api.h>

static void *stream;
static int ordinal;
static char message[1024];

static XLA_FFI_Error *create_error(XLA_FFI_Error_Create_Args *args) {
    snprintf(message, sizeof message, "%s", args->message);
    return (XLA_FFI_Error *)message;
}

static XLA_FFI_Error *get_stream(XLA_FFI_Stream_Get_Args *args) {
    if (args->struct_size >= XLA_FFI_Stream_Get_Args_STRUCT_SIZE) args->stream = stream;
    return NULL;
}

static XLA_FFI_Error *get_ordinal(XLA_FFI_DeviceOrdinal_Get_Args *args) {
    args->device_ordinal = ordinal;
    return NULL;
}

/* The last of `count` buffers is the result. One of length -1 is a scalar, and the rest vectors. */
const char *call(XLA_FFI_Handler *handler, void *on, int device, int count, void **data,
                 int64_t *lengths, int64_t *words, size_t word_count) {
    XLA_FFI_Api api = {.XLA_FFI_Error_Create = create_error,
                       .XLA_FFI_Stream_Get = get_stream,
                       .XLA_FFI_DeviceOrdinal_Get = get_ordinal};
    XLA_FFI_Buffer buffers[8];
    void *items[8], *attribute = &(XLA_FFI_Array){XLA_FFI_DataType_S64, word_count, words};
    for (int n = 0; n < count; n++) {
        buffers[n] = (XLA_FFI_Buffer){.data = data[n], .rank = lengths[n] >= 0, .dims = lengths + n};
        items[n] = &buffers[n];
    }
    XLA_FFI_AttrType type = XLA_FFI_AttrType_ARRAY;
    XLA_FFI_CallFrame frame = {.api = &api,
                               .stage = XLA_FFI_ExecutionStage_EXECUTE,
                               .args = {.size = count - 1, .args = items},
                               .rets = {.size = 1, .rets = items + count - 1},
                               .attrs = {.size = 1, .types = &type, .attrs = &attribute}};
    stream = on, ordinal = device;
    return (const char *)handler(&frame);
}

/* Unloads a GPU library that has arrays and queued work, twice. It takes an array's size too. */
#include <dlfcn.h>
#include <stdint.h>

#include "expect.h"

int main(int count, char **arguments) {
    for (int round = 0; round < 2; round++) {
        int (*allocate)(void **, size_t), (*write)(void *, const void *, size_t);
        int (*matmul)(void *, void *, void *, int64_t, int64_t, int64_t);
        const char *(*LAST_ERROR)(void);
        void *library = dlopen(arguments[count - 1], RTLD_NOW), *x, *y;
        EXPECT(library);
        *(void **)&allocate = dlsym(library, "ops_device_allocate");
        *(void **)&write = dlsym(library, "ops_device_write");
        *(void **)&matmul = dlsym(library, "matmul_on_device");
        *(void **)&LAST_ERROR = dlsym(library, "ops_last_error");
        WORKS(allocate(&x, 4) || allocate(&y, strtoul(arguments[1], NULL, 10)) || write(x, &(float){2}, 4));
        WORKS(matmul(x, x, y, 1, 1, 1));
        EXPECT(!dlclose(library) && !dlopen(arguments[count - 1], RTLD_NOW | RTLD_NOLOAD));
    }
    puts("unloaded");
    return 0;
}

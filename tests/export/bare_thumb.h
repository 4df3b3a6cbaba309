/* Starts a Cortex-M program under qemu-user, with Linux's calls in place of a board's. */
#include <stddef.h>

static long system_call(long number, long first, const void *second, size_t third) {
    register long r0 __asm__("r0") = first, r1 __asm__("r1") = (long)second;
    register long r2 __asm__("r2") = (long)third;
    __asm__ volatile("push {r7}; mov r7, %1; svc 0; pop {r7}"
                     : "+r"(r0)
                     : "r"(number), "r"(r1), "r"(r2)
                     : "memory");
    return r0;
}

static long write(int file, const void *data, size_t bytes) {
    return system_call(4, file, data, bytes);
}

int main(void);

void _start(void) { system_call(1, main(), 0, 0); }

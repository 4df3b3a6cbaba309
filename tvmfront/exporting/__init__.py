"""Libraries for C, which hold kernels together with their own copy of the runtime."""

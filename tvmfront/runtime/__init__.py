"""Links, caches, loads and calls kernels. It never needs the compiler."""

"""`tv.build`, and the kernels that it returns."""

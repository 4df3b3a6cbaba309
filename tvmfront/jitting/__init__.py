"""Functions of whole tensors: `tv.jit`, `tv.grad` and `tv.custom`."""

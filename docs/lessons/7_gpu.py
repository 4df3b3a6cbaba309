"""Lesson 7: run the same definitions on a GPU.

`tvmfront doctor` lists the devices that work here. With no GPU, this lesson runs on the CPU.
"""

import numpy as np

import tvmfront as tv

device = next((each for each in tv.devices() if each.kind != "cpu"), tv.device("cpu"))

N = tv.size("N")
X = tv.placeholder((N,), name="X")
edged = tv.extend(X, "edge")
k = tv.reduce_axis(9, name="k")
Y = tv.compute((N,), lambda i: tv.sum(edged[i + k - 4], axis=k), name="Y")

x = np.random.default_rng(0).integers(0, 9, 1000).astype(np.float32)
expected = np.convolve(np.pad(x, 4, "edge"), np.ones(9), "valid")

# Only the target changes. NumPy arrays are copied to the device and back.
assert np.array_equal(tv.build(Y, [X], device)(x), expected)

# By hand, a split gives a loop over blocks, and one over the threads of a block.
s = tv.Schedule(Y)
block, thread = s[Y].split("i", 128)
s[Y].bind(block, "blockIdx.x")
s[Y].bind(thread, "threadIdx.x")
print(s)
# | for i.outer in blockIdx.x((N + 127) // 128):
# |   for i.inner in threadIdx.x(min(128, N - i.outer * 128)):
# |     for k in range(9):
# |       Y[i.outer * 128 + i.inner] = sum(..., X)

# Nine threads read each element. With a copy in shared memory, a block fetches it once. tvmfront
# finds the copy's extent, deals it out among the threads, and adds the barrier.
tile = s.cache_read(X, "shared", [Y])
s[tile].compute_at(Y, block)
print(s)
# | for i.outer in blockIdx.x((N + 127) // 128):
# |   allocate X.shared: float32[136] for the block
# |   for i0 in threads(min(136, N, N - i.outer * 128 + 4, i.outer * 128 + 132)):
# |     X.shared[max(0, i.outer * 128 - 4) + i0] = f(X)
# |   for i.inner in threadIdx.x(min(128, N - i.outer * 128)):
# |     for k in range(9):
# |       Y[i.outer * 128 + i.inner] = sum(..., X.shared)

smooth = tv.build(s, [X], device)
assert np.array_equal(smooth(x), expected)

# A device's own arrays stay there between kernels. Calls are queued, and numpy() waits.
twice = smooth(smooth(device.array(x)))
assert np.array_equal(twice.numpy(), smooth(smooth(x)))

# smooth.source() is the CUDA C, OpenCL C or GLSL. A tv.Target stands for a GPU that need not be
# here, and a schedule that would not fit it is refused.
try:
    s.to_text(tv.Target(arch="vulkan", max_threads=64))
except tv.ScheduleError as error:
    print(error)
# | a block of Y needs 128 threads (128 ...), and the device allows 64; split by smaller factors

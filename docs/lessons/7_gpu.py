"""Lesson 7: run the same definitions on a GPU.

A GPU runs thousands of threads at once. They are arranged in blocks, and the threads of one block
can share a small, fast memory. A schedule for a GPU says which loops become blocks and threads.

Run `tvmfront doctor` first. It lists your devices, and says how to install the compiler that CUDA
or Vulkan needs. With no GPU, this lesson runs on the CPU.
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

# To use the automatic schedule, just name the device. NumPy arrays are copied to it and back.
assert np.array_equal(tv.build(Y, [X], device)(x), expected)

# To schedule by hand, split a loop in two. Then bind the outer one to the blocks, and the inner one
# to the threads of a block. The names are CUDA's, and work for every kind of GPU.
s = tv.Schedule(Y)
block, thread = s[Y].split("i", 128)
s[Y].bind(block, "blockIdx.x")
s[Y].bind(thread, "threadIdx.x")
print(s)
# | for i.outer in blockIdx.x((N + 127) // 128):
# |   for i.inner in threadIdx.x(min(128, N - i.outer * 128)):
# |     for k in range(9):
# |       Y[i.outer * 128 + i.inner] = sum(..., X)

# Nine threads read each element of X. With a copy in shared memory, a block fetches it only once.
# tvmfront works out how much to copy, and deals that work out among the threads. It also adds a
# barrier, at which the threads wait until the copy is complete.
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

# device.array makes an array that stays on the device between kernels. A call with such arrays only
# queues its work, and numpy() waits for the result.
twice = smooth(smooth(device.array(x)))
assert np.array_equal(twice.numpy(), smooth(smooth(x)))

# smooth.source() returns the code that was generated for the GPU. A tv.Target describes a GPU that
# need not be here. A schedule that would not fit it is refused.
try:
    s.to_text(tv.Target(arch="vulkan", max_threads=64))
except tv.ScheduleError as error:
    print(error)
# | a block of Y needs 128 threads (128 ...), and the device allows 64; split by smaller factors

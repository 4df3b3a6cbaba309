"""A long program's gradients, from PyTorch in float64."""

from types import SimpleNamespace

import numpy as np
import torch

torch.set_num_threads(1)


def _pad(x, widths, mode):
    for axis, width in enumerate(widths):
        zero = x.new_zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]))
        origins = np.pad(np.arange(1, x.shape[axis] + 1), width, mode)
        x = torch.cat([zero, x], axis).index_select(axis, torch.from_numpy(origins))
    return x


def _layer_norm(x, axis):
    last = x.movedim(axis, -1)
    return torch.nn.functional.layer_norm(last, last.shape[-1:]).movedim(-1, axis)


_SAME = "abs sqrt exp log tanh sin where minimum sum mean cumsum softmax concatenate reshape"
# What a program's text calls `np` and `tv`.
LIBRARY = SimpleNamespace(
    **{name: getattr(torch, name) for name in _SAME.split()},
    maximum=lambda a, b: torch.maximum(a, torch.as_tensor(b, dtype=a.dtype)),
    max=torch.amax,
    min=torch.amin,
    var=lambda x, axis, keepdims: torch.var(x, axis, correction=0, keepdim=keepdims),
    std=lambda x, axis, keepdims: torch.std(x, axis, correction=0, keepdim=keepdims),
    transpose=torch.permute,
    flip=lambda x, axis: torch.flip(x, [axis]),
    pad=_pad,
    layer_norm=_layer_norm,
)


def gradients(program, arrays):
    names = {"np": LIBRARY, "tv": LIBRARY}
    exec(program.source(), names)
    inputs = [torch.from_numpy(np.array(x, "float64", order="C")).requires_grad_() for x in arrays]
    return [g.numpy() for g in torch.autograd.grad(names["loss"](*inputs), inputs)]

"""torch.compile(backend="tvmfront") gives what PyTorch gives."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import tvmfront as tv


@pytest.fixture(autouse=True)
def _fresh():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def left(caplog):
    """What the log says has stayed in PyTorch."""
    return lambda: " ".join(x.message for x in caplog.records if x.name == "tvmfront")


def compiled(function, **settings):
    """And the programs that have been built for it."""
    built = []
    options = {"on_build": built.append, **settings.pop("options", {})}
    settings.setdefault("fullgraph", True)
    return torch.compile(function, backend="tvmfront", options=options, **settings), built


def assert_alike(got, wanted):
    assert_close(got, wanted, rtol=1e-4, atol=1e-5, equal_nan=True)


def with_gradients(call, module, *args):
    y = call(*args)
    return y, torch.autograd.grad(y.sin().sum(), [*module.parameters()])


def transformer():
    layer = nn.TransformerEncoderLayer(16, 2, 24, 0.0, "gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(20, 16, padding_idx=1), layer, nn.Linear(16, 5))


@pytest.mark.slow
def test_a_transformer_trains_at_any_size_with_two_kernels(left):
    model = transformer()
    ours, built = compiled(model, dynamic=True)
    for shape in (3, 7), (4, 9):
        ids = torch.randint(20, shape)
        assert_alike(with_gradients(ours, model, ids), with_gradients(model, model, ids))
    assert len(built) == 2 and not left()


@pytest.mark.slow
def test_a_convolutional_network_at_any_size(left):
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(8, 8, 3, 1, 1, groups=8), nn.ReLU6(), nn.ConvTranspose2d(8, 4, 2, 2)),
        *(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)),
    )
    model(torch.randn(2, 3, 16, 16) + 1)
    ours, built = compiled(model.eval(), dynamic=True)
    with torch.no_grad():
        for x in torch.randn(2, 3, 24, 20), torch.randn(5, 3, 29, 34):
            assert_alike(ours(x), model(x))
    assert len(built) == 1 and not left()


@pytest.mark.slow
def test_training_updates_statistics_and_leaves_what_is_lacking_to_pytorch(left):
    model = nn.Sequential(nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.MaxPool2d(2))
    twin, x = copy.deepcopy(model), torch.randn(3, 2, 8, 8)
    assert_alike(with_gradients(compiled(twin)[0], twin, x), with_gradients(model, model, x))
    assert_alike(twin.state_dict(), model.state_dict())
    assert "aten.convolution_backward" in left()


@pytest.mark.slow
def test_resizing_and_joining_images_at_any_size(left):
    def widened(x, w):
        y = torch.cat([F.conv2d(x, w), x], -3)
        return F.interpolate(y, scale_factor=2.0), F.max_pool2d(y, 2, return_indices=True)

    (ours, built), w = compiled(widened, dynamic=True), nn.Parameter(torch.randn(2, 3, 1, 1))
    with torch.no_grad():
        for x in torch.randn(2, 3, 5, 6), torch.randn(2, 3, 7, 9):
            assert_alike(ours(x, w), widened(x, w))
    assert len(built) == 1 and not left()


@pytest.mark.slow
def test_attention_with_masks_and_shared_keys(left):
    def attend(q, k, v, mask):
        causal = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return causal + F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    args = [torch.randn(2, heads, 5, 8, requires_grad=True) for heads in (4, 2, 2)]
    mask = torch.rand(5, 5) < 0.6
    mask[2] = False
    results = [f(*args, mask) for f in (compiled(attend)[0], attend)]
    assert_alike(*((y, torch.autograd.grad(y.sin().sum(), args)) for y in results))
    assert not left()


@pytest.mark.parametrize("budget", [1.0, 0.01])
def test_a_seed_gives_the_same_numbers_and_dropout_parts_no_kernel(budget):
    def noisy(x):
        return F.dropout(F.dropout(x.exp().T, 0.3).sin(), 0.3) + torch.rand(6)

    (ours, built), x, results = compiled(noisy), torch.randn(6, 50, requires_grad=True), []
    for f in ours, noisy:
        torch.manual_seed(1)
        with torch._functorch.config.patch(activation_memory_budget=budget):
            results.append([(y := f(x), torch.autograd.grad(y.sum(), x)) for _ in range(2)])
    assert_alike(*results)
    assert len(built) == 2


def test_a_checkpoint_draws_the_same_numbers_again():
    def loss(x):
        return checkpoint(lambda y: F.dropout(y.sin(), 0.5).exp(), x, use_reentrant=False).sum()

    x, results = torch.randn(4, 8, requires_grad=True), []
    for f in compiled(loss)[0], loss:
        torch.manual_seed(1)
        results.append(torch.autograd.grad(f(x), x))
    assert_alike(*results)


def test_weights_may_change_between_calls():
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    ours, built = compiled(model)
    with torch.no_grad():
        for change in (
            lambda: model.weight.mul_(2),
            lambda: model.weight.data.add_(1),
            lambda: setattr(model.weight, "data", torch.randn(3, 4)),
            lambda: setattr(model, "bias", nn.Parameter(torch.randn(3))),
        ):
            change()
            assert_alike(ours(x), model(x))
    assert len(built) == 1


def test_frozen_weights_are_constants_of_each_module_until_they_change():
    one, other, x = nn.Linear(4, 3), nn.Linear(4, 3), torch.randn(2, 4)
    ours, built = compiled(lambda module: module(x), options={"freeze": True})
    with torch.no_grad():
        for module in one, other, one, other:
            assert_alike(ours(module), module(x))
        assert [len(each.inputs) for each in built] == [1, 1]
        one.load_state_dict(other.state_dict())
        assert_alike(ours(one), other(x))
    assert_alike(with_gradients(ours, one, one), with_gradients(one, one, x))


def test_writes_reach_the_arguments_even_if_they_overlap():
    def update(x, y):
        x[1:, ::2] += y[:-1, ::2]
        y.mul_(2)
        return x + y

    ours, results = compiled(update)[0], []
    for f in ours, update:
        x, y, both = (torch.arange(12.0).reshape(3, 4) + n for n in range(3))
        results.append((f(x, y), x, y))
    assert_alike(*results)

    def twice(x, y):
        x.add_(1)
        return y * 2

    assert_alike(compiled(twice)[0](both, both[1]), torch.arange(7.0, 11) * 2)


def test_results_have_the_strides_and_share_the_memory_that_they_would():
    def views(x, image):
        y = x.T + 1
        parts = y, y.T, y[1:, 2], y.clone(), x[1:], y[:1].expand(3, -1), y.as_strided((2,), (3,))
        return *parts, image.relu(), image.contiguous()

    x, image = torch.randn(6, 8)[1:, ::2], torch.randn(2, 3, 4, 5).permute(0, 3, 1, 2)
    got, wanted = compiled(views)[0](x, image), views(x, image)
    assert_close(got, wanted, check_stride=True)

    def sharing(results):
        places = [y.untyped_storage().data_ptr() for y in (x, image, *results)]
        return [places.index(each) for each in places]

    assert sharing(got) == sharing(wanted)


def test_types_are_promoted_as_in_pytorch(left):
    def mixed(small, half, wide, flags):
        return (
            (small * 2.5, small / small, small + wide.long()[0], small - 3, small * flags),
            (half * wide[0], half + wide, half == 0.1, small > 2.5, half.sum(), half.softmax(0)),
            (flags + flags, flags.sum(), small.cumsum(0), small // -2, small % -3, small.sqrt()),
            (wide.sign(), wide.nan_to_num().to(torch.uint8), torch.where(flags, small, half)),
        )

    small, flags = torch.tensor([100, -7, 2], dtype=torch.int8), torch.tensor([True, False, True])
    wide = torch.tensor([3.0, -2.5, torch.nan], dtype=torch.float64)
    args = small, torch.tensor([0.1, 2, -3], dtype=torch.bfloat16), wide, flags
    assert_close(compiled(mixed)[0](*args), mixed(*args), equal_nan=True)
    assert not left()


@pytest.mark.slow
def test_indexing_and_arranging_at_any_size(left):
    def arranged(x, rows, start):
        y = x.clone()
        y[:, rows] = x[:, :2] * 2
        return (
            (y, x[rows, -rows], x.gather(1, rows[None]), x.index_add(0, rows, x[:2])),
            (x[start:, -3:] * start, F.pad(x, (1, -1, 0, 2), value=7), x.repeat(2, 1), x.flip(0)),
            (torch.cat(x.split(2, 1)[:2]), x.T.reshape(-1) + 1, x.tril(), x.max(1), x.var(0)),
        )

    ours, rows = compiled(arranged, dynamic=True)[0], torch.tensor([2, 1])
    for x, start in (torch.randn(5, 6), 3), (torch.randn(7, 6), 4):
        assert_alike(tree_leaves(ours(x, rows, start)), tree_leaves(arranged(x, rows, start)))
    assert not left()


def test_what_is_lacking_stays_in_pytorch_and_is_logged(left):
    def partly(x, n):
        y = torch.linalg.inv(x + 3 * torch.eye(3)).exp()
        return torch.fft.fft(y).abs() + y[y > 1].sum() + n // (n - 1)

    (ours, built), x = compiled(partly), torch.randn(3, 3)
    assert_alike(ours(x, torch.tensor(3)), partly(x, torch.tensor(3)))
    assert built and "linalg_inv" in left() and "complex64" in left()
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        ours(x, torch.tensor(1))


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_bounds_is_an_error(index):
    with pytest.raises(IndexError, match=f"the index is {index}"):
        compiled(F.embedding)[0](torch.tensor([index]), torch.ones(4, 2))


def test_a_program_can_be_scheduled_and_options_are_checked():
    ours, built = compiled(lambda x: x.exp().sum(1))
    result = ours(x := torch.randn(3, 4))
    again = tv.build(tv.Schedule(built[0].outputs), built[0].inputs)
    assert_alike(torch.from_numpy(again(x)), result)
    with pytest.raises(Exception, match="takes no speed; its options are"):
        compiled(torch.sin, options={"speed": 1})[0](x)

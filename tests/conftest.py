import os
import zlib
from collections import defaultdict

import pytest

# More threads than most test machines have cores, so that races have a chance to show.
os.environ.setdefault("TVMFRONT_NUM_THREADS", "3")
# Worker processes inherit it.
os.environ.setdefault("TVMFRONT_VERIFY", "1")


@pytest.fixture(autouse=True)
def _private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMFRONT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def own_cores(tmp_path, monkeypatch):
    """Tuners take turns by way of the temporary folder, and tests need not wait for each other."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)


@pytest.fixture(params=["cpu", "opencl", "vulkan", "cuda"])
def device(request):
    from support import device_named

    return device_named(request.param)


@pytest.fixture(params=["opencl", "vulkan", "cuda"])
def gpu(request):
    from support import device_named

    return device_named(request.param)


@pytest.fixture
def hopper():
    """The test driver always has one."""
    from support import device_named

    import tvmfront as tv

    if device_named("cuda").name == "test driver":
        return tv.device("cuda:1")
    return next((x for x in tv.devices() if x.target._is_hopper), None) or pytest.skip("no H100")


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="one case of each test that is not marked slow"
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    cases = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("slow"):
            cases[item.nodeid.partition("[")[0]].append(item)
    # By the name, so that tests differ in their devices and types, but runs do not.
    chosen = [each[zlib.crc32(name.encode()) % len(each)] for name, each in cases.items()]
    config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
    items[:] = chosen

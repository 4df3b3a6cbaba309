import os

import pytest

# More threads than most test machines have cores, so that races have a chance to show.
os.environ.setdefault("TVMFRONT_NUM_THREADS", "3")


@pytest.fixture(autouse=True)
def _private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TVMFRONT_CACHE_DIR", str(tmp_path / "cache"))

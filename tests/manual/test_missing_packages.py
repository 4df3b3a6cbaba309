"""What is missing gets an error that names a cure, and the cure is safe to follow."""

import re
import subprocess
import sys
import tomllib

import pytest
from support import ROOT

import tvmfront as tv


def test_pip_is_told_to_install_only_what_the_extras_list():
    """tvmfront is not on PyPI, so in another environment its name could be anyone's package."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = {x for extra in project["optional-dependencies"].values() for x in extra}
    known = {y for x in listed if "tvmfront" not in x for y in (x, re.split("[<=>]", x)[0])}
    patterns = "README.md", "docs/**/*.md", "docs/**/*.py", "tvmfront/**/*.py", "native/**/*.c"
    texts = (path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    named = {x for text in texts for x in re.findall(r"pip install '?([a-z][^\s'\"`]*)", text)}
    assert "onnx" in named
    assert named - known == {"git+URL", "tvmfront-*.whl", "tvmfront-*.tar.gz"}


@pytest.mark.parametrize(
    ("package", "use"),
    [
        ("onnx", lambda: tv.from_onnx("model.onnx")),
        ("jax", lambda: tv.jax_function(abs)),
        ("torch", lambda: tv.torch_function(abs)),
        ("torch", lambda: tv.torch_operator("mine::magnitude", abs)),
    ],
)
def test_a_missing_framework_is_named(package, use, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(tv.DefinitionError, match=f"pip install {package}$"):
        use()


def test_pocl_is_left_out_where_it_would_abort_for_want_of_a_linker():
    code = """import os, tvmfront as tv
os.environ["PATH"] = "/nonexistent"
assert not [x for x in tv.devices() if "pocl" in x.target.features]
tv.device("opencl")"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.endswith("apt install binutils\n"), done.stderr

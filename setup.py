"""Builds the Cython call path and the C runtime. Everything else is in pyproject.toml."""

import subprocess
import sys
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# glad carries Vulkan's specification, and writes its header offline. The header is installed with
# the runtime's sources, which exporting compiles again.
glad = "--api=vulkan=1.2", "--extensions=", "--reproducible", "--quiet", "--out-path=native/glad"
subprocess.run([sys.executable, "-m", "glad", *glad, "c"], check=True)

native = Extension(
    "tvmfront._native",
    sources=["native/_native.pyx", *sorted(glob("native/*.c"))],
    depends=sorted(glob("native/*.h") + glob("tvmfront/include/*.h")),
    include_dirs=["native", "tvmfront/include", "native/glad/include", numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    extra_compile_args=["-std=gnu11", "-O2", "-g0", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread"],
    libraries=["dl"],
)

setup(ext_modules=cythonize([native], build_dir="build/cython"))

"""What NVIDIA's compiler makes of CUDA C, as its own disassembler lists it."""

import os
import re
import subprocess
import tempfile
from typing import NamedTuple

from tvmfront.codegen import cuda

from . import cuda_headers

_KINDS = {
    "spills": r"\b(?:STL|LDL)\b",
    "HMMA": r"\bHMMA\b",
    "HGMMA": r"\bHGMMA\b",
    "TMA": r"\bUTMALDG\b",
    "shuffles": r"\bSHFL\b",
    "16-byte global": r"\b(?:LDG|STG|LDGSTS)\.\S*128\b",
    "16-byte shared": r"\b(?:(?:LDS|STS)\.(?:U\.)?128|LDSM)\b",
}


class MachineCode(NamedTuple):
    listing: str

    @property
    def registers(self):
        """The most that any of its functions has."""
        return 1 + max(map(int, re.findall(r"\bR(\d+)\b", self.listing)))

    def counts(self):
        """Of instructions, in all its functions. Any use of the stack counts as a spill."""
        return {kind: len(re.findall(form, self.listing)) for kind, form in _KINDS.items()}


def of(source, target):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cuda.images(source, target)[0])
        file.flush()
        command = [cuda_headers().parent / "bin" / "nvdisasm", "-c", file.name]
        return MachineCode(
            subprocess.run(command, check=True, capture_output=True, text=True).stdout
        )


def report_on(source, target):
    """What the assembler prints."""
    with tempfile.NamedTemporaryFile(suffix=".ptx") as file:
        file.write(cuda.images(source, target)[1].rstrip(b"\0"))
        file.flush()
        command = [cuda_headers().parent / "bin" / "ptxas", f"-arch={target.arch}", "-v", file.name]
        done = subprocess.run([*command, "-o", os.devnull], check=True, capture_output=True)
    return done.stderr.decode()


def warnings_about(source, target):
    """Such as that it had to make each wgmma wait for the one before."""
    return re.findall(r"\(C\d+\).*", report_on(source, target))

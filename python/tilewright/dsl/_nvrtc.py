"""Compiles a kernel's source with NVRTC, through the cache on disk."""

import ctypes
import hashlib
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .._tile import include_dir
from . import _cache
from ._errors import CompileError
from ._lowering import Lowered


class Binary(NamedTuple):
    """A cubin or PTX text, and what the compiler said: a cubin's registers and spills, for one."""

    image: bytes
    log: str


def find_library(name: str) -> Path:
    """One of CUDA's libraries: the copy that torch has loaded, if there is one."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return Path(load_nvidia_dynamic_lib(name).abs_path or "")
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            f"kernels in Python need {name}: pip install 'tilewright[dsl]'"
        ) from error


@cache
def _nvrtc() -> ctypes.CDLL:
    return ctypes.CDLL(str(find_library("nvrtc")))


@cache
def _toolchain() -> bytes:
    """A hash of the compiler and the headers. NVRTC's own version number leaves out its patch."""
    library, root = find_library("nvrtc").resolve(), Path(include_dir())
    facts = library.stat()
    digest = hashlib.sha256(f"{library} {facts.st_size} {facts.st_mtime_ns}".encode())
    for path in sorted(root.rglob("*.*")):
        digest.update(f"\0{path.relative_to(root)}\0".encode() + path.read_bytes())
    return digest.digest()


def _fetch(program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(_nvrtc(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    result = ctypes.create_string_buffer(size.value)
    getattr(_nvrtc(), f"nvrtcGet{what}")(program, result)
    return result.raw


def _run(source: str, flags: list[str], output: str) -> Binary:
    """The image is empty after an error."""
    nvrtc, program = _nvrtc(), ctypes.c_void_p()
    if nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None
    ):
        raise MemoryError("NVRTC could not start")
    try:
        options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
        failed = nvrtc.nvrtcCompileProgram(program, len(flags), options)
        log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        return Binary(b"" if failed else _fetch(program, output), log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def _refusal(lowered: Lowered, log: str) -> CompileError:
    log = log[max(log.rfind("\n", 0, max(log.find("error"), 0)), 0) :].strip()
    places = re.findall(r'^(\S+)\((\d+)\): error|at line (\d+) of "?([^\s"]+)', log, re.MULTILINE)
    lines = (lowered.python_line(a or d, int(b or c)) for a, b, c, d in places)
    line = next(filter(None, lines), lowered.line)
    if advice := re.search(r'static assertion failed with "(.+)"', log.partition("\n")[0]):
        return CompileError(advice[1], [line])
    blame = "its C++ or PTX" if lowered.calls_out else "it, which is a fault in tilewright"
    excerpt = "\n".join(f"  {text:.240}" for text in log.splitlines()[:8])
    return CompileError(f"NVRTC could not compile {blame}\n{excerpt}", [line])


def compile_for(lowered: Lowered, architecture: str) -> Binary:
    """A cubin for "sm_90a" and the like, and PTX for "compute_90a"."""
    source, is_ptx = lowered.source(with_lines=True), architecture.startswith("compute")
    flags = ["-std=c++20", f"-arch={architecture}", f"-I{include_dir()}", "-lineinfo"]
    flags += ["-default-device"]  # or NVRTC 13.0 takes a generic lambda for host code
    # 177 and 550 are about unused variables, which Python allows.
    flags += ["-diag-suppress=177,550", *["--ptxas-options=-v"] * (not is_ptx)]
    key = hashlib.sha256(_toolchain() + "\0".join([*flags, source]).encode()).hexdigest()
    if payload := _cache.read(key):
        log, _, image = payload.partition(b"\0")
        return Binary(image, log.decode())
    binary = _run(source, flags, "PTX" if is_ptx else "CUBIN")
    if not binary.image:
        raise _refusal(lowered, binary.log)
    _cache.write(key, binary.log.encode() + b"\0" + binary.image)
    return binary

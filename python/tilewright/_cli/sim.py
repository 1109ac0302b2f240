"""`tilewright sim`: build a CUDA program and run it on the CPU."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated

import typer

import tilewright

_PACKAGE = Path(tilewright.__file__).parent


def _find_nvcc() -> str:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [*os.get_exec_path(), *(f"{home}/bin" for home in homes if home)]
    nvcc = shutil.which(os.environ.get("CUDACXX") or "nvcc", path=os.pathsep.join(folders))
    if not nvcc:
        raise OSError("`sim` compiles with nvcc: put the CUDA toolkit on PATH, or set CUDACXX")
    return nvcc


def _compile(source: Path, target: str, options: list[str], program: Path) -> None:
    arch = target.replace("sm_", "compute_")
    command = [_find_nvcc(), "-O2", "-lineinfo", "--no-compress", "-cudart=none"]
    if not any(option.startswith(("-std", "--std")) for option in options):
        command.append("-std=c++20")
    command += [f"-gencode=arch={arch},code={arch}", f"-I{tilewright.include_dir()}", *options]
    command += ["-x", "cu", str(source.absolute() if source.name.startswith("-") else source)]
    command += ["-o", str(program), f"-L{_PACKAGE}", "-ltilewright_sim"]
    command += ["-Xlinker", f"-rpath={_PACKAGE}"]
    if subprocess.run(command, check=False).returncode != 0:
        raise ValueError(f"nvcc could not build {source} for {target}")


def sim(
    source: Annotated[Path, typer.Argument(help="A CUDA program with a main function.")],
    gpu: Annotated[str, typer.Option(help="The target to build for and simulate, as sm_120a.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="For the program; put them after --.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**64 - 1, help="Picks the schedule.")] = 0,
    nvcc: Annotated[
        list[str] | None, typer.Option(help="An option for nvcc, as --nvcc=-DN=4; may repeat.")
    ] = None,
    mute: Annotated[
        list[str] | None,
        typer.Option(help="A kind of finding to leave out, as missing-proxy-fence; may repeat."),
    ] = None,
) -> None:
    """Build a CUDA program and run it on the CPU. Exits 1 on a race or another finding."""
    target = str(tilewright.Target(gpu))
    if not source.is_file():
        raise ValueError(f"{source} is not a file")
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program")
        _compile(source, target, nvcc or [], program)
        settings = {"TILEWRIGHT_SIM_GPU": target, "TILEWRIGHT_SIM_SEED": str(seed)}
        if mute:
            settings["TILEWRIGHT_SIM_MUTE"] = ",".join(mute)
        command = [str(program), *(arguments or [])]
        status = subprocess.run(command, env=os.environ | settings, check=False).returncode
    if status < 0:
        typer.echo(f"tilewright: the program was killed: {signal.strsignal(-status)}", err=True)
    raise typer.Exit(status if status >= 0 else 128 - status)

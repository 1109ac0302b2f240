import pytest


def _has_gpu():
    import torch

    from tilewright._core import gemm

    return gemm.has_gpu() and torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _has_gpu():
        pytest.skip("needs a GPU and a build with its kernels")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process. Returns its exit code, stdout and stderr."""
    from tilewright._cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["tilewright", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run

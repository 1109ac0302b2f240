import pytest
from sim.support import needs_nvcc, python

PROGRAM = """#include <cstdio>
#include <tilewright/target/config.hpp>
__global__ void reverse(int* out, bool synchronizes) {
    __shared__ int tile[64];
    tile[threadIdx.x] = threadIdx.x * FACTOR;
    if (synchronizes) __syncthreads();
    out[threadIdx.x] = tile[63 - threadIdx.x];
}
int main(int argc, char** argv) {
    int* out;
    cudaDeviceProp gpu;
    cudaGetDeviceProperties(&gpu, 0);
    cudaMallocManaged(&out, 256);
    reverse<<<1, 64, argc == 3 ? gpu.sharedMemPerBlockOptin : 0>>>(out, argc == 1);
    std::printf("%d.%d %d\\n", gpu.major, gpu.minor, out[0]);
}
"""


@pytest.fixture
def sim(tmp_path):
    source = tmp_path / "my program.cu"
    source.write_text(PROGRAM)
    return lambda *options: python("-m", "tilewright", "sim", source, *options)


@needs_nvcc
def test_a_right_program_prints_its_output(sim):
    run = sim("--gpu", "12.0A", "--nvcc=-DFACTOR=2", "--seed", 5)
    assert (run.returncode, run.stdout, run.stderr) == (0, "12.0 126\n", "")


@needs_nvcc
@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        (["racy"], ["shared-memory race in kernel reverse(int*, bool)", "my program.cu:7"]),
        (["too", "large"], ["cannot launch reverse", "the program never checked"]),
    ],
)
def test_a_finding_exits_with_1(sim, arguments, messages):
    run = sim("--gpu", "sm_80", "--nvcc=-DFACTOR=2", "--", *arguments)
    assert run.returncode == 1
    assert all(message in run.stderr for message in messages), run.stderr


@needs_nvcc
def test_muted_kinds_do_not_fail_the_run(sim):
    kinds = "--mute", "shared-memory-race", "--mute", "Uninitialized shared memory"
    run = sim("--gpu", "sm_80", "--nvcc=-DFACTOR=2", *kinds, "--", "racy")
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--gpu", "pentium"], "pentium"),
        (["--gpu", "sm_90a", "--seed", "-1"], "--seed"),
        pytest.param(["--gpu", "sm_90a"], "nvcc could not build", marks=needs_nvcc),
    ],
)
def test_bad_input_exits_with_2(sim, options, message):
    run = sim(*options)
    assert run.returncode == 2
    assert message in run.stderr and "Traceback" not in run.stderr


def test_a_missing_file_is_named(cli):
    status, _, errors = cli("sim", "--gpu", "sm_90a", "absent.cu")
    assert (status, errors) == (2, "tilewright: absent.cu is not a file\n")

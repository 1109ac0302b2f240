"""The errors that the runtime gives to launches that it refuses."""

from ctypes import c_size_t

from sim.cuda_api import CudaError, Dim3


def run(cuda):
    for bounds, grid, block, shared in [
        ("", (1, 1, 1), (1024, 1, 1), 49152),
        ("", (1, 1, 1), (32, 1, 1), 49153),
        ("", (0, 1, 1), (32, 1, 1), 0),
        ("", (1, 65536, 1), (32, 1, 1), 0),
        ("", (1, 1, 1), (1025, 1, 1), 0),
        ("", (1, 1, 1), (1, 1, 65), 0),
        (".maxntid 128", (1, 1, 1), (256, 1, 1), 0),
        (".reqntid 128", (1, 1, 1), (64, 1, 1), 0),
        (".reqnctapercluster 2", (3, 1, 1), (32, 1, 1), 0),
        (".reqnctapercluster 16", (16, 1, 1), (32, 1, 1), 0),
    ]:
        ptx = f".version 8.0\n.target sm_90\n.address_size 64\n.entry k() {bounds} {{ ret; }}"
        shape = Dim3(*grid), Dim3(*block)
        try:
            cuda.call(
                "cudaLaunchKernel", cuda.kernel(ptx, "k"), *shape, None, c_size_t(shared), None
            )
            outcome = "launched"
        except CudaError as error:
            outcome = str(error)
        yield f"launch of {grid} x {block} with {shared} bytes {bounds}".strip(), outcome.encode()

import json
import re
import struct

import pytest
from sim.probes.harness import THREADS, registers, store
from sim.support import LIBRARY, TESTS, python, simulate

import tilewright as tw

MEASURED = (TESTS / "sim" / "probes" / "h100.txt").read_text().splitlines()
COPY_ATOMS = TESTS.parents[1] / "shared" / "conformance" / "copy_atoms.jsonl"


def assert_matches_h100(library, **settings):
    run = python("-m", "sim.probes", library, **settings)
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines() == MEASURED


@pytest.mark.parametrize("seed", ["0", "1"])
def test_simulator_gives_the_bits_of_an_h100(seed):
    assert_matches_h100(LIBRARY, TILEWRIGHT_SIM_GPU="sm_90a", TILEWRIGHT_SIM_SEED=seed)


@pytest.mark.gpu
def test_the_record_is_true_of_this_gpu():
    import torch

    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a GPU of capability 9.0")
    with open("/proc/self/maps") as maps:
        assert_matches_h100(re.search(r"\S*/libcudart\.so\S*", maps.read())[0])


@pytest.mark.skipif(not COPY_ATOMS.exists(), reason="needs ../shared/conformance")
def test_tensor_memory_loads_have_the_layouts_of_cute():
    atoms = [json.loads(line) for line in COPY_ATOMS.read_text().splitlines()]
    atoms = [atom for atom in atoms if atom["ptx"].startswith("tcgen05.ld")]
    assert len(atoms) > 10
    for atom in atoms:
        lanes, columns = atom["tmem_lanes_cols"]
        count = lanes * columns // 32
        number_cells = "".join(
            f"add.u32 r3, r2, {i};  tcgen05.st.sync.aligned.32x32b.x1.b32 [r1 + {i}], {{r3}};"
            for i in range(columns)
        )
        half = f", {count}" if "bx2" in atom["ptx"] else ""
        body = f"""setp.ge.u32 p, tid, 32;  @p bra done;
            tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [tile], 128;
            ld.shared.b32 r1, [tile];  mul.lo.u32 r2, tid, {columns};  {number_cells}
            tcgen05.wait::st.sync.aligned;  {atom["ptx"]} {registers("d", count)}, [r1]{half};
            tcgen05.wait::ld.sync.aligned;  {store(count)}
            tcgen05.dealloc.cta_group::1.sync.aligned.b32 r1, 128;  done:"""
        size = 4 * THREADS * count
        code = (
            f"print(execute(cuda, {body!r}, bytes(SHARED_BYTES), {size}, target='sm_100a').hex())"
        )
        run = simulate(code, "sm_100a")
        assert (run.returncode, run.stderr) == (0, "")
        words = struct.unpack(f"{size // 4}I", bytes.fromhex(run.stdout))
        layout = tw.Layout(atom["dst_layout"])
        loaded = [words[THREADS * i + lane] for i in range(count) for lane in range(32)]
        assert loaded == [layout(i) for i in range(32 * count)], atom["id"]

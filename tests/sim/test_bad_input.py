"""Malformed PTX, what is not modelled, and bad settings."""

import re

import pytest
from sim.probes.harness import program
from sim.support import TESTS, simulate

HEAD = (
    ".version 8.0\n.target sm_90a\n.address_size 64\n.entry k() {\n.reg .b32 r<4>; .reg .pred p;\n"
)


def launch(line_6: str, **settings):
    ptx = f"{HEAD}{line_6}\n}}\n".encode("latin-1")
    return simulate(f"cuda.launch(cuda.kernel({ptx!r}, 'k'), [1], 32, [])", **settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("add.u32 r0, r1 r2;", "expected ';', found 'r2'"),
        ("add.u32 r0, r1;", "too few operands"),
        ("add.u32 r0, r1, r4;", "'r4' is not declared"),
        ("add.u32 7, r1, r2;", "the destination must be a register"),
        ("mov.u32 r0, 99999999999999999999;", "a 64-bit number"),
        ("mov.u32 r0, 1 / 0;", "division by zero"),
        ("ld.global.v2.u32 {r0, r1, r2}, [r3];", "a vector of 2"),
        ("ld.global.u32 r0, r3;", "an address in brackets"),
        ("@k ret;", "the guard must be a predicate register"),
        ("bra nowhere;", "no label 'nowhere'"),
        ("twice: twice:", "defined twice"),
        (".reg .q32 s;", "'.q32' is not a type"),
        (".shared .b8 s[300000];", "over 232448 bytes"),
        (".local .align 3 .b8 s[4];", "a power of two"),
        ("/* never closed", "never closed"),
        ("mov.u32 r0, \xe9;", "byte 0xe9"),
        ("{" * 100, "64 levels of nesting"),
        ("mov.u32 r0, " + "(" * 10000, "64 levels of nesting"),
        ("tcgen05.fence::after_thread_sync;", "this needs sm_100a"),
    ],
    ids=lambda value: value[:24],
)
def test_malformed_ptx_is_refused_with_its_line(text, message):
    errors = launch(text).stderr
    assert re.search(f"malformed PTX, line 6: .*{re.escape(message)}", errors), errors
    assert "cudaErrorInvalidPtx" in errors


def test_only_the_kernels_in_use_are_parsed():
    other = '.entry other() {\n{ // }\n/* {\n */ .pragma "}"; }\nadd r0 r1;\n}'
    ptx = f"{HEAD}ret; }}\n{other}\n.entry last() {{ bra nowhere; }}"
    assert simulate(f"cuda.launch(cuda.kernel({ptx!r}, 'k'), [1], 32, [])").returncode == 0
    assert "line 11: expected ';'" in simulate(f"cuda.kernel({ptx!r}, 'other')").stderr
    assert "line 13: there is no label" in simulate(f"cuda.kernel({ptx!r}, 'last')").stderr


@pytest.mark.parametrize(
    "instruction",
    [
        "vadd4.u32.u32.u32 r0, r1, r2, r3",
        "add.unheard.u32 r0, r1, r2",
        "add.cc.b128 r0, r1, r2",
        "add.sat.s64 r0, r1, r2",
        "cvt.rni.b128.f32 r0, r1",
        "cvt.rs.bf16x2.f32 r0, r1, r2, r3",
        "mma.sync.aligned.m8n8k128.row.col.s32.b1.b1.s32.xor.popc {r0, r1}, {r0}, {r0}, {r0, r1}",
    ],
)
def test_what_is_not_modelled_stops_with_its_name_once_reached(instruction):
    run = launch(f"{instruction};")
    assert run.returncode == 2
    assert f"cannot simulate the instruction {instruction.split()[0]} at PTX line 6" in run.stderr
    assert launch(f"setp.eq.u32 p, 1, 2;  @p {instruction};").returncode == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gpu": "sm_61"}, "set TILEWRIGHT_SIM_GPU to one of sm_75, sm_80"),
        ({"gpu": "sm_90f"}, "cannot simulate 'sm_90f'"),
        ({"gpu": "sm_120a"}, "an sm_120 GPU does not load PTX for sm_90a"),
        ({"TILEWRIGHT_SIM_MUTE": "races"}, "cannot mute 'races'; the kinds that can be muted"),
        ({"TILEWRIGHT_SIM_SEED": "-1"}, "TILEWRIGHT_SIM_SEED must be a whole number"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    run = launch("ret;", **settings)
    assert run.returncode != 0
    assert message in run.stderr


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        ("6, [64, 8], [120], [64, 8]", "globalStrides must be multiples of 16"),
        ("6, [64, 0], [128], [64, 8]", "every globalDim must be 1 to 2^32"),
        ("6, [64, 8], [128], [12, 8]", "boxDim[0] must be a multiple of 16 bytes"),
        ("6, [64, 8], [128], [64, 257]", "every boxDim must be 1 to 256"),
        ("6, [64, 8], [128], [64, 8], swizzle=2", "must not be wider than the swizzle"),
        ("14, [128, 8], [64], [128, 8]", "does not have this kind of tensor map"),
    ],
)
def test_a_bad_tensor_map_names_its_rule(arguments, rule):
    errors = simulate(f"cuda.tensor_map(cuda.upload(bytes(4096)), {arguments})").stderr
    assert rule in errors
    assert "CudaError: cuTensorMapEncodeTiled: 1" in errors


def test_calls_that_double_at_each_level_are_refused():
    calls = "".join(f".func f{i + 1} {{ call f{i}; call f{i}; }}\n" for i in range(40))
    ptx = f"{HEAD}call f40; }} .func f0 {{ }} {calls}"
    run = simulate(f"cuda.kernel({ptx!r}, 'k')")
    assert run.returncode == 2
    assert "a kernel of over 2^21 instructions" in run.stderr


def test_a_printf_field_of_gigabytes_is_refused():
    ptx = f"""{HEAD}.param .b64 count, pattern, values; .reg .b64 x;
        mov.u64 x, text; st.param.b64 [pattern], x; st.param.b64 [values], x;
        call (count), vprintf, (pattern, values); }}
        .global .align 8 .b8 text[] = {{{", ".join(map(str, b"%2000000000d"))}, 0}};"""
    run = simulate(f"cuda.launch(cuda.kernel({ptx!r}, 'k'), [1], 1, [])")
    assert run.returncode == 2
    assert "a printf field of over 99999 characters" in run.stderr


def test_damaged_kernels_never_crash_it():
    ptx = program("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {d0, d1}, [mine];", "sm_90a")
    run = simulate(f"from sim.damage import survey; survey(cuda, {ptx!r}, 400)")
    statuses = run.stdout.split()
    assert len(statuses) == 400
    assert set(statuses) <= {"ran", "refused", "stopped", "endless"}
    assert statuses.count("ran") > 5 and statuses.count("refused") > 100


def test_it_shares_no_code_with_the_library():
    root = TESTS.parent / "sim"
    headers = {
        header
        for source in root.glob("*/*pp")
        for header in re.findall(r'#include [<"](.*)[>"]', source.read_text())
    }
    assert "ptx/syntax.hpp" in headers
    foreign = {name for name in headers if "." in name and not (root / name).exists()}
    assert foreign == {"cxxabi.h", "sys/mman.h"}
    assert not any(".." in name for name in headers)

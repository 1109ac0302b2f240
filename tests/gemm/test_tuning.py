"""Tuning files."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tilewright as tw
from gemm.oracle import randn, random_weights
from tilewright._core import tuning


@pytest.fixture(autouse=True)
def forget_afterwards():
    yield
    tw.load_tuning(None)


class Tuned:
    """A layer, and the text of a file that overrules the planner at M = 16."""

    def __init__(self, device, folder, format="mxfp4"):
        self.x, self.q = randn(17, 256, device=device), random_weights(format, 96, 256, device)
        self.p, self.path = tw.pack(self.q), folder / "tuning.txt"
        self.planned, *others = (c.config for c in tw.explain(self.x[:16], self.p).candidates)
        if not others:
            pytest.skip("this device has one kernel")
        # A candidate may name a family of kernels, and then stands for its best.
        self.config = self.chosen(config=others[-1]).config
        kind = tuning.device_kind(self.x.get_device())
        self.text = (
            f"tilewright-tuning 1\ndevice {kind}\n{format} bf16 16 96 256 {self.config}\nend\n"
        )

    def load(self, text=None, encoding="utf-8"):
        self.path.write_bytes((self.text if text is None else text).encode(encoding))
        return tw.load_tuning(self.path)

    def chosen(self, m=16, **options):
        return tw.explain(self.x[:m], self.p, **options)


@pytest.fixture
def tuned(device, tmp_path):
    return Tuned(device, tmp_path)


def test_a_choice_serves_its_shape_with_a_few_tokens_less(tuned):
    x, p = tuned.x[:16], tuned.p
    assert tuned.load() == 1
    assert [m for m in range(18) if "tuned" in tuned.chosen(m).reason] == [13, 14, 15, 16]
    assert tuned.chosen().config == tuned.config
    assert torch.equal(tw.linear(x, p), tw.linear(x, p, config=tuned.config))
    assert tuned.chosen(config=tuned.planned).config == tuned.planned
    for other in ((x.half(), p), (x, tw.pack(tuned.q, activations="fp8")), (x, tw.pack([tuned.q]))):
        assert "tuned" not in tw.explain(*other).reason
    tw.load_tuning(None)
    assert tuned.chosen().config == tuned.planned


def test_each_size_of_int4_group_has_its_own_choice(device, tmp_path):
    own = Tuned(device, tmp_path, "int4_g64")
    assert own.load() == 1
    assert own.chosen().config == own.config
    other = tw.pack(random_weights("int4", 96, 256, device))
    assert "tuned" not in tw.explain(own.x[:16], other).reason


def test_batch_invariance_ignores_it(tuned):
    tuned.load()
    assert "tuned" not in tuned.chosen(batch_invariant=True).reason


def test_weights_that_need_another_kernel_still_run(tuned):
    tuned.q.scales.view(torch.uint8)[0, :2] = torch.tensor([1, 200])
    x, p = tuned.x[:16], tw.pack(tuned.q)
    before = tw.linear(x, p)
    tuned.load()
    torch.testing.assert_close(tw.linear(x, p), before)


def test_later_files_add_and_overrule(tuned):
    tuned.load()
    tuned.load(tuned.text.replace(" 16 ", " 8 "))
    assert tuned.chosen().config == tuned.config
    tuned.load(tuned.text.replace(tuned.config, tuned.planned))
    assert tuned.chosen().config == tuned.planned


def test_names_of_other_releases_are_ignored(tuned):
    stale = "mxfp4 bf16 8 96 256 retired-kernel\nint3 bf16 8 96 256 plain\nend"
    assert tuned.load(tuned.text.replace("end", stale)) == 1
    assert "tuned" not in tuned.chosen(8).reason


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_other_ways_to_save_it(tuned, encoding):
    text = tuned.text.upper().replace("\n", " \r\n\r\n").replace(" ", "\t ").strip()
    assert tuned.load(text, encoding) == 1
    assert tuned.chosen().config == tuned.config


def test_bad_files_are_refused_and_change_nothing(tuned):
    text = tuned.text
    for end in range(len(text) - 1):
        with pytest.raises(ValueError, match="not a whole tuning file"):
            tuned.load(text[:end])
    for bad, words in [
        (text.replace("tuning 1", "tuning 2"), "version 2.*upgrade"),
        (text.replace(text.split()[3], "sm_86/7"), "tuned on 'sm_86/7'.*here are cpu"),
        (text.replace("end", "mxfp4 bf16 -1 96 256 plain\nend"), "-1 96"),
        (text.replace("end", f"mxfp4 bf16 {2**64} 96 256 plain\nend"), "not two formats"),
        (text.replace("end", "\0\xff\nend"), "not two formats"),
        (text + " " * 2**24, "over 16 MiB"),
    ]:
        with pytest.raises(ValueError, match=words):
            tuned.load(bad)
    with pytest.raises(ValueError, match="UTF-16"):
        tuned.load(encoding="utf-16")
    for path in (tuned.path.parent, tuned.path.with_name("missing")):
        with pytest.raises(ValueError, match="cannot read"):
            tw.load_tuning(path)
    assert tuned.chosen().config == tuned.planned


def test_threads_may_multiply_while_files_load(tuned):
    x, p = tuned.x[:16], tuned.p
    either = [tw.linear(x, p, config=config) for config in (tuned.planned, tuned.config)]
    with ThreadPoolExecutor(2) as threads:
        results = [threads.submit(tw.linear, x, p) for _ in range(500)]
        while not results[-1].done():
            tuned.load()
            tw.load_tuning(None)
    assert all(any(torch.equal(y.result(), e) for e in either) for y in results)


@pytest.mark.parametrize("activations", ["fp16", "fp8"])
def test_bench_writes_the_fastest_candidates(cli, tmp_path, device, activations):
    path = tmp_path / "tuning.txt"
    grid = ["--shapes", "96x256", "--tokens", "1,20", "--device", device, "--no-peers"]
    code, out, _ = cli("bench", *grid, "--activations", activations, "--tune", path, "--json")
    assert (code, list(tmp_path.iterdir())) == (0, [path])
    p = tw.pack(random_weights("nvfp4", 96, 256, device), activations=activations)
    for point in json.loads(out)["points"]:
        x = randn(point["m"], 256, device=device, dtype=torch.float16)
        tw.load_tuning(None)
        assert {c.config for c in tw.explain(x, p).candidates} == set(point["candidates"])
        assert tw.load_tuning(path) == 2
        plan = tw.explain(x, p)
        assert "tuned" in plan.reason
        fastest = min(point["candidates"], key=point["candidates"].get)
        assert plan.config == tw.explain(x, p, config=fastest).config

"""`tilewright quantize` loses no file, and leaves no half of a checkpoint."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from checkpoints.release import RELEASED
from checkpoints.saved import LINEAR, PLAIN, names, save

import tilewright as tw
from gemm.oracle import randn

INDEX = "model.safetensors.index.json"


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def add_users_files(out):
    (out / ".git").mkdir(parents=True)
    for name in ("train.py", ".env", "LICENSE", "adapter_config.json", ".git/HEAD"):
        (out / name).write_text("mine")
    return {name: data for name, data in contents(out).items() if data == b"mine"}


def assert_refused(cli, source, out, words):
    before = contents(out)
    code, _, error = cli("quantize", source, out, "--format", "mxfp4", "--overwrite")
    assert (code, words in error) == (2, True), error
    assert contents(out) == before


@pytest.mark.parametrize("first", ["single", "sharded", "nvfp4", "fp8_row"])
def test_overwriting_replaces_our_files_and_no_others(cli, source, tmp_path, monkeypatch, first):
    out = tmp_path / "out"
    if (RELEASED / first).exists():
        shutil.copytree(RELEASED / first, out)
    else:
        (source / "merges.txt").write_text("of another model")
        with monkeypatch.context() as patch:
            size = 10000 if first == "sharded" else 2**27
            patch.setattr("tilewright._checkpoint.writing.SHARD_BYTES", size)
            cli("quantize", source, out)
        (source / "merges.txt").unlink()
        (source / "tokenizer.json").write_text('{"new": 1}')
    shard = next(out.glob("*.safetensors"))
    users = add_users_files(out) | {"backup.safetensors": shard.read_bytes()}
    shutil.copy(shard, out / "backup.safetensors")

    assert cli("quantize", source, out, "--format", "mxfp4", "--overwrite")[0] == 0
    assert cli("quantize", source, tmp_path / "fresh", "--format", "mxfp4")[0] == 0
    found, fresh = contents(out), contents(tmp_path / "fresh")
    assert found.keys() == {*fresh, *users}
    assert users.items() <= found.items()
    assert found["tokenizer.json"] == fresh["tokenizer.json"]
    assert tw.load(out / "model.safetensors")["fc.weight"].format == "mxfp4"


@pytest.mark.parametrize("name", ["model.safetensors", "adapter_model.safetensors"])
def test_another_writers_checkpoint_is_never_replaced(cli, source, tmp_path, name):
    out = save(tmp_path / "out", LINEAR, name=name)
    add_users_files(out)
    assert_refused(cli, source, out, "nothing more than a checkpoint that tilewright")
    shutil.copy(RELEASED / "nvfp4" / "config.json", out)
    assert_refused(cli, source, out, "nothing more than a checkpoint that tilewright")


@pytest.mark.parametrize("name", ["tokenizer.json", "config.json", INDEX, "hf_quant_config.json"])
def test_a_users_file_in_the_way_is_named(cli, source, tmp_path, name):
    out = tmp_path / "out"
    cli("quantize", source, out)
    (out / name).write_text('{"weight_map": {"mine": "elsewhere.safetensors"}}')
    assert_refused(cli, source, out, f"has {name}, which")


def test_links_are_followed_to_the_folder_but_never_replaced(cli, source, tmp_path):
    out, link = tmp_path / "out", tmp_path / "link"
    link.symlink_to(out)
    assert cli("quantize", source, link)[0] == cli("quantize", source, link, "--overwrite")[0] == 0
    assert link.is_symlink()
    (out / "tokenizer.json").rename(tmp_path / "shared.json")
    (out / "tokenizer.json").symlink_to(tmp_path / "shared.json")
    assert_refused(cli, source, out, "has tokenizer.json, which")
    (source / "vocab.json").symlink_to(out / "config.json")
    assert_refused(cli, source, out, "holds the input")


def test_a_users_files_in_the_hidden_folder_stay(cli, source, tmp_path):
    users = add_users_files(tmp_path / ".out.partial" / "old")
    assert cli("quantize", source, tmp_path / "out")[0] == 0
    assert contents(tmp_path / ".out.partial" / "old") == users
    (tmp_path / ".other.partial").symlink_to(source)
    assert "is not a folder" in cli("quantize", source, tmp_path / "other")[2]


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_stop_between_any_two_moves_leaves_a_whole_checkpoint(
    cli, source, tmp_path, monkeypatch, is_killed
):
    """After a kill, no clean-up runs until the next command, which here is itself refused."""
    formats = []
    for moves in range(1, 9):
        out, left = tmp_path / str(moves), iter(range(moves))
        cli("quantize", source, out)
        users = add_users_files(out)
        before = names(out)

        def stopping(act, left=left, stopped=[]):  # noqa: B006
            def wrapped(*arguments):
                if next(left, None) is None and (is_killed or left not in stopped):
                    stopped.append(left)
                    raise SystemExit(1)
                return act(*arguments)

            return wrapped

        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", stopping(Path.rename))
            patch.setattr(shutil, "rmtree", stopping(shutil.rmtree))
            cli("quantize", source, out, "--format", "fp8", "--overwrite")
        assert "pass --overwrite" in cli("quantize", source, out)[2]
        assert names(out) == before
        assert users.items() <= contents(out).items()
        formats.append(tw.load(out)["fc.weight"].format)
    assert formats == ["nvfp4"] * 4 + ["fp8"] * 4
    assert not list(tmp_path.glob(".*"))


def test_nothing_is_overwritten_unasked(cli, source, tmp_path):
    out, other = tmp_path / "out", tmp_path / "other"
    out.mkdir()
    assert cli("quantize", source, out)[0] == 0
    (other / "photos").mkdir(parents=True)
    for arguments, words in [
        ([out], "--overwrite"),
        ([other, "--overwrite"], "more than a checkpoint"),
        ([source, "--overwrite"], "holds the input"),
        ([source / "diary.txt", "--overwrite"], "not a folder"),
    ]:
        code, _, error = cli("quantize", source, *arguments, "--format", "fp8")
        assert (code, words in error) == (2, True), error
    assert tw.load(out)["fc.weight"].format == "nvfp4"
    assert cli("quantize", source, out, "--format", "fp8", "--overwrite")[0] == 0
    assert tw.load(out)["fc.weight"].format == "fp8"
    assert names(tmp_path) == ["in", "other", "out"]


def test_a_failure_leaves_the_old_output(cli, source, tmp_path):
    cli("quantize", source, tmp_path / "out")
    save(source, LINEAR | {"z.weight": randn(4, 32) * torch.nan})
    code, _, error = cli("quantize", source, tmp_path / "out", "--overwrite")
    assert (code, "z.weight: w[0, 0] is NaN" in error) == (2, True)
    assert names(tmp_path) == ["in", "out"]
    assert set(tw.load(tmp_path / "out")) == {*PLAIN, *LINEAR}


STALLING = """
import sys, time
from tilewright._checkpoint import writing
from tilewright._cli import main

def save_and_stall(*arguments, save=writing.save_file, **options):
    save(*arguments, **options)
    print("stalled", file=sys.__stdout__, flush=True)
    time.sleep(100)

writing.SHARD_BYTES, writing.save_file = 1, save_and_stall
main()
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_an_interrupted_run_leaves_no_output(cli, source, tmp_path, stop):
    (source / "config.json").unlink()  # spares the import of Transformers
    arguments = ["quantize", source, tmp_path / "out", "--device", "cpu"]
    # A test run in the background inherits an ignored SIGINT.
    program = f"import signal; signal.signal(2, signal.default_int_handler){STALLING}"
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments], stdout=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == b"stalled\n"
        second = cli(*arguments)
        run.send_signal(stop)
    assert "another run is writing" in second[2]
    assert run.returncode != 0
    assert names(tmp_path) == [".out.partial"] * (stop == signal.SIGKILL) + ["in"]
    assert cli(*arguments)[0] == 0
    assert names(tmp_path) == ["in", "out"]


def test_a_shard_that_the_user_saved_again_is_never_replaced(cli, source, tmp_path):
    cli("quantize", source, out := tmp_path / "out")
    shard = out / "model.safetensors"
    safetensors.torch.save_file(safetensors.torch.load(shard.read_bytes()), shard)
    assert_refused(cli, source, out, "nothing more than a checkpoint that tilewright")

import pytest
from checkpoints.saved import LINEAR, PLAIN, save


@pytest.fixture
def source(tmp_path):
    folder = save(tmp_path / "in", PLAIN | LINEAR)
    (folder / "config.json").write_text('{"model_type": "own"}')
    (folder / "tokenizer.json").write_text("{}")
    (folder / "diary.txt").write_text("not the model's")
    return folder

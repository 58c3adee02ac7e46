import os
import socket
import subprocess
import sys

import pytest
from models import tiny_model

from hotpate.accounting.ledger import Ledger


@pytest.fixture
def arguments(cli, tmp_path):
    (tmp_path / "data.txt").write_text("a note\n" * 200)
    cli("ledger", "init", tmp_path / "book.db", "--epsilon", 8)
    yield [
        *("generate", str(tmp_path / "data.txt"), "--epsilon=8", "--describe=Notes"),
        *(f"--ledger={tmp_path / 'book.db'}", f"--out={tmp_path / 'out'}"),
    ]
    assert Ledger.open(tmp_path / "book.db").runs() == []
    assert not list(tmp_path.glob("out*"))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("huge", "GiB is free; choose a smaller"),
        ("missing", "give --model"),
        ("cut", "give --model"),
    ],
)
def test_a_model_that_cannot_load_gives_one_line(cli, arguments, tmp_path, fault, cause):
    model, folder = tiny_model("llama"), tmp_path / "model"
    if fault == "huge":
        model.config.vocab_size = 2**40
        model.config.save_pretrained(folder)
    elif fault == "cut":
        model.save_pretrained(folder)
        os.truncate(folder / "model.safetensors", 3000)
    status, _, error = cli(*arguments, "--model", folder)
    assert (status, error.count("\n")) == (2, 1)
    assert cause in error


@pytest.mark.slow
def test_no_network_gives_one_line(arguments, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "NO_PROXY": "127.0.0.1"}
        # The hub's client would wait half a minute between its retries.
        hurried = (
            "import sys, time; time.sleep = float; from hotpate.cli import main; sys.exit(main())"
        )
        done = subprocess.run(
            [sys.executable, "-c", hurried, *arguments],
            env={**os.environ, **hub, "HF_HUB_CACHE": str(tmp_path / "cache")},
            capture_output=True,
            text=True,
        )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "hub cannot be reached" in done.stderr

import json

import numpy as np
import pytest
from known_run import saved
from scipy.linalg import sqrtm

from hotpate.tools.evaluation.scorer import frechet

pytestmark = pytest.mark.filterwarnings("ignore:(no|weak) teacher signal")


@pytest.mark.slow
def test_the_output_stands_between_real_text_and_the_public_prompt(cli, released, tmp_path):
    real = saved(tmp_path / "real.jsonl", slice(40, 70))
    assert cli("expand", released, "--num-records=4", "--quiet")[0] == 0
    flags = ("--real", real, "--private", tmp_path / "private.jsonl", "--seed=0", "--dtype=float32")
    status, out, _ = cli("evaluate", released, *flags, "--json")
    figures = json.loads(out)
    synthetic, public = figures["synthetic"], figures["public"]
    assert (status, figures["uses_private_data"], figures["expanded"]["records"]) == (0, True, 12)
    assert synthetic["accuracy"] > 0.9 > public["accuracy"]
    assert figures["accuracy_gap"] == pytest.approx(
        figures["real"]["accuracy"] - synthetic["accuracy"]
    )
    assert synthetic["closeness"] > public["closeness"] + 0.3
    assert synthetic["coverage"] > public["coverage"] + 0.3
    assert synthetic["frechet"] < public["frechet"] - 0.3
    assert synthetic["mauve"] > public["mauve"]
    assert (synthetic["exact_copies"], public["near_copies"], synthetic["distinct"]) == (
        2 / 8,
        0,
        1,
    )
    page = (tmp_path / "run.evaluation/evaluation.html").read_text()
    assert "PRIVATE DATA" in page
    assert "&lt;script&gt;refill" in page
    assert "<script>" not in page
    assert not list(released.glob("eval*"))
    assert "to be published" in cli("evaluate", released, *flags, "--out", released)[2]


def test_the_frechet_distance_is_the_textbook_s():
    rng = np.random.default_rng(0)
    these, those = rng.normal(size=(40, 5)), 1 + rng.normal(size=(90, 5)) @ rng.normal(size=(5, 5))
    a, b = np.cov(these.T), np.cov(those.T)
    shift = np.square(these.mean(axis=0) - those.mean(axis=0)).sum()
    assert frechet(these, those) == pytest.approx(shift + np.trace(a + b - 2 * sqrtm(a @ b)).real)
    assert frechet(these[:3], these[:3]) == pytest.approx(0, abs=1e-9)

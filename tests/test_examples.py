"""The examples and the manual's code samples run."""

import re
import runpy
import sys
from importlib.util import find_spec

import matplotlib.pyplot as plt
import pytest

from tests.processes import ROOT, output_of, start

EXAMPLES = ROOT / "examples"
PRINTS = {
    "choose_k": r"accuracy 98\.\d\d%",
    "cities": "London: Paris 34[34] km",
    "iris": r"1-NN: knn_xp (\S+), scikit-learn \1\n5-NN: knn_xp (\S+), scikit-learn \2",
    "iris_pairs": "Saved",
    "iris_regions": "Training accuracy.*\nFlower.* tie for",
    "large_grid": "100,000,000 cells",
    "regions": "regions_50.pdf",
    "tie_rules": "Saved",
}
HAS_GPU = runpy.run_path(str(EXAMPLES / "_device.py"))["best_device"]() is not None


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    yield
    plt.close("all")


def test_every_example_is_tested():
    assert {path.stem for path in EXAMPLES.glob("[a-z]*.py")} == {
        *PRINTS,
        "cluster",
        "embeddings",
        "gpu",
    }


@pytest.mark.parametrize("name", PRINTS)
def test_example(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert re.search(PRINTS[name], capsys.readouterr().out)


def test_embeddings(xp, capsys):
    if xp.library != "torch":
        pytest.skip("needs PyTorch")
    runpy.run_path(str(EXAMPLES / "embeddings.py"))
    assert re.search(r"Accuracy: 9\d", capsys.readouterr().out)


@pytest.mark.skipif(find_spec("distributed") is None, reason="needs Dask")
def test_cluster():
    assert re.search(r"Accuracy: [89]\d", output_of(start(str(EXAMPLES / "cluster.py"))))


def test_gpu(capsys):
    if HAS_GPU:
        runpy.run_path(str(EXAMPLES / "gpu.py"))
        assert "identical" in capsys.readouterr().out
    else:
        with pytest.raises(SystemExit, match="needs a GPU"):
            runpy.run_path(str(EXAMPLES / "gpu.py"))


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_manual(page, monkeypatch):
    """A page's samples run in order. Without a card, NumPy stands in for CuPy and for "cuda"."""
    text, names = page.read_text(), {}
    if not HAS_GPU:
        monkeypatch.setitem(sys.modules, "stand_in", sys.modules["numpy"])
        text = text.replace("import cupy", "import stand_in as cupy").replace('"cuda"', '"cpu"')
    for sample in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if "dask" not in sample or find_spec("distributed"):
            exec(compile(sample, page.name, "exec"), names)
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target

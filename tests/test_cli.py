import ast
import csv
import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

import esc_fastai
from esc_fastai.all import load_model, load_result

LABELS = ["<b>&", r"$\x$", "a/b", "..", "=1+1", "path"]


def test_a_label_stays_text(clips, tmp_path, cli):
    clips.assign(label=LABELS * 5)[["path", "label"]].to_csv(tmp_path / "clips.csv")
    data, out = tmp_path / "clips.csv", tmp_path / "deep" / "out"
    cli("images", data, "--out", out / "pictures")
    assert len({path.parent for path in out.glob("pictures/*/*.png")}) == 6
    assert len(list(tmp_path.rglob("*.png"))) == 30
    cli("cv", data, "--recipe", "mean-tree", "--out", out)
    cli("train", data, "--recipe", "mean-tree", "--out", out)
    printed = cli("predict", out, *clips.path[:6], "--probabilities", "--out", out / "timelines").stdout
    for text in [printed, *(path.read_text() for path in out.rglob("*.csv"))]:
        assert not [cell for row in csv.reader(io.StringIO(text)) for cell in row if cell.startswith("=")]
    assert "'=1+1,a/b,path (class)" in printed
    result = load_result(out)
    assert list(result.confusion.index) == list(load_model(out).classes) == sorted(LABELS)
    result.folds[0].notes.append("<b>&")
    assert "<b>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cv SOUNDS --recipe strategy3", "strategy1, strategy2"),
        ("cv SOUNDS --view LMM", "LM, L2M"),
        ("cv SOUNDS --arch resnet1", "resnet18"),
        ("cv SOUNDS --arch resnet18.a1", "resnet18.a1_in1k"),
        ("cv SOUNDS --folds 9", "one of 1, 2, 3, 4, 5"),
        ("cv SOUNDS --recipe tuned --epochs 0", "epochs must be"),
        ("cv SOUNDS --recipe tuned --bs 1", "bs must be"),
        ("cv SOUNDS --recipe tuned --lr nan", "lr must be"),
        ("cv SOUNDS --task several", "one of single, multi, events"),
        ("cv SOUNDS --task events --recipe strategy2", "cannot learn events in time"),
        ("cv SOUNDS --weights my.safetensors", "--recipe tuned"),
        ("cv SOUNDS --view mean-all", "needs a picture"),
        ("cv nowhere", "nowhere: no such file or folder"),
        ("images SOUNDS --cmap magna", "magma"),
        ("images SOUNDS --size 0x5", "size must be"),
        ("predict SOUNDS SOUNDS", "has no model.json"),
    ],
)
def test_a_mistake_gets_one_line(sounds, tmp_path, cli, arguments, message):
    outcome = cli(*[sounds if word == "SOUNDS" else word for word in arguments.split()], "--out", tmp_path, code=1)
    assert message in outcome.stderr
    assert (outcome.stdout, outcome.stderr.count("\n")) == ("", 1)


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("cli", ["torch", "pandas", "numpy"]),
        ("datasets.export", ["fastai", "librosa", "sklearn", "timm"]),
        ("inference.model", ["fastai"]),
        ("exporting.runtime", ["torch", "fastai"]),
    ],
)
def test_slow_imports_wait(module, unwanted):
    code = f"import sys, esc_fastai.{module}; print(*(name for name in {unwanted} if name in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split() == []


def test_a_layer_imports_only_from_those_above_it():
    layers = """core audio features images tables tasks data splits datasets models ensemble detection training
        inference exporting recipes evaluation widgets""".split()  # noqa: SIM905
    upwards = set()
    for rank, layer in enumerate(layers):
        for path in (Path(esc_fastai.__file__).parent / layer).glob("*.py"):
            imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
            used = {
                (node.module or "").removeprefix("esc_fastai.").split(".")[0] for node in imports if node.level != 1
            }
            upwards |= {(layer, path.stem, each) for each in used & set(layers[rank + 1 :])}
    assert upwards == {("inference", "model", "exporting"), ("inference", "load", "exporting")}  # Both when called


def test_only_the_tasks_turn_scores_into_answers():
    package = Path(esc_fastai.__file__).parent
    users = {
        f"{path.parent.name}/{path.stem}"
        for path in package.glob("*/*.py")
        if path.parent.name != "tasks" and re.search(r"(softmax|sigmoid|argmax)\(", path.read_text())
    }
    not_of_classes = "audio/sound features/mel features/nbacf features/pitch splits/copies training/schedule"
    assert users == {*not_of_classes.split(), "models/whisper", "detection/thresholds"}


def test_predicting_leaves_the_allocator_alone(forest, sounds):
    code = "import sys; from esc_fastai.all import *; from esc_fastai.core.work import keep_freed_memory as keep"
    code += "; load_model(sys.argv[1]).predict(sys.argv[2]); print(keep.cache_info().currsize)"
    assert (
        subprocess.run([sys.executable, "-c", code, forest, sounds / "beep"], capture_output=True).stdout.strip()
        == b"0"
    )

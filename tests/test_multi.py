"""Several labels a clip."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import flags, write
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import esc_fastai.evaluation.run_fold as cv
from esc_fastai.all import (
    ColReader,
    DataBlock,
    EscError,
    Mistakes,
    MultiCategoryBlock,
    RecordingSplitter,
    Sound,
    SoundDataLoaders,
    SoundModel,
    SpectrogramBlock,
    compare,
    cross_validate,
    evaluate,
    load_clips,
    load_model,
    load_result,
    restyle,
    sound_learner,
    synthesize,
    train,
)
from esc_fastai.splits.folds import make_folds
from esc_fastai.tasks.multi import Multi
from esc_fastai.tasks.task import Answers

pytestmark = pytest.mark.filterwarnings("ignore::esc_fastai.core.errors.EscWarning")
CLASSES = ["beep", "engine", "knock"]


@pytest.fixture(scope="module")
def tags(tmp_path_factory):
    """Every combination of three sounds over faint wind, five times."""
    folder, rows = tmp_path_factory.mktemp("tags"), []
    for seed in range(40):
        kinds = [kind for bit, kind in enumerate(CLASSES) if seed >> bit & 1]
        wave = (
            sum(synthesize(kind, seed=seed).samples[:33000] for kind in kinds)
            + synthesize("wind", seed=seed).samples[:33000] / 20
        )
        rows.append((write(folder / f"{seed}.wav", Sound(wave / 3, 22050)).name, ",".join(kinds)))
    pd.DataFrame(rows, columns=["path", "labels"]).to_csv(folder / "tags.csv", index=False)
    return folder / "tags.csv"


def matrix(labels):
    return np.array([[name in label for name in CLASSES] for label in labels])


@given(st.integers(0, 999))
def test_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    labels = [
        ("beep", "engine", "knock"),
        (),
        *(tuple(name for name in CLASSES if rng.random() < 0.4) for _ in range(12)),
    ]
    truth, found, task = matrix(labels), rng.integers(1, 10, (14, 3)) / 10, Multi((0.3, 0.5, 0.7))
    clips = pd.DataFrame({"label": labels, "predicted": task.decide(found, CLASSES).predicted})
    scores, said = task.metrics(Answers(clips, pd.DataFrame(found, columns=CLASSES))), found >= [0.3, 0.5, 0.7]
    expected = {
        "mean_average_precision": metrics.average_precision_score(truth, found),
        "auc": metrics.roc_auc_score(truth, found),
        "lwlrap": metrics.label_ranking_average_precision_score(truth, found, sample_weight=truth.sum(1)),
        "f1": metrics.f1_score(truth, said, average="macro"),
        "micro_f1": metrics.f1_score(truth, said, average="micro"),
        "accuracy": metrics.accuracy_score(truth, said),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


@given(st.integers(0, 999))
def test_folds_keep_groups_whole_and_spread_rare_labels(seed):
    rng = np.random.default_rng(seed)
    labels = [
        tuple(name for name in "abc" if rng.random() < 0.4) + (("rare",) if i % 40 == 0 else ()) for i in range(200)
    ]
    table = pd.DataFrame({"group": np.arange(200) // 2, "fold": make_folds(labels, np.arange(200) // 2)})
    assert table.groupby("group").fold.nunique().max() == 1
    assert set(table.fold[::40]) == {1, 2, 3, 4, 5} and table.fold.value_counts().min() >= 30


def test_the_commands(tags, tiny, tmp_path, cli):
    outcome = cli("cv", tags, "--recipe", "quick", "--out", tmp_path, *flags(tiny))
    assert "several labels" in outcome.stderr and "mean average precision" in outcome.stdout
    found, truth = pd.read_csv(tmp_path / "probabilities.csv"), pd.read_csv(tags, keep_default_na=False).labels
    expected = metrics.average_precision_score(matrix(truth), found[CLASSES])
    assert json.loads((tmp_path / "results.json").read_text())["mean_average_precision"] == pytest.approx(expected)
    assert expected > 0.8 and load_result(tmp_path).score == pytest.approx(expected)

    cli("train", tags, "--recipe", "quick", "--out", tmp_path / "model", *flags(tiny))
    printed = pd.read_csv(
        io.StringIO(cli("predict", tmp_path / "model", tags.with_name("3.wav"), tags.with_name("0.wav")).stdout),
        keep_default_na=False,
    )
    assert list(printed.predicted) == ["beep;engine", ""]
    assert len(load_model(tmp_path / "model").task.thresholds) == 3
    assert "cannot learn several labels" in cli("cv", tags, "--recipe", "mean-svm", "--out", tmp_path, code=1).stderr


@pytest.mark.parametrize("name", ["quick", "tuned", "strategy2", "ann"])
def test_the_test_fold_changes_no_weight_and_no_threshold(tags, tiny, monkeypatch, name):
    settings = {"quick": tiny, "ann": {"epochs": 2}}.get(name, tiny | {"epochs": 2, "lr": 3e-3})
    clips, fit, models = load_clips(tags), cv.fit_examples, []
    monkeypatch.setattr(cv, "fit_examples", lambda *a, **k: (models.append(found := fit(*a, **k)), found)[1])
    other = clips.assign(
        label=[("new",) if fold == 1 else label for fold, label in zip(clips.fold, clips.label, strict=True)]
    )
    result = cross_validate(clips, name, folds=1, **settings)
    cross_validate(other.drop(other.index[other.fold == 1][0]), name, folds=1, **settings)
    (first, _), (second, _) = models
    torch.testing.assert_close(first.classifier.state_dict(), second.classifier.state_dict(), rtol=0, atol=0)
    assert first.task == second.task and len(first.task.thresholds) == 3
    np.testing.assert_allclose(evaluate(first, clips[clips.fold == 1]).probabilities, result.probabilities, atol=1e-4)


def test_plain_fastai_with_two_test_views(tags, tiny):
    clips, views = load_clips(tags), restyle(["LM", "Mel"], size=32)
    block = DataBlock(
        (SpectrogramBlock(views), MultiCategoryBlock),
        get_x=ColReader("path"),
        get_y=lambda row: list(row.label),
        splitter=RecordingSplitter(),
    )
    for dls in (SoundDataLoaders.from_clips(clips, views, bs=8), block.dataloaders(clips, bs=8, num_workers=0)):
        learn = sound_learner(dls, **tiny)
        learn.fit(2, 1e-2)
        assert "BCE" in type(learn.loss_func).__name__ and "average_precision" in learn.recorder.metric_names[3]
        x, _ = dls.valid.one_batch()
        with torch.no_grad():
            each = torch.stack([learn.model.eval()(x[:, view]).sigmoid() for view in (0, 1)])
        torch.testing.assert_close(
            learn.get_preds()[0][: len(x)].as_subclass(torch.Tensor), each.mean(0), atol=1e-5, rtol=0
        )
        model = SoundModel.from_learner(learn)
        np.testing.assert_allclose(
            model.predict(dls.valid.items, probabilities=True)[CLASSES], learn.get_preds()[0], atol=1e-5
        )
        assert len(model.task.thresholds) == 3


def test_compare_and_corrections(tags, tiny, tmp_path):
    comparison = compare(tags, ["quick", "conv1d"], epochs=1, lr=1e-9, **tiny)
    assert comparison.table.verdict.to_dict() == {"quick": "best", "conv1d": "worse"}
    widget = Mistakes(comparison.results["conv1d"])
    widget.label.value, widget.file.value = ("knock", "beep"), str(tmp_path / "new.csv")
    widget.save.click()
    assert list(load_clips(tmp_path / "new.csv").label) == list(widget.corrected().label)
    with pytest.raises(EscError, match="has a list of labels"):
        train(widget.corrected(), "quick", task="single")


def test_quick_on_real_birds(real):
    assert cross_validate(load_clips(real / "nips4b" / "tags.csv").query("fold <= 2"), "quick", folds=1).score > 0.3

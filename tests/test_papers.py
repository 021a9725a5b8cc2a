import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score

from esc_fastai.all import (
    EscError,
    EscWarning,
    cross_validate,
    eann_recipe,
    load_clips,
    rerun_paper,
    restyle,
    synthetic_folder,
    train,
)
from esc_fastai.papers.paper import Options, whole_benchmark
from esc_fastai.papers.rerun import PAPERS

# As the papers print them
METRICS = "Valid Loss,Error Rate %,ACC %,Kappa Score %,MCC %,PPV %,TPR %,F1 Score %,FNR %,FDR %,FM %,Train Time (m:s)"
SPECTROGRAM_HEADINGS = {
    3: "Acoustic Features",
    4: "Acoustic Features",
    5: "Features Aggregation",
    6: "Acoustic Features Augment",
    7: "Acoustic Features Approach",
}
EANN_HEADINGS = {
    3: "Training Method",
    4: "Time Stretching Ranges",
    5: "Pitch Shifting Ranges",
    6: "Background Noise Ranges",
    7: "Combination Type",
}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    """Eight clips of two classes, in two folds."""
    clips = load_clips(synthetic_folder(tmp_path_factory.mktemp("few"), per_class=4, kinds=["beep", "engine"]))
    return clips.assign(fold=[1, 2] * 4).dropna(axis=1)


def headings(path):
    return path.read_text().splitlines()[0]


def figures_in(folder):
    return re.findall(r'<img alt="([^"]*)"', (folder / "paper.html").read_text())


def test_the_spectrogram_paper_resumes(few, tiny, tmp_path, cli, monkeypatch):
    few.to_csv(tmp_path / "few.csv", index=False)
    command = ["paper", tmp_path / "few.csv", "--arch", tiny["arch"], "--weights", tiny["weights"], "--out", tmp_path]
    command += ["--folds", 1, "--epochs", 1, "--lr", 1e-3, "--size", "48x64"]
    assert "47 of 47 trainings are left. They will take " in cli(*command).stderr
    for (number, first), rows in zip(SPECTROGRAM_HEADINGS.items(), [8, 8, 7, 2, 8], strict=True):
        assert headings(tmp_path / f"table-{number}.csv") == f"{first},{METRICS}"
        assert len(pd.read_csv(tmp_path / f"table-{number}.csv")) == rows
    table = pd.read_csv(tmp_path / "paper.csv")
    assert table.query("row in ['LM', 'trim 40 dB']").gain.tolist() == [0, 0, 0] and table.published.isna().all()
    expected = cross_validate(few, "strategy2", view=restyle("M-NC", size=(48, 64)), folds=1, epochs=1, lr=1e-3, **tiny)
    found = pd.read_csv(tmp_path / "table-5.csv", index_col=0).loc["M-NC"]
    assert [found["ACC %"], found["Valid Loss"]] == pytest.approx(
        [100 * expected.accuracy, expected.metrics["valid_loss"]], abs=1e-3
    )
    page = (tmp_path / "paper.html").read_text()
    assert "audit DATA --recipe na2" in page and "epochs 1" in page and str(tmp_path) not in page

    monkeypatch.delattr("esc_fastai.training.fit.fit_network")
    assert "trainings are left" not in cli(*command, "--strategy", 1).stderr
    assert pd.read_csv(tmp_path / "paper.csv").equals(table.query("strategy == 'strategy1'").reset_index(drop=True))


def test_an_outside_test_set_and_the_sweep(few, tiny, tmp_path):
    outside = synthetic_folder(tmp_path / "outside", per_class=7, kinds=["engine"])  # Its first four are in `few`
    options = tiny | {"rows": ["NA-1 tested on L2M"], "epochs": 1, "size": (48, 64), "outside": outside}
    with pytest.raises(EscError, match="too few classes"):  # Their copies are left out of training
        rerun_paper(few, tmp_path / "out", **options)
    for path in sorted(outside.glob("*/*.wav"))[:4]:
        path.unlink()
    found = rerun_paper(few, tmp_path / "out", **options)
    assert (
        round(3 * found.accuracy[0], 6).is_integer()
        and "the outside recordings" in (tmp_path / "out/paper.html").read_text()
    )
    kinds = [caption.split(" of NA-1")[0] for caption in figures_in(tmp_path / "out")]
    assert kinds[1:] == [
        "One clip in each training view",
        "Scores by fold",
        "Finding the rate",
        "Loss curves",
        "Confusion matrix",
    ]


def test_the_eann_paper(few, tmp_path):
    rows = ["ANN adam", "EANN adamw, masks", "EANN adamw, stretch 0.88 to 1.12, noise 10 dB, masks"]
    with pytest.warns(EscWarning, match="no use for: size"):
        rerun_paper(few, tmp_path, paper="EANN", rows=rows, epochs=1, folds=1, size=(48, 64))
    for number, first in EANN_HEADINGS.items():
        assert headings(tmp_path / f"table-{number}.csv") == f"{first},Acc,Pre,Rec,Spc,F1"
    said = cross_validate(few, eann_recipe(masks=True), epochs=1, folds=1).predictions
    precision, recall = (
        score(said.label, said.predicted, average="macro", zero_division=0) for score in (precision_score, recall_score)
    )
    assert pd.read_csv(tmp_path / "table-7.csv").F1[0] == pytest.approx(
        200 * precision * recall / (precision + recall), abs=0.01
    )
    assert "Combined DA" in (tmp_path / "paper.html").read_text()


def test_the_survey_scores_frames(few, tmp_path):
    mislabelled = few.assign(label=[*"aaab", *"bbba"])
    rerun_paper(mislabelled, tmp_path, paper="survey", folds=1)
    table = pd.read_csv(tmp_path / "figures-3-and-4.csv", index_col="Pairing")
    assert list(table.columns[:3]) == ["Accuracy", "Recall", "F1-score"] and len(table) == 9
    model, test = train(mislabelled[few.fold == 2], "gtcc-knn"), mislabelled[few.fold == 1]
    said = [model.classifier.probabilities(model.views[0](path)).argmax(1) for path in test.path]
    truth = np.repeat(test.label == "b", list(map(len, said)))
    assert table.Recall["gtcc-knn"] == pytest.approx(
        100 * recall_score(truth, np.concatenate(said), average="macro"), abs=0.01
    )


def test_the_cats_have_their_published_figures_beside_ours(few, tmp_path):
    cats = few.replace({"beep": "neutral", "engine": "relaxed"})
    assert rerun_paper(cats, tmp_path, paper="cats", epochs=1).published.tolist() == [pytest.approx(0.7081)]
    table = pd.read_csv(tmp_path / "results.csv", index_col="Model")
    assert table.loc["cat-cnn (published)"].to_dict() == {"Training accuracy": 88.47, "Test accuracy": 70.81}
    assert figures_in(tmp_path)[-2:] == ["Confusion matrix of cat-cnn", "The same on its training clips"]


def test_the_urban_paper_keeps_labels_as_text(few, tmp_path):
    shuffled = few.assign(label=["<b>", "<b>", "$x^$", "$x^$"] * 2)
    rerun_paper(shuffled, tmp_path, paper="urban", epochs=1)
    table = pd.read_csv(tmp_path / "results.csv", index_col="Model")
    assert list(table.columns) == ["Training accuracy", "Test accuracy"]
    assert table["Training accuracy"]["mean-tree"] == 100 > table["Test accuracy"]["mean-tree"]
    assert "<b>" not in (tmp_path / "paper.html").read_text()
    with pytest.raises(EscError, match="one label each"):
        rerun_paper(few.assign(label=[("a", "b"), ("a",), ("b",), ("b",)] * 2), tmp_path, paper="urban")


def test_every_numbered_row_has_a_whole_line_of_published_figures():
    for paper, datasets in [("spectrograms", ["ESC-10", "ESC-50", "UrbanSound8K"]), ("eann", ["the indoor set"])]:
        tables = [table for table in PAPERS[paper].tables(Options()) if table.published]
        assert len(tables) >= 4
        for table in tables:
            assert set(table.published) == {(data, row) for data in datasets for row in table.rows}
            assert {len(line) for line in table.published.values()} == {len(table.columns)}


def test_only_a_whole_benchmark_is_comparable(real):
    clips = load_clips(real / "esc10")
    assert whole_benchmark(clips) == "ESC-10" and whole_benchmark(clips[1:]) is None

import itertools
import json
from dataclasses import replace

import librosa
import numpy as np
import pandas as pd
import pytest
from helpers import flags, write
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from esc_fastai.all import (
    RECIPES,
    STRATEGY_2,
    EscError,
    EscWarning,
    Sound,
    TimeCrop,
    compare,
    cross_validate,
    evaluate,
    load_model,
    load_result,
    restyle,
    synthesize,
    synthetic_folder,
    train,
)
from esc_fastai.evaluation.compare import paired_p_value
from esc_fastai.models.classical import FittedPipeline
from esc_fastai.tasks.metrics import clip_metrics


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("abce")), min_size=2, max_size=40))
def test_metrics_equal_scikit_learns(pairs):
    y, p = map(list, zip(*pairs, strict=True))
    tested = {"labels": sorted(set(y))}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(y, p, average="macro", zero_division=0, **tested)
    negatives = metrics.multilabel_confusion_matrix(y, p, **tested)[:, 0]
    expected = {
        "accuracy": metrics.accuracy_score(y, p),
        "error": metrics.zero_one_loss(y, p),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, p),
        "valid_loss": np.log(2),
        "kappa": metrics.cohen_kappa_score(y, p),
        "weighted_kappa": metrics.cohen_kappa_score(y, p, weights="quadratic"),
        "mcc": metrics.matthews_corrcoef(y, p),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "specificity": np.mean([true / (true + false) if true + false else 1 for true, false in negatives]),
        "miss_rate": 1 - recall,
        "false_discovery_rate": 1 - precision,
        "fowlkes_mallows": np.sqrt(precision * recall),
    }
    assert clip_metrics(y, p, [0.5] * len(y)) == pytest.approx(expected, nan_ok=True)


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.sampled_from("abcdefg")), min_size=1, max_size=30))
def test_the_paired_test_equals_counting_every_sign(rows):
    sums = [sum(a - b for a, b, g in rows if g == group) for group in "abcdefg"]
    totals = np.array(list(itertools.product([-1, 1], repeat=7))) @ sums
    assert paired_p_value(*zip(*rows, strict=True)) == pytest.approx(np.mean(abs(totals) >= abs(sum(sums))))


def test_cv_writes_its_files(sounds, quick, tmp_path, cli):
    outcome = cli(
        "cv", sounds, "--recipe", "strategy2", "--folds", "3,1", "--seed", 4, "--out", tmp_path, *flags(quick)
    )
    stored, table = json.loads((tmp_path / "results.json").read_text()), pd.read_csv(tmp_path / "predictions.csv")
    assert list(table.columns) == ["path", "fold", "label", "predicted", "confidence"]
    by_fold = (table.label == table.predicted).groupby(table.fold).mean()
    assert {fold["fold"]: fold["accuracy"] for fold in stored["folds"]} == pytest.approx(by_fold.to_dict())
    assert stored["accuracy"] == pytest.approx(by_fold.mean())
    assert f"{by_fold.mean():.1%}" in outcome.stdout
    assert (stored["seed"], stored["recipe"]["model"]["arch"]) == (4, "test_resnet")
    assert stored["folds"][0]["seconds"] > 0 and stored["versions"]["torch"] and stored["hardware"]["cpu"]
    result = load_result(tmp_path)
    own = result.predictions.fold == 1
    loss = metrics.log_loss(result.predictions.label[own], result.probabilities[own].values)
    assert result.fold_metrics.valid_loss[1] == pytest.approx(loss)
    assert len(result.plot_losses().axes[1].lines[0].get_ydata()) == 2


def test_a_seed_repeats(clips, quick):
    recipe = replace(RECIPES["strategy2"], schedule=replace(STRATEGY_2, transforms=[TimeCrop()], mixup=0.2))
    first, again, other = (
        cross_validate(clips, recipe, folds=1, seed=seed, **quick).probabilities for seed in (1, 1, 2)
    )
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize("name", ["na2", "mfcc-gmm"])
def test_predict_equals_validation_alone_or_in_any_batch(clips, quick, tmp_path, name):
    options = quick | {"view": restyle("NA-2", size=32), "bs": 32} if name == "na2" else {}
    result = cross_validate(clips, name, folds=1, **options)
    model = load_model(train(clips[clips.fold != 1], name, **options).save(tmp_path))
    paths, classes = list(result.predictions.path), list(model.classes)
    alone = pd.concat([model.predict(path, probabilities=True) for path in paths])
    among = model.predict(list(clips.path)[::-1], probabilities=True).set_index("path").loc[paths]
    for table in (alone, among):
        np.testing.assert_allclose(table[classes], result.probabilities, atol=1e-5)
    assert result.folds[0].examples >= 9 * len(paths)


def test_every_recipe_is_listed_with_its_paper(cli):
    lines = cli("recipes").stdout.splitlines()
    assert [line.split()[0] for line in lines] == list(RECIPES)
    assert all(recipe.paper in line for recipe, line in zip(RECIPES.values(), lines, strict=True))


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_trains_saves_loads_and_predicts(clips, tiny, tmp_path, name):
    few, recipe = clips.groupby("label").head(3), RECIPES[name]
    settings = {key: value for key, value in (tiny | {"epochs": 1, "lr": 1e-3}).items() if recipe.accepts(key)}
    model = train(few, name, **settings)
    loaded = load_model(model.save(tmp_path))
    found = loaded.predict(clips.path[9::10], probabilities=True)
    pd.testing.assert_frame_equal(found, model.predict(clips.path[9::10], probabilities=True))
    np.testing.assert_allclose(found[["beep", "engine", "wind"]].sum(axis=1), 1, atol=1e-5)
    assert loaded.recipe["name"] == name
    vectors = loaded.embed(clips.path[9::10])
    assert len(vectors) == 3 and vectors.shape[1] > 3 and np.isfinite(vectors).all()
    assert {path.suffix for path in tmp_path.iterdir()} in ({".json", ".safetensors"}, {".json", ".skops"})


def test_a_baseline_equals_librosa_with_scikit_learn(clips):
    means = [librosa.feature.mfcc(y=librosa.load(path)[0], n_mfcc=40).mean(1) for path in clips.path]
    plain = make_pipeline(StandardScaler(), KNeighborsClassifier(3))
    expected = cross_val_predict(plain, means, clips.label, cv=PredefinedSplit(clips.fold), method="predict_proba")
    np.testing.assert_allclose(cross_validate(clips, "mean-knn").probabilities, expected)


def test_rare_classes_and_unequal_folds(tmp_path, monkeypatch):
    folder = synthetic_folder(tmp_path, per_class=44, kinds=["wind"])
    clips = pd.DataFrame({"path": sorted(folder.glob("*/*.wav")), "label": [*"a" * 40, *"bbcc"]})
    clips["fold"] = [*[1] * 24, *[2, 3, 4, 5] * 4, 1, 2, 2, 3]
    monkeypatch.setattr(FittedPipeline, "probabilities", lambda self, x: np.eye(3)[[0] * len(x)])
    result = cross_validate(clips, "mean-knn")
    low, high = result.intervals.loc["balanced_accuracy"]
    assert low <= result.metrics["balanced_accuracy"] == pytest.approx(1 / 3) and high > 1 / 3
    assert result.accuracy == 1 - len(result.mistakes) / 44
    by_fold = (clips.label == "a").groupby(clips.fold).mean().mean()
    assert result.metrics["accuracy_mean_over_folds"] == pytest.approx(by_fold)
    assert f"{by_fold:.1%} as the mean over the folds" in result.title


def test_a_class_without_test_clips_has_no_recall(forest, tmp_path):
    for seed, kind in enumerate(["beep", "beep", "wind"]):
        write(tmp_path / "beep" / f"{seed}.wav", synthesize(kind, seed=80 + seed))
    result = evaluate(load_model(forest), tmp_path)
    assert result.metrics["recall"] == result.accuracy < 1
    assert result.per_class.recall.drop("beep").isna().all()


def test_probabilities_join_to_the_users_table(clips, tmp_path):
    mine = clips.sample(frac=1, random_state=0).set_axis([f"clip {i}" for i in range(30)])
    for result in (cross_validate(mine, "mean-svm", out=tmp_path), load_result(tmp_path)):
        joined = mine.join(result.probabilities)
        assert result.predictions.path.to_dict() == mine.path.to_dict()
        assert joined[["beep", "engine", "wind"]].idxmax(axis=1).to_dict() == result.predictions.predicted.to_dict()
    stored = pd.read_csv(tmp_path / "probabilities.csv")
    assert list(stored.path) == list(mine.path) and list(stored.wind) == pytest.approx(list(joined.wind))


def test_kept_folds_load_as_their_average(clips, sounds, tmp_path, cli):
    cli("cv", sounds, "--recipe", "mean-forest", "--folds", "1,2", "--keep-models", "--out", tmp_path)
    sound, classes = synthesize("engine", seed=70), ["beep", "engine", "wind"]
    members = [train(clips[clips.fold != fold], "mean-forest") for fold in (1, 2)]
    expected = np.mean([member.predict(sound, probabilities=True)[classes] for member in members], 0)
    for model in (load_model(tmp_path), load_model(load_model(tmp_path).save(tmp_path / "again"))):
        np.testing.assert_allclose(model.predict(sound, probabilities=True)[classes], expected)


def test_compare(clips, tmp_path):
    comparison = compare(clips, ["gtcc-gmm", "mean-svm", "conv1d"], epochs=1, lr=1e-9, out=tmp_path)
    assert comparison.table.verdict["conv1d"] == "worse"
    assert comparison.table.accuracy["mean-svm"] == cross_validate(clips, "mean-svm").accuracy
    assert pd.read_csv(tmp_path / "comparison.csv").recipe.tolist() == ["gtcc-gmm", "mean-svm", "conv1d"]


def test_folds_in_other_processes(clips):
    assert cross_validate(clips, "mean-svm", n_jobs=2).predictions.equals(cross_validate(clips, "mean-svm").predictions)


def test_the_audit_command(sounds, quick, tmp_path, cli):
    outcome = cli("audit", sounds, "--view", "NA-1", "--bs", 32, "--out", tmp_path, *flags(quick))
    stored = json.loads((tmp_path / "audit.json").read_text())
    assert all(
        f"{stored[key]:.1%}" in outcome.stdout for key in ("leaky_accuracy", "honest_accuracy", "clip_trained_on")
    )
    assert (tmp_path / "audit.png").read_bytes()[1:4] == b"PNG"


def test_an_outside_test_set(clips, quick, tmp_path, cli):
    inside, outside = clips[clips.fold > 1], clips[clips.fold == 1]
    model = train(inside, "na1", **(quick | {"view": restyle("NA-1", size=32)}))
    whole, plain = evaluate(model, outside), evaluate(model, outside, view="L2M")
    assert (whole.folds[0].examples, plain.folds[0].examples) == (42, 6)
    assert whole.accuracy == (model.predict(outside).predicted.values == outside.label.values).mean()
    with pytest.raises(EscError, match="trained on all"):
        evaluate(model, inside)
    model.save(tmp_path / "model")
    outside.to_csv(tmp_path / "outside.csv")
    cli("evaluate", tmp_path / "model", tmp_path / "outside.csv", "--view", "l2m", "--out", tmp_path / "out")
    np.testing.assert_array_equal(load_result(tmp_path / "out").probabilities, plain.probabilities)
    outside.replace("wind", "owl").to_csv(tmp_path / "outside.csv")
    assert "does not know: 'owl'" in cli("evaluate", tmp_path / "model", tmp_path / "outside.csv", code=1).stderr


def test_small_and_odd_datasets(clips, quick):
    bare = clips.drop(columns="fold")
    with pytest.warns(EscWarning, match="number of folds is 4"):
        assert len(cross_validate(bare.iloc[[0, 1, 10, 11]], "tuned", **quick).folds) == 4
    with pytest.warns(EscWarning, match="no training clip, which count as errors: wind"):
        assert cross_validate(bare[:21], "mean-svm").per_class.recall["wind"] == 0
    assert train(bare[2:19], "tuned", **quick, bs=8).classes == ("beep", "engine")  # The last batch would have one clip
    for run in (train, cross_validate):
        with pytest.raises(EscError, match=r"too few classes|two classes"):
            run(bare[:10], **quick)


def test_all_bad_files_are_listed_before_training(clips, tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("text")
    write(tmp_path / "nan.wav", Sound(np.full(99, np.nan), 8000), subtype="FLOAT")
    write(tmp_path / "long.wav", Sound(np.zeros(601_000), 1000))
    clips.loc[:3, "path"] = sorted(map(str, tmp_path.iterdir()))
    for run in (train, cross_validate):
        with pytest.raises(EscError, match=r"(?s)empty\.wav.*long\.wav: lasts 601 s.*nan\.wav.*text\.wav"):
            run(clips, arch="never reached")


def test_one_short_fold_of_esc10(real, tmp_path, cli):
    options = "--recipe strategy2 --view LM --arch resnet18.a1_in1k --epochs 2 --lr 3e-3 --folds 1"
    cli("cv", real / "esc10", *options.split(), "--out", tmp_path)
    result = load_result(tmp_path)
    assert len(result.predictions) == 80
    assert result.accuracy > 0.65

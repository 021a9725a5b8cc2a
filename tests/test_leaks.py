import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import encode, tone, write
from hypothesis import given, settings
from hypothesis import strategies as st

import esc_fastai.evaluation.run_fold as cv
from esc_fastai.all import (
    MFCC,
    Average,
    Classical,
    Clip,
    EscError,
    EscWarning,
    Gain,
    Recipe,
    RecordingSplitter,
    Sound,
    SoundDataLoaders,
    audit,
    check,
    cross_validate,
    load_audio,
    load_clips,
    restyle,
    synthesize,
    synthetic_folder,
)
from esc_fastai.splits import copies
from esc_fastai.splits.folds import make_folds

GAINS = Recipe("gains", [Average(MFCC()).after(Gain(db)) for db in (-3, 3)], Classical("tree"))


def spy_on_training(monkeypatch):
    fit, calls = cv.fit_examples, []

    def spy(recipe, examples, *args, **kwargs):
        model, history = fit(recipe, examples, *args, **kwargs)
        calls.append((examples, model))
        return model, history

    monkeypatch.setattr(cv, "fit_examples", spy)
    return calls


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 30)), min_size=1, max_size=80))
def test_folds_keep_groups_whole_and_none_is_empty(rows):
    table = pd.DataFrame(rows, columns=["label", "group"])
    table["fold"] = make_folds(table.label, table.group)
    assert table.groupby("group").fold.nunique().max() == 1
    assert set(table.fold) == set(range(1, min(5, table.group.nunique()) + 1))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6))
def test_folds_are_stratified(sizes):
    labels = np.repeat(range(len(sizes)), sizes)
    counts = pd.crosstab(labels, make_folds(labels, range(len(labels))))
    assert (counts.max(axis=1) - counts.min(axis=1)).max() <= 1


@settings(max_examples=20)
@given(st.integers(0, 999), st.booleans(), st.booleans(), st.sampled_from(["mean-knn", "gtcc-knn", GAINS]))
def test_no_recording_is_on_both_sides_and_each_clip_is_tested_once(sounds, seed, own_groups, own_folds, recipe):
    rng, files = np.random.default_rng(seed), [str(path) for path in sorted(sounds.glob("*/*.wav"))]
    rows = [
        (path, start, start + 0.5) for path in rng.permutation(files)[:20] for start in (0, 0.5)[: rng.integers(1, 3)]
    ]
    table = pd.DataFrame(rows, columns=["path", "start", "end"]).assign(label=lambda t: rng.choice(list("abc"), len(t)))
    recording = {path: str(rng.integers(25)) if own_groups else path for path in files}
    if own_groups:
        table["group"] = table.path.map(recording)
    if own_folds:
        table["fold"] = rng.integers(0, 5, len(table))
    with pytest.MonkeyPatch.context() as monkeypatch:
        calls = spy_on_training(monkeypatch)
        result = cross_validate(table, recipe)
    assert result.predictions.index.is_monotonic_increasing
    assert sorted(zip(result.predictions.path, result.predictions.start, strict=True)) == sorted(
        row[:2] for row in rows
    )
    for (examples, _), fold in zip(calls, result.folds, strict=True):
        assert not {recording[e.clip.path] for e in examples} & {recording[path] for path in fold.clips["path"]}
        assert not own_folds or fold.clips["path"] == table.path[table.fold == fold.fold].tolist()


@pytest.mark.parametrize("name", ["tuned", "strategy1", "strategy2", "na2", "quick", "eann", "mean-svm"])
def test_the_test_fold_does_not_touch_the_weights(clips, tiny, tmp_path, monkeypatch, name):
    options = {
        "strategy2": tiny | {"view": restyle("LM", size=32), "epochs": 2},  # With lr_find
        "na2": tiny | {"view": restyle("NA-2", size=32), "epochs": 1, "lr": 3e-3, "bs": 32},
        "tuned": tiny | {"epochs": 2},
        "strategy1": tiny | {"epochs": 2},
        "quick": tiny,
        "eann": {"epochs": 2, "bs": 32},
    }.get(name, {})
    other, test = clips.copy(), clips.index[clips.fold == 1]
    other.loc[test, "path"] = [str(write(tmp_path / f"{i}.wav", seed=i)) for i in test]
    other.loc[test, "label"] = ["new", "wind"] * 3
    calls = spy_on_training(monkeypatch)
    for table in (clips, other.drop(test[-1])):
        cross_validate(table, name, folds=1, **options)
    first, second = (model.classifier for _, model in calls)
    if name == "mean-svm":
        first, second = first.pipeline, second.pipeline
        assert np.array_equal(first[0].mean_, second[0].mean_)
        assert np.array_equal(first[1].dual_coef_, second[1].dual_coef_)
    else:
        torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_random_labels_stay_at_chance_unless_the_split_leaks(tmp_path):
    clips = load_clips(synthetic_folder(tmp_path, per_class=10)).drop(columns="fold")
    clips["label"] = np.random.default_rng(0).permutation(list("abcde") * 12)
    clips["fold"] = make_folds(clips.label, clips.group, 3)
    found = audit(clips, "na2", view=restyle("NA-2", size=(48, 64)), arch="resnet18.a1_in1k", epochs=4, lr=3e-3)
    assert found.honest.accuracy < 0.45  # Chance is 0.2, with a deviation of 0.09 on 20 clips
    assert found.leaky_accuracy > 0.65
    assert found.clip_trained_on > 0.99


def test_own_folds_that_share_a_recording(clips, tmp_path, cli):
    tested = clips[clips.fold == 1].iloc[0]
    clips.loc[len(clips)] = {
        "path": str(shutil.copy(tested.path, tmp_path / "copy.wav")),
        "label": tested.label,
        "fold": 2,
    }
    clips[["path", "label", "fold"]].to_csv(tmp_path / "clips.csv")
    outcome = cli("cv", tmp_path / "clips.csv", "--recipe", "mean-knn", "--folds", "1", "--out", tmp_path / "out")
    assert "1 other clips, which were left out" in outcome.stdout
    assert "copy.wav" in (tmp_path / "out" / "results.json").read_text()
    with pytest.warns(EscWarning, match="left out"):
        dls = SoundDataLoaders.from_clips(clips, "NA-1", valid_fold=1)
    assert (len(dls.train_ds), len(dls.valid_ds)) == (24 * 7, 6)
    assert not set(dls.train.items.group) & set(dls.valid.items.group)
    train, valid = RecordingSplitter(1)(clips.drop(columns="group"))
    assert set(clips.index) - set(train) - set(valid) == {30}


def test_segments_of_one_file(tmp_path):
    path = str(write(tmp_path / "long.wav", Sound(np.random.default_rng(0).normal(0, 0.1, 80000), 8000)))
    table = pd.DataFrame({"path": path, "label": list("abab"), "start": [0, 2, 3, 7], "end": [1, 4, 5, 8]})
    with pytest.raises(EscError, match="unless a group column"), pytest.warns(EscWarning, match="too few recordings"):
        cross_validate(table, "mean-knn")
    assert load_clips(table.assign(group=list("wxyz"))).group.tolist() == list("wxxz")  # Two of them overlap


def test_copies_are_found_and_share_a_fold(sounds, tmp_path, cli):
    root = shutil.copytree(sounds, tmp_path / "data")
    source = lambda name, sr=None: load_audio(root / name, sr)  # noqa: E731
    shutil.copy(root / "beep/beep-01.wav", root / "wind/same.wav")
    encode(root / "beep/lossy.mp3", source("beep/beep-02.wav", 44100), "libmp3lame")
    encode(root / "wind/phone.m4a", source("wind/wind-02.wav", 48000), "aac")
    write(root / "engine/resampled.flac", source("engine/engine-03.wav", 8000))
    for i in range(8):
        write(root / f"wind/level{i}.{'ogg' if i % 2 else 'wav'}", Gain(2 - i)(source("wind/wind-04.wav")))
    write(root / "wind/silent.wav", Sound(np.zeros(9000), 8000))
    (root / "wind/broken.wav").write_text("no")
    found = check(root)
    assert sorted(sorted(Path(path).stem for path in rows.path) for rows in found.copies) == [
        ["beep-01", "same"],
        ["beep-02", "lossy"],
        ["engine-03", "resampled"],
        [*(f"level{i}" for i in range(8)), "wind-04"],
        ["phone", "wind-02"],
    ]
    assert all(rows.fold.nunique() == 1 for rows in found.copies)
    report = cli("check", root, code=1).stdout
    assert all(name in report for name in ["broken.wav: is not audio", "silent.wav", "lossy.mp3"])


def test_check_reports_folds_and_balance(clips):
    clips.loc[0, "label"] = "rare"
    clips.loc[clips.fold.drop_duplicates().index[:2], "group"] = "tape"
    found = check(clips)
    assert len(found.missing["rare"]) == 4
    assert list(found.crossing) == ["tape"]
    assert "rare: 1 against 10" in repr(found)


def test_similar_sounds_are_not_copies_and_few_pairs_are_compared(tmp_path, monkeypatch):
    rng, likeness, pairs = np.random.default_rng(0), copies.likeness, []
    noises = [rng.normal(0, 0.02, 22050) + tone(440).samples * (i % 2) for i in range(60)]
    paths = [write(tmp_path / f"{i}.wav", Sound(noise, 22050)) for i, noise in enumerate(noises)]
    paths += [write(tmp_path / f"beep{i}.wav", synthesize("beep", seed=i)) for i in range(20)]
    monkeypatch.setattr(copies, "likeness", lambda *pair: pairs.append(pair) or likeness(*pair))
    assert copies.find_copies([Clip(str(path)) for path in paths]) == []
    assert 0 < len(pairs) <= 2 * len(paths)


def test_candidates_are_found_in_a_large_dataset():
    rng = np.random.default_rng(0)
    profiles = rng.normal(size=(9000, 8)) @ rng.normal(size=(8, 106)) / 3
    profiles[:200] = profiles[200:400] + rng.normal(0, 0.05, (200, 106))
    assert {(i, i + 200) for i in range(200)} <= copies.nearest_pairs(profiles.astype(np.float32), np.arange(9000), 4.6)


def test_check_does_not_cry_wolf_on_esc10(real):
    found = check(real / "esc10")
    assert [[Path(path).stem for path in rows.path] for rows in found.copies] == [["2-28314-A", "2-30322-A"]]
    assert list(found.findings) == ["Copies of one recording"]


def test_copies_are_compared_once_and_again_after_a_file_changes(tmp_path, monkeypatch):
    wind = synthesize("wind", seed=5)
    sounds = [wind, wind.resample(16000), synthesize("wind", seed=6)]
    clips = [Clip(str(write(tmp_path / f"{i}.wav", sound))) for i, sound in enumerate(sounds)]
    assert copies.find_copies(clips) == [[0, 1]]
    with monkeypatch.context() as patch:
        patch.delattr(copies, "likeness")
        assert copies.find_copies(clips) == [[0, 1]]
    assert copies.find_copies(clips[::-1]) == [[1, 2]]
    write(tmp_path / "2.wav", wind.resample(32000))
    assert copies.find_copies(clips) == [[0, 1, 2]]

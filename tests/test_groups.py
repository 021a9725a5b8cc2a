"""Recordings that nobody named, and shortcuts that nobody meant."""

import numpy as np
import pandas as pd
import pytest
from helpers import encode, room, write
from hypothesis import given
from hypothesis import strategies as st

from esc_fastai.all import (
    EscWarning,
    PitchShift,
    Sound,
    TimeStretch,
    WhiteNoise,
    check,
    cross_validate,
    load_clips,
    synthesize,
    train,
)
from esc_fastai.splits.names import support

pytestmark = pytest.mark.filterwarnings("ignore::esc_fastai.core.errors.EscWarning")


def slice_of(recording, number):
    return Sound(room(recording).samples[16000 * number :][:16000], 16000)


def assert_grouped(clips, truth):
    assert (
        pd.crosstab(clips.group.values, np.array([truth[path] for path in clips.path]))
        .gt(0)
        .pipe(lambda t: t.sum().max() == t.sum(axis=1).max() == 1)
    )


HABITS = [
    "rec{recording}_{number:03}",
    "{label}-{in_class}-{number}",
    "part {number} of Tape{recording}",
    "t{recording}{letter}",
    "day{recording}/{number}",
    "2024-05-{recording:02} 10.{number}5.00",
    "{straight}",
]


def name_in(habit, recording, number):
    label = "ab"[recording % 2]
    fields = {"in_class": recording // 2, "letter": "abcd"[number], "straight": 4 * recording + number}
    return f"{label}/{habit.format(recording=recording, number=number, label=label, **fields)}.wav"


@pytest.mark.parametrize("habit", HABITS)
def test_slices_stay_together_whatever_the_habit(tmp_path, habit):
    truth = {}
    for recording in range(16):
        for number in range(4):
            truth[str(write(tmp_path / name_in(habit, recording, number), slice_of(recording, number)))] = recording
    with pytest.warns(EscWarning, match="parts of one recording"):
        assert_grouped(load_clips(tmp_path), truth)


@pytest.mark.parametrize("habit", HABITS)
def test_unrelated_files_with_such_names_stay_apart(tmp_path, habit):
    for recording in range(16):
        for number in range(4):
            write(tmp_path / name_in(habit, recording, number), slice_of(4 * recording + number, 0))
    assert load_clips(tmp_path).group.nunique() == 64


@pytest.mark.parametrize("is_named", [True, False])
def test_altered_copies_stay_together(tmp_path, is_named):
    truth, rng = {}, np.random.default_rng(0)
    for take in range(10):
        sound = room(take, 2)
        copies = {
            "": sound,
            "_noise": WhiteNoise()(sound),
            "_slow": TimeStretch(0.9)(sound),
            "_up": PitchShift(1)(sound),
        }
        for ending, copy in copies.items():
            name = f"take{take}{ending}" if is_named else rng.bytes(4).hex()
            truth[str(write(tmp_path / "ab"[take % 2] / f"{name}.wav", copy))] = take
    assert_grouped(load_clips(tmp_path), truth)


def test_a_result_tells_of_its_groups_and_of_near_twins(tmp_path):
    rng = np.random.default_rng(0)
    for recording in range(20):
        for number in range(1 + 2 * (recording < 10)):
            write(tmp_path / "ab"[recording % 2] / f"{rng.bytes(4).hex()}.wav", slice_of(recording, number))
    result = cross_validate(tmp_path, "mean-knn")
    clean = result.answers.clips.query("not has_twin")
    assert 10 <= len(clean) < 20 and result.metrics["accuracy_without_twins"] == (clean.label == clean.predicted).mean()
    assert "that have a near twin in training" in result.title
    assert f"Groups: {result.predictions.group.nunique()}, from " in repr(result)


@given(st.integers(1, 30), st.integers(1, 8))
def test_support_is_a_half_on_average_for_keys_that_mean_nothing(rivals, mates):
    ranks = np.random.default_rng(0).random((4000, rivals + mates)).argsort(1).argsort(1)[:, :mates].min(1)
    assert support(ranks, np.array(rivals), np.array(mates)).mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("trait", ["sample rate", "bandwidth", "codec", "length"])
def test_a_trait_that_gives_the_label_away(tmp_path, tiny, trait):
    for seed in range(40):
        sound, is_marked = room(seed, 1, 44100), seed % 2
        path = tmp_path / "ab"[is_marked] / f"{seed}.wav"
        changed = {
            "sample rate": sound.resample(16000),
            "bandwidth": sound.resample(16000).resample(44100),
            "length": room(seed, 2, 44100),
        }
        write(path, changed.get(trait, sound) if is_marked else sound)
        if is_marked and trait == "codec":
            encode(path.with_suffix(".mka"), sound, "alac")
            path.unlink()
    assert any(line.startswith(f"The {trait} alone predicts") for line in check(tmp_path).shortcuts)
    result = cross_validate(tmp_path, "quick", **tiny)
    assert f"The {trait} alone predicts" in repr(result)
    assert result.accuracy < 0.75 or trait == "length"


def test_ultrasound(tmp_path, tiny):
    for seed in range(16):
        call = synthesize("beep", seed=seed, sr=48000).samples[:48000]
        t = np.arange(48000) / 192000
        wave = np.abs(call) * np.sin(2 * np.pi * (35000, 55000)[seed % 2] * t) + np.random.default_rng(seed).normal(
            0, 0.003, 48000
        )
        write(tmp_path / ("low", "high")[seed % 2] / f"{seed}.wav", Sound(wave.astype(np.float32), 192000))
    result = cross_validate(tmp_path, "quick")
    assert result.accuracy == 1 and "hold ultrasound" in repr(result)
    with pytest.warns(EscWarning, match="lies above 11.025 kHz"):
        train(tmp_path, "mean-knn")

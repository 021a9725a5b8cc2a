import io

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from helpers import with_peak_memory, write

from esc_fastai.all import SILENT, EscWarning, Sound, events, load_audio, load_clips, load_model, synthesize, train


def joined(kinds):
    parts = [np.zeros(33075) if kind == SILENT else synthesize(kind, seed=70).samples[:33075] for kind in kinds]
    return Sound(np.concatenate(parts).astype(np.float32), 22050)


def test_predict_does_the_good_files_and_reports_the_rest(forest, sounds, tmp_path, cli):
    (tmp_path / "bad.wav").touch()
    outcome = cli(
        "predict", forest, tmp_path / "bad.wav", sounds / "wind", tmp_path / "gone.wav", "--probabilities", code=1
    )
    table = pd.read_csv(io.StringIO(outcome.stdout))
    assert list(table.columns) == ["path", "start", "end", "predicted", "confidence", "beep", "engine", "wind"]
    assert table.predicted.tolist() == ["wind"] * 10
    assert table.end[0] == pytest.approx(load_audio(table.path[0]).duration)
    assert "bad.wav: is empty" in outcome.stderr and "gone.wav: no such file" in outcome.stderr


def test_files_sounds_arrays_and_tensors_agree(forest, sounds):
    path = sounds / "beep" / "beep-00.wav"
    integers = soundfile.read(path, dtype="int16")[0]
    inputs = [path, load_audio(path), np.stack([integers] * 2, 1), torch.tensor(integers)[None] / 2**15]
    table = load_model(forest).predict(inputs, sr=22050, probabilities=True)
    assert len(table) == 4
    assert len(table.drop(columns="path").drop_duplicates()) == 1
    with pytest.warns(EscWarning, match="sample rate"):
        assert len(load_model(forest).predict([path, integers])) == 1


def test_a_long_file_is_windowed_by_default(forest):
    model = load_model(forest)
    table = model.predict(joined(["wind"] * 4 + ["beep"] * 4))
    np.testing.assert_allclose(table.end - table.start, model.trained_on.typical_seconds, atol=1e-3)
    assert (table.start.iloc[0], table.end.iloc[-1]) == (0, pytest.approx(12, abs=0.1))
    assert events(table).predicted.tolist() == ["wind", "beep"]


def test_timeline_files(forest, tmp_path, cli):
    paths = [write(tmp_path / folder / "day.wav", joined(["wind", "wind", SILENT, "beep"])) for folder in "ab"]
    outcome = cli("predict", forest, *paths, "--window", 1.5, "--hop", 1.5, "--out", tmp_path / "out")
    table = pd.read_csv(io.StringIO(outcome.stdout))
    assert table.predicted.tolist() == ["wind", "wind", SILENT, "beep"] * 2
    assert table.confidence.isna().tolist() == [False, False, True, False] * 2
    track = [line.split("\t") for line in (tmp_path / "out" / "day~2.txt").read_text().splitlines()]
    assert [(float(a), float(b), label) for a, b, label in track] == [
        (0, 3, "wind"),
        (3, 4.5, SILENT),
        (4.5, 6, "beep"),
    ]
    assert len(list((tmp_path / "out").glob("day*"))) == 6


def test_segments_train_and_predict(tmp_path):
    kinds = ["wind", "beep"] * 3
    path = write(tmp_path / "tape.flac", joined(kinds))
    table = pd.DataFrame({"path": path, "label": kinds, "start": np.arange(6) * 1.5, "end": np.arange(1, 7) * 1.5})
    found = train(table, "mean-tree").predict(table)
    assert found[["predicted", "start", "end"]].values.tolist() == table[["label", "start", "end"]].values.tolist()


def test_joined_esc10_clips_come_back_in_place(real, tmp_path):
    clips = load_clips(real / "esc10")
    model, test = train(clips[clips.fold != 1], "mean-forest"), clips[clips.fold == 1].sample(30, random_state=0)
    parts = [Sound(np.resize(load_audio(path).samples, 220500), 44100) for path in test.path]
    path = write(tmp_path / "joined.wav", Sound(np.concatenate([p.samples for p in parts]), 44100), subtype="FLOAT")
    timeline = model.predict(path, window=5)
    assert timeline.start.tolist() == list(range(0, 150, 5))
    assert timeline[["predicted", "confidence"]].equals(model.predict(parts)[["predicted", "confidence"]])
    assert (timeline.predicted.values == test.label.values).mean() > 0.5


def test_memory_does_not_grow_with_length(forest, tmp_path):
    minute, peaks = np.resize(joined(["wind", "beep"]).resample(8000).samples, 480_000), []
    for minutes in (18, 180):
        with soundfile.SoundFile(tmp_path / "long.wav", "w", 8000, 1) as file:
            for _ in range(minutes):
                file.write(minute)
        lines, peak = with_peak_memory("predict", forest, tmp_path / "long.wav")
        assert float(lines[-1].split(",")[2]) == pytest.approx(60 * minutes, abs=0.2)
        peaks.append(peak)
    assert peaks[1] < 1.2 * peaks[0]


def test_timelines_stay_apart_and_a_broken_one_leaves_no_rows(forest, tmp_path):
    kinds = {"a": ["wind", "beep"], "broken": ["beep"] * 20, "c": [SILENT, "beep", "wind"]}
    paths = [write(tmp_path / f"{name}.flac", joined(parts)) for name, parts in kinds.items()]
    paths[1].write_bytes(paths[1].read_bytes()[: paths[1].stat().st_size * 3 // 4])
    with pytest.warns(EscWarning, match=r"broken\.flac"):
        table = load_model(forest).predict(paths, window=1.5)
    assert table.groupby("path").predicted.agg(list).to_dict() == {str(paths[0]): kinds["a"], str(paths[2]): kinds["c"]}
    assert len(table.attrs["errors"]) == 1

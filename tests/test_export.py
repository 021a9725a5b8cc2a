"""One ONNX file from samples to probabilities."""

import io
import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from helpers import scene, write

from esc_fastai.all import EscError, Looped, LowPass, Sound, load_model, restyle, synthesize, train
from esc_fastai.exporting import export

pytestmark = pytest.mark.filterwarnings("ignore::esc_fastai.core.errors.EscWarning")


def sounds_of_many_lengths(sr):
    parts = [synthesize(kind, seed=70, sr=sr).samples for kind in ("beep", "engine", "wind")]
    odd = [parts[0][: sr // 10], np.pad(parts[1], sr), np.concatenate([parts[2], parts[0]]), np.zeros(sr, np.float32)]
    return [Sound(samples, sr) for samples in (*parts, *odd)]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("quick", {"arch": None, "weights": None}),
        ("quick", {"view": Looped().before(LowPass(3000)), "task": "multi"}),
        ("tuned", {"epochs": 1}),
        ("strategy1", {"epochs": 1}),
        ("strategy2", {"epochs": 1, "lr": 1e-3, "view": restyle(["M-LM-NC", "L3M"], size=(48, 64))}),
        ("ann", {"epochs": 1}),
        ("cat-cnn", {"epochs": 1}),
        ("conv1d", {"epochs": 1}),
    ],
)
def test_the_file_gives_the_models_answers(clips, tiny, tmp_path, name, settings):
    model = train(
        clips[::3], name, **((tiny if name in ("quick", "tuned", "strategy1", "strategy2") else {}) | settings)
    )
    session = onnxruntime.InferenceSession(model.export(tmp_path / "model.onnx").path)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list(model.classes)
    assert ("thresholds" in metadata) == ("task" in settings)
    sounds = sounds_of_many_lengths(int(metadata["sample_rate"]))
    found = np.concatenate([session.run(None, {"samples": sound.samples[None]})[0] for sound in sounds])
    expected = [verdict.probabilities for _, verdict in model.verdicts((None, model.render(sound)) for sound in sounds)]
    np.testing.assert_allclose(found, expected, atol=0.02)


def test_a_detector_runs_without_torch(detector, tmp_path, cli):
    cli("export", detector, "--out", tmp_path / "model.onnx")
    path = write(tmp_path / "a.wav", scene([("siren", 3), ("engine", 9)], sr=22050))
    expected = load_model(detector).detect(path).drop(columns=["path", "confidence"])
    code = "import sys; sys.modules.update(torch=None, fastai=None); from esc_fastai.cli import main; main()"
    for command in (["predict", path], ["detect", path], ["listen", "-"]):
        words = [sys.executable, "-c", code, command[0], tmp_path / "model.onnx", command[1]]
        printed = pd.read_csv(
            io.BytesIO(subprocess.run(words, input=path.read_bytes(), capture_output=True, check=True).stdout)
        )
        assert len(printed) == 1 if command[0] == "predict" else printed[expected.columns].equals(expected)


def test_eight_bits(sounds, clips, tmp_path, cli):
    train(clips[::2], "quick").save(tmp_path / "model")
    report = cli("export", tmp_path / "model", "--out", tmp_path / "small.onnx", "--int8", sounds).stdout
    assert "changed 0 of 30 answers" in report or "changed 1 of 30 answers" in report
    assert (tmp_path / "small.onnx").stat().st_size < 10e6
    assert (load_model(tmp_path / "small.onnx").predict(clips).predicted == clips.label).mean() > 0.9


@pytest.mark.parametrize(
    ("name", "view", "part"),
    [("strategy1", "NA-2", "TimeStretch"), ("strategy1", "CS-NC", "Chroma"), ("mean-svm", None, "SVC")],
)
def test_what_cannot_be_exported_is_refused_by_name(clips, tiny, tmp_path, name, view, part):
    model = train(clips[::5], name, **(tiny | {"epochs": 1, "view": restyle(view, size=32)} if view else {}))
    with pytest.raises(EscError, match=part):
        model.export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_failed_export_leaves_the_file_and_the_process_sound(clips, tmp_path, monkeypatch):
    model, path = train(clips, "ann", epochs=1), tmp_path / "model.onnx"
    before, good = model.predict(clips[::10]), model.export(path).path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(export, "_TOLERANCE", -1)
        with pytest.raises(EscError, match="differs from this one"):
            model.export(path)
    with monkeypatch.context() as patch:
        patch.setattr("esc_fastai.audio.stft.conv1d", lambda *_, **__: torch.fft.rfft(torch.ones(2), -1))
        with pytest.raises(EscError, match="cannot be exported"):
            model.export(path)
    assert path.read_bytes() == good and model.predict(clips[::10]).equals(before)
    path.write_text("mine")
    with pytest.raises(EscError, match="left alone"):
        model.export(path)
    with pytest.raises(EscError, match="not an ONNX model"):
        load_model(path)

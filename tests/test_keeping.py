"""Nothing is lost: models, results, the cache and the user's own files."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
import timm
import torch
from helpers import flags, write

import esc_fastai.evaluation.run_fold as cv
from esc_fastai.all import (
    VIEWS,
    Backbone,
    Clip,
    EscError,
    cross_validate,
    eann_recipe,
    load_model,
    load_result,
    synthesize,
    train,
)
from esc_fastai.core.values import _TYPES
from esc_fastai.data.examples import prepare, render
from esc_fastai.inference import storage

STORED = Path(__file__).parent / "stored"
COMMAND = [sys.executable, "-c", "from esc_fastai.cli import main; main()"]


@pytest.mark.filterwarnings("ignore:Trying to unpickle")
@pytest.mark.parametrize("name", [table.stem for table in sorted(STORED.glob("format-1/*.csv"))])
def test_format_1_models_still_open(name):
    expected = pd.read_csv(STORED / "format-1" / f"{name}.csv")
    sounds = [synthesize(kind, seed=99) for kind in ("beep", "engine", "wind")]
    found = load_model(STORED / "format-1" / name).predict(sounds, probabilities=True)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=5e-3)


def test_format_1_names_of_a_backbones_tensors():
    """A stored backbone is too large to keep here, so its layout is pinned instead."""
    net = Backbone("resnet18").build((3, 32, 32), 2, pretrained=False)
    norms = [f"head.{i}.{name}" for i in (0, 4) for name in torch.nn.BatchNorm1d(1).state_dict()]
    body = [f"body.{name}" for name in timm.create_model("resnet18", num_classes=0).state_dict()]
    assert set(net.state_dict()) == {"scale.mean", "scale.std", "head.2.weight", "head.6.weight", *norms, *body}


def test_format_1_results_still_open():
    folder = STORED / "format-1" / "results"
    result, stored = load_result(folder), json.loads((folder / "results.json").read_text())
    by_fold = result.fold_metrics.drop(columns=["training_seconds", "seconds"]).mean().to_dict()
    assert by_fold == pytest.approx({key: stored[key] for key in by_fold})  # Format 1 stored the means over the folds
    table = pd.read_csv(folder / "predictions.csv")
    pd.testing.assert_frame_equal(result.predictions[table.columns], table, check_dtype=False)
    assert len(result.plot_losses().axes[0].lines) == 2


@pytest.mark.parametrize("name", ["quick", "multi", "averaged", "detector", "quick.onnx", "detector.onnx"])
def test_format_2_models_still_open(name):
    expected = pd.read_csv(STORED / "format-2" / f"{name.removesuffix('.onnx')}.csv")
    sounds = [synthesize(kind, seed=99) for kind in ("beep", "siren", "wind")]
    found = load_model(STORED / "format-2" / name).predict(sounds, probabilities=True)
    np.testing.assert_allclose(found.iloc[:, 5:], expected, atol=0.05)


@pytest.mark.parametrize("name", ["multi-results", "event-results"])
def test_format_2_results_still_open(name):
    folder = STORED / "format-2" / name
    result, stored = load_result(folder), json.loads((folder / "results.json").read_text())
    assert result.metrics == pytest.approx({key: stored[key] for key in result.metrics})


def test_a_new_process_knows_every_class_that_a_model_can_name(forest):
    code = "import esc_fastai.inference.load as m, esc_fastai.core.values as v"
    code += f"; m.load_model({str(forest)!r}); print(*v._TYPES)"
    known = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    layers = tuple(
        f"esc_fastai.{layer}"
        for layer in ("audio", "features", "images", "data", "tasks", "models", "ensemble", "detection")
    )
    assert {name for name, kind in _TYPES.items() if kind.__module__.startswith(layers)} <= set(known)


def test_a_newer_format_is_refused(forest, tmp_path):
    folder = shutil.copytree(forest, tmp_path / "model")
    (folder / "model.json").write_text((folder / "model.json").read_text().replace('version": 2', 'version": 3'))
    with pytest.raises(EscError, match=r"model\.json: has format 3.*Upgrade"):
        load_model(folder)


def test_a_model_needs_nothing_else(sounds, quick, tmp_path, monkeypatch):
    data, weights = shutil.copytree(sounds, tmp_path / "in" / "data"), shutil.copy(quick["weights"], tmp_path / "in")
    noisy = eann_recipe(snr=5, noise_folder=write(tmp_path / "in" / "noise" / "hum.wav").parent)
    models = [train(data, noisy, epochs=1), train(data, **(quick | {"weights": weights}))]
    folders = [model.save(tmp_path / str(i)) for i, model in enumerate(models)]
    shutil.rmtree(tmp_path / "in")
    monkeypatch.setattr(socket.socket, "connect", lambda *args: pytest.fail("used the network"))
    monkeypatch.setattr("pickle.loads", lambda *args: pytest.fail("unpickled"))
    for model, folder in zip(models, folders, strict=True):
        assert load_model(folder).predict(sounds / "beep").equals(model.predict(sounds / "beep"))


def test_a_model_that_holds_a_function_is_refused(forest, tmp_path):
    data, stored = skops.io.dumps(os.getcwd), json.loads((forest / "model.json").read_text())
    stored["weights"] = storage._weights_name(data, ".skops")
    (tmp_path / stored["weights"]).write_bytes(data)
    (tmp_path / "model.json").write_text(json.dumps(stored))
    with pytest.raises(EscError, match="more than a classifier"):
        load_model(tmp_path)


@pytest.mark.parametrize("failing", [1, 2])
def test_a_failed_save_leaves_the_old_model(forest, sounds, tmp_path, monkeypatch, failing):
    folder, new = shutil.copytree(forest, tmp_path / "model"), train(sounds, "mean-knn")
    (folder / "notes.txt").write_text("mine")
    write_bytes, calls = Path.write_bytes, []

    def disk_fills(path, data):
        calls.append(path)
        write_bytes(path, data[:9] if len(calls) == failing else data)
        if len(calls) == failing:
            raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", disk_fills)
    with pytest.raises(OSError, match="No space"):
        new.save(folder)
    assert load_model(folder).recipe["name"] == "mean-forest"
    assert load_model(new.save(folder)).recipe["name"] == "mean-knn"
    assert (folder / "notes.txt").read_text() == "mine"
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize(
    ("command", "name"), [("cv", "results.json"), ("cv", "losses.png"), ("train", "model.json"), ("audit", "audit.png")]
)
def test_the_users_files_are_not_overwritten(sounds, tmp_path, cli, command, name):
    (tmp_path / name).write_text("{}")
    assert name in cli(command, sounds, "--arch", "never reached", "--out", tmp_path, code=1).stderr
    assert (tmp_path / name).read_text() == "{}"


def test_results_that_the_user_edited_are_theirs(sounds, tmp_path):
    cross_validate(sounds, "mean-knn", out=tmp_path)
    cross_validate(sounds, "mean-tree", out=tmp_path)
    with open(tmp_path / "predictions.csv", "a") as file:
        file.write("my note\n")
    with pytest.raises(EscError, match=r"predictions\.csv"):
        cross_validate(sounds, "mean-knn", out=tmp_path)
    assert load_result(tmp_path).recipe["name"] == "mean-tree"


def test_a_killed_cv_resumes_to_the_same_result(sounds, quick, tmp_path):
    def command(out):
        return [
            *COMMAND,
            "cv",
            sounds,
            "--recipe",
            "tuned",
            "--folds",
            "1,2,3",
            "--out",
            tmp_path / out,
            *flags(quick | {"epochs": 2}),
        ]

    def finished():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "killed").glob(".esc-fastai/fold-*")}

    subprocess.run(command("whole"), check=True, capture_output=True)
    cache, kept = tmp_path / "cache", {}
    environment = os.environ | {"ESC_FASTAI_CACHE": str(cache)}
    for moment in [
        lambda: len(list(cache.glob("*/*"))) > 35,
        lambda: len(finished()) >= 1,
    ]:
        with subprocess.Popen(command("killed"), env=environment, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and not moment():
                time.sleep(0.005)
            process.kill()
        kept = finished() | kept
    assert kept
    subprocess.run(command("killed"), env=environment, check=True, capture_output=True)
    assert kept.items() <= finished().items()
    assert (tmp_path / "killed" / "predictions.csv").read_text() == (tmp_path / "whole" / "predictions.csv").read_text()


def test_resuming_needs_the_same_data_and_settings(clips, tmp_path, monkeypatch):
    fit, calls = cv.fit_examples, []
    monkeypatch.setattr(cv, "fit_examples", lambda *args, **kwargs: calls.append(1) or fit(*args, **kwargs))
    clips.loc[0, "path"] = str(write(tmp_path / "edited.wav", seed=1))

    def trains(table=clips, **options):
        calls.clear()
        cross_validate(table, "mean-tree", folds=1, out=tmp_path / "out", **options)
        return bool(calls)

    assert [trains(), trains(), trains(seed=1), trains(view="mean-all"), trains(clips.replace("wind", "gust"))] == [
        1,
        0,
        1,
        1,
        1,
    ]
    write(tmp_path / "edited.wav", seed=2)
    assert trains()
    for path in (tmp_path / "out").glob(".esc-fastai/fold-*"):
        path.write_text("{")
    assert trains()


def test_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ESC_FASTAI_CACHE", str(tmp_path / "cache"))
    view, path = VIEWS["LM"], write(tmp_path / "data" / "a.wav", seed=1)
    [expected] = render([view], Clip(str(path)))
    [entry] = (tmp_path / "cache").glob("*/*")
    with monkeypatch.context() as patch:
        patch.setattr("esc_fastai.data.examples._within_limit", lambda clip: pytest.fail("decoded again"))
        assert np.array_equal(render([view], Clip(str(shutil.copy(path, tmp_path / "renamed.wav"))))[0], expected)
    good = entry.read_bytes()
    for damaged in [b"", good[:500], good[:900] + bytes([good[900] ^ 1]) + good[901:]]:
        entry.write_bytes(damaged)
        assert np.array_equal(render([view], Clip(str(path)))[0], expected)
        assert entry.read_bytes() == good
    stat, data = path.stat(), path.read_bytes()
    path.write_bytes(data[:5000] + bytes(20000) + data[25000:])
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert not np.array_equal(render([view], Clip(str(path)))[0], expected)
    assert list(path.parent.iterdir()) == [path]


def test_the_cache_limit(clips, tmp_path, monkeypatch):
    monkeypatch.setenv("ESC_FASTAI_CACHE", str(tmp_path))
    monkeypatch.setenv("ESC_FASTAI_CACHE_GB", "0.0002")
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(EscError, match="Raise ESC_FASTAI_CACHE_GB"):
        prepare([VIEWS["LM"]], [Clip(path) for path in clips.path])
    assert 0 < sum(path.stat().st_size for path in tmp_path.glob("*/*")) <= 200_000
    assert (tmp_path / "notes.txt").exists()


def test_two_processes_share_a_cache(sounds, tmp_path):
    environment = os.environ | {"ESC_FASTAI_CACHE": str(tmp_path / "cache")}
    runs = [
        subprocess.Popen([*COMMAND, "cv", sounds, "--recipe", "gtcc-knn", "--out", tmp_path / n], env=environment)
        for n in "ab"
    ]
    assert [run.wait() for run in runs] == [0, 0]
    assert load_result(tmp_path / "a").predictions.equals(load_result(tmp_path / "b").predictions)

"""Machines that differ from the one that runs the tests, through stand-ins."""

import errno
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import joblib
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import esc_fastai.evaluation.cross_validate as cv
from esc_fastai.all import EscError, EscWarning, cross_validate, has_gpu, load_clips, plot_attention, train
from esc_fastai.core import work
from esc_fastai.core.files import safe_name
from esc_fastai.models import hardware
from esc_fastai.models.statistics import average_parts
from esc_fastai.models.taps import Taps

COMMAND = [sys.executable, "-c", "from esc_fastai.cli import main; main()"]


@given(st.integers(1, 40), st.integers(1, 12))
def test_average_parts_is_adaptive_pooling(size, count):
    maps = torch.arange(6.0 * size).view(1, 2, size, 3).sin()
    torch.testing.assert_close(average_parts(maps, 2, count), torch.nn.functional.adaptive_avg_pool2d(maps, (count, 3)))


class AsOnApple(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "adaptive_avg_pool2d.default" in str(function):
            assert not any(size % parts for size, parts in zip(args[0].shape[-2:], args[1], strict=True))
        return function(*args, **(kwargs or {}))


def test_a_probe_runs_in_batches_on_one_thread_and_pools_as_apple_allows(clips, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("ESC_FASTAI_CACHE", str(tmp_path))
    forward, calls = Taps.forward, []
    monkeypatch.setattr(Taps, "forward", lambda *a: calls.append((threading.get_ident(), len(a[1]))) or forward(*a))
    with AsOnApple():
        plot_attention(train(clips, "quick", view="LM", **tiny), clips.path[0])
    assert {thread for thread, _ in calls} == {threading.get_ident()}
    assert len(calls) < len(clips) / 3


@pytest.fixture
def gpus(monkeypatch):
    def install(name, capability, count=1):
        answers = {"is_available": True, "device_count": count, "current_device": 0, "get_device_name": name}
        answers |= {"get_device_capability": capability, "get_arch_list": ["sm_70", "sm_75", "sm_80", "compute_100"]}
        for function, answer in answers.items():
            monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer: answer)

    return install


def test_a_gpu_without_kernels(gpus):
    gpus("Tesla P100", (6, 0))
    with pytest.warns(EscWarning, match="no kernels for the GPU Tesla P100.*T4"):
        assert not has_gpu()
    with pytest.raises(EscError, match="T4"), hardware.on_device("cuda"):
        pass
    for capability in [(7, 5), (8, 9), (12, 0)]:
        gpus("newer", capability)
        assert hardware.best_device() == torch.device("cuda:0")


def test_the_user_chooses_the_device(gpus, clips, tiny, monkeypatch, cli, forest):
    gpus("Tesla T4", (7, 5), 2)
    assert cross_validate(clips, "quick", folds=1, device="cpu", **tiny).hardware["gpu"] is None
    assert "no device cuda:2" in cli("predict", forest, clips.path[0], "--device", "cuda:2", code=1).stderr
    monkeypatch.setenv("ESC_FASTAI_DEVICE", "cuda:1")
    assert hardware.best_device() == torch.device("cuda:1")


def test_two_folds_never_share_a_gpu_while_the_other_idles(gpus, clips, monkeypatch):
    gpus("Tesla T4", (7, 5), 2)
    run_fold, busy, seen = cv.run_fold, [], []

    def uneven(job):
        busy.append(device := hardware.best_device())
        seen.append(list(busy))
        time.sleep(1 if job.number == 1 else 0.05)
        busy.remove(device)
        return run_fold(job)

    monkeypatch.setattr(cv, "run_fold", uneven)
    with joblib.parallel_config("threading"):
        cross_validate(clips, "mean-svm", n_jobs=2)
    assert all(len(set(devices)) == len(devices) for devices in seen) and max(map(len, seen)) == 2


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="this torch has no fp32_precision")
def test_the_users_own_precision_setting(clips, quick, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee")
    assert len(train(clips, "strategy2", **quick).predict(clips.path[0])) == 1
    assert (torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.rnn.fp32_precision) == ("tf32", "ieee")


def test_a_torchaudio_that_does_not_match(sounds, tmp_path):
    (tmp_path / "torchaudio.py").write_text("raise OSError('undefined symbol')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([*COMMAND, "images", sounds, "--out", tmp_path], env=environment, capture_output=True)
    assert b"does not match torch" in done.stderr and done.stderr.count(b"\n") == 1


def test_redirected_output_is_utf8_under_a_windows_code_page(clips, tmp_path):
    train(clips.replace("beep", "鳥"), "mean-forest").save(tmp_path)
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*COMMAND, "predict", tmp_path, clips.path[0]], env=environment, capture_output=True)
    assert ",鳥," in done.stdout.decode()


def test_names_that_windows_keeps_for_devices():
    names = ["con", "AUX", "nul.wav", "com1", "lpt9 .x", "console", "auxiliary"]
    assert list(map(safe_name, names)) == ["%63on", "%41UX", "%6Eul.wav", "%63om1", "%6Cpt9 .x", "console", "auxiliary"]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def fail(monkeypatch, method, when, number):
    original = getattr(Path, method)

    def failing(*args, **kwargs):
        if when(*args):
            raise OSError(number, os.strerror(number))
        return original(*args, **kwargs)

    monkeypatch.setattr(Path, method, failing)


@pytest.mark.parametrize(
    ("method", "when", "number", "message"),
    [
        ("rename", lambda old, new: old.name == "predictions.csv", errno.EACCES, "predictions.csv: .*Excel"),
        ("replace", lambda old, new: new.name == "report.html", errno.EACCES, "report.html: .*Excel"),
        ("write_bytes", lambda path, data: data.startswith(b"<!doctype"), errno.ENOSPC, "No space.*--out"),
    ],
)
def test_results_are_replaced_together_or_not_at_all(clips, tmp_path, monkeypatch, method, when, number, message):
    cross_validate(clips, "mean-tree", out=tmp_path)
    before = contents(tmp_path)
    fail(monkeypatch, method, when, number)
    with pytest.raises(EscError, match=message):
        cross_validate(clips, "mean-svm", out=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize(("variable", "data"), [("ESC_FASTAI_CACHE", None), ("ESC_FASTAI_DATA", "esc10")])
def test_a_full_or_read_only_folder_is_named(sounds, tmp_path, monkeypatch, number, variable, data):
    monkeypatch.setenv(variable, str(tmp_path / "ours"))
    fail(monkeypatch, "mkdir", lambda path, *_: path.is_relative_to(tmp_path), number)
    with pytest.raises(EscError, match=f"^Cannot write to .*ours: .*{variable} to another folder$"):
        load_clips(data or sounds)


def test_a_log_gets_no_flood_of_bars(capsys):
    assert sum(time.sleep(0.1) is None for _ in work.progress(range(13), "Slow")) == 13
    assert capsys.readouterr().err == ""

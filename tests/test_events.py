"""Finding events in long recordings."""

import io
import sys
import types

import numpy as np
import pandas as pd
import pytest
import soundfile
from helpers import flags, scene, with_peak_memory, write
from hypothesis import given, settings
from hypothesis import strategies as st

from esc_fastai.all import EscError, EscWarning, Sound, cross_validate, evaluate, load_model, load_result, train
from esc_fastai.audio import live
from esc_fastai.datasets.clips import read_clips
from esc_fastai.detection.scenes import Piece, sampled
from esc_fastai.evaluation.event_result import EventFold, EventResult
from esc_fastai.inference import detect, listen
from esc_fastai.tasks.events import EventFinder, Events, event_steps

pytestmark = pytest.mark.filterwarnings("ignore::esc_fastai.core.errors.EscWarning")
EVENTS = [("siren", 3), ("engine", 9), ("siren", 15)]


@pytest.fixture(scope="module")
def model(detector):
    return load_model(detector)


def assert_found(table, events):
    assert list(table.label) == [kind for kind, _ in events]
    np.testing.assert_allclose(table[["start", "end"]], [(start, start + 1.5) for _, start in events], atol=0.8)


@given(st.lists(st.sampled_from([0, 0.4, 0.9]), max_size=40), st.integers(0, 3), st.integers(1, 3), st.integers(1, 9))
def test_steps_give_the_same_events_in_pieces(values, gap, shortest, size):
    steps, finder = np.array(values).reshape(-1, 1), EventFinder(Events((0.5,), 1, (gap,), (shortest,)), ["a"], "")
    found = [event for first in range(0, len(steps), size) for event in finder.add(steps[first : first + size])]
    found += finder.finish(len(steps))
    assert [(event.start, event.end, event.confidence) for event in found] == list(
        zip(*event_steps(steps[:, 0], 0.5, gap, shortest), strict=True)
    )


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=15)
@given(st.integers(0, 999))
def test_metrics_equal_sed_evals(seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(
            sys.modules, "pkg_resources", types.ModuleType("pkg_resources")
        )  # It imports this and uses none of it
        sed_eval = pytest.importorskip("sed_eval")
    rng, paths = np.random.default_rng(seed), ["x.wav", "y.wav"]

    def events():
        starts = rng.uniform(0, 20, 30).round(3)
        return pd.DataFrame(
            {
                "path": paths * 15,
                "start": starts,
                "end": starts + rng.uniform(0.1, 4, 30).round(3),
                "label": list("aabbcc" * 5),
                "confidence": 1,
            }
        )

    truth, found = events(), events()
    recordings = {"path": paths, "group": paths, "seconds": [25, 25], "judged_seconds": [25, 25]}
    fold = EventFold(1, 0, 0, list("abc"), {}, recordings, truth.to_dict("list"), found.to_dict("list"), [])
    result = EventResult((fold,), None, None, {})
    judges = {
        "segment": sed_eval.sound_event.SegmentBasedMetrics(list("abc"), time_resolution=1.0),
        "event": sed_eval.sound_event.EventBasedMetrics(list("abc"), t_collar=1.0, percentage_of_length=0.5),
    }
    names = {"path": "filename", "start": "onset", "end": "offset", "label": "event_label"}
    for kind, judge in judges.items():
        for path in paths:
            judge.evaluate(
                *(table[table.path == path].rename(columns=names).to_dict("records") for table in (truth, found))
            )
        for theirs, ours in [
            (judge.results_overall_metrics(), result.metrics),
            (judge.results_class_wise_metrics()["b"], result.per_class.loc["b"]),
        ]:
            expected = [theirs["f_measure"][name] for name in ("precision", "recall")]
            assert [ours[f"{kind}_{name}"] for name in ("precision", "recall")] == pytest.approx(expected)
    meets = [
        (
            (found.path == row.path) & (found.label == row.label) & (found.start < row.end) & (found.end > row.start)
        ).any()
        for row in truth.itertuples()
    ]
    assert list(result.truth.is_found) == meets


def test_class_folders_make_a_detector(model):
    assert model.classes == ("engine", "siren")
    assert_found(model.detect(scene(EVENTS)), EVENTS)
    assert model.detect(
        [scene([], seed=1), Sound(np.zeros(50000, np.float32), 8000), Sound(np.ones(1, np.float32), 8000)]
    ).empty
    counts = [len(model.detect(scene(EVENTS), sensitivity=each)) for each in (1e-6, 0.5)]
    assert counts == [0, 3]


def test_without_background_it_says_what_would_help(sounds, tiny):
    with pytest.warns(EscWarning, match="add a folder called background"):
        model = train(read_clips(sounds, task="events").query("label == 'engine'"), "quick", step=1, **tiny)
    assert model.task.step == 1 and set(model.detect(scene([("engine", 5)], 10)).label) == {"engine"}


@pytest.mark.parametrize("size", [37, 4410, 50_000, 10**7])
def test_listening_gives_the_events_of_detect(model, size):
    sound = scene(EVENTS, 16.5, sr=44100)
    heard = pd.DataFrame(model.listen(np.split(sound.samples, range(size, len(sound), size)), sr=44100))
    pd.testing.assert_frame_equal(heard.drop(columns="path"), model.detect(sound).drop(columns="path"), atol=0.01)


def test_an_event_is_told_within_a_second_and_a_half_and_ctrl_c_loses_none(model):
    samples, given = scene(EVENTS, 16.5).samples, []

    def blocks():
        for block in np.split(samples, 165):
            given.append(len(block))
            yield block
        raise KeyboardInterrupt

    delays = [
        sum(given) / 16000 - (start + 1.5)
        for _, (_, start) in zip(model.listen(blocks(), sr=16000), EVENTS, strict=True)
    ]
    assert max(delays) <= 1.5


def test_the_listen_command(detector, tmp_path, cli):
    path = write(tmp_path / "a.wav", scene(EVENTS, sr=22050))
    expected = pd.read_csv(io.StringIO(cli("detect", detector, path).stdout)).drop(columns="path")
    wav = path.read_bytes()
    for options, data in [([], wav[:40] + b"\xff\xff\xff\x7f" + wav[44:]), (["--sr", 22050], wav[44:])]:
        printed = pd.read_csv(io.StringIO(cli("listen", detector, "-", *options, stdin=data).stdout))
        pd.testing.assert_frame_equal(printed.drop(columns="path"), expected, atol=0.01)
    assert "give --sr" in cli("listen", detector, "-", stdin=b"words" * 999, code=1).stderr


def test_a_microphone_that_goes_away(model, monkeypatch):
    class InputStream:
        def __init__(self, samplerate, blocksize, callback, **_):
            for block in scene(EVENTS, 16.5, sr=samplerate).samples.reshape(-1, blocksize, 1):
                callback(block, blocksize, None, None)

        __enter__ = __exit__ = lambda *_: None

    device = types.SimpleNamespace(
        InputStream=InputStream, PortAudioError=OSError, query_devices=lambda *_: {"default_samplerate": 48000.0}
    )
    monkeypatch.setitem(sys.modules, "sounddevice", device)
    monkeypatch.setattr(live, "GONE_SECONDS", 0.01)
    heard = []
    with pytest.raises(EscError, match="gone away"):
        heard.extend(model.listen())
    assert (
        [event[1:4] for event in heard]
        == [tuple(row[1:4]) for row in model.detect(scene(EVENTS, 16.5, sr=48000)).values]
        != []
    )


def test_a_listener_says_when_it_falls_behind(model, monkeypatch):
    monkeypatch.setattr(listen, "time", types.SimpleNamespace(monotonic=iter(range(0, 999, 2)).__next__))
    with pytest.warns(EscWarning, match="fallen 4 s behind"):
        list(model.listen(np.zeros((6, 16000)), sr=16000))


@pytest.mark.parametrize("format", ["csv", "raven", "audacity"])
def test_detections_are_read_back(detector, tmp_path, cli, format):
    write(tmp_path / "a" / "night.wav", scene(EVENTS))
    write(tmp_path / "b" / "night.wav", scene([], seed=1))
    (tmp_path / "broken.wav").write_text("no")
    outcome = cli("detect", detector, tmp_path, "--out", tmp_path, "--format", format, code=1)
    assert outcome.stdout.startswith("path,start,end,label,confidence\n") and "broken.wav" in outcome.stderr
    table = read_clips(tmp_path, task="events")
    assert_found(table[table.label != ""], EVENTS)
    assert table.path.str[-11:].tolist() == ["a/night.wav"] * 3 + ["b/night.wav"]


def test_detect_resumes(model, tmp_path, monkeypatch):
    paths = [write(tmp_path / "in" / f"{seed}.wav", scene(EVENTS, seed=seed)) for seed in range(2)]
    first, events_in, searched = model.detect(paths, out=tmp_path / "out"), detect.events_in, []
    monkeypatch.setattr(detect, "events_in", lambda *a, **k: searched.append(a[2]) or events_in(*a, **k))
    assert model.detect(paths, out=tmp_path / "out").equals(first) and not searched
    write(paths[1], scene([]))
    assert len(model.detect(paths, out=tmp_path / "out")) == 3 and searched == [str(paths[1])]


def test_a_model_of_clips_detects_too(event_clips, tiny):
    found = train(event_clips, "quick", **tiny).detect(scene([("siren", 4.2), ("siren", 5.7), ("siren", 7.2)]))
    assert "siren" in set(found.label) <= {"siren", "engine"} and found.start.min() > 1 and found.end.max() < 11


@pytest.fixture(scope="module")
def annotated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("annotated")
    for seed in range(6):
        write(folder / f"{seed}.wav", scene(EVENTS, seed=seed))
        (folder / f"{seed}.txt").write_text("".join(f"{start}\t{start + 1.5}\t{kind}\n" for kind, start in EVENTS))
    return folder


def test_cv_on_annotated_recordings(annotated, tiny, tmp_path, cli):
    outcome = cli("cv", annotated, "--recipe", "quick", "--folds", 1, "--out", tmp_path, *flags(tiny))
    result = load_result(tmp_path)
    assert "false alarms an hour" in outcome.stdout and result.score > 0.6
    thresholds = dict(zip(result.folds[0].classes, result.folds[0].task["thresholds"], strict=True))
    own = result.curves[result.curves.threshold == result.curves.label.map(thresholds)]
    assert list(own.segment_f1) == pytest.approx(list(result.per_class.segment_f1))

    table = read_clips(annotated).assign(fold=lambda rows: np.where(rows.path.isin(result.recordings.index), 1, 2))
    table.loc[table.fold == 1, "path"] = str(write(tmp_path / "other.wav", scene([("knock", 5)], seed=9)))
    changed = cross_validate(table, "quick", folds=1, out=tmp_path / "changed", **tiny)
    assert changed.folds[0].task == result.folds[0].task
    assert (
        (tmp_path / "changed" / "report.html").read_text().count("<audio")
        == len(changed.misses) + len(changed.false_alarms)
        > 0
    )


def test_evaluate_and_partly_annotated_recordings(model, annotated):
    assert evaluate(model, annotated).metrics["events_found"] > 0.8
    without = read_clips(annotated).query("start < 12")
    assert len(evaluate(model, without).false_alarms) >= 5
    partly = evaluate(model, read_clips(without, partly_annotated=True))
    assert len(partly.false_alarms) <= 2 and "partly annotated" in repr(partly)


def test_hours_of_background_are_sampled_and_rare_events_kept():
    pieces = [Piece(None, np.array([[i % 500 == 0, i % 4 == 1]]), None, 0) for i in range(20_000)]
    kept = sampled(pieces, np.random.default_rng(0))
    assert len(kept) == 2000 and sum(piece.truth[0, 0] for piece in kept) == 40
    assert {piece.rarity > 1 for piece in kept if not piece.truth.any()} == {True}


def test_memory_does_not_grow_with_length(detector, tmp_path):
    model, peaks = load_model(detector).export(tmp_path / "model.onnx").path, []
    for minutes in (4, 30):
        soundfile.write(tmp_path / "long.wav", np.tile(scene(EVENTS).samples, 3 * minutes), 16000)
        lines, peak = with_peak_memory("detect", model, tmp_path / "long.wav")
        assert len(lines) == 1 + 9 * minutes
        peaks.append(peak)
    assert peaks[1] < 1.15 * peaks[0]

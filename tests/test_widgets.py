import io
import re
from datetime import datetime

import numpy as np
import pytest
import soundfile
import torch
from helpers import scene, tone, write
from torch import nn

from esc_fastai.all import (
    MFCC,
    Clip,
    EscWarning,
    Explorer,
    LogMel,
    Looped,
    Mistakes,
    Review,
    Sound,
    SoundDataLoaders,
    SoundModel,
    TryIt,
    cross_validate,
    load_clips,
    load_model,
    picture,
    plot_attention,
    sound_learner,
    synthesize,
    train,
)
from esc_fastai.datasets.clips import read_clips
from esc_fastai.models.net import SoundNet, Standardize


def brightness_net():
    """Its first score is the mean of the bright cells, so its evidence is those cells."""
    layers = [nn.Conv2d(3, 1, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    layers[0].load_state_dict({"weight": torch.ones(1, 3, 1, 1) / 3, "bias": torch.tensor([-0.7])})
    head = nn.Linear(1, 2, bias=False)
    head.load_state_dict({"weight": torch.tensor([[1.0], [-1.0]])})
    return SoundNet(None, Standardize(torch.zeros(1), torch.ones(1)), nn.Sequential(*layers), layers, 1, head).eval()


def test_grad_cam_equals_its_definition():
    x = torch.rand(2, 3, 8, 9)
    net = brightness_net()
    for target, sign in [(0, 1), (1, -1)]:
        heat = net.heat(lambda x, target=target: net(x)[:, target].sum(), x)
        np.testing.assert_allclose(heat, sign * (x.mean(1) - 0.7).relu() / 72, atol=1e-7)


@pytest.mark.parametrize("view", [picture(LogMel(), cmap="gray"), Looped(seconds=2), Looped(seconds=9)], ids=repr)
def test_the_evidence_lies_at_the_right_second_and_hertz(view, tmp_path):
    samples = np.zeros(8 * 22050, np.float32)
    samples[3 * 22050 : 6 * 22050] = tone(250, 3).samples / 50
    samples[5 * 22050 : int(5.5 * 22050)] += tone(4000, 0.5).samples
    clip = Clip(str(write(tmp_path / "a.wav", Sound(samples, 22050))), 1, 7)
    [ax] = plot_attention(SoundModel(brightness_net(), None, (view,), ("a", "b"), None), clip, "a").axes
    heat, (start, end, low, high) = np.asarray(ax.images[1].get_array()), ax.images[1].get_extent()
    rows, columns = np.nonzero(heat > 0.8)
    assert start + np.median(columns) / heat.shape[1] * (end - start) == pytest.approx(5.25, abs=0.1)
    ticks = {label.get_text(): label.get_position()[1] for label in ax.get_yticklabels()}
    assert low + (np.median(rows) + 0.5) / len(heat) * (high - low) == pytest.approx(ticks["4000"], abs=2)


@pytest.mark.parametrize(("name", "panels"), [("na2", 2), ("quick", 1), ("ann", 1), ("cat-cnn", 1), ("conv1d", 0)])
def test_each_kind_of_network_is_drawn(clips, tiny, name, panels):
    model = train(
        clips[::5], name, **({} if name == "quick" else {"epochs": 1, "lr": 1e-3}), **(tiny if name == "na2" else {})
    )
    assert sum(len(ax.images) == 2 for ax in plot_attention(model, clips.path[0]).axes) == panels


def test_the_explorer(clips, tmp_path):
    (tmp_path / "<i>.wav").touch()
    clips.loc[29, "path"] = str(tmp_path / "<i>.wav")
    explorer = Explorer(clips)
    before = soundfile.info(io.BytesIO(explorer.player.value)).duration
    explorer.steps.label = "slower (rate 0.8)"
    assert soundfile.info(io.BytesIO(explorer.player.value)).duration == pytest.approx(before / 0.8, abs=0.1)
    explorer.label.value = "wind"
    assert explorer.clip.value.path == clips.path[20]
    explorer.clip.index = 9
    assert "&lt;i&gt;.wav" in explorer.text.value and not explorer.picture.value


def test_corrections_go_to_a_new_table(clips, tmp_path):
    wrong = clips.copy()
    wrong.loc[[0, 11], "label"] = "=<b>", "wind"
    widget = Mistakes(cross_validate(wrong, "mean-svm"))
    assert "=&lt;b&gt;" in widget.text.value
    widget.label.value = "beep"
    widget.next.click()
    widget.previous.click()
    assert widget.label.value == "beep"
    widget.cell.label = next(name for name, _ in widget.cell.options if name.startswith("wind as engine"))
    widget.label.value = "engine"

    (tmp_path / "mine.csv").write_text("mine")
    for name in ("mine.csv", "new.csv", "new.csv"):
        widget.file.value = str(tmp_path / name)
        widget.save.click()
        assert ("Type another name" if name == "mine.csv" else "Labels changed: 2") in widget.status.value
        assert widget.picture.value
    assert (tmp_path / "mine.csv").read_text() == "mine"
    saved = load_clips(tmp_path / "new.csv").set_index("path").loc[clips.path]
    assert list(saved.label) == list(clips.label) and list(saved.fold) == list(clips.fold)


def test_earlier_corrections_survive_paging_and_late_choices_find_their_clip(clips, tmp_path):
    wrong = clips.copy()
    wrong.loc[[0, 11, 21], "label"] = "wind", "wind", "beep"
    widget = Mistakes(cross_validate(wrong, "mean-svm"), clips.drop(21))
    controls = {}
    for _ in range(2 * len(widget.mistakes)):
        controls[widget.mistakes.index[widget.position]] = widget.label
        widget.next.click()
    assert widget.corrected().equals(widget.clips) and controls[0].value == "beep"

    widget.file.value = str(tmp_path / "new.csv")
    widget.save.click()
    controls[21].value = "wind"  # Overtaken by Save, and of a clip that the table lacks
    assert "Saved" not in widget.status.value
    assert read_clips(tmp_path / "new.csv").set_index("path").label.to_dict() == clips.set_index("path").label.to_dict()


@pytest.mark.parametrize("view", ["NC", "NA-2", "mean-MFCC", MFCC(), Looped(), ["LM", "Mel"]], ids=str)
def test_the_explorer_takes_any_view_and_plays_what_it_shows(tmp_path, view):
    write(tmp_path / "beep" / "a.wav", Sound(np.pad(tone(440, 1).samples, 2 * 22050), 22050))
    explorer = Explorer(tmp_path, view)
    played = soundfile.info(io.BytesIO(explorer.player.value)).duration
    assert played == pytest.approx(5 if view == "mean-MFCC" else 1.05, abs=0.15)
    assert float(re.search(r">([\d.]+) s at", explorer.text.value)[1]) == pytest.approx(played, abs=0.1)


def test_widgets_take_folders(forest, clips, tmp_path):
    write(tmp_path / "new" / "beep" / "a.wav", synthesize("wind", seed=50))
    assert "Labelled beep" in Mistakes(str(forest), tmp_path / "new").text.value
    cross_validate(clips, "mean-tree", out=tmp_path)
    assert len(Mistakes(tmp_path).corrected()) == 30


def test_a_review_can_be_trained_on(detector, event_clips, tiny, tmp_path):
    path = write(tmp_path / "night.wav", scene([("siren", 3), ("engine", 9), ("siren", 15)]))
    widget = Review(detector, path, clips=event_clips)
    assert len(widget.events) == 3
    widget.accept.click()
    widget.reject.click()
    widget.label.value = "engine"
    widget.file.value = str(tmp_path / "reviewed.csv")
    widget.save.click()
    table = read_clips(tmp_path / "reviewed.csv")
    assert list(table.label[table.partly_annotated]) == ["siren", "background", "engine"] and len(table) == 24 + 3
    assert train(tmp_path / "reviewed.csv", "quick", **tiny).classes == ("engine", "siren")
    assert "night.wav: 3 events" in TryIt(detector, path).text.value


def test_an_upload(clips, forest, tmp_path):
    widget = TryIt(forest)
    for name, content, answer in [
        ("../a.wav", Clip(clips.path[25]), f": {load_model(forest).predict(clips.path[25]).predicted[0]}"),
        ("long.wav", Clip(str(write(tmp_path / "long.wav", tone(300, 30)))), "in 30 s"),
        ("notes.txt", Clip(__file__), "notes.txt"),
    ]:
        with open(content.path, "rb") as file:
            upload = {"name": name, "type": "", "size": 1, "content": memoryview(file.read())}
        widget.upload.value = (upload | {"last_modified": datetime.now()},)
        assert answer in widget.text.value
        assert bool(widget.player.value) == (name != "notes.txt")


def test_the_mistakes_of_a_learner(clips, tiny):
    learn = sound_learner(SoundDataLoaders.from_clips(clips), tiny["arch"], weights=tiny["weights"])
    with pytest.warns(EscWarning, match="Left out 24 clips"):
        widget = Mistakes(learn, clips)
    assert set(widget.mistakes.path) <= set(clips.path[clips.fold == 1]) and len(widget.corrected()) == 30
    assert bytes(widget.picture.value).startswith(b"\x89PNG")


@pytest.mark.parametrize(("length", "sr"), [(1, 8000), (500, 384000), (70_000, 1000)])
def test_any_sound_plays(length, sr):
    info = soundfile.info(io.BytesIO(Sound(np.full(length, 3, np.float32), sr).playable("MP3")))
    assert info.duration == pytest.approx(min(60, length / sr), abs=0.1)

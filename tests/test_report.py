import base64
import io
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from helpers import write
from scipy.stats import beta

from esc_fastai.all import Sound, cross_validate, load_audio, load_clips, load_result, synthesize
from esc_fastai.tasks.metrics import intervals


def test_intervals_count_recordings_and_not_clips():
    table = pd.DataFrame({"label": list("ab" * 20), "predicted": list("abababaa" * 5), "true_probability": 0.5})
    table = table.assign(group=range(40))
    for clips in (table, pd.concat([table] * 10)):
        assert list(intervals(clips, draws=2000).loc["accuracy"]) == pytest.approx(
            beta.interval(0.95, 35.5, 5.5), abs=0.015
        )


def test_the_report(sounds, tmp_path, cli):
    clips = load_clips(shutil.copytree(sounds, tmp_path / "sounds"))
    clips.loc[0, "label"] = "<script>{{ 1 }}"
    clips.loc[1, "group"] = clips.group[clips.fold != clips.fold[1]].iloc[-1]
    result = cross_validate(clips, "mean-svm", out=tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert result.title in page and "&lt;script&gt;{{ 1 }}" in page and "2 were left out" in page
    assert not any(text in page for text in ("<script", "://", str(tmp_path)))
    first = base64.b64decode(re.search(r'audio/mpeg;base64,([^"]+)', page)[1])
    heard, worst = soundfile.read(io.BytesIO(first))[0], load_audio(clips.path[0], 22050).samples
    assert np.corrcoef(heard[: len(worst)], worst)[0, 1] > 0.8

    clips.dropna(axis=1).to_csv(tmp_path / "clips.csv", index=False)
    cli("cv", tmp_path / "clips.csv", "--recipe", "mean-svm", "--no-audio", "--out", tmp_path / "out")
    assert "<audio" not in (tmp_path / "out" / "report.html").read_text()

    shutil.rmtree(tmp_path / "sounds")
    assert "can no longer be read" in (load_result(tmp_path / "out").save(tmp_path) / "report.html").read_text()


def test_the_report_plays_the_part_that_mattered(clips, tmp_path):
    late = Sound(np.pad(synthesize("beep", seed=60).samples, (30 * 22050, 22050)), 22050)
    clips.loc[29, "path"] = str(write(tmp_path / "late.wav", late))
    cross_validate(clips, "gtcc-gmm", folds=int(clips.fold[29]), out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    figure = next(part for part in page.split("<figure>") if "late.wav, its loudest part: 2" in part)
    assert soundfile.read(io.BytesIO(base64.b64decode(re.search(r'mpeg;base64,([^"]+)', figure)[1])))[0].std() > 0.01
    assert page.index("95% interval from") < page.index("wind was taken for beep: 1") < page.index("<table")

"""Tables and folders as they are published, and as people keep them. No audio is read, so empty files stand in."""

import shlex
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import tone, write

from esc_fastai.all import EscError, EscWarning, check
from esc_fastai.datasets.clips import read_clips
from esc_fastai.splits.official import named_recordings

pytestmark = pytest.mark.filterwarnings("ignore::esc_fastai.core.errors.EscWarning")


def make(root, sounds, **texts):
    for name, text in [*((name, "") for name in sounds), *texts.items()]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def lines(header, rows):
    return "\n".join([header, *rows]).lstrip("\n")


def by_name(clips, column="label"):
    return dict(zip(clips.path.map(lambda path: Path(path).name), clips[column], strict=True))


@pytest.mark.parametrize("written", ["{code}/R{i}.ogg", "R{i}.ogg"], ids=["2025", "2021"])
@pytest.mark.parametrize("given", ["", "train.csv"])
def test_birdclef(tmp_path, written, given):
    birds = list(enumerate(["wren", "owl", "70001"] * 2))
    rows = [f"{code},[],Name {code},Aves,Ann,{written.format(code=code, i=i)}" for i, code in birds]
    header = "primary_label,secondary_labels,common_name,class_name,author,filename"
    texts = {
        "train.csv": lines(header, rows),
        "sample_submission.csv": "row_id,wren,owl\na,0,0",
        "taxonomy.csv": "primary_label,class_name\nowl,Aves",
    }
    make(tmp_path, [*(f"train_audio/{code}/R{i}.ogg" for i, code in birds), "train_soundscapes/x.ogg"], **texts)
    assert by_name(read_clips(tmp_path / given)) == {f"R{i}.ogg": code for i, code in birds}


def test_a_biologists_class_is_not_the_label(tmp_path):
    make(tmp_path, ["a.wav", "b.wav"], **{"t.csv": "file,Class,Species\na.wav,Aves,wren\nb.wav,Aves,owl"})
    with pytest.warns(EscWarning, match="the label is the column Species, not Class"):
        assert list(read_clips(tmp_path / "t.csv").label) == ["wren", "owl"]


def test_kaggles_freesound(tmp_path):
    sounds = ["audio_train/a.wav", "audio_train/b.wav", "audio_test/a.wav", "audio_test/b.wav"]
    texts = {
        "train.csv": "fname,label,manually_verified\na.wav,Bark,1\nb.wav,Cough,0",
        "sample_submission.csv": "fname,label\na.wav,Bark Cough",
    }
    clips = read_clips(make(tmp_path, sounds, **texts))
    assert clips.path.str.contains("audio_train").all() and list(clips.label) == ["Bark", "Cough"]


def test_dcase_scenes(tmp_path):
    rows = [f"audio/{i}.wav\t{('bus', 'park')[i % 2]}\tlyon-{i // 2}\t{'ab'[i // 7]}" for i in range(14)]
    setup = {
        f"evaluation_setup/fold1_{part}.csv": lines("filename\tscene_label", [row.rsplit("\t", 2)[0] for row in some])
        for part, some in [("train", rows[:10]), ("evaluate", rows[10:])]
    }
    make(
        tmp_path,
        [f"audio/{i}.wav" for i in range(14)],
        **setup,
        **{"meta.csv": lines("filename\tscene_label\tidentifier\tsource_label", rows)},
    )
    for source in (tmp_path, tmp_path / "meta.csv"):
        clips = read_clips(source)
        assert list(clips.split) == ["train"] * 10 + ["test"] * 4 and clips.group.nunique() == 7
    assert len(read_clips(tmp_path / "evaluation_setup" / "fold1_train.csv")) == 10


def test_dcase_without_headers_and_with_several_folds(tmp_path):
    rows = [f"audio/a{i // 2}_{i % 2}0.wav\t{('bus', 'park')[i // 4]}\ta{i // 2}" for i in range(8)]
    lists = {
        f"evaluation_setup/fold{fold + 1}_evaluate.txt": "\n".join(rows[2 * fold :: 4] + rows[2 * fold + 1 :: 4])
        for fold in (0, 1)
    }
    clips = read_clips(make(tmp_path, [row.split()[0] for row in rows], **lists, **{"meta.txt": "\n".join(rows)}))
    assert clips[["label", "fold", "group"]].values[[0, 2, 7]].tolist() == [
        ["bus", 1, "a0"],
        ["bus", 2, "a1"],
        ["park", 2, "a3"],
    ]


def test_speech_commands(tmp_path):
    sounds = [f"{word}/{who}_nohash_{take}.wav" for word in ("go", "no") for who in "abc" for take in (0, 1)]
    lists = {
        f"{part}_list.txt": "\n".join(name for name in sounds if f"/{who}_" in name)
        for part, who in [("validation", "b"), ("testing", "c")]
    }
    with pytest.warns(EscWarning, match="left out _background_noise_"):
        clips = read_clips(make(tmp_path, [*sounds, "_background_noise_/fan.wav"], **lists))
    assert set(zip(named_recordings(clips.path), clips.split, strict=True)) == {
        ("a", "train"),
        ("b", "valid"),
        ("c", "test"),
    }


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_hugging_faces_audiofolder(tmp_path, name):
    rows = pd.DataFrame({"file_name": ["x/0.wav", "x/1.wav"], "label": ["bell", "drum"]})
    text = rows.to_csv(index=False) if name.endswith("csv") else rows.to_json(orient="records", lines=True)
    make(
        tmp_path,
        [f"{part}/x/{i}.wav" for part in ("train", "test") for i in (0, 1)],
        **{f"{part}/{name}": text for part in ("train", "test")},
    )
    assert sorted(read_clips(tmp_path)[["split", "label"]].values.tolist()) == [
        [a, b] for a in ("test", "train") for b in ("bell", "drum")
    ]


def test_other_tables_leave_class_folders_alone(tmp_path):
    texts = {
        "corrected.csv": "path,label\ndog/0.wav,dog",
        "results/predictions.csv": "path,label,predicted,confidence\ndog/0.wav,owl,dog,1",
        "metadata.csv": "file_name,transcription\ndog/0.wav,woof",
        "dog/0.txt": "a dog, at 3 in the morning",
    }
    assert list(read_clips(make(tmp_path, ["dog/0.wav", "dog/1.wav", "owl/0.wav"], **texts)).label) == [
        "dog",
        "dog",
        "owl",
    ]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("ending", [".wav", ""])
@pytest.mark.parametrize("title", ["", "My sounds\n\n"])
def test_a_table_without_a_header_keeps_its_first_row(tmp_path, separator, ending, title):
    text = title + "\n".join(f"s{i}{ending}{separator}{'ab'[i % 2]}" for i in range(4))
    make(tmp_path, [f"s{i}.wav" for i in range(4)], **{"t.txt": text})
    assert list(read_clips(tmp_path / "t.txt").label) == list("abab")


def test_the_advice_works_when_followed(tmp_path, cli):
    for seed in range(3):
        write(tmp_path / f"{seed}.wav", seed=seed)
    (tmp_path / "t.csv").write_text("0.wav,owl,windy\n1.wav,dog,calm\n2.wav,owl,calm")
    assert "among: 1, 2, 3. Name it with --column label=NAME" in cli("check", tmp_path / "t.csv", code=1).stderr
    report = cli("check", tmp_path / "t.csv", *shlex.split("--column label=2")).stdout
    assert "Columns: path from 1; label from 2; unused: 3" in report and "Groups: 3, from" in report


def test_an_error_fits_on_a_screen(tmp_path):
    make(tmp_path, ["a.wav"], **{"t.csv": lines("path,label", ["a.wav,x", *(f"{i}.wav,x" for i in range(900))])})
    with pytest.raises(EscError, match="and 880 more") as error:
        read_clips(tmp_path / "t.csv")
    assert str(error.value).count("\n") < 25


@pytest.mark.parametrize(
    ("columns", "cells", "times"),
    [
        ("start,duration", "2,1.5", [2, 3.5]),
        ("Offset,Duration (s)", "2,1.5", [2, 3.5]),
        ("start_ms,end_ms", "2000,3500", [2, 3.5]),
        ("start,end,duration", "2,3.5,9", [2, 3.5]),
        ("duration", "9", [np.nan, np.nan]),
    ],
)
def test_times(tmp_path, columns, cells, times):
    make(tmp_path, ["a.wav"], **{"t.csv": f"path,label,{columns}\na.wav,x,{cells}"})
    np.testing.assert_array_equal(read_clips(tmp_path / "t.csv")[["start", "end"]].values[0], times)


def test_check_notices_a_segment_beyond_the_end(tmp_path):
    path = write(tmp_path / "a.wav", tone(300, 2))
    found = check(pd.DataFrame({"path": path, "label": list("xyz"), "start": [0, 1, 3], "end": [1, 2.5, 4]}))
    assert "starts after the file ends" in found.unreadable[0]
    found = check(pd.DataFrame({"path": path, "label": list("xy"), "start": [0, 1], "end": [1, 2.5]}))
    assert [line.split(": ")[1] for line in found.overrunning] == ["the file lasts 2.00 s"]


def test_a_stray_file_beside_the_table(tmp_path):
    make(
        tmp_path,
        ["c0.wav", *(f"audio/c{i}.wav" for i in range(3))],
        **{"t.csv": lines("path,label", [f"c{i}.wav,x" for i in range(3)])},
    )
    assert read_clips(tmp_path / "t.csv").path.str.contains("audio/").all()


def test_a_workbook(tmp_path):
    make(tmp_path, ["a.wav", "b.wav"])
    pd.DataFrame(
        [["Field notes", None, None], [None] * 3, ["File", "Class", "End"], ["a.wav", "NA", 1.5], ["b.wav", 7, 2]]
    ).to_excel(tmp_path / "t.xlsx", header=False, index=False)
    assert read_clips(tmp_path / "t.xlsx")[["label", "end"]].values.tolist() == [["NA", 1.5], ["7", 2]]
    (tmp_path / "t.xlsx").write_text("path,label")
    with pytest.raises(EscError, match=r"t\.xlsx: is not an Excel workbook"):
        read_clips(tmp_path / "t.xlsx")


@pytest.fixture
def twenty(tmp_path):
    paths = [str(tmp_path / f"{i}.wav") for i in range(20)]
    make(tmp_path, paths)
    return pd.DataFrame({"path": paths, "label": list("ab" * 10)})


@pytest.mark.parametrize(
    "name", ["speaker", "Speaker ID", "SITE", "place", "individual", "source", "location_name", "client_id"]
)
def test_a_column_that_names_the_group(twenty, name):
    table = twenty.assign(**{name: [f"G{i // 4}" if i % 2 else f"g{i // 4}" for i in range(20)]})
    with pytest.warns(EscWarning, match=f"the group is the column {name}"):
        assert read_clips(table).group.nunique() == 5
    assert "group" not in read_clips(table, columns={"group": None})


def test_columns_that_only_look_like_the_group(twenty):
    table = twenty.assign(speaker=twenty.label, source=list("xxyy" * 5), site_type="wood")
    with pytest.warns(
        EscWarning, match=r"no column is the group, not speaker \(gives most.*source.*site_type.*--column group="
    ):
        assert "group" not in read_clips(table)
    nested = twenty.assign(speaker=np.arange(20) // 2, site=np.arange(20) // 4)
    with pytest.warns(EscWarning, match="the group is the column site, not speaker"):
        assert read_clips(nested).group.nunique() == 5


@pytest.mark.parametrize(
    ("layout", "columns"),
    [("{label}/speaker_{who}", {}), ("Site {who}/{label}", {}), ("{label}/{who}", {"group": "folder"})],
)
def test_folders_give_groups(tmp_path, layout, columns):
    make(
        tmp_path,
        [f"{layout.format(label=label, who=who)}/{take}.wav" for label in "xy" for who in "abc" for take in "12"],
    )
    clips = read_clips(tmp_path, columns=columns)
    assert set(clips.label) == {"x", "y"} and list(clips.groupby("group").size()) == [4, 4, 4]


SEVERAL = [("dog",), ("dog", "rain"), ("rain",), ("owl", "rain"), ()]


@pytest.mark.parametrize(
    "cells",
    [
        ["dog", "dog,rain", "rain", "rain,owl", ""],
        ["dog", "rain; dog", "rain", "owl;rain", None],
        ["dog", "dog, rain", "rain", "owl, rain", ""],
        ["dog", "dog|rain", "rain", "owl|rain", ""],
        ["dog", "dog rain", "rain", "owl rain", ""],
        [list(label) for label in SEVERAL],
        [np.array(label) for label in SEVERAL],
        [str(list(label)) for label in SEVERAL],
    ],
)
def test_lists_of_labels(twenty, cells):
    with pytest.warns(EscWarning, match="clips have several labels"):
        clips = read_clips(twenty[:5].drop(columns="label").assign(labels=pd.Series(cells)))
    assert list(clips.label) == SEVERAL
    with warnings.catch_warnings(action="error"):
        assert list(read_clips(clips).label) == SEVERAL


def test_other_ways_to_give_several_labels(twenty):
    few = twenty[:5].assign(label=pd.Series(SEVERAL))
    ticks = few[["path"]].assign(**{name: [int(name in label) for label in SEVERAL] for name in ("dog", "owl", "rain")})
    assert list(read_clips(ticks).label) == SEVERAL
    assert list(read_clips(few.explode("label", ignore_index=True)).label) == SEVERAL
    birds = twenty[:2].rename(columns={"label": "primary_label"}).assign(secondary_labels=["['b']", "[]"])
    assert list(read_clips(birds).label) == [("a", "b"), ("b",)]
    assert list(read_clips(birds, task="single").label) == ["a", "b"]
    assert list(read_clips(twenty[:2].assign(label=["a", ""]), task="multi").label) == [("a",), ()]


def test_a_label_with_a_comma_stays_one(twenty):
    names = ["Domestic animals, pets", "Inside, small room", "Inside, public space", "Speech"]
    assert list(read_clips(twenty[:4].assign(label=names)).label) == names
    for separator in (",", ";", ", "):
        clips = read_clips(twenty[:5].assign(label=[*names, f"Speech{separator}{names[0]}"]))
        assert list(clips.label) == [*((name,) for name in names), (names[0], "Speech")]


RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)\tAnnotation"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "pond.Table.1.selections.txt",
            lines(
                RAVEN,
                [
                    f"{n}\t{view} 1\t1\t{row}"
                    for n, row in enumerate(["0.5\t1.5\t3\t9\ttoad", "3\t4.2\t2\t6\twren"])
                    for view in ("Waveform", "Spectrogram")
                ],
            ),
        ),
        ("pond.txt", "0.5\t1.5\ttoad\n\\\t300\t900\n3\t4.2\twren\n"),
        ("pond.txt", "0,5\t1,5\ttoad\r\n3,0\t4,2\twren\r\n"),
        ("labels/POND.csv", "0.5,1,toad\n3,1.2,wren"),
        ("pond.csv", "0.5,1.5,toad\n3,4.2,wren"),
        ("pond_labels.csv", "Pond, May\n\nLabel;Start;Duration\ntoad;0,5;1\nwren;3;1,2"),
        (
            "pond.BirdNET.results.csv",
            "Start (s),End (s),Scientific name,Common name,Confidence\n0.5,1.5,B b,toad,0.9\n3,4.2,T t,wren,0.8",
        ),
        ("strong.tsv", "filename\tonset\toffset\tevent_label\npond.wav\t0.5\t1.5\ttoad\npond.wav\t3\t4.2\twren"),
    ],
)
def test_annotations(tmp_path, name, text):
    make(tmp_path, ["pond.wav"], **{name: text})
    for source in (tmp_path, *([] if "/" in name else [tmp_path / name])):
        clips = read_clips(source)
        assert clips.attrs["task"] == "events" and by_name(clips).keys() == {"pond.wav"}
        assert clips[["label", "start", "end"]].values.tolist() == [["toad", 0.5, 1.5], ["wren", 3, 4.2]]


def test_raven_times_run_on_across_files(tmp_path):
    header = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tBegin File\tFile Offset (s)\tSpecies"
    rows = ["1\tSpectrogram 1\t1\t1\t2\ta.wav\t1\twren", "2\tSpectrogram 1\t1\t5\t6\tb.wav\t1\towl"]
    clips = read_clips(make(tmp_path, ["a.wav", "b.wav"], **{"both.selections.txt": lines(header, rows)}))
    assert by_name(clips, "start") == {"a.wav": 1, "b.wav": 1} and list(clips.end) == [2, 2]


def test_a_recording_without_events_and_one_without_annotations(tmp_path):
    make(tmp_path, ["a.wav", "b.wav", "c.wav"], **{"a.txt": "1\t2\towl", "b.txt": ""})
    with pytest.warns(EscWarning, match=r"left out 1 recordings without annotations, such as c\.wav"):
        assert by_name(read_clips(tmp_path)) == {"a.wav": "owl", "b.wav": ""}


def test_real_annotation_files(real, tmp_path):
    for name, sound in [
        ("Recording_1_Segment_02.Table.1.selections.txt", "Recording_1_Segment_02.wav"),
        ("spinetail.txt", "spinetail.wav"),
        ("Y23R6_ppquxs_247.000_257000.gt", "Y23R6_ppquxs_247.000_257.000.wav"),
    ]:
        text = (real / "annotations" / name).read_text()
        clips = read_clips(make(tmp_path / sound[:4], [sound], **{name: text}) / name)
        assert len(clips) == sum(line[:1].isdigit() or line[:1] == "Y" for line in text.splitlines())

import csv
import io
import shutil

import pandas as pd
import pytest
from helpers import write
from hypothesis import given
from hypothesis import strategies as st

from esc_fastai.all import EscError, EscWarning, cross_validate, load_clips, train
from esc_fastai.datasets.clips import read_clips
from esc_fastai.tables.spreadsheet import read_table, to_csv


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    for seed, name in enumerate(["a.wav", "b c.wav", "d.flac"]):
        write(folder / "audio" / name, seed=seed)
    return folder


def read(base, text, **options):
    (base / "clips.csv").write_text(text, encoding="utf-8", newline="")
    return read_clips(base / "clips.csv", **options)


@given(
    separator=st.sampled_from(",;\t"),
    path=st.sampled_from(["path", "filename", "fname", "File Name"]),
    label=st.sampled_from(["label", "class", "category"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.sampled_from([[], [["Garden sounds"]], [["Survey, May; final", ""], []], [["sep=;"]]]),
    labels=st.lists(
        st.sampled_from(["NA", "007", "a,b", "x;y", 'say "hi"', "é", "None", "1.50", "<b>&"]), min_size=3, max_size=3
    ),
    order=st.permutations(range(4)),
    quirks=st.sets(st.sampled_from(["bom", "spaces", "commas", "blank", "crlf", "quoted", "trailing"])),
)
def test_spreadsheet_variants_read_alike(base, separator, path, label, case, title, labels, order, quirks):
    names, mark = ["a.wav", "b c.wav", "d.flac"], "," if "commas" in quirks else "."
    rows = [[case(name) for name in (path, label, "start", "end")]]
    rows += [[f"audio/{name}", text, f"0{mark}25", "1"] for name, text in zip(names, labels, strict=True)]
    rows = [
        [f" {row[i]} " if "spaces" in quirks else row[i] for i in order] + [""] * ("trailing" in quirks) for row in rows
    ]
    rows[2:2] = [[], [""] * 4] if "blank" in quirks else []
    text, ending = io.StringIO(), "\r\n" if "crlf" in quirks else "\n"
    csv.writer(text, delimiter=separator, lineterminator=ending, quoting=int("quoted" in quirks)).writerows(
        title + rows
    )
    table = read(base, "\ufeff" * ("bom" in quirks) + text.getvalue())
    assert table.values.tolist() == [[str(base / "audio" / n), x, 0.25, 1] for n, x in zip(names, labels, strict=True)]


@given(st.text("=+-@'a1 \",;", min_size=1, max_size=6).filter(lambda text: text == text.strip()))
def test_text_survives_our_csv_and_is_never_a_formula(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "out.csv"
    path.write_text(to_csv(pd.DataFrame({"path": ["x"], "label": [text]})))
    cell = list(csv.reader(path.read_text().splitlines()))[1][1]
    assert cell[0] not in "=+-@" or cell[1:].isdigit()
    assert read_table(path, lambda row: "label" in row).label.tolist() == [text]


def test_paths_as_people_type_them(base):
    expected = [str(base / "audio" / name) for name in ["a.wav", "d.flac"]]
    for names in [("a.wav", "d.flac"), ("a", "d"), ("audio\\a.wav", "AUDIO/D.FLAC"), expected]:
        assert read(base, "path,label\n{},x\n{},y\n".format(*names)).path.tolist() == expected


def test_options_name_the_columns_and_the_folder(base, tmp_path, cli):
    table = tmp_path / "far from the audio" / "t.csv"
    table.parent.mkdir()
    table.write_text("Take,Who\na.wav,owl\n")
    assert "--column label=NAME" in cli("check", table, code=1).stderr
    named = ["check", table, "--column", "path=take", "--column", "label=Who"]
    assert "--audio-folder" in cli(*named, code=1).stderr
    assert "owl" in cli(*named, "--audio-folder", base / "audio").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\npath,label\na.wav,\n\nz.wav,x\nd.flac,y\n", "row 3: has no label\n  row 5: no such file 'z.wav'"),
        ("path,label\na.wav,dog\nd.flac,Dog\n", "'dog' and 'Dog'"),
        ("path,label\na.wav,dog\na.wav,cat\n", "'dog' in row 2 and 'cat' in row 3"),
        ("path,class,category\na.wav,x,y\n", "which column is the label among: class, category"),
        ('path,label,end\na.wav,x,"1,500"\n', "row 2: end '1,500' may have a decimal mark or a thousands"),
        ("path,label,start,end\na.wav,x,0,5,1,5\n", "row 2 has more cells"),
        ("path,label,start,end\na.wav,x,2,1\n", "row 2: end is not after start"),
        ("path,label,start\na.wav,x,1:30\n", "row 2: start '1:30' is not a number of seconds"),
        ("path,label,fold\na.wav,x,1\nd.flac,y,\n", "row 3: fold '' is not a whole number"),
        ("path,label\n", "has no rows"),
        ("", "is empty"),
        pytest.param("path,label\n" + "a,b\n" * 1_000_200, "more than 1,000,000 rows", id="too long"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(base, text, message):
    with pytest.raises(EscError) as error:
        read(base, text)
    assert "clips.csv" in str(error.value)
    assert message in str(error.value)


def test_a_repeated_row_counts_once(base):
    with pytest.warns(EscWarning, match="1 rows that repeat"):
        assert len(read(base, "path,label\na.wav,x\nd.flac,y\n./a.wav,x\n")) == 2


def test_clutter_in_folders(sounds, tmp_path):
    root = shutil.copytree(sounds, tmp_path / "zip" / "sounds")
    for name in [".DS_Store", "beep/._beep-00.wav", "../__MACOSX/sounds/beep/x.wav", "notes.txt", "wind/notes.md"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("clutter")
    (root / "wind" / "may").mkdir()
    (root / "wind" / "wind-09.wav").rename(root / "wind" / "may" / "wind-09.WAV")
    for source in (root, root.parent):
        assert load_clips(source).label.value_counts().to_dict() == {"beep": 10, "engine": 10, "wind": 10}


def test_train_valid_and_test_folders_are_a_split(sounds, tmp_path):
    for i, path in enumerate(sorted(sounds.glob("*/*.wav"))):
        target = tmp_path / ["Valid", "test", "train", "train", "train"][i % 5] / path.parent.name
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    clips = load_clips(tmp_path)
    assert set(clips.label) == {"beep", "engine", "wind"}
    assert clips.groupby("split").fold.first().to_dict() == {"train": 0, "valid": 1, "test": 2}
    result = cross_validate(clips, "mean-svm")
    assert set(result.predictions.path) == set(clips.path[clips.split != "train"])
    with pytest.warns(EscWarning, match="train split only"):
        model = train(clips, "mean-svm")
    assert len(model.trained_on.ids) == 18
    assert model.predict(result.predictions).confidence.tolist() == pytest.approx(
        result.predictions.confidence.tolist()
    )


def test_a_split_whose_folders_differ_in_letter_case(tmp_path):
    for name in ["train/dog/a.wav", "test/Dog/b.wav"]:
        write(tmp_path / name)
    with pytest.raises(EscError, match="'Dog' and 'dog'"):
        load_clips(tmp_path)


def test_accents_as_a_mac_stores_them(tmp_path):
    path = write(tmp_path / "cafe\u0301.wav")
    assert read(tmp_path, "path,label\ncaf\u00e9.wav,x\n").path.map(path.samefile).all()


def test_a_clip_table_survives_a_csv_file(clips, tmp_path):
    clips.to_csv(tmp_path / "clips.csv")
    assert list(clips.columns) == ["path", "label", "fold", "group", "start", "end"]
    pd.testing.assert_frame_equal(load_clips(tmp_path / "clips.csv"), clips)

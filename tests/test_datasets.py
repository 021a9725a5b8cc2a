import hashlib
import shutil
import threading
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import tone, write

from esc_fastai.all import EscError, EscWarning, cat_segments, indoor_clips, load_cat_clips, load_clips
from esc_fastai.datasets.download import DATASETS
from esc_fastai.splits.folds import split_clips

ESC = "filename,fold,target,category,esc10,src_file,take\n" + "".join(
    f"{fold}-{source}-A-{target}.wav,{fold},{target},{name},{target == 0},{source},A\n"
    for fold, source, target, name in [(1, 11, 0, "dog"), (1, 12, 5, "cat"), (2, 12, 0, "dog"), (2, 14, 5, "cat")]
)
US8K = "slice_file_name,fsID,start,end,salience,fold,classID,class\n7-3-0-0.wav,7,58.5,62.5,1,10,3,dog_bark\n"


def esc_copy(root, audio="audio", table="meta/esc50.csv", suffix=".wav"):
    for seed, row in enumerate(ESC.splitlines()[1:]):
        write((root / audio / row.split(",")[0]).with_suffix(suffix), seed=seed)
    (root / table).parent.mkdir(exist_ok=True)
    (root / table).write_text(ESC)
    return root


@pytest.mark.parametrize("layout", [(), ("audio/audio", "esc50.csv", ".ogg")], ids=["official", "Kaggle"])
def test_esc50_layouts(tmp_path, layout):
    write(tmp_path / "audio" / "audio" / "16000" / "1-11-A-0.wav")
    clips = load_clips(esc_copy(tmp_path, *layout))
    assert clips[["label", "fold", "group"]].values.tolist() == [
        ["dog", 1, "11"],
        ["cat", 1, "12"],
        ["dog", 2, "12"],
        ["cat", 2, "14"],
    ]
    assert not clips.path.str.contains("16000").any()


def test_only_official_folds_may_share_a_recording(tmp_path):
    clips = load_clips(load_clips(esc_copy(tmp_path)))
    with pytest.warns(EscWarning, match="used as published"):
        assert len(split_clips(clips, 1).train) == 2
    with pytest.warns(EscWarning, match="left out"):
        assert len(split_clips(load_clips(clips.assign(fold=[2, 1, 2, 2])), 1).left_out) == 1


@pytest.mark.parametrize(("audio", "table"), [("audio", "metadata"), (".", "."), (".", None)])
def test_us8k_layouts(tmp_path, audio, table):
    write(tmp_path / audio / "fold10" / "7-3-0-0.flac")
    if table:
        (tmp_path / table).mkdir(exist_ok=True)
        (tmp_path / table / "UrbanSound8K.csv").write_text(US8K)
    clips = load_clips(tmp_path)
    assert clips[["label", "fold", "group"]].values.tolist() == [["dog_bark", 10, "7"]]
    assert clips.start.isna().all()  # The table's times are in the source recording, not in the slice


def test_takes_of_one_source_stay_together_in_your_own_folders(tmp_path):
    for seed, name in enumerate(["1-77-A-0", "1-77-B-0", "1-78-A-0"]):
        write(tmp_path / "dog" / f"{name}.wav", seed=seed)
    assert load_clips(tmp_path).group.tolist() == ["77", "77", "78"]


def test_real_datasets(real, monkeypatch):
    monkeypatch.setenv("ESC_FASTAI_DATA", str(real))
    esc10 = load_clips("ESC-10")
    assert esc10.groupby(["label", "fold"]).size().tolist() == [8] * 50
    assert DATASETS["esc10"].matches(real / "esc10")
    with pytest.warns(EscWarning, match="80 of its 2000"):
        assert set(load_clips(real / "esc50-part").label) == {"snoring", "glass_breaking"}
    with pytest.warns(EscWarning, match="6971 are missing"):
        assert load_clips(real / "us8k-part" / "metadata" / "UrbanSound8K.csv").fold.value_counts().to_dict() == {
            1: 873,
            2: 888,
        }


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a small ESC-50 on loopback, as a zip and as a tar."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=tmp_path)

        def log_request(self, *args):
            requests.append(self.headers.get("Range"))

        def do_GET(self):
            """As Zenodo does, refuses the agent of requests. Under /shaky/, hangs up after 100 KB."""
            if "python-requests" in self.headers["User-Agent"]:
                return self.send_error(403)
            if not self.path.startswith("/shaky/"):
                return super().do_GET()
            first = int(self.headers.get("Range", "bytes=0-")[6:-1])
            data = (tmp_path / self.path.removeprefix("/shaky/")).read_bytes()[first:]
            self.send_response(206 if first else 200)
            self.send_header("Content-Length", len(data))
            self.end_headers()
            self.wfile.write(data[:100_000])

    esc_copy(tmp_path / "source" / "ESC-50-master")
    for kind in ("zip", "gztar"):
        shutil.make_archive(tmp_path / "data", kind, tmp_path / "source")
    monkeypatch.setenv("ESC_FASTAI_DATA", str(tmp_path / "datasets"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("esc_fastai.datasets.fetch.RETRY_SECONDS", (0,))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()

        def publish(file, **changes):
            source = replace(DATASETS["esc50"], clips=4, table_md5=hashlib.md5(ESC.encode()).hexdigest())
            monkeypatch.setitem(
                DATASETS, "esc50", replace(source, url=f"http://127.0.0.1:{http.server_port}/{file}", **changes)
            )
            return requests

        yield publish
        http.shutdown()


@pytest.mark.parametrize("file", ["data.zip", "data.tar.gz?download=1"])
def test_a_dataset_downloads_once(server, tmp_path, file):
    checksum = hashlib.md5((tmp_path / "data.tar.gz").read_bytes()).hexdigest() if "tar" in file else None
    requests = server(file, archive_md5=checksum)
    assert len(load_clips("esc50")) == len(load_clips("esc50")) == 4
    assert len(requests) == 1


def test_a_dropped_connection_is_resumed_then_or_in_the_next_run(server, monkeypatch):
    requests = server("shaky/data.zip")
    with monkeypatch.context() as patch, pytest.raises(EscError, match="again to resume"):
        patch.setattr("esc_fastai.datasets.fetch.RETRY_SECONDS", ())
        load_clips("esc50")
    assert len(load_clips("esc50")) == 4
    assert len(requests) > 2 and requests[0] is None and all(requests[1:])


def test_a_server_that_cannot_resume_sends_it_all_again(server, tmp_path):
    server("data.zip")
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets" / ".esc50.download").write_text("an older archive")
    assert len(load_clips("esc50")) == 4


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_partly_unpacked_dataset_is_completed(server, tmp_path, by_hand):
    requests = server("data.zip")
    if by_hand:
        esc_copy(tmp_path / "datasets" / "esc50")
    gone, cut, edited, _ = map(Path, load_clips("esc50").path)
    whole = cut.read_bytes()
    gone.unlink()
    cut.write_bytes(whole[:900])
    mine = write(edited, tone(300, 0.5)).read_bytes()
    requests.clear()
    assert len(load_clips("esc50")) == len(load_clips("esc50")) == 4
    assert (cut.read_bytes(), edited.read_bytes(), len(requests)) == (whole, mine, 1)
    assert len(list((tmp_path / "datasets").rglob("*.wav"))) == 4


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        ("gone.zip", {}),
        ("cut.zip", {}),
        ("data.zip", {"table_md5": "0"}),
        ("data.zip", {"clips": 5}),
        ("data.tar.gz", {"archive_md5": "0"}),
    ],
)
def test_a_bad_download_leaves_nothing(server, tmp_path, file, changes):
    (tmp_path / "cut.zip").write_bytes((tmp_path / "data.zip").read_bytes()[:5000])
    server(file, **changes)
    with pytest.raises(EscError, match="unpack it yourself"):
        load_clips("esc50")
    assert not [path for path in (tmp_path / "datasets").iterdir() if path.is_dir()]


def test_the_audioset_rule(real, tmp_path):
    plain = real / "audioset" / "balanced_train_segments.csv"
    (tmp_path / "list.csv").write_text("# Segments csv\n# num_ytids=22160\n# YTID, start_seconds\n" + plain.read_text())
    for path in (plain, tmp_path / "list.csv"):
        counts = cat_segments(path).label.value_counts()
        assert [counts.get(mood, 0) for mood in ["relaxed", "neutral", "angry", "tense", "lonely"]] == [
            37,
            15,
            6,
            0,
            17,
        ]


def test_cat_audio_as_videos_or_segments(tmp_path):
    rows = [("-aaaaaaaaaa", "/m/02yds9,/m/0jbk"), ("bbbbb_bbbbb", "/m/07rjwbb"), ("ccccccccccc", "/m/07qrkrw")]
    (tmp_path / "list.csv").write_text("".join(f'{video}, 20.000, 30.000, "{labels}"\n' for video, labels in rows))
    write(tmp_path / "My cat [-aaaaaaaaaa].flac", tone(300, 45, 8000))
    write(tmp_path / "Ybbbbb_bbbbb_20.000_30.000.wav", tone(900, 10, 8000))
    with pytest.warns(EscWarning, match="2 of the 3"):
        clips = load_cat_clips(tmp_path / "list.csv", tmp_path)
    assert clips[["label", "start", "end"]].fillna(-1).values.tolist() == [["relaxed", 20, 30], ["tense", -1, -1]]


def test_the_indoor_set(real):
    with pytest.warns(EscWarning, match="lacks: coughing, screams"):
        clips = indoor_clips([real / "esc10", real / "esc50-part"], real / "us8k-part")
    shots, others = clips[clips.label == "gun_shot"], clips[clips.label != "gun_shot"]
    assert (len(shots), len(others), shots.fold.nunique()) == (37, 200, 5)
    assert shots.groupby("group").fold.nunique().max() == 1
    assert all(
        path.rsplit("/", 1)[1].startswith(f"{fold}-") for path, fold in zip(others.path, others.fold, strict=True)
    )

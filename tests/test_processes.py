import os
import socket
import subprocess
import sys
from pathlib import Path

import joblib
import pandas as pd
import pytest
from helpers import flags

from esc_fastai.all import compare, load_model, load_result

# Records which process scores and writes what, and the weights that each one ends with.
SCRIPT = """
import os, sys, torch
import esc_fastai.core.files as files, esc_fastai.evaluation.run_fold as cv
from esc_fastai.all import *

def log(kind, text):
    with open(f"{kind}.log", "a") as file:
        file.write(f"{os.environ['RANK']} {text}\\n")

def work():
    score, write = cv.score_fold, files.write_together
    cv.score_fold = lambda model, test, n, **_: [log("scored", path) for path in test.path] and score(model, test, n)
    files.write_together = lambda paths: [log("wrote", path.name) for path in paths] and write(paths)
    options = dict(view=restyle("LM", size=32), arch="test_resnet", weights=sys.argv[2], epochs=1, bs=8)
    cross_validate(sys.argv[1], "strategy2", folds=[1, 2], out="results", **options)
    model = train(sys.argv[1], "strategy2", lr=3e-3, **options)
    log("weights", sum(p.double().square().sum().item() for p in model.classifier.parameters()))
    model.save("model")

if "RANK" in os.environ:
    work()
else:
    from accelerate import notebook_launcher
    notebook_launcher(work, num_processes=2, use_port=sys.argv[3])
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def launcher():
    options = f"--multi_gpu --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {free_port()}"
    return [sys.executable, "-m", "accelerate.commands.launch", *options.split()]


def run(command, folder):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback interface")


@linux
@pytest.mark.parametrize("start", [launcher, lambda: [sys.executable]], ids=["accelerate launch", "notebook_launcher"])
def test_two_processes_train_one_model(sounds, clips, tiny, tmp_path, start):
    (tmp_path / "work.py").write_text(SCRIPT)
    run([*start(), "work.py", sounds, tiny["weights"], free_port()], tmp_path)
    logs = {
        path.stem: [line.split(" ", 1) for line in path.read_text().splitlines()] for path in tmp_path.glob("*.log")
    }
    assert sorted(path for _, path in logs["scored"]) == sorted(clips.path[clips.fold <= 2])
    assert {rank for rank, _ in logs["wrote"]} == {"0"}
    weights = dict(logs["weights"])
    assert weights["0"] == weights["1"]
    assert len(load_result(tmp_path / "results").predictions) == 12
    assert len(load_model(tmp_path / "model").predict(sounds / "beep")) == 10


@linux
def test_the_command_under_accelerate(sounds, quick, tmp_path):
    printed = run(
        [
            *launcher(),
            "--no_python",
            Path(sys.executable).with_name("esc-fastai"),
            "cv",
            sounds,
            "--folds",
            "1",
            "--out",
            "out",
            *flags(quick),
        ],
        tmp_path,
    )
    assert printed.count("accuracy on 6 clips") == 1
    assert len(pd.read_csv(tmp_path / "out" / "predictions.csv")) == 6


def test_a_dask_cluster_takes_the_folds(clips, tmp_path):
    from distributed import Client, LocalCluster, get_task_stream

    recipes, options = ["mean-svm", "conv1d"], {"epochs": 2}
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster), get_task_stream() as tasks, joblib.parallel_config(backend="dask"):
        spread = compare(clips, recipes, n_jobs=-1, out=tmp_path, **options)
    assert len({task["worker"] for task in tasks.data}) == 2
    for result in spread.results.values():
        assert sorted(result.predictions.path) == sorted(clips.path)
    assert spread.table.accuracy["mean-svm"] == compare(clips, "mean-svm").table.accuracy["mean-svm"]

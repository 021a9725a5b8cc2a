"""What the benchmarks share: a cold run's time, and a row of figures."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = Path(sys.executable).with_name("esc-fastai")


def timed(work, repeats=1):
    """The least time of `repeats` runs, each given an empty folder and an empty cache, and the last result."""
    times = []
    for _ in range(repeats):
        folder = Path(tempfile.mkdtemp())
        os.environ["ESC_FASTAI_CACHE"] = str(folder / "cache")
        began = time.perf_counter()
        result = work(folder / "out")
        times.append(time.perf_counter() - began)
    return min(times), result


def run(*command):
    return subprocess.run([str(part) for part in command], check=True, capture_output=True, text=True).stdout


def row(work, peer, target, theirs, ours, agreement):
    ratio = theirs / ours
    figures = {"peer_seconds": round(theirs, 3), "our_seconds": round(ours, 3), "ratio": round(ratio, 1)}
    return {"work": work, "peer": peer} | figures | {"target": target, "met": ratio >= target, "agreement": agreement}

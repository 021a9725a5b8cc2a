"""The site, the report and the widgets in headless Chromium. `make browser` runs this, after building the site."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import nbformat
import pytest
from helpers import scene, tone, write
from playwright.sync_api import expect, sync_playwright

from esc_fastai.all import cross_validate, evaluate, load_clips, synthetic_folder, train

ROOT = Path(__file__).parents[1]
SITE, SHOTS = ROOT / "_docs", ROOT / "build" / "screenshots"
AUDIO_LOADS = "audio => audio.readyState > 0 && audio.duration > 0.5"
expect.set_options(timeout=90_000)


@pytest.fixture
def page():
    """A page that can reach only this machine, and collects its errors."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.errors = []
        page.on("console", lambda message: message.type == "error" and page.errors.append((page.url, message.text)))
        page.on("pageerror", lambda error: page.errors.append((page.url, error.message)))
        page.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), lambda route: route.abort())
        yield page


def assert_whole(page):
    assert page.evaluate("[...document.images].filter(image => !image.naturalWidth).map(image => image.src)") == []
    assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 1, page.url


@pytest.mark.parametrize("width", [1280, 390])
def test_the_site(page, width):
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=SITE))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    home, links, anchors = f"http://127.0.0.1:{server.server_port}", set(), {}
    page.set_viewport_size({"width": width, "height": 900})
    for path in sorted(SITE.rglob("*.html")):
        name = path.relative_to(SITE).as_posix()
        page.goto(f"{home}/{name}")
        assert_whole(page)
        links |= {(name, link) for link in page.evaluate("[...document.querySelectorAll('a[href]')].map(a => a.href)")}
        anchors[name] = {"", *page.evaluate("[...document.querySelectorAll('[id]')].map(each => each.id)")}
        if not name.startswith("api/") or path.stem in ("cross_validate", "model"):
            page.screenshot(path=SHOTS / f"{path.stem}-{width}.png", full_page=True)
    targets = [(name, urlsplit(link)) for name, link in links if link.startswith(home)]
    anchors |= {f"downloads/{file.name}": {""} for file in SITE.glob("downloads/*")}
    broken = [(n, to) for n, to in targets if unquote(to.fragment) not in anchors.get(to.path[1:] or "index.html", ())]
    assert len(anchors) > 50 and broken == []
    offered = {
        to.path.rpartition(".")[2] for name, to in targets if name == "tutorials/leaks.html" and "downloads" in to.path
    }
    assert offered == {"whl", "ipynb"}

    page.goto(f"{home}/guide/speed.html")
    page.evaluate("document.querySelector('main table').scrollLeft = 300")
    assert page.locator("main table tbody tr > :first-child").first.bounding_box()["x"] >= 0

    for name in ("load_clips", "train", "Mel", "cross_validate", "Review", "check"):
        page.goto(home)
        page.locator("#quarto-search button").click()
        page.locator(".aa-Input").fill(name)
        first_entry = page.locator("a.search-result-link").nth(1)  # Above it is the title of its page
        expect(first_entry).to_have_attribute("href", re.compile(f"#{name}$"))
    page.goto(f"{home}/api/evaluation/cross_validate.html")
    lead = page.locator("#cross_validate").inner_text()
    assert "epochs" in lead and "<class" not in lead and "import " not in lead
    server.shutdown()
    assert page.errors == []


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("task", ["single", "multi", "events"])
def test_the_reports(page, tmp_path, task):
    clips = load_clips(synthetic_folder(tmp_path / "sounds", per_class=25 if task == "single" else 8))
    if task == "single":
        clips["label"] = [f"A class with quite a long name, which is <number> {i // 3}" for i in range(len(clips))]
        cross_validate(clips, "conv1d", epochs=3, out=tmp_path)
    elif task == "multi":  # Needs a font with Japanese letters, such as fonts-noto-cjk
        clips["label"] = [[label, "鳥の声"] if i % 3 else [label] for i, label in enumerate(clips.label)]
        cross_validate(clips, "conv1d", epochs=10, out=tmp_path)
    else:
        write(tmp_path / "night" / "yard.wav", scene([("siren", 3), ("beep", 9), ("knock", 15)]))
        (tmp_path / "night" / "yard.txt").write_text("3\t4.5\tsiren\n12\t13.5\tbeep\n15\t16.5\tknock\n")
        evaluate(train(clips.replace("wind", "background"), "mean-forest"), tmp_path / "night").save(tmp_path)
    page.context.set_offline(True)
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 900})
        page.goto((tmp_path / "report.html").as_uri())
        assert_whole(page)
        assert page.locator("dt").all_inner_texts()[:4] == ["Data", "Model", "Score", "Reasons for doubt"]
        page.wait_for_function(AUDIO_LOADS, arg=page.locator("audio").first.element_handle())
        page.screenshot(path=SHOTS / f"report-{task}-{width}.png", full_page=True)
    assert page.errors == []


NOTEBOOK = """from esc_fastai.all import *
clips = load_clips("sounds")
model = train(clips[clips.fold != 1], "quick")
tested = clips[clips.fold == 1].replace({"label": {"engine": "wind", "knock": "wind", "siren": "beep"}})
display(Explorer(clips), Mistakes(model, tested), TryIt(model), Review(model, "sounds/chirp"))"""
BUSY = "import time; time.sleep(5)"


@pytest.fixture
def lab(tmp_path):
    synthetic_folder(tmp_path / "sounds", per_class=5)
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, [NOTEBOOK, BUSY])), metadata=kernel),
        tmp_path / "a.ipynb",
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    token = os.urandom(16).hex()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", f"--IdentityProvider.token={token}"]
    options += ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    environment = os.environ | {"JUPYTER_CONFIG_DIR": str(tmp_path / "config")}
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=environment) as server:
        while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}/doc/tree/a.ipynb?token={token}"
        server.terminate()


def test_the_widgets_in_jupyterlab(lab, page, tmp_path):
    page.set_viewport_size({"width": 1150, "height": 2900})
    page.goto(lab)
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.locator(".jp-Notebook .cm-content").first.click()
    page.keyboard.press("Control+Enter")
    explorer, mistakes, try_it, review = (page.locator(".jp-OutputArea-output .widget-vbox").nth(i) for i in range(4))
    expect(review).to_be_visible()
    assert not page.locator(
        "[data-mime-type='application/vnd.jupyter.stderr']", has_text=re.compile(r"jit|^\s*$")
    ).count()

    for control, choice in [("Class", "siren"), ("View", "M-NC"), ("Augment", "white noise")]:
        before = explorer.locator("img").get_attribute("src")
        explorer.get_by_label(control).select_option(label=choice)
        expect(explorer.locator("img")).not_to_have_attribute("src", before)

    mistakes.get_by_text("Next").click()
    expect(mistakes).to_contain_text("2 of ")
    page.locator(".jp-Notebook .cm-content").nth(1).click()
    page.keyboard.press("Control+Enter")  # All that follows happens while the kernel is busy
    for label in ("chirp", "knock", "siren"):
        mistakes.get_by_label("Label", exact=True).select_option(label=label)
    mistakes.get_by_label("Table").clear()
    mistakes.get_by_label("Table").press_sequentially("better.csv")
    mistakes.get_by_role("button", name="Save labels").click()
    expect(mistakes).to_contain_text("Updated better.csv")
    assert "siren" in set(load_clips(tmp_path / "better.csv").label) and not list(tmp_path.glob("b"))
    mistakes.get_by_text("Previous").click()
    expect(mistakes).to_contain_text("1 of ")

    for path, answer in [
        (write(tmp_path / "long.wav", tone(300, 130, 44100)), "long.wav is over 10 MB"),
        (tmp_path / "sounds" / "siren" / "siren-00.wav", "siren-00.wav: siren"),
    ]:
        with page.expect_file_chooser() as chooser:
            try_it.get_by_text("Choose a sound").click()
        chooser.value.set_files(path)
        expect(try_it).to_contain_text(answer)

    for number, button in enumerate(["Accept", "Reject"], 2):
        review.get_by_role("button", name=button).click()
        expect(review).to_contain_text(re.compile(rf"{number} of \d+: "))
    review.get_by_role("button", name="Save labels").click()
    expect(review).to_contain_text("Saved reviewed.csv, with 2 rows")

    for name, widget in [("explorer", explorer), ("mistakes", mistakes), ("try_it", try_it), ("review", review)]:
        page.wait_for_function(AUDIO_LOADS, arg=widget.locator("audio").element_handle())
        widget.screenshot(path=SHOTS / f"{name}.png")

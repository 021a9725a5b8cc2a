"""Build the site in `_docs`: the pages, the files to download, and a search entry for each public name."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import nbformat
from derive import ADDRESS, with_clone_line
from site_pages import NAMES, page_of

SOURCE, SITE = Path("build/site"), Path("_docs")
[WHEEL] = Path("dist").glob("esc_fastai-*.whl")


def downloads_for(tutorial: Path) -> str:
    """The links under a tutorial's title."""
    links = f"""Download <a href="../downloads/{tutorial.name}" download>this notebook</a> and
    <a href="../downloads/{WHEEL.name}" download>the library</a>,
    and [run it on Colab](../guide/colab_and_kaggle.ipynb)."""
    if ADDRESS and ADDRESS.startswith("https://github.com/"):
        file = f"{ADDRESS.removesuffix('.git')}/blob/main/nbs/tutorials/{tutorial.name}"
        colab = file.replace("github.com", "colab.research.google.com/github")
        links += f"\n[![Open in Colab](https://colab.research.google.com/assets/colab-badge.svg)]({colab})"
        links += f"\n[![Open in Kaggle](https://kaggle.com/static/images/open-in-kaggle.svg)](https://kaggle.com/kernels/welcome?src={file})"
    return " ".join(links.split())


def write_pages() -> list[dict]:
    """Write what Quarto renders, and return the search entries of the public names."""
    shutil.rmtree(SOURCE, ignore_errors=True)
    shutil.copytree("nbs", SOURCE, ignore=shutil.ignore_patterns(".*", "_docs"))
    entries = []
    for path in sorted(SOURCE.rglob("*.ipynb")):
        notebook, page = nbformat.read(path, as_version=4), path.relative_to(SOURCE).with_suffix(".html")
        for cell in notebook.cells:
            cell.source = with_clone_line(cell.source)
        opening = downloads_for(path) if page.parts[0] == "tutorials" else ""
        for name, summary in page_of(notebook, page.parts[0] == "api", opening).items():
            href = f"{page.as_posix()}#{name.replace('.', '-')}"
            entries.append(
                {"objectID": href, "href": href, "title": name, "section": name, "text": f"{name} {summary}"}
            )
        path.write_text(nbformat.v4.writes(notebook))
    borrowed = sorted(NAMES.keys() - {entry["title"] for entry in entries})  # fastai's own
    return entries + [
        {"objectID": name, "href": "api/all.html", "title": name, "section": name, "text": f"{name} is fastai's"}
        for name in borrowed
    ]


def link_names(entries: list[dict]) -> None:
    """Make each public name in a page's prose a link to where it is defined."""
    places = {entry["title"]: entry["href"] for entry in entries if "#" in entry["href"]}
    for path in SITE.rglob("*.html"):
        root = "../" * (len(path.relative_to(SITE).parts) - 1)

        def linked(found: re.Match, root: str = root) -> str:
            name = html.unescape(found[1] or "")
            return f'<a href="{root}{places[name]}">{found[0]}</a>' if name in places and name != "train" else found[0]

        skipped = r"<(?:a|h\d)\b.*?</(?:a|h\d)>|<script[^>]*(?:jquery|require)[^>]*>.*?</script>"
        text = re.sub(rf"{skipped}|<code>([\w.]+)</code>", linked, path.read_text(), flags=re.DOTALL)
        for_live_widgets = (
            r"<script[^>]*/(jquery|require)\.min\.js[^>]*></script>|<script[^>]*>define\('jquery'.*?</script>"
        )
        path.write_text(re.sub(for_live_widgets, "", text))


entries = write_pages()
subprocess.run(["quarto", "render", SOURCE, "--no-execute", "--quiet"], check=True)
shutil.rmtree(SITE, ignore_errors=True)
shutil.move(SOURCE / "_docs", SITE)
link_names(entries)
(SITE / "downloads").mkdir(exist_ok=True)
for file in [WHEEL, *Path("nbs/tutorials").glob("*.ipynb")]:
    shutil.copy(file, SITE / "downloads")
(SITE / "search.json").write_text(json.dumps(entries + json.loads((SITE / "search.json").read_text())))

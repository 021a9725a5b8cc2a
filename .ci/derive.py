"""Write what has its home elsewhere: the headline figures, README.md, the tutorials' first cell, the wheel's name."""

import csv
import json
import re
import tomllib
from pathlib import Path

ADDRESS = tomllib.loads(Path("pyproject.toml").read_text())["project"].get("urls", {}).get("Repository")
VERSION = re.search(r'__version__ = "(.*)"', Path("esc_fastai/__init__.py").read_text())[1]
INSTALL = """\
# Install: on Colab or Kaggle, upload the library's wheel first. Their own torch stays as it is.
from glob import glob
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

if not find_spec("esc_fastai"):
    found = glob("esc_fastai-*.whl") + glob("/kaggle/input/**/esc_fastai-*.whl", recursive=True){repository}
    assert found, "Upload esc_fastai-<version>-py3-none-any.whl, from the site or from `make wheel`"
    wanted = f'"{{found[0]}}" torch=={{version("torch")}} --find-links "{{Path(found[0]).parent}}"'
    %pip install -q {{wanted}}"""
HEADLINES = {
    "ESC-10": "ESC-10, accuracy",
    "NIPS4Bplus tags": "NIPS4Bplus birds, mean average precision",
    "ESC-50, a part": "Part of ESC-50, accuracy",
}
FIGURES = """\
## Figures

| Data | `quick` | `default` |
|---|---|---|
{rows}

The recipes were tuned on the first two, which flatters them. In an hour of household scenes, `quick` finds {found:.0%}
of the events, with {alarms:.0f} false alarms. Splitting after augmenting, as the source paper seems to, turns
{honest:.1%} into {leaky:.1%} on one fold."""
WANTS_A_GPU = {
    "accelerator": "GPU",
    "colab": {"gpuType": "T4"},
    "kaggle": {"accelerator": "nvidiaTeslaT4", "isInternetEnabled": True},
}


def with_clone_line(text: str) -> str:
    """The home page's first commands, after `git clone` once the repository has an address."""
    return (
        text.replace("```sh\nmake demo", f"```sh\ngit clone {ADDRESS} esc_fastai && cd esc_fastai\nmake demo")
        if ADDRESS
        else text
    )


def figures() -> str:
    """The home page's headlines, from the files behind the results page."""

    def read(name: str) -> list[dict]:
        return list(csv.DictReader(Path("nbs/guide/figures", name).read_text().splitlines()))

    general = {(row["data"], row["recipe"]): row for row in read("general.csv")}
    leaky, _, honest = (float(row["accuracy"]) for row in read("audit.csv"))
    scenes = general["Household scenes", "quick"]
    rows = [
        f"| {title} | {float(general[data, 'quick']['score']):.1%} | {float(general[data, 'default']['score']):.1%} |"
        for data, title in HEADLINES.items()
    ]
    return FIGURES.format(
        rows="\n".join(rows),
        found=float(scenes["events_found"]),
        alarms=float(scenes["false_alarms_per_hour"]),
        honest=honest,
        leaky=leaky,
    )


def save(notebook: dict, path: Path) -> None:
    path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False, sort_keys=True) + "\n")


def main() -> None:
    home = json.loads(Path("nbs/index.ipynb").read_text())
    cells = home["cells"]
    [headlines] = [cell for cell in cells if cell["source"][0].startswith("## Figures")]
    headlines["source"] = figures().splitlines(keepends=True)
    save(home, Path("nbs/index.ipynb"))
    text = "\n\n".join("".join(cell["source"]) for cell in cells)  # The home page is Markdown cells only
    Path("README.md").write_text(re.sub(r"\]\((guide|tutorials)/", r"](nbs/\1/", with_clone_line(text)) + "\n")

    colab = Path("nbs/guide/colab_and_kaggle.ipynb")
    colab.write_text(re.sub(r"esc_fastai-[\d.]+-py3", f"esc_fastai-{VERSION}-py3", colab.read_text()))

    install = INSTALL.format(repository=f'\n    found.append("git+{ADDRESS}")' if ADDRESS else "")
    for path in Path("nbs/tutorials").glob("*.ipynb"):
        notebook = json.loads(path.read_text())
        notebook["cells"][1]["source"] = install.splitlines(keepends=True)
        notebook["metadata"] |= WANTS_A_GPU | {"nbdev": {"skip_exec": "true"}}  # `make tutorials` runs them
        save(notebook, path)


if __name__ == "__main__":
    main()

"""Turn a source notebook into the page that Quarto renders. No code is run: the stored outputs are shown."""

import ast
import inspect
import json
import re

import nbformat

import esc_fastai.all as public
from esc_fastai.recipes.recipe import Settings

NAMES = {name: getattr(public, name) for name in public.__all__}


def defined_in(source: str) -> list[str]:
    """The public names that a cell defines."""
    found = []
    for node in ast.parse(source).body:
        targets = getattr(node, "targets", [getattr(node, "target", None)])
        found += [getattr(node, "name", None), *(getattr(target, "id", None) for target in targets)]
    return [name for name in found if name in NAMES]


def comments_of(thing: object) -> dict[str, str]:
    """The comment beside each parameter or field, with those of the classes that it inherits from."""
    own = [each for each in getattr(thing, "__mro__", [thing]) if each.__module__.startswith("esc_fastai")]
    source = "\n".join(inspect.getsource(each) for each in reversed(own))
    pairs = re.findall(r"^ +(\w+): [^#\n]*# (.*)$", source, re.MULTILINE)
    return {name: re.sub(r"noqa: \w+\s*", "", text).strip("() ") for name, text in pairs}


def reference(name: str, thing: object, level: str = "##") -> str:
    """A heading, the signature, what it does, and a table of its parameters."""
    heading = f"{level} `{name}` {{#{name.replace('.', '-')}}}"
    if not (inspect.isroutine(thing) or inspect.isclass(thing)):
        return heading
    if inspect.isclass(thing) and (
        issubclass(thing, Exception) or name in ("Result", "EventResult", "SoundModel", "SoundDataLoaders")
    ):
        return f"{heading}\n\n{inspect.getdoc(thing)}"
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(thing).parameters.values()]
    bare, comments, rows = [each for each in bare if each.name != "self"], comments_of(thing), []
    for each in bare:
        if each.name == "settings":
            rows += [(setting, "the recipe's", text) for setting, text in comments_of(Settings).items()]
        else:
            default = "" if each.default is each.empty else f"`{each.default!r}`"
            rows.append((each.name, "" if len(default) > 40 else default, comments.get(each.name, "")))
    shown = [each.replace(default=...) if len(repr(each.default)) > 40 else each for each in bare]
    signature = str(inspect.Signature(shown)).replace("Ellipsis", "...")
    parts = [heading, f"::: signature\n```python\n{name}{signature}\n```\n:::", inspect.getdoc(thing) or ""]
    if any(text for *_, text in rows):
        table = [f"| `{parameter}` | {default} | {text} |" for parameter, default, text in rows]
        parts.append("\n".join(["| Parameter | Default | Meaning |", "|---|---|------|", *table]))
    return "\n\n".join(parts)


def methods_of(name: str) -> dict[str, object]:
    """The methods of a public class that users call."""
    wanted = {
        "SoundModel": "predict detect listen embed save export from_learner",
        "SoundDataLoaders": "from_clips",
        "Result": "save plot_confusion plot_losses",
        "EventResult": "plot_curves plot_timeline",
    }
    return {f"{name}.{method}": getattr(NAMES[name], method) for method in wanted.get(name, "").split()}


def is_set_up(source: str) -> bool:
    """Whether a cell only imports, or is meant for the tools."""
    if re.match(r"#\| (hide|default_exp)|show_doc", source):
        return True
    return "%pip" not in source and all(
        isinstance(node, ast.Import | ast.ImportFrom) for node in ast.parse(source).body
    )


def api_cells(cells: list) -> tuple[list, dict[str, str]]:
    """A chapter that leads with its public names, each with an example. Also each name's summary, for the search."""
    markdown, lead, summaries = nbformat.v4.new_markdown_cell, [], {}
    cells = [cell for cell in cells if cell.cell_type != "code" or not is_set_up(cell.source)]
    examples = [cell for cell in cells if cell.cell_type == "code" and not cell.source.startswith("#| export")]
    for cell in cells:
        if cell.cell_type == "code" and cell.source.startswith("#| export"):
            cell.source = cell.source.partition("\n")[2]
            for name in defined_in(cell.source):
                lead.append(markdown(reference(name, NAMES[name])))
                example = next((each for each in examples if re.search(rf"\b{name}\b", each.source)), None)
                if example and all(each.source != example.source for each in lead):
                    lead.append(nbformat.from_dict(example | {"id": f"lead-{example.id}"}))
                lead += [markdown(reference(*method, level="###")) for method in methods_of(name).items()]
                for each, thing in ({name: NAMES[name]} | methods_of(name)).items():
                    summaries[each] = (inspect.getdoc(thing) or "").partition("\n")[0] if callable(thing) else ""
    if lead:
        for cell in (cell for cell in cells if cell.cell_type == "markdown"):
            cell.source = re.sub(r"^## ", "### ", cell.source, flags=re.MULTILINE)
    return [*lead, *([markdown("## How it works")] if lead else []), *cells], summaries


def page_of(notebook: nbformat.NotebookNode, is_api: bool, opening: str = "") -> dict[str, str]:
    """Change `notebook` into its page, with `opening` under the title. Returns the public names that it defines."""
    first, *cells = notebook.cells
    title, description = re.match(r"# (.*)\s+> (.*)", first.source, re.DOTALL).groups()
    header = f"---\ntitle: {json.dumps(title)}\ndescription: {json.dumps(description)}\n---"
    cells, summaries = (
        api_cells(cells) if is_api else ([cell for cell in cells if not cell.source.startswith("#| hide")], {})
    )
    notebook.cells = [nbformat.v4.new_raw_cell(header), nbformat.v4.new_markdown_cell(opening), *cells]
    notebook.nbformat_minor = 5
    return summaries

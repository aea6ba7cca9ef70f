"""Holds the README and the manual against the product: their examples, signatures, flags and links."""

import contextlib
import importlib
import inspect
import re
import sys
from pathlib import Path

import pytest

import headrace
from headrace._native import TAKE_TIMEOUT
from headrace._options import TakeOptions
from support.processes import run_command

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs" / "reference"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
BLOCK = re.compile(r"^(?P<skip><!-- not run -->\n)?```python\n(?P<code>.*?)^```$", re.MULTILINE | re.DOTALL)
MODULES = ["headrace", "headrace.ray", "headrace.torch", "headrace.swap", "headrace.deepspeed"]
# Users get these from calls, and never construct them.
RETURNED = {"Server", "Client", "Partition", "Batch", "Stream", "Weights", "WeightsVersion", "Deployment"}


def examples(text):
    """The code of each block, padded so that a traceback gives the line of the page."""
    blocks = [block for block in BLOCK.finditer(text) if not block["skip"]]
    return ["\n" * text.count("\n", 0, block.start("code")) + block["code"] for block in blocks]


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def spans(text):
    return re.findall(r"`([^`]+)`", text)


def table_rows(text):
    return [[entry.strip() for entry in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("| ")]


def section(page, heading):
    return prose(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def public_names():
    """Each under its name in the reference: `headrace.serve` for a module's, and `Partition.put` for a class's."""
    names = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            if name not in RETURNED:
                names[f"{module.__name__}.{name}"] = value
            if inspect.isclass(value) and not issubclass(value, tuple):
                names |= {f"{name}.{it}": getattr(value, it) for it in vars(value) if not it.startswith("_")}
    return names


def is_error(value):
    return inspect.isclass(value) and issubclass(value, Exception)


def blocking_name(name):
    return name.removesuffix("_async").replace(".aclose", ".close")


def signature(call):
    """As the reference writes it: with no annotations, double quotes, and whole seconds as integers."""
    parameters = [it for it in inspect.signature(call).parameters.values() if it.name != "self"]
    text = str(inspect.Signature([it.replace(annotation=it.empty) for it in parameters]))
    return re.sub(r"\.0\b", "", text).replace("'", '"')


def test_python_blocks_are_found_unless_they_are_marked():
    page = "```python\na\n```\n<!-- not run -->\n```python\nb\n```\n```sh\nc\n```\n```python\nd\n```"
    assert examples(page) == ["\na\n", "\n" * 11 + "d\n"]
    assert ROOT / "docs" / "guide" / "2-pipelines.md" in PAGES


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page.read_text())], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, processes, monkeypatch, tmp_path):
    path, blocks = str(page), examples(page.read_text())

    # In a process of its own, since examples leave servers and clients open.
    def run_blocks():
        namespace = {"__name__": "__main__"}
        with contextlib.redirect_stdout(sys.stderr):
            for code in blocks:
                exec(compile(code, path, "exec"), namespace)
        return "finished"

    monkeypatch.chdir(tmp_path)
    with headrace.serve("256MiB") as server:
        monkeypatch.setenv("HEADRACE_ADDRESS", server.address)
        assert processes.call(run_blocks).hear() == "finished"


def test_the_reference_has_every_call_with_its_signature():
    calls = {name: it for name, it in public_names().items() if callable(it) and not is_error(it)}
    # A twin's signature is shown only on its blocking call, so it has to be the same.
    real = {blocking_name(name) + signature(call) for name, call in calls.items()}
    text = prose(REFERENCE / "api.md") + prose(REFERENCE / "swap.md")
    assert {span for span in spans(text) if re.fullmatch(r"\w+(\.\w+)+\(.*\)", span)} == real


def test_the_reference_has_every_async_twin_beside_its_call():
    real = {blocking_name(name): name.split(".")[-1] for name in public_names() if blocking_name(name) != name}
    rows = [row for row in table_rows(prose(REFERENCE / "api.md")) if len(row) == 3 and "(" in row[0] and row[1]]
    assert {spans(call)[0].split("(")[0]: twin.strip("`") for call, twin, _ in rows} == real


def test_the_reference_has_every_attribute_and_error():
    names = public_names()
    real = {name for name, it in names.items() if not callable(it)}
    real |= {it.__name__ for it in names.values() if is_error(it)}
    assert real <= set(spans(prose(REFERENCE / "api.md") + prose(REFERENCE / "swap.md")))
    for error, built_ins, _ in table_rows(section(REFERENCE / "api.md", "Errors"))[1:]:
        assert [base.__name__ for base in getattr(headrace, error.strip("`")).__bases__] == ["Error", *spans(built_ins)]


def test_the_reference_has_every_take_option_with_its_default():
    rows = table_rows(section(REFERENCE / "api.md", "Take options"))
    defaults = eval(f"dict({', '.join(span for row in rows for span in spans(row[0]))})")
    # An option that is `None` counts as not given.
    assert defaults == dict.fromkeys(TakeOptions.__annotations__) | {
        "timeout": TAKE_TIMEOUT,
        "descending": False,
        "jagged": False,
        "copy": True,
    }

    with headrace.serve("8MiB") as server, headrace.connect(server.address) as client:
        train = client.partition("train")
        train.put({"x": [1, 2]}, ["a", "b"])
        batch = train.take("update", ["x"], 1, **defaults)
        assert batch.keys == ["a"]
        attributes = {f"Batch.{name}" for name in vars(batch) if not name.startswith("_")}
        assert attributes <= set(spans(prose(REFERENCE / "api.md")))


def test_the_reference_has_every_command_and_flag_with_its_default():
    page = REFERENCE / "command.md"
    commands = re.findall(r"^  ([a-z][\w-]+)  ", run_command("--help").stdout, re.MULTILINE)
    assert [*re.findall(r"^## `(.+)`", prose(page), re.MULTILINE), "help"] == commands
    for command in commands[:-1]:
        real = {}
        for flag in re.split(r"\n +(?=--|-h,)", run_command(command, "--help").stdout)[1:-1]:
            default = re.search(r"\[default: (.+)\]", " ".join(flag.split()))
            real[flag.split()[0]] = default[1] if default else ""
        # The page says this once for all commands.
        assert (real.pop("--json", None) is None) == (command == "serve")
        rows = table_rows(section(page, f"`{command}`"))
        assert {flag: default for flags, default, _ in rows for flag in spans(flags)} == real


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            headings = re.findall(r"^#+ (.+)", prose(target), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name} links to {path}#{anchor}"


def test_the_readme_links_to_every_page():
    links = {ROOT / path for path in re.findall(r"\]\(([^)#]+)", prose(ROOT / "README.md"))}
    assert set(PAGES) - links == {ROOT / "README.md"}

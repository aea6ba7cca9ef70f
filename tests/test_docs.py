"""Holds the README and the manual against the product: their examples, names and links."""

import contextlib
import importlib
import inspect
import re
import sys
from pathlib import Path

import pytest

import headrace
from headrace._options import TakeOptions

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(?P<skip><!-- not run -->\n)?```python\n(?P<code>.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(text):
    """The code of each block, padded so that a traceback gives the line of the page."""
    blocks = [block for block in BLOCK.finditer(text) if not block["skip"]]
    return ["\n" * text.count("\n", 0, block.start("code")) + block["code"] for block in blocks]


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if examples(page.read_text())]


def test_python_blocks_are_found_unless_they_are_marked():
    page = "```python\na\n```\n<!-- not run -->\n```python\nb\n```\n```sh\nc\n```\n```python\nd\n```"
    assert examples(page) == ["\na\n", "\n" * 11 + "d\n"]
    assert ROOT / "docs" / "streaming.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, processes, monkeypatch, tmp_path):
    path, blocks = str(page), examples(page.read_text())

    # In a process of its own, since examples leave servers and clients open.
    def run_blocks():
        client = headrace.connect()
        namespace = {"__name__": "__main__", "client": client, "train": client.partition("train")}
        with contextlib.redirect_stdout(sys.stderr):
            for code in blocks:
                exec(compile(code, path, "exec"), namespace)
        return "finished"

    monkeypatch.chdir(tmp_path)
    with headrace.serve("256MiB") as server:
        monkeypatch.setenv("HEADRACE_ADDRESS", server.address)
        assert processes.call(run_blocks).hear() == "finished"


def test_the_reference_has_every_public_name_and_parameter():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`(.+?)`", (ROOT / "docs" / "api.md").read_text()))))
    classes = [headrace.Server, headrace.Client, headrace.Partition, headrace.Batch, headrace.Stream]
    members = [(name, member) for it in classes for name, member in vars(it).items() if not name.startswith("_")]
    members += [(name, getattr(headrace, name)) for name in headrace.__all__]
    names = {name.removesuffix("_async") for name, _ in members} | set(TakeOptions.__annotations__)
    names.update(*(inspect.signature(member).parameters for _, member in members if inspect.isfunction(member)))
    for module in ("ray", "torch", "swap", "deepspeed"):
        names.update(importlib.import_module(f"headrace.{module}").__all__)
    assert names - words == {"self"}


def test_links_lead_to_files_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{page.name} links to {path}#{anchor}"

"""Runs the Python examples of the README and the manual."""

import contextlib
import re
import sys
from pathlib import Path

import pytest

import headrace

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

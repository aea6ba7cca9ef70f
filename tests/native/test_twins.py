"""Each call that waits is written once, and both of its forms are ordinary, typed functions."""

import asyncio
import inspect
import os
import pickle
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import headrace
from headrace._running import IS_AWAITED, Steps, async_twin, awaitable, blocking, blocking_twin


@blocking
def double(text: str, *, times: int = 2) -> Steps[tuple[str, bool]]:
    """Repeats."""
    return text * times, (yield IS_AWAITED)


async_double = async_twin(double, "async_double")


class Awaited:
    @awaitable
    def async_ask(self) -> Steps[None]:
        """Asks."""
        return (yield IS_AWAITED)


class Both(Awaited):
    ask = blocking_twin(Awaited.async_ask, "Both.ask")


def test_both_forms_run_the_one_body():
    assert double("a", times=3) == ("aaa", False)
    assert asyncio.run(async_double("a")) == ("aa", True)
    assert (Both().ask(), asyncio.run(Both().async_ask())) == (False, True)


@pytest.mark.parametrize(
    ("form", "name", "signature", "doc"),
    [
        (double, "double", "(text: str, *, times: int = 2) -> tuple[str, bool]", "Repeats."),
        (async_double, "async_double", "(text: str, *, times: int = 2) -> tuple[str, bool]", "Repeats."),
        (Both.ask, "ask", "(self) -> None", "Asks."),
        (Both.async_ask, "async_ask", "(self) -> None", "Asks."),
    ],
)
def test_a_form_looks_like_a_function_written_by_hand(form, name, signature, doc):
    assert (form.__name__, str(inspect.signature(form)), form.__doc__) == (name, signature, doc)
    assert inspect.iscoroutinefunction(form) == name.startswith("async_")
    assert not inspect.isgeneratorfunction(inspect.unwrap(form))
    assert pickle.loads(pickle.dumps(form)) is form


OWNERS = [headrace, headrace.Server, headrace.Client, headrace.Partition, headrace.Batch, headrace.Weights]
TWINS = [(it, name) for it in OWNERS for name in vars(it) if f"{name}_async" in vars(it) and name != "close"]
# The results of the first four serve for `async with` too, and those of the others for `async for`.
NO_COROUTINE_FUNCTIONS = {"serve", "connect", "take", "open", "stream", "scan"}


@pytest.mark.parametrize(("owner", "name"), TWINS, ids=lambda it: getattr(it, "__name__", it))
def test_public_twins_share_their_parameters_and_docs(owner, name):
    plain, twin = getattr(owner, name), getattr(owner, f"{name}_async")
    assert inspect.signature(plain).parameters == inspect.signature(twin).parameters
    assert not inspect.iscoroutinefunction(plain)
    assert inspect.iscoroutinefunction(twin) == (name not in NO_COROUTINE_FUNCTIONS)
    for form in (plain, twin):
        shown = pydoc.render_doc(form)
        assert plain.__doc__.splitlines()[0] in shown
        assert "Generator" not in shown
        assert pickle.loads(pickle.dumps(form)) is form


def test_a_subclass_overrides_one_form():
    class Overriding(Both):
        async def async_ask(self):
            return "overridden", await super().async_ask()

    assert (asyncio.run(Overriding().async_ask()), Overriding().ask()) == (("overridden", True), False)


REVEALED = {
    "train.list": "def (where: Mapping[str, Any] | None =) -> dict[str, dict[Any, Any]]",
    "train.list_async": "def (where: Mapping[str, Any] | None =) -> Coroutine[Any, Any, dict[str, dict[Any, Any]]]",
    "headrace.connect": "def (address: str | None =, *, token: str | None =, wait: float =) -> Client",
    "headrace.connect_async": "def (address: str | None =, *, token: str | None =, wait: float =) -> Opening[Client]",
    "train.take('task', ['x'], seed=1)": "Batch",
    "await train.take_async('task', ['x'], seed=1)": "Batch",
    "entered": "Batch",
}


def test_mypy_knows_the_types_of_both_forms(tmp_path):
    lines = [
        "async def use(train: headrace.Partition) -> None:",
        "async with train.take_async('task', ['x']) as entered: pass",
        *(f"reveal_type({expression})" for expression in REVEALED),
        "await train.take_async('task', ['x'], seed='one')",
    ]
    (tmp_path / "sample.py").write_text("import headrace\n" + "\n    ".join(lines))
    # Reading torch would take most of the time.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\nfollow_imports = silent\n[mypy-torch.*,numpy.*,tensordict.*]\nfollow_imports = skip\n"
    )
    environment = {**os.environ, "MYPYPATH": str(Path(headrace.__file__).parents[1])}
    command = [sys.executable, "-m", "mypy", "sample.py"]
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout
    revealed = re.findall(r'Revealed type is "(.*)"', output)
    assert [re.sub(r"(\w+\.)+", "", it) for it in revealed] == [*REVEALED.values()], output
    (error,) = re.findall(r"error: (.*)", output)
    assert error.startswith('Argument "seed"')

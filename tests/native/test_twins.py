"""Each call that waits is written once, and both of its forms are ordinary, typed functions."""

import asyncio
import inspect
import pickle

import pytest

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

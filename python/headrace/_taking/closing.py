"""Lets another thread or task end what a loop is waiting for."""

from typing import TypeVar

from .._errors import DrainedError, Error
from .._running import Step, Steps

T = TypeVar("T")


class Closer:
    def __init__(self) -> None:
        self._step: Step | None = None
        self._is_closed = False

    def watch(self, steps: Steps[T]) -> Steps[T]:
        """Once it is closed, the step that is under way and all later ones raise `DrainedError`."""
        try:
            self._step = next(steps)
            while True:
                try:
                    if self._is_closed:
                        self._step.cancel()
                    result = yield self._step
                except Error as error:
                    self._step = steps.throw(DrainedError("the stream was closed") if self._is_closed else error)
                except BaseException as error:
                    self._step = steps.throw(error)
                else:
                    self._step = steps.send(result)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            self._step = None

    def close(self) -> None:
        self._is_closed = True
        if (step := self._step) is not None:
            step.cancel()

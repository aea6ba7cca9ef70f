from . import _native


class Error(RuntimeError):
    """The base of Headrace's errors. It is raised itself when a stored object cannot be rebuilt in this process."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return RuntimeError.__str__(self)


class InvalidInputError(Error, ValueError, TypeError):
    """An argument is malformed or past a limit. Nothing changed."""


class NotFoundError(Error, KeyError):
    """A key, row or field does not exist."""


class StoreFullError(Error, MemoryError):
    """There is no room. Nothing changed; clear rows and try again."""


class UnavailableError(Error, ConnectionError):
    """A server is gone or silent, or data was lost with it. The next call connects again.

    After a restart of a controller that has no data folder, calls raise it until a checkpoint is loaded.
    """


class CorruptDataError(Error, OSError):
    """Stored data is damaged."""


class AuthenticationError(Error, PermissionError):
    """The token is wrong, missing or unsafely kept."""


class DeadlineError(Error, TimeoutError):
    """The rows did not come in time, a lease ran out, or a disk is stuck."""


class DrainedError(Error, EOFError):
    """The partition is sealed, and the task has had all of the rows that it can get."""

    rows_left_over: int = 0
    """How many stored rows the task has not finished. The message says why."""


class LeftoverWarning(UserWarning):
    """A stream has ended without some of the stored rows."""


# In the order of the error codes.
_CLASSES = [
    Error,
    InvalidInputError,
    NotFoundError,
    StoreFullError,
    UnavailableError,
    CorruptDataError,
    AuthenticationError,
    DeadlineError,
    DrainedError,
]
_native.install_errors(_CLASSES)
for _class in [*_CLASSES, LeftoverWarning]:
    _class.__module__ = "headrace"

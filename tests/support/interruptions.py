"""A value for a tag, which runs a test's code in the middle of the call that reads it."""

_pending = []


def _interrupt():
    if _pending:
        _pending.pop()()
    return "interrupted"


class Interruption:
    """It is read as "interrupted", and the first reading calls `action`."""

    def __init__(self, action):
        _pending[:] = [action]

    def __reduce__(self):
        return _interrupt, ()

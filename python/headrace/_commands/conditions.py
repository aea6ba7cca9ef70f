"""Reads `--where` into a filter."""

import re
from collections.abc import Iterable
from typing import Any

from .._errors import InvalidInputError

_QUOTED = r""""[^"]*"|'[^']*'|“[^”]*”|\u2018[^\u2019]*\u2019"""
_BARE = r"""[^\s"'“\u2018=<>!,&|\[\]()]+"""
_VALUE = f"(?:{_QUOTED}|{_BARE})"
_LIST = rf"[\[(]\s*(?:{_VALUE}\s*(?:,\s*{_VALUE}\s*)*,?\s*)?[\])]"
_CONDITION = re.compile(
    rf"\s*(?P<name>{_VALUE})(?:\s*(?P<comparison>[=!<>]=|[=<>])\s*(?P<value>{_VALUE})"
    rf"|\s+(?P<membership>in|not\s+in)\s*(?P<values>{_LIST}))"
    r"(?:\s*\Z|(?:\s+and\s|\s*(?:,|&&))(?=\s*\S))",
    re.IGNORECASE,
)
# Leading zeros, as in an id, make it text.
_NUMBER = re.compile(
    r"[-+]?(?:(?:0|[1-9][0-9]*)(?P<fraction>\.[0-9]*)?|(?P<bare>\.[0-9]+))(?P<exponent>[eE][-+]?[0-9]+)?"
)
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def parse_conditions(texts: Iterable[str]) -> dict[str, dict[str, Any]]:
    where: dict[str, dict[str, Any]] = {}
    for text in texts:
        position = 0
        while position < len(text) or not position:
            if not (found := _CONDITION.match(text, position)):
                raise InvalidInputError(
                    f"--where cannot read {text[position:]!r}; write conditions on tags, such as "
                    "\"step>=2 and source in ['math', 'code']\", in quotes so that the shell leaves > and < alone"
                )
            name, position = _unquote(found["name"]), found.end()
            if found["comparison"]:
                operator, operand = "==" if found["comparison"] == "=" else found["comparison"], _read(found["value"])
            else:
                operator = " ".join(found["membership"].lower().split())
                operand = [*map(_read, re.findall(_VALUE, found["values"]))]
            if where.setdefault(name, {}).setdefault(operator, operand) != operand:
                raise InvalidInputError(f"--where has {operator} twice for {name!r}; `in` and `not in` take a list")
    return where


def _unquote(word: str) -> str:
    return word[1:-1] if re.fullmatch(_QUOTED, word) else word


def _read(word: str) -> Any:
    if number := _NUMBER.fullmatch(word):
        return float(word) if any(number.groups()) else int(word)
    return _WORDS.get(word.lower(), _unquote(word))

"""Values that a proxy changes if it decodes and encodes them."""

import datetime
import os
from typing import Any, Dict


def values() -> Dict[Any, Any]:
    return {
        "bytes": b"\xff\xfe\x00\x80",
        "keys": {2: "two", -1: "minus", "2": "text"},
        "order": {"z": 1, "a": 2, "m": 3, "b": 4},
        "time": datetime.datetime(2001, 2, 3, 4, 5, 6, 7),
        "wide": [2**63 - 1, -(2**63), 2**64 - 1, 2**53 + 1],
        "float": [1.0, 0.1],
        "text": "\u017e\U0001f9c2\n",
        "empty": ["", [], {}, None, False, 0],
    }


def seen(*args: Any, **kwargs: Any) -> str:
    """What the minion got, in a form that the way back cannot change."""
    return repr((args, {key: value for key, value in kwargs.items() if not key.startswith("__")}))


def empty(index: int) -> Any:
    return values()["empty"][index]


def _plain(value: object) -> object:
    """Salt 3008 keeps pillar in containers whose repr hides their values."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value


def pillar() -> str:
    return repr(_plain(__pillar__["odd"]))


def mine(target: str) -> str:
    return repr(__salt__["mine.get"](target, "odd.values"))


def note(text: str) -> bool:
    with open(os.path.join(__opts__["root_dir"], "notes"), "a", encoding="utf-8") as file:
        file.write(text + "\n")
    return True

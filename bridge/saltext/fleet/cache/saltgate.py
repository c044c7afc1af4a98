"""
Tokens that work on every master of a fleet, for Salt 3008, which keeps tokens in a cache driver.

One that is made while the fleet cannot be reached lies in the master's own cache, and works on this master alone.

Installed by `saltgate bridge`, which overwrites any change.
"""

import functools
import logging
from typing import Any, List, Optional

import _saltgate
import salt.cache
from _saltgate import Map

__opts__: Map
__func_alias__ = {"list_": "list"}

log = logging.getLogger(__name__)


@functools.lru_cache(maxsize=None)
def _local() -> Any:
    return salt.cache.Cache(dict(__opts__))


def store(bank: str, key: str, data: Map, expires: Optional[float] = None) -> None:
    without_token = {name: value for name, value in data.items() if name != "token"}
    try:
        _saltgate.set_secret(__opts__, "token", key, without_token, expires or 0)
    except _saltgate.Unreachable as error:
        log.warning("A new token works on this master alone: %s", error)
        _local().store(bank, key, data, expires=expires)


def fetch(bank: str, key: str) -> Map:
    data = _local().fetch(bank, key) or _saltgate.get_secret(__opts__, "token", key)
    return {**data, "token": key} if data else {}


def flush(bank: str, key: Optional[str] = None) -> None:
    if key is None or _local().contains(bank, key):
        _local().flush(bank, key)
    else:
        _saltgate.drop_secret(__opts__, "token", key)


def list_(bank: str) -> List[str]:
    """The fleet's tokens cannot be listed, and go away by themselves."""
    return _local().list(bank)


def clean_expired(bank: str) -> None:
    _local().clean_expired(bank)

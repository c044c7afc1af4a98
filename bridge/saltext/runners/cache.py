"""
Salt's own cache runner, whose clears also reach the fleet's other masters.

Installed by `saltgate bridge`, which overwrites any change.
"""

import functools as _functools
import importlib.util as _importlib_util
import inspect as _inspect
import json as _json
import logging as _logging
import os as _os
import time as _time
import typing as _typing

import salt.utils.minions as _minions

__opts__: _typing.Dict[str, _typing.Any]

_Arguments = _typing.Dict[str, _typing.Any]
_Clear = _typing.Dict[str, _typing.Any]

_WAIT_SECONDS = 30.0
_STALE_SECONDS = 15.0

# The loader takes one file for each name, so this one must hold all of Salt's.
_stock = _importlib_util.find_spec("salt.runners.cache")
exec(_stock.loader.get_code(_stock.name), globals())  # type: ignore[union-attr]


def _bridge_runs() -> bool:
    try:
        return _time.time() - _os.path.getmtime(_os.path.join(__opts__["cachedir"], "saltgate-present.json")) < _STALE_SECONDS
    except FileNotFoundError:
        return False


def _tell_bridge(clear: _Clear) -> None:
    """Leaves a file for the bridge, and waits until that has made the clear the fleet's."""
    directory = _os.path.join(__opts__["cachedir"], "saltgate", "clears")
    _os.makedirs(directory, exist_ok=True)
    draft = _os.path.join(directory, f"{_time.time_ns()}-{_os.getpid()}")
    with open(draft, "w", encoding="utf-8") as file:
        _json.dump({"version": 1, **clear}, file)
        file.flush()
        _os.fsync(file.fileno())
    _os.rename(draft, draft + ".json")
    deadline = _time.monotonic() + _WAIT_SECONDS
    while _os.path.exists(draft + ".json"):
        if _time.monotonic() > deadline or not _bridge_runs():
            _logging.getLogger(__name__).warning("Cleared on this master. The others follow once its Saltgate bridge reaches them.")
            return
        _time.sleep(0.05)


def _share(name: str, describe: _typing.Callable[[_Arguments], _Clear]) -> None:
    """Has one of Salt's functions tell the bridge what it has cleared."""
    stock = globals()[name]

    @_functools.wraps(stock)
    def shared(*args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
        arguments = _inspect.signature(stock).bind(*args, **kwargs)
        arguments.apply_defaults()
        clear = describe(dict(arguments.arguments))  # first, since a target may go by what is cleared
        result = stock(*args, **kwargs)
        if clear["ids"] and result is not False:
            _tell_bridge(clear)
        return result

    globals()[name] = shared


def _targeted(banks: _typing.List[str], arguments: _Arguments) -> _Clear:
    ids = _minions.CkMinions(__opts__).check_minions(arguments["tgt"], arguments["tgt_type"])["minions"] if arguments["tgt"] else []
    return {"ids": list(ids), "banks": banks, "function": arguments.get("clear_mine_func_flag") or ""}


def _flushed(arguments: _Arguments) -> _Clear:
    """Reads a bank and a key of cache.flush, in the layout of Salt 3008 or in that before it."""
    bank, _, minion = arguments["bank"].partition("/")
    key = arguments["key"]
    if arguments["cachedir"] not in (None, __opts__["cachedir"]):
        return {"ids": []}
    if bank == "minions" and minion:
        banks = {None: ["grains", "pillar", "mine"], "data": ["grains", "pillar"], "mine": ["mine"]}.get(key, [])
        return {"ids": [minion] if banks else [], "banks": banks}
    everyone = {"tgt": "*", "tgt_type": "glob"}
    if bank == "minions" and key is None:
        return _targeted(["grains", "pillar", "mine"], everyone)
    if bank in ("grains", "pillar", "mine") and not minion:
        return _targeted([bank], everyone) if key is None else {"ids": [key], "banks": [bank]}
    return {"ids": []}


_share("clear_all", _functools.partial(_targeted, ["grains", "pillar", "mine"]))
_share("clear_grains", _functools.partial(_targeted, ["grains"]))
_share("clear_pillar", _functools.partial(_targeted, ["pillar"]))
_share("clear_mine", _functools.partial(_targeted, ["mine"]))
_share("clear_mine_func", _functools.partial(_targeted, []))
_share("flush", _flushed)

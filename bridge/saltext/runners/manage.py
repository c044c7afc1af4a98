"""
Salt's own manage runner, with presence that counts Saltgate's minions.

Installed by `saltgate bridge`, which overwrites any change.
"""

import importlib.util as _importlib_util
import json as _json
import os as _os
import time as _time
import typing as _typing

__opts__: _typing.Dict[str, _typing.Any]

_STALE_SECONDS: float = 15.0

# The loader takes one file for each name, so this one must hold all of Salt's.
_stock = _importlib_util.find_spec("salt.runners.manage")
exec(_stock.loader.get_code(_stock.name), globals())  # type: ignore[union-attr]
_stock_list_state = globals()["list_state"]


def _roll() -> _typing.Tuple[_typing.Dict[str, str], _typing.Set[str]]:
    """The addresses of the present minions, and the ids of all that are enrolled."""
    try:
        with open(_os.path.join(__opts__["cachedir"], "saltgate-present.json"), encoding="utf-8") as file:
            age = _time.time() - _os.fstat(file.fileno()).st_mtime
            roll = _json.load(file)
    except FileNotFoundError:
        return {}, set()
    enrolled = {*roll["present"], *roll["absent"]}
    # With its bridge stopped, this master reaches none of them.
    return (roll["present"] if age < _STALE_SECONDS else {}), enrolled


def list_state(
    subset: _typing.Optional[_typing.Collection[str]] = None, show_ip: bool = False
) -> _typing.Union[_typing.Dict[str, str], _typing.List[str]]:
    """
    List the minions that are connected, directly or through Saltgate. It sends them nothing.

    CLI Example:

    .. code-block:: bash

        salt-run manage.list_state
    """
    present, enrolled = _roll()
    found = {id_: ip for id_, ip in _stock_list_state(subset=subset, show_ip=True).items() if id_ not in enrolled}
    wanted = {subset} if isinstance(subset, str) else set(subset or present)
    found.update((id_, ip) for id_, ip in present.items() if id_ in wanted)
    return found if show_ip else sorted(found)

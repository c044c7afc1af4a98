"""
Runs an entry of the masters' schedule once in the fleet.

Installed by `saltgate bridge`, which overwrites any change.
"""

import hashlib
import json
import os
from typing import Any

import _saltgate
from _saltgate import Map

__opts__: Map
__salt__: Map


def once(fun: str, *args: Any, **kwargs: Any) -> Any:
    """
    Run a runner, unless another master has run it since this one last asked.

    .. code-block:: yaml

        schedule:
          nightly:
            function: saltgate.once
            args: [state.orchestrate, nightly]
            cron: "0 3 * * *"
    """
    run = __salt__[fun]
    kwargs = {name: value for name, value in kwargs.items() if not name.startswith("__")}
    name = hashlib.sha256(json.dumps([fun, args, kwargs], sort_keys=True, default=str).encode()).hexdigest()
    directory = os.path.join(__opts__["cachedir"], "saltgate", "once")
    request: Map = {"op": "once", "name": name}
    try:
        with open(os.path.join(directory, name), encoding="ascii") as file:
            request["seen"] = int(file.read())
    except (FileNotFoundError, ValueError):  # this master has not asked before
        pass
    answer = _saltgate.ask(__opts__, request)
    _saltgate.write_file(directory, name, str(answer["seen"]).encode())
    return run(*args, **kwargs) if answer.get("granted") else "Another master has run it."

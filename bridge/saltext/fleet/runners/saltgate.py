"""
Runs an entry of the masters' schedule once in the fleet.

Installed by `saltgate bridge`, which overwrites any change.
"""

import hashlib
import json
import os
import time
from typing import Any, List

import _saltgate
import salt.runner
from _saltgate import Map

__opts__: Map

_SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}


def _interval(arguments: List[Any]) -> float:
    """Returns the seconds between the runs of the entry with these arguments, or 0 if it names times."""
    for entry in __opts__.get("schedule", {}).values():
        if isinstance(entry, dict) and entry.get("function") == "saltgate.once" and entry.get("args") == arguments:
            return sum(float(entry.get(unit, 0)) * seconds for unit, seconds in _SECONDS.items())
    return 0


def once(fun: str, *args: Any, **kwargs: Any) -> Any:
    """
    Run a runner, unless another master has run it in this period.

    .. code-block:: yaml

        schedule:
          nightly:
            function: saltgate.once
            args: [state.orchestrate, nightly]
            cron: "0 3 * * *"
    """
    kwargs = {name: value for name, value in kwargs.items() if not name.startswith("__")}
    name = hashlib.sha256(json.dumps([fun, args, kwargs], sort_keys=True, default=str).encode()).hexdigest()
    directory = os.path.join(__opts__["cachedir"], "saltgate", "once")
    request: Map = {"op": "once", "name": name, "period": float(_interval([fun, *args]))}
    try:
        with open(os.path.join(directory, name), encoding="ascii") as file:
            request["seen"] = int(file.read())
            request["period"] = time.time() - os.fstat(file.fileno()).st_mtime
        os.utime(os.path.join(directory, name))  # also if the fleet cannot be asked
    except (FileNotFoundError, ValueError):  # this master has not asked before
        pass
    answer = _saltgate.ask(__opts__, request)
    _saltgate.write_file(directory, name, str(answer.get("seen", 0)).encode())
    if not answer.get("granted"):
        return "Another master runs it."
    # As a job of its own, it is in the history, and a bridge that is told to stop waits for it.
    return salt.runner.RunnerClient(dict(__opts__)).cmd(fun, list(args), kwarg=kwargs, print_event=False)

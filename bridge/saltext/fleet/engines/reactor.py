"""
Salt's own reactor, which leaves an event to the master that first had it.

Installed by `saltgate bridge`, which overwrites any change.
"""

from typing import Any, List, Optional

import _saltgate
import salt.utils.reactor
from _saltgate import Map

__opts__: Map


class _Reactor(salt.utils.reactor.Reactor):
    def reactions(self, tag: str, data: Map, reactors: List[str]) -> List[Any]:
        if _saltgate.is_echo(self.opts, tag, data):
            return []
        return super().reactions(tag, data, reactors)


def start(refresh_interval: Optional[int] = None, worker_threads: Optional[int] = None, worker_hwm: Optional[int] = None) -> None:
    given = {"reactor_refresh_interval": refresh_interval, "reactor_worker_threads": worker_threads, "reactor_worker_hwm": worker_hwm}
    for name, value in given.items():
        if value is not None:
            __opts__[name] = value
    _Reactor(__opts__).run()

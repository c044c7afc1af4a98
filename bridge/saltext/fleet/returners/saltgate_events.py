"""
Stands before the user's event_return, so that each event is stored once in the fleet.

Installed by `saltgate bridge`, which overwrites any change.
"""

import logging
from typing import List

import _saltgate
import salt.minion
from _saltgate import Map

__opts__: Map
__context__: Map

log = logging.getLogger(__name__)


def event_return(events: List[Map]) -> None:
    own = [event for event in events if not _saltgate.is_echo(__opts__, event["tag"], event["data"])]
    if not own:
        return
    if __name__ not in __context__:
        __context__[__name__] = salt.minion.MasterMinion({**__opts__, "file_client": "local"})
    for name in __opts__["saltgate.event_return"]:
        try:
            __context__[__name__].returners[f"{name}.event_return"](own)
        except Exception as error:  # as in Salt, one that fails does not keep the events from the others
            log.error("Could not store events - returner '%s' raised exception: %r", name, error)

"""
What the Saltgate bridge needs of the master's cache driver, whichever that is.

Installed by `saltgate bridge`, which overwrites any change.
"""

from typing import Any, Dict, List

import salt.cache
import salt.version

__opts__: Dict[str, Any]

# Before 3008, a minion has one bank, with grains and pillar under one key.
_BANK_PER_KIND = salt.version.__saltstack_version__.major >= 3008


def flush(banks: Dict[str, List[str]]) -> bool:
    """Removes some of grains, pillar and mine for each minion."""
    cache = salt.cache.factory(__opts__)
    for minion, kinds in banks.items():
        if _BANK_PER_KIND:
            for kind in kinds:
                cache.flush(kind, minion)
        elif "mine" in kinds:
            cache.flush(f"minions/{minion}")
        else:
            kept = {kind: data for kind, data in (cache.fetch(f"minions/{minion}", "data") or {}).items() if kind not in kinds}
            if kept:
                cache.store(f"minions/{minion}", "data", kept)
            else:
                cache.flush(f"minions/{minion}", "data")
    return True


def inventory() -> Dict[str, List[str]]:
    """Lists the minions whose grains, and whose mine, the cache holds."""
    cache = salt.cache.factory(__opts__)
    if _BANK_PER_KIND:
        return {kind: list(cache.list(kind)) for kind in ("grains", "mine")}
    minions = list(cache.list("minions"))
    keys = {"grains": "data", "mine": "mine"}
    return {kind: [minion for minion in minions if cache.contains(f"minions/{minion}", key)] for kind, key in keys.items()}

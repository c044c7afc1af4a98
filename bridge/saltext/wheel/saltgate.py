"""
What the Saltgate bridge needs of the running master: its settings, and its cache driver, whichever that is.

Installed by `saltgate bridge`, which overwrites any change.
"""

import os
from typing import Any, Dict, List

import salt.cache
import salt.transport.frame
import salt.utils.job
import salt.utils.minions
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


def features(module_dir: str) -> Dict[str, Any]:
    """Says what the daemon does, which goes by its configuration as that was at its start."""
    has_modules = module_dir in __opts__["module_dirs"]
    return {
        "salt": salt.version.__saltstack_version__.major,
        "id": __opts__["id"],
        "counts_frames": _BANK_PER_KIND or salt.transport.frame.frame_msg_ipc(b"", raw_body=True).startswith(b"\0"),
        "max_event_size": __opts__["max_event_size"],
        "shares_history": has_modules and __opts__["master_job_cache"] == "saltgate",
        "has_own_tokens": "saltgate" not in (__opts__["eauth_tokens"], __opts__.get("eauth_tokens.cache_driver")),
        "keep_seconds": int(salt.utils.job.get_keep_jobs_seconds(__opts__)),
        "stores_runners": bool(__opts__["runner_returns"]),
        "takes_copies": has_modules and (not __opts__["event_return"] or __opts__["event_return"] == "saltgate_events"),
        "has_own_reactor": not os.path.exists(os.path.join(module_dir, "engines", "reactor.py")),
        "wants_presence": bool(__opts__.get("saltgate.presence_events")),
        "poll_seconds": float(__opts__["timeout"] + __opts__["gather_job_timeout"]),
    }


def connected() -> List[str]:
    """Lists the minions that Salt itself takes to be present."""
    return list(salt.utils.minions.CkMinions(__opts__).connected_ids())

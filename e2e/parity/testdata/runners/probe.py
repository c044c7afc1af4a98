"""What the command line cannot say or ask."""

import os
import runpy
from typing import Any, Dict, List

import salt.client


def where() -> str:
    return os.path.basename(__opts__["root_dir"])


def _call(target: str, function: str, *args: Any, **kwargs: Any) -> Dict[str, Any]:
    with salt.client.get_local_client(__opts__["conf_file"]) as client:
        got = client.cmd(target, function, args, kwarg=kwargs, timeout=60, full_return=True)
    return {id_: (got[id_]["ret"], got[id_]["retcode"]) for id_ in sorted(got)}


def arguments(target: str) -> List[str]:
    values = runpy.run_path(os.path.join(__opts__["file_roots"]["base"][-1], "_modules", "odd.py"))["values"]()
    return [seen for seen, _ in _call(target, "odd.seen", values, named=values).values()]


def empties(target: str) -> List[Any]:
    return [_call(target, "odd.empty", index)[target] for index in range(6)]

"""Prints how the installed Salt resolves a minion's configuration. It writes nothing.

The one argument is a request in JSON: the configuration's directory, a proxy's id, the settings to report, and a file
to take as written already.
"""

# ruff: noqa: E402 (the path is changed before the other imports)
import sys

# Python puts the working directory first, and somebody else may own that.
sys.path[:] = [entry for entry in sys.path if entry]

import fnmatch
import glob
import json
import logging
import os
import re
from typing import Any, Dict, List

import salt.config
import salt.exceptions
import salt.utils.yaml

request = json.loads(sys.argv[1])
pending: Dict[str, str] = request.get("pending") or {}
files: List[str] = []
sources: Dict[str, str] = {}
stock_read = salt.config._read_conf_file
stock_glob = glob.glob


def answer(reply: Dict[str, Any]) -> None:
    print("\n" + json.dumps(reply), flush=True)
    os._exit(0)


def read(path: str) -> Dict[str, Any]:
    """Salt's own reader, with a note of which file sets what."""
    path = os.path.normpath(path)
    if path.endswith("_schedule.conf"):
        return {}  # The minion writes it at each start, and Salt renames one that is damaged.
    try:
        settings: Dict[str, Any] = salt.utils.yaml.safe_load(pending[path]) if path in pending else stock_read(path)
    except salt.exceptions.SaltConfigurationError as error:
        # Salt's message quotes the file, which may hold passwords.
        lines = re.findall(r"line (\d+)", str(error))
        answer({"unreadable": path + (f", line {lines[-1]}" if lines else "")})
    files.append(path)
    sources.update(dict.fromkeys(settings, path))
    return settings


def glob_with_pending(pattern: str, **options: Any) -> List[str]:
    directory, name = os.path.split(os.path.normpath(pattern))
    planned = [path for path in pending if fnmatch.fnmatch(os.path.dirname(path), directory)]
    planned = [path for path in planned if fnmatch.fnmatch(os.path.basename(path), name)]
    return sorted({*stock_glob(pattern, **options), *planned})


def describe(value: Any, key: str) -> Dict[str, Any]:
    if value is None or isinstance(value, (str, int, float)):
        return {"text": "" if value is None else str(value), "file": sources.get(key, "")}
    # Of a map, such as ssl, only its keys.
    return {"items": [str(item) for item in value], "file": sources.get(key, "")}


logging.disable(logging.CRITICAL)
salt.config._read_conf_file = read
glob.glob = glob_with_pending  # type: ignore[assignment]
if request["proxy"]:
    opts = salt.config.proxy_config(os.path.join(request["dir"], "proxy"), minion_id=request["proxy"])
else:
    opts = salt.config.minion_config(os.path.join(request["dir"], "minion"))
answer({"files": files, "settings": {key: describe(opts.get(key), key) for key in request["keys"]}})

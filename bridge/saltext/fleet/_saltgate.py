"""
What Saltgate's modules share: the socket to the bridge, and which events are copies.

Installed by `saltgate bridge`, which overwrites any change.
"""

import importlib.util
import logging
import os
import socket
import struct
import time
from typing import IO, Any, Dict, Iterator, Optional

import salt.payload

Map = Dict[str, Any]

_VERSION = 1

# How long a call waits for the bridge. A client sends its job again if the master takes five seconds to publish it.
PATIENT = 5.0
HURRIED = 2.0
# A bridge that hangs is then left alone for as long, so that the master does not wait for it at each call.
_rest_ends = {PATIENT: 0.0, HURRIED: 0.0}


class Unreachable(OSError):
    """The fleet cannot be asked now. Salt takes an OSError for a passing fault, and so keeps the token that it asked for."""


def _hide_token(record: logging.LogRecord) -> bool:
    """Salt logs each token that it cannot check, or does not know. Here that may be good later, or on another master."""
    if str(record.msg).startswith("Token ") and isinstance(record.args, tuple) and record.args:
        record.args = ("(hidden)", *record.args[1:])
    return True


logging.getLogger("salt.auth").addFilter(_hide_token)


def stock(name: str, opts: Map) -> Any:
    """Returns a copy of one of Salt's own modules, set up as its loader would."""
    spec: Any = importlib.util.find_spec(name)
    module: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.__opts__ = opts
    return module


def frame(request: Map) -> bytes:
    body = salt.payload.dumps({"version": _VERSION, **request}, use_bin_type=True)
    return struct.pack(">I", len(body)) + body


def read_frame(file: IO[bytes]) -> Map:
    head = file.read(4)
    size = int.from_bytes(head, "big")
    body = file.read(size)
    if len(head) < 4 or len(body) < size:
        raise EOFError("the answer is cut short")
    return salt.payload.loads(body, encoding="utf-8")


def send(opts: Map, request: Map, wait: float) -> socket.socket:
    if time.monotonic() < _rest_ends[wait]:
        raise Unreachable("the bridge did not answer a moment ago")
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(wait)
        connection.connect(os.path.join(opts["sock_dir"], "saltgate", "bridge.ipc"))
        connection.sendall(frame(request))
    except OSError as error:
        connection.close()
        raise _unreachable(error, wait) from error
    return connection


def _unreachable(error: Exception, wait: float) -> Unreachable:
    if isinstance(error, socket.timeout):
        _rest_ends[wait] = time.monotonic() + wait
    return Unreachable(f"the Saltgate bridge does not answer: {error}")


def answers(opts: Map, request: Map, wait: float) -> Iterator[Map]:
    """Yields each part of the bridge's answer."""
    with send(opts, request, wait) as connection, connection.makefile("rb") as file:
        while True:
            try:
                answer = read_frame(file)
            except (OSError, EOFError) as error:
                raise _unreachable(error, wait) from error
            if "error" in answer:
                raise Unreachable(f"the Saltgate bridge says: {answer['error']}")
            yield answer
            if not answer.get("more"):
                return


def ask(opts: Map, request: Map, wait: float = PATIENT) -> Map:
    return {key: value for answer in answers(opts, request, wait) for key, value in answer.items()}


def get_secret(opts: Map, kind: str, name: Any) -> Optional[Map]:
    """Returns what the fleet keeps under a token or a session's id, which may be anything that a client has sent."""
    if not isinstance(name, str) or not 0 < len(name) <= 256:
        return None
    return ask(opts, {"op": "get", "kind": kind, "name": name}).get("data")


def set_secret(opts: Map, kind: str, name: str, data: Map, seconds: float) -> None:
    ask(opts, {"op": "set", "kind": kind, "name": name, "data": data, "keep": max(int(seconds), 0) + 1})


def drop_secret(opts: Map, kind: str, name: Any) -> None:
    """Returns once no master takes it any more."""
    if get_secret(opts, kind, name) is not None:
        ask(opts, {"op": "drop", "kind": kind, "name": name})


def write_file(directory: str, name: str, content: bytes) -> None:
    """Writes a file that only the master's user can read, and that no reader sees a part of."""
    os.makedirs(os.path.dirname(directory), mode=0o755, exist_ok=True)
    os.makedirs(directory, mode=0o700, exist_ok=True)
    draft = os.path.join(directory, f".{name}.{os.getpid()}")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
    os.rename(draft, os.path.join(directory, name))


def is_echo(opts: Map, tag: str, data: Any) -> bool:
    """Tells whether nothing should act on an event: it is a copy of another master's, or the bridge's own sign-in."""
    if not isinstance(data, dict):
        return False
    if "saltgate_copy" in data:
        return True
    if tag != "salt/auth" or "saltgate_start" in data:
        return False
    try:
        with open(os.path.join(opts["pki_dir"], "saltgate", "bridge.pub"), encoding="ascii") as file:
            return str(data.get("pub")).split() == file.read().split()
    except FileNotFoundError:
        return False

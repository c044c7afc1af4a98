"""
Tokens that work on every master of a fleet, for Salt 3006 and 3007.

One that is made while the fleet cannot be reached lies in Salt's own store, and works on this master alone.

Installed by `saltgate bridge`, which overwrites any change.
"""

import logging
import secrets
import time
from typing import Iterable

import _saltgate
import salt.tokens.localfs as _local
from _saltgate import Map

log = logging.getLogger(__name__)


def mk_token(opts: Map, tdata: Map) -> Map:
    token = secrets.token_hex(32)
    try:
        _saltgate.set_secret(opts, "token", token, tdata, tdata["expire"] - time.time())
    except _saltgate.Unreachable as error:
        log.warning("A new token works on this master alone: %s", error)
        return _local.mk_token(opts, tdata)
    return {**tdata, "token": token}


def get_token(opts: Map, tok: str) -> Map:
    tdata = _local.get_token(opts, tok) or _saltgate.get_secret(opts, "token", tok)
    return {**tdata, "token": tok} if tdata else {}


def rm_token(opts: Map, tok: str) -> None:
    if tok in list_tokens(opts):
        _local.rm_token(opts, tok)
    else:
        _saltgate.drop_secret(opts, "token", tok)


def list_tokens(opts: Map) -> Iterable[str]:
    """The fleet's tokens cannot be listed, and go away by themselves."""
    return _local.list_tokens(opts)

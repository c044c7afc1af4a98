"""
Salt's own rest_cherrypy, with sessions that work on every master of a fleet.

Installed by `saltgate bridge`, which overwrites any change.
"""

import datetime
import logging
import time
from typing import Any, Dict, Optional, Tuple

import _saltgate
from _saltgate import Map

__opts__: Map

log = logging.getLogger(__name__)

_Session = Tuple[Map, datetime.datetime]
# CherryPy saves a session after each request, to put off its end. The fleet hears of that only so often.
_RENEW_SECONDS = 60


class _Sessions:
    """
    Takes the place of the dict in which CherryPy keeps sessions.

    Those that have not logged in stay in this process, and so do those that did while the fleet could not be reached.
    """

    def __init__(self, opts: Map) -> None:
        self._opts = opts
        self._local: Dict[str, _Session] = {}

    def _shared(self, id_: str) -> Optional[Map]:
        try:
            return _saltgate.get_secret(self._opts, "session", id_)
        except _saltgate.Unreachable as error:
            log.debug("Only this master's own sessions work: %s", error)
            return None

    def get(self, id_: str, absent: Any = None) -> Any:
        if id_ in self._local:
            return self._local.get(id_, absent)
        shared = self._shared(id_)
        return (shared["data"], datetime.datetime.fromtimestamp(shared["ends"])) if shared else absent

    def __contains__(self, id_: str) -> bool:
        return self.get(id_) is not None

    def __setitem__(self, id_: str, session: _Session) -> None:
        data, ends = session[0], session[1].timestamp()
        if not isinstance(data.get("token"), str) or (id_ in self._local and not _is_login()):
            self._local[id_] = session
            return
        shared = self._shared(id_)
        if shared and shared["data"] == data and ends - shared["ends"] < _RENEW_SECONDS:
            return
        # A request that was under way at a logout must not bring the session back, here or on other masters.
        if not shared and not _is_login():
            return
        try:
            _saltgate.set_secret(self._opts, "session", id_, {"data": data, "ends": ends}, ends - time.time())
            self._local.pop(id_, None)
        except _saltgate.Unreachable:
            if not shared:
                self._local[id_] = session

    def pop(self, id_: str, absent: Any = None) -> None:
        if self._local.pop(id_, None) is None:
            _saltgate.drop_secret(self._opts, "session", id_)

    def __delitem__(self, id_: str) -> None:
        del self._local[id_]

    def copy(self) -> Dict[str, _Session]:
        """CherryPy looks for sessions that have ended. The fleet's go away by themselves."""
        return self._local.copy()

    def __len__(self) -> int:
        return len(self._local)


def _is_login() -> bool:
    import cherrypy

    return "X-Auth-Token" in cherrypy.response.headers


def _stock() -> Any:
    return _saltgate.stock("salt.netapi.rest_cherrypy", dict(__opts__))


def __virtual__() -> bool:
    return bool(__opts__.get("rest_cherrypy")) and bool(_stock().__virtual__())


def start() -> None:
    import cherrypy

    opts = dict(__opts__)

    def hold() -> None:
        """A bridge that is told to stop waits until this connection is closed."""
        try:
            cherrypy.request.saltgate_hold = _saltgate.send(opts, {"op": "hold"}, _saltgate.HURRIED)
        except _saltgate.Unreachable as error:
            log.debug("No bridge waits for this request: %s", error)

    def release() -> None:
        if hasattr(cherrypy.request, "saltgate_hold"):
            cherrypy.request.saltgate_hold.close()

    cherrypy.lib.sessions.RamSession.cache = _Sessions(opts)
    cherrypy.config.update({"hooks.on_start_resource": hold, "hooks.on_end_resource": release})
    _stock().start()

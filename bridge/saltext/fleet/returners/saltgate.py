"""
A job cache that all masters of a fleet share, through their bridges.

All that passes through here also goes to Salt's own local_cache, so the master works on without its bridge. What the
bridge cannot take now waits in a spool. Most returns never come here: the bridge stores those itself.

Installed by `saltgate bridge`, which overwrites any change.
"""

import glob
import hashlib
import logging
import os
import shutil
import threading
import time
from typing import Any, Dict, Iterable, List, Optional

import _saltgate
import salt.payload
import salt.utils.jid
import salt.utils.job
from _saltgate import Map

__opts__: Map

log = logging.getLogger(__name__)
_local: Any = None

_CREDENTIALS = ("key", "token", "password")
# What a master publishes of a job's load, and of its kwargs.
_PUBLISHED = ("fun", "arg", "tgt", "jid", "ret", "tgt_type", "to", "user")
_PUBLISHED_KWARGS = (
    "master_id",
    "delimiter",
    "id",
    "ret_config",
    "metadata",
    "module_executors",
    "executor_opts",
    "ret_kwargs",
    "start_event",
)
# What a lookup returns is in the history already, and a client that polls would push the jobs out with its copies.
_KEEP_LOOKUP_SECONDS = 600


def __init__(opts: Map) -> None:
    global _local
    _local = _saltgate.stock("salt.returners.local_cache", opts)


def _own_dir(*names: str) -> str:
    return os.path.join(__opts__["cachedir"], "saltgate", *names)


def _has_file(jid: str, name: str) -> bool:
    job_dir = salt.utils.jid.jid_dir(jid, os.path.join(__opts__["cachedir"], "jobs"), __opts__["hash_type"])
    return os.path.exists(os.path.join(job_dir, name))


def _other_local_loads(known: Iterable[str]) -> Dict[str, Map]:
    """Returns the jobs that only this master has. Reading the others too would double the time for a listing."""
    root = os.path.join(__opts__["cachedir"], "jobs")
    directories = set(glob.glob(os.path.join(glob.escape(root), "*", "*")))
    if directories:
        digest = getattr(hashlib, __opts__["hash_type"])
        hashes = {digest(jid.encode()).hexdigest() for jid in known}
        directories = {path for path in directories if path[len(root) :].replace(os.sep, "") not in hashes}
    loads = {}
    for directory in directories:
        try:
            with open(os.path.join(directory, _local.LOAD_P), "rb") as file:
                load = salt.payload.load(file)
            loads[load["jid"]] = load
        except FileNotFoundError:  # it has a jid, and no load
            pass
        except Exception as error:
            log.warning("Cannot read the job in %s: %r", directory, error)
    return loads


def _leave_for_bridge(directory: str, content: bytes) -> None:
    try:
        _saltgate.write_file(_own_dir(directory), f"{time.time_ns()}-{os.getpid()}-{threading.get_ident()}", content)
    except OSError as error:
        log.error("Cannot leave a file for the Saltgate bridge: %s", error)


def _share(jid: str, *records: Map, is_lookup: bool = False) -> None:
    keep = int(salt.utils.job.get_keep_jobs_seconds(__opts__))
    request = {
        "op": "store",
        "records": [{"jid": str(jid), **record} for record in records],
        "keep": min(keep or _KEEP_LOOKUP_SECONDS, _KEEP_LOOKUP_SECONDS) if is_lookup else keep,
    }
    if _has_file(jid, _local.LOAD_P) and not _has_file(jid, "nocache") and not __opts__.get("job_cache_store_endtime"):
        request["jid"] = str(jid)  # the bridge may store its returns by itself
    try:
        _saltgate.ask(__opts__, request, _saltgate.HURRIED)
    except _saltgate.Unreachable as error:
        log.debug("Job %s waits in the spool: %s", jid, error)
        _leave_for_bridge("spool", _saltgate.frame(request))


def _read(group: str, jid: str = "", level: int = logging.WARNING, wait: float = _saltgate.PATIENT) -> List[Map]:
    """Returns the fleet's records, or none if it cannot be asked."""
    try:
        answers = _saltgate.answers(__opts__, {"op": "read", "kind": group, "jid": str(jid)}, wait)
        return [record for answer in answers for record in answer.get("records", ())]
    except _saltgate.Unreachable as error:
        log.log(level, "This is only what this master knows, and not the fleet's history: %s", error)
        return []


def _loads(records: Iterable[Map]) -> Dict[str, Map]:
    """Returns each job's first load. A job that no master has published has only an outline."""
    found: Dict[str, Dict[str, Map]] = {"load": {}, "outline": {}}
    for record in records:
        if record["kind"] in found:
            found[record["kind"]].setdefault(record["jid"], record["data"])
    return {**found["outline"], **found["load"]}


def _end_times(records: Iterable[Map]) -> Dict[str, str]:
    return {record["jid"]: record["data"] for record in records if record["kind"] == "end"}


def _fleets_load(jid: str, wait: float) -> Map:
    records = _read("jobs", jid, logging.DEBUG, wait)  # each `salt` command asks
    load = _loads(records).get(str(jid), {})
    minions = {minion for record in records if record["kind"] == "minions" for minion in record["data"]}
    if load and minions:
        load["Minions"] = sorted(minions)
    return load


def _is_bridges_call(load: Map) -> bool:
    return str(load.get("fun")).startswith("wheel.saltgate.")


def _note_accepted(load: Map, minions: List[str]) -> None:
    """Leaves the job as it is about to be published, for a bridge that does not hear that."""
    kwargs = load.get("kwargs") or {}
    job = {key: load[key] for key in _PUBLISHED if key in load}
    if "master_id" in __opts__:
        job["master_id"] = __opts__["master_id"]
    job.update({key: kwargs[key] for key in _PUBLISHED_KWARGS if key in kwargs})
    # A master of syndics later adds the user's rights, without which those would run the job as root's.
    note = {"version": 1, "load": job, "minions": minions, "partial": bool(__opts__["order_masters"])}
    _leave_for_bridge("accepted", salt.payload.dumps(note))


def _adopt(jid: str, load: Map) -> None:
    """Files another master's job here, as the return that has come for it would otherwise be taken for the job."""
    _local.prep_jid(nocache=(load.get("kwargs") or {}).get("nocache", False), passed_jid=jid)
    minions = load.pop("Minions", [])
    _local.save_minions(jid, minions)
    _local.save_load(jid, load, minions)


def _is_listable(jid: str, load: Map) -> bool:
    """Tells whether the runners can list and search a job that a minion has described. One that they cannot would break every listing."""
    try:
        job = salt.utils.jid.format_jid_instance(jid, load)
    except Exception:
        return False
    targets = job["Target"] if isinstance(job["Target"], list) else [job["Target"]]
    return all(isinstance(text, str) for text in [job["Function"], *targets]) and isinstance(job.get("Metadata", {}), dict)


def prep_jid(nocache: bool = False, passed_jid: Optional[str] = None) -> str:
    return _local.prep_jid(nocache=nocache, passed_jid=passed_jid)


def save_load(jid: str, load: Map, minions: Optional[List[str]] = None) -> None:
    """Salt calls this for each job, and again with each of its returns."""
    if minions is not None:
        minions = list(minions)
        if load.get("cmd") == "publish":
            _note_accepted(load, minions)
    elif _has_file(jid, _local.LOAD_P) or _is_bridges_call(load):
        return
    elif "_ssh_version" in __opts__:  # salt-ssh names its targets to local_cache alone
        minions = []
    else:
        known = _fleets_load(jid, _saltgate.HURRIED)
        if known:
            _adopt(jid, known)
            return
        if not _is_listable(jid, load):
            log.warning("Job %r of %r is malformed, and is not listed", jid, load.get("id"))
            return
    if not load.get("tgt"):  # local_cache raises on a job with no list of minions
        _local.save_minions(jid, [load["id"]] if "id" in load else [])
    kind = "outline" if "return" in load else "load"
    load = {key: value for key, value in load.items() if key != "return"}  # or each listing would read it
    _local.save_load(jid, load, minions)
    shared = {key: value for key, value in load.items() if key not in _CREDENTIALS}
    if isinstance(shared.get("kwargs"), dict):
        shared["kwargs"] = {key: value for key, value in shared["kwargs"].items() if key not in _CREDENTIALS}
    if minions is None:
        minions = _local.get_load(jid).get("Minions", [])
    _share(jid, {"kind": kind, "data": shared}, {"kind": "minions", "data": minions})


def save_minions(jid: str, minions: Iterable[str], syndic_id: Optional[str] = None) -> None:
    minions = [minion for minion in minions if isinstance(minion, str)]
    _local.save_minions(jid, minions, syndic_id=syndic_id)
    _share(jid, {"kind": "minions", "data": minions})


def returner(load: Map) -> None:
    if _is_bridges_call(load):
        return
    _local.returner(load)
    if "_ssh_version" in __opts__:
        save_minions(load["jid"], [load["id"]])
    if not _has_file(load["jid"], "nocache"):
        data = {key: load[key] for key in ("return", "retcode", "success", "out") if key in load}
        is_lookup = str(load.get("fun")).startswith("runner.jobs.")
        _share(load["jid"], {"kind": "return", "minion": load["id"], "data": data}, is_lookup=is_lookup)


def update_endtime(jid: str, when: str) -> None:
    _local.update_endtime(jid, when)
    _share(jid, {"kind": "end", "data": when})


def get_endtime(jid: str) -> Any:
    return _end_times(_read("heads", jid)).get(str(jid)) or _local.get_endtime(jid)


def get_load(jid: str) -> Map:
    return _fleets_load(jid, _saltgate.PATIENT) or _local.get_load(jid)


def _left_by_bridge(jid: str) -> List[Map]:
    """Returns the bridge's copy of the returns that it has stored by itself."""
    records = []
    directory = _own_dir("returns", hashlib.sha256(str(jid).encode()).hexdigest())
    for path in sorted(glob.glob(os.path.join(glob.escape(directory), "*"))):
        try:
            with open(path, "rb") as file:
                records += _saltgate.read_frame(file)["records"]
        except (OSError, EOFError) as error:
            log.warning("Cannot read %s: %s", path, error)
    return records


def get_jid(jid: str) -> Dict[str, Map]:
    returns: Dict[str, Map] = {}
    for record in _read("results", jid) + _left_by_bridge(jid):
        returns.setdefault(record["minion"], record["data"])
    return {**_local.get_jid(jid), **returns}


def get_jids() -> Dict[str, Map]:
    records = _read("heads")
    loads = _loads(records)
    loads = {**_other_local_loads(loads), **loads}
    jobs = {}
    for jid, load in loads.items():
        try:
            jobs[jid] = salt.utils.jid.format_jid_instance(jid, load)
        except Exception as error:  # one job must not hide the others
            log.warning("Job %r is malformed: %r", jid, error)
    if __opts__.get("job_cache_store_endtime"):
        end_times = _end_times(records)
        for jid, job in jobs.items():
            end_time = end_times.get(jid) or _local.get_endtime(jid)
            if end_time:
                job["EndTime"] = end_time
    return jobs


def get_jids_filter(count: int, filter_find_job: bool = True) -> List[Map]:
    jobs = [{**job, "JID": jid} for jid, job in sorted(get_jids().items())]
    wanted = [job for job in jobs if not filter_find_job or job["Function"] != "saltutil.find_job"]
    return wanted[max(len(wanted) - count, 0) :]


def clean_old_jobs() -> None:
    """NATS drops the fleet's old jobs by itself."""
    _local.clean_old_jobs()
    keep = salt.utils.job.get_keep_jobs_seconds(__opts__)
    if not keep:
        return
    for directory in ("returns", "spool", "accepted"):
        for path in glob.glob(os.path.join(glob.escape(_own_dir(directory)), "*")):
            try:
                if time.time() - os.path.getmtime(path) > keep:
                    (shutil.rmtree if directory == "returns" else os.remove)(path)
            except FileNotFoundError:  # the bridge has just taken it
                pass

"""Gives a shim to each minion that Salt's fixtures make, and a bridge to each master that such a minion names."""

from dataclasses import dataclass
from pathlib import Path

import psutil
from installation import Installation, SaltgateError, Service, wait_until
from saltfactories.bases import SaltDaemon
from saltfactories.daemons.proxy import SaltProxyMinion
from saltfactories.daemons.syndic import SaltSyndic


@dataclass
class Master:
    daemon: SaltDaemon
    fleet: str = ""
    bridge: Service | None = None

    def key_file(self, minion_id: str) -> Path:
        return Path(self.daemon.config["pki_dir"], "minions", minion_id)


@dataclass
class Minion:
    daemon: SaltDaemon
    masters: list[Master]
    shim: Service

    @property
    def fleet(self) -> str:
        return self.masters[0].fleet


class Wiring:
    """Masters share a fleet only if one minion names them both, since the tests take them for strangers."""

    def __init__(self, saltgate: Installation) -> None:
        self.saltgate = saltgate
        self.masters: dict[str, Master] = {}  # by configuration directory
        self.minions: dict[str, Minion] = {}  # the same
        self.deleted_files: set[str] = set()

    def master_started(self, daemon: SaltDaemon) -> None:
        master = self.masters.get(daemon.config_dir)
        if master is None or master.daemon is not daemon:
            self.masters[daemon.config_dir] = Master(daemon)
        elif master.bridge:
            self.start_bridge(master, master.fleet)

    def start_bridge(self, master: Master, fleet: str) -> None:
        if master.bridge is None:
            master.fleet = fleet
            master.bridge = self.saltgate.new_bridge(fleet, master.daemon.config_dir)
        if master.daemon.is_running():
            master.bridge.start()
            master.bridge.await_metric("saltgate_ready")

    def connect(self, daemon: SaltDaemon, mandate: str) -> Minion | None:
        """Puts a running shim before the minion. A minion that names no master of the fixtures' gets none."""
        self.revoke_deleted_keys()
        minion = self.minions.get(daemon.config_dir)
        if minion is None or minion.daemon is not daemon or not self.saltgate.is_enrolled(minion.fleet, daemon.id):
            masters = minion.masters if minion and minion.daemon is daemon else self.masters_of(daemon)
            if not masters:
                return None
            if minion:
                minion.shim.stop()
            minion = self.enrol(daemon, masters, mandate)
        minion.shim.start()
        minion.shim.await_metric("saltgate_shim_connected")
        return minion

    def masters_of(self, daemon: SaltDaemon) -> list[Master]:
        prefix = "syndic_" if isinstance(daemon, SaltSyndic) else ""
        named = daemon.config[prefix + "master"]
        addresses = [named] if isinstance(named, str) else named
        wanted = {address if ":" in address else f"{address}:{daemon.config[prefix + 'master_port']}" for address in addresses}
        wanted = {address.replace("localhost", "127.0.0.1") for address in wanted}
        masters = {"{interface}:{ret_port}".format_map(master.daemon.config): master for master in self.masters.values()}
        return [master for address, master in masters.items() if address in wanted]

    def enrol(self, daemon: SaltDaemon, masters: list[Master], mandate: str) -> Minion:
        fleets = {master.fleet for master in masters if master.fleet} or {f"fleet{next(self.saltgate.serials)}"}
        if len(fleets) > 1:
            raise SaltgateError(f"{daemon.id} names masters that are already in different fleets")
        fleet = fleets.pop()
        for master in masters:
            self.start_bridge(master, fleet)

        token_flags = ["--mandate", mandate] if mandate else []
        join_flags = ["--minion-config", daemon.config_dir]
        if isinstance(daemon, SaltProxyMinion):
            join_flags += ["--proxy-id", daemon.id]
        minion = Minion(daemon, masters, self.saltgate.new_shim(fleet, daemon.id, token_flags, join_flags))
        self.minions[daemon.config_dir] = minion

        files = [master.key_file(daemon.id) for master in masters if master.daemon.is_running()]
        wait_until(f"the masters have a key for {daemon.id}", lambda: all(file.exists() for file in files))
        return minion

    def revoke_deleted_keys(self) -> None:
        """Fixtures remove a minion by deleting its key file. Behind Saltgate that takes `ca revoke`, or the bridge files it again."""
        deleted, self.deleted_files = self.deleted_files, set()
        for minion in self.minions.values():
            files = {master.key_file(minion.daemon.id): master for master in minion.masters}
            if deleted.isdisjoint(map(str, files)) or minion.daemon.is_running():
                continue
            minion.shim.stop()
            if self.saltgate.is_enrolled(minion.fleet, minion.daemon.id):
                self.saltgate.revoke(minion.fleet, minion.daemon.id)

    def stop_unused(self) -> None:
        """A bridge ends with its master. A shim outlasts its minion while a master runs, for salt-call."""
        for minion in self.minions.values():
            if not any(host.daemon.is_running() for host in [minion, *minion.masters]):
                minion.shim.stop()
        for master in self.masters.values():
            if master.bridge and not master.daemon.is_running():
                master.bridge.stop()

    def direct_subscribers(self) -> list[str]:
        """Returns the command of each process, other than a bridge, that takes jobs from a master."""
        job_ports = {master.daemon.config["publish_port"] for master in self.masters.values() if master.daemon.is_running()}
        bridges = {master.bridge.process.pid for master in self.masters.values() if master.bridge and master.bridge.process}
        pids = {
            connection.pid
            for connection in psutil.net_connections("tcp")
            if connection.status == psutil.CONN_ESTABLISHED and connection.raddr.port in job_ports and connection.pid
        }
        return [" ".join(psutil.Process(pid).cmdline()) for pid in pids - bridges]

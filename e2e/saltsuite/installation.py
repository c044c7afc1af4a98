"""Runs Saltgate's programs as an operator would. It takes fixed ports, as the sandbox has a network of its own."""

import itertools
import json
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

PATIENCE_SECONDS = 120

# These are below the range from which Salt's factories get theirs. A shim takes a port and the one below it.
ports = itertools.count(20001, 2)


class SaltgateError(Exception):
    pass


def run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
    if result.returncode != 0:
        raise SaltgateError(f"{Path(command[0]).name} {command[1]}: {result.stderr}")
    return result.stdout


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SaltgateError(f"waited {PATIENCE_SECONDS} s until {what}")
        time.sleep(0.1)


class Service:
    """A long-running program of Saltgate's. It can be started again once it has been stopped."""

    def __init__(self, log: Path, *command: str | Path) -> None:
        self.log = log
        self.metrics_address = f"127.0.0.1:{next(ports)}"
        self.command = [*command, "--metrics-listen", self.metrics_address]
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self.process is None:
            with self.log.open("a") as log:
                self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def stop(self) -> None:
        if self.process is not None:
            self.process.terminate()
            self.process.wait(PATIENCE_SECONDS)
            self.process = None

    def await_metric(self, name: str) -> None:
        """Waits until the metric is there, and none of its series is 0."""
        wait_until(f"{self.log.stem} has {name}", lambda: min(self.metric(name), default=0) > 0)

    def metric(self, name: str) -> list[float]:
        """Returns the value of each series of the metric, and none until the program listens."""
        if self.process is None or self.process.poll() is not None:
            raise SaltgateError(f"{self.log.stem} has exited: {self.log.read_text()[-1000:]}")
        try:
            with urllib.request.urlopen(f"http://{self.metrics_address}/metrics", timeout=PATIENCE_SECONDS) as response:
                lines = response.read().decode().splitlines()
        except OSError:
            return []
        return [float(line.rpartition(" ")[2]) for line in lines if line.startswith((name + " ", name + "{"))]


class Installation:
    """One `saltgate up`, and the means to add bridges and shims to it."""

    def __init__(self, programs: Path, logs: Path) -> None:
        self.saltgate = programs / "saltgate"
        self.shim = programs / "saltgate-shim"
        self.logs = logs
        self.state = Path(tempfile.mkdtemp(prefix="saltgate-"))
        self.serials = itertools.count(1)
        gateway = f"127.0.0.1:{next(ports)}"
        flags = ["--dir", str(self.state / "centre"), "--listen", gateway, "--url", f"https://{gateway}", "--drain", "1s"]
        self.centre = Service(logs / "centre.log", self.saltgate, "up", *flags)
        self.centre.start()
        self.centre.await_metric("saltgate_ca_signer_expiry_timestamp_seconds")

    def admin(self, *arguments: str) -> str:
        return run(self.saltgate, *arguments, "--dir", self.state / "centre").strip()

    def new_bridge(self, fleet: str, master_config: str) -> Service:
        name = f"bridge{next(self.serials)}"
        token = self.admin("ca", "token", "--role", "bridge", "--fleet", fleet, "--id", name)
        flags = ["--dir", str(self.state / name), "--master-config", master_config, "--token", token, "--drain", "1s"]
        return Service(self.logs / f"{name}.log", self.saltgate, "bridge", *flags)

    def new_shim(self, fleet: str, minion_id: str, token_flags: list[str], join_flags: list[str]) -> Service:
        """Enrols a minion, and points its configuration at the shim."""
        name = f"shim{next(self.serials)}"
        token = self.admin("ca", "token", "--fleet", fleet, "--id", minion_id, "--replace", *token_flags)
        flags = ["--listen", f"127.0.0.1:{next(ports)}", "--wait", f"{PATIENCE_SECONDS}s", *join_flags]
        run(self.shim, "join", "--dir", self.state / name, "--token", token, *flags)
        return Service(self.logs / f"{name}.log", self.shim, "run", "--dir", self.state / name)

    def revoke(self, fleet: str, minion_id: str) -> None:
        self.admin("ca", "revoke", minion_id, "--fleet", fleet, "--role", "minion")

    def is_enrolled(self, fleet: str, minion_id: str) -> bool:
        members = json.loads(self.admin("ca", "list", "--fleet", fleet, "--json"))
        return any(member["id"] == minion_id and member["state"] == "active" for member in members)

    def messages(self) -> int:
        """Counts the jobs and the steps of requests that the gateway has passed on."""
        return int(sum(self.centre.metric("saltgate_gateway_jobs_total") + self.centre.metric("saltgate_gateway_calls_total")))

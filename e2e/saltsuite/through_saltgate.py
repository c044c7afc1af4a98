"""A pytest plug-in that puts Saltgate between the masters and minions of pytest-salt-factories, and checks that it is used."""

import sys
from collections.abc import Generator
from pathlib import Path

import pytest
from installation import Installation, SaltgateError
from saltfactories.bases import SaltDaemon
from saltfactories.daemons.master import SaltMaster
from saltfactories.daemons.minion import SaltMinion
from saltfactories.daemons.proxy import SaltProxyMinion
from saltfactories.daemons.syndic import SaltSyndic
from wiring import Wiring

MINIONS = (SaltMinion, SaltProxyMinion, SaltSyndic)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--saltgate", type=Path, required=True, help="directory of saltgate and saltgate-shim")


def pytest_sessionstart(session: pytest.Session) -> None:
    logs = session.config.getoption("--record-to").parent
    plugin = ThroughSaltgate(Installation(session.config.getoption("--saltgate"), logs))
    session.config.pluginmanager.register(plugin)


class ThroughSaltgate:
    def __init__(self, saltgate: Installation) -> None:
        self.saltgate = saltgate
        self.wiring = Wiring(saltgate)
        self.directory = ""  # of the test that is running
        self.wrap_factories()
        sys.addaudithook(self.note_deletion)

    def wrap_factories(self) -> None:
        """The factories have callbacks for this, but only log what those raise, and the test would go on without Saltgate."""
        stock_start = SaltDaemon.start
        stock_terminate = SaltDaemon.terminate
        stock_salt_call = SaltMinion.salt_call_cli

        def start(daemon: SaltDaemon, *args: str, **kwargs: object) -> object:
            if isinstance(daemon, MINIONS):
                self.wiring.connect(daemon, self.mandate(daemon))
            result = stock_start(daemon, *args, **kwargs)
            if isinstance(daemon, SaltMaster):
                self.wiring.master_started(daemon)
            self.refuse_direct_minions()
            return result

        def terminate(daemon: SaltDaemon) -> object:
            result = stock_terminate(daemon)
            self.wiring.revoke_deleted_keys()
            self.wiring.stop_unused()
            return result

        def salt_call_cli(daemon: SaltMinion, *args: object, **kwargs: object) -> object:
            if not daemon.is_running():
                self.wiring.connect(daemon, self.mandate(daemon))
            return stock_salt_call(daemon, *args, **kwargs)

        SaltDaemon.start = start
        SaltDaemon.terminate = terminate
        SaltMinion.salt_call_cli = salt_call_cli

    def mandate(self, daemon: SaltDaemon) -> str:
        if isinstance(daemon, SaltSyndic):
            return "syndic"
        if daemon.config.get("metaproxy") == "deltaproxy":
            return "proxies"
        # Resources are declared in pillar, so the minion's configuration does not show them.
        if self.directory.startswith("resources"):
            return "resources"
        return ""

    def note_deletion(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == "os.remove":
            self.wiring.deleted_files.add(str(arguments[0]))

    def refuse_direct_minions(self) -> None:
        commands = self.wiring.direct_subscribers()
        if commands:
            raise SaltgateError(f"these take jobs from a master directly: {commands}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.directory = item.path.parent.name
        self.wiring.revoke_deleted_keys()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        before = self.saltgate.messages()
        yield
        item.user_properties.append(("saltgate_messages", self.saltgate.messages() - before))
        self.refuse_direct_minions()

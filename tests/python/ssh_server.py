"""A real sshd on loopback, with keys, configuration and a home folder of its own."""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import threading
from pathlib import Path


def descendants(pid: int) -> list[int]:
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parents[int(stat.parent.name)] = int(stat.read_bytes().rpartition(b")")[2].split()[1])
    found = [pid]
    for parent in found:
        found += [child for child, its_parent in parents.items() if its_parent == parent]
    return found[1:]


def runners_below(pid: int) -> list[int]:
    """The oldest first, so a runner comes before the child in which it measures."""
    runners = []
    for process in descendants(pid):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{process}/comm").read_text() == "kiln-runner\n":
                runners.append(process)
    return runners


class SshServer:
    """Holds the port itself and starts `sshd -i` for each connection, so that nothing can take the port in between."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.home = folder / "home"
        self.temporary = folder / "temporary"
        self.home.mkdir()
        self.temporary.mkdir()
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # Its empty chroot, which the init system would make.
        for key in ("host_key", "user_key", "stranger_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "known_hosts").write_text("test-host " + (folder / "host_key.pub").read_text())
        (folder / "sshd_config").write_text(f"""
            HostKey "{folder}/host_key"
            AuthorizedKeysFile "{folder}/user_key.pub"
            AuthenticationMethods publickey
            StrictModes no
            UsePAM no
            PermitUserRC no
            LoginGraceTime 0
            SetEnv "HOME={self.home}" "TMPDIR={self.temporary}"
        """)

        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.url = f"ssh://127.0.0.1:{self.port}"
        #: One for each connection so far.
        self.sessions: list[subprocess.Popen[bytes]] = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def environment(self, key: str = "user_key") -> dict[str, str]:
        """With this, every host name leads to this server, and ssh reads nothing of the user's."""
        config = self.folder / f"{key}_config"
        config.write_text(f"""
            HostName 127.0.0.1
            Port {self.port}
            HostKeyAlias test-host
            IdentityFile "{self.folder}/{key}"
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile "{self.folder}/known_hosts"
            GlobalKnownHostsFile /dev/null
            KexAlgorithms curve25519-sha256
            BatchMode yes
        """)
        return {"KILN_SSH": f"ssh -F {shlex.quote(str(config))}", "KILN_REMOTE_TIMEOUT": "600"}

    def _accept(self) -> None:
        command = ["/usr/sbin/sshd", "-i", "-f", f"{self.folder}/sshd_config", "-E", f"{self.folder}/sshd.log"]
        with contextlib.suppress(OSError):
            while True:
                with self._listener.accept()[0] as connection:
                    link = connection.fileno()
                    self.sessions.append(subprocess.Popen(command, stdin=link, stdout=link))

    def cut(self, session: subprocess.Popen[bytes]) -> None:
        """As if that machine had lost power."""
        if session.poll() is None:
            for pid in [session.pid, *descendants(session.pid)]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        session.wait()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for session in self.sessions:
            self.cut(session)

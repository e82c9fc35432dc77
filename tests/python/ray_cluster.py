"""A real Ray cluster on loopback. As a program, it is one node of it, and lasts until its input ends."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from typing import Any

from ssh_server import descendants

LOOPBACK = "127.0.0.1"
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On any system, this makes loopback the address of every process. Otherwise each asks for a route to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_raylet_start_wait_time_s": "600",
    "RAY_gcs_server_request_timeout_seconds": "600",
    "RAY_py_gcs_connect_timeout_s": "600",
}
# A loaded machine must not pass for a dead node, nor Ray kill a worker for the memory that other tests use.
SYSTEM_CONFIG = {
    "health_check_timeout_ms": 600_000,
    "worker_register_timeout_seconds": 600,
    "agent_register_timeout_ms": 600_000,
    "gcs_rpc_server_connect_timeout_s": 600,
    "gcs_rpc_server_reconnect_timeout_s": 600,
    "memory_monitor_refresh_ms": 0,
    "enable_metrics_collection": False,
    "enable_worker_prestart": False,
}


class RayCluster:
    def __init__(self) -> None:
        # Ray puts sockets here, whose paths may have at most 107 bytes.
        self.folder = tempfile.mkdtemp(prefix="ray-", dir="/tmp")
        self.environment = {**ENVIRONMENT, "RAY_TMPDIR": self.folder, "RAY_AUTH_TOKEN": secrets.token_hex()}
        self.nodes: list[subprocess.Popen[str]] = []

    def add_node(self, gpus: int = 0) -> None:
        """Ray takes the number of GPUs on trust."""
        head = [self.environment["RAY_ADDRESS"]] if self.nodes else []
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        node = subprocess.Popen(
            [sys.executable, __file__, self.folder, str(gpus), *head],
            env={**inherited, **self.environment, "HOME": self.folder},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.nodes.append(node)
        assert node.stdout is not None
        address = next((line.split()[1] for line in node.stdout if line.startswith("joined ")), None)
        assert address is not None, "a Ray node did not start"
        self.environment["RAY_ADDRESS"] = address

    def cut(self, node: subprocess.Popen[str]) -> None:
        """As if that machine had lost power."""
        if node.poll() is None:
            for pid in [node.pid, *descendants(node.pid)]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        node.wait()

    def close(self) -> None:
        for node in reversed(self.nodes):
            self.cut(node)
        shutil.rmtree(self.folder, ignore_errors=True)


def be_a_node(folder: str, gpus: str, head_address: str | None = None) -> None:
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.services import wait_for_node

    class QuietNode(Node):
        def start_api_server(self, **_: Any) -> None:
            """`ray start` runs this server even with the dashboard off, and it asks the clouds' metadata addresses
            which cloud this is even with usage statistics off."""

    parameters = RayParams(
        gcs_address=head_address,
        node_ip_address=LOOPBACK,
        temp_dir=folder,
        num_cpus=1,
        num_gpus=int(gpus),
        resources={"TPU": 0},  # Finding one, Ray would ask a metadata address about it.
        object_store_memory=100 << 20,
        plasma_directory=folder,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        _system_config=None if head_address else SYSTEM_CONFIG,
    )
    node = QuietNode(parameters, head=head_address is None, shutdown_at_exit=True, spawn_reaper=False)
    wait_for_node(node.gcs_address, node.plasma_store_socket_name, 600)
    print("joined", node.gcs_address, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    be_a_node(*sys.argv[1:])

"""Carries bytes between `kiln tune --on ray` and a runner on each node of a Ray cluster.

src/remote/ray.cc starts this as a program, and gets a socket for each node through the socket that is its standard
input. Since it is the main module, Ray sends `Shell` to the nodes by value, and they need no tensorkiln.
"""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

NOTICE_BYTES = 256
PART_BYTES = 4 << 20


class Shell:
    """The actor: a script on one node, which ends when the actor does."""

    def __init__(self, script: str) -> None:
        self.socket, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(["sh", "-c", script], stdin=theirs.fileno(), stdout=theirs.fileno())

    def write(self, data: bytes) -> None:
        self.socket.sendall(data)

    def read(self) -> bytes:
        return self.socket.recv(PART_BYTES)


def relay(actor: Any) -> socket.socket:
    """Gives a socket that stands for the actor's script, and closes when the script, the actor or the node ends."""
    import ray

    ours, theirs = socket.socketpair()

    def upstream() -> None:
        with contextlib.suppress(Exception):
            while data := ours.recv(PART_BYTES):
                ray.get(actor.write.remote(data))
        hang_up()

    def downstream() -> None:
        with contextlib.suppress(Exception):
            while data := ray.get(actor.read.remote()):
                ours.sendall(data)
        hang_up()

    def hang_up() -> None:
        with contextlib.suppress(Exception):
            ours.shutdown(socket.SHUT_RDWR)
            ray.kill(actor)

    for carry in (upstream, downstream):
        threading.Thread(target=carry, daemon=True).start()
    return theirs


def notify(control: socket.socket, text: str, descriptors: Sequence[int] = ()) -> None:
    socket.send_fds(control, [text.encode()[:NOTICE_BYTES].ljust(NOTICE_BYTES, b"\0")], descriptors)


def start_actors(script: str, uses_gpu: bool) -> dict[str, Any]:
    """Each takes all the CPUs of its node, and perhaps GPUs, so that Ray runs nothing beside what is being timed."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) > 0]
    if uses_gpu:
        # Ray does not know every kind of GPU that OpenCL does.
        nodes = [node for node in nodes if node["Resources"].get("GPU", 0) > 0] or nodes
    actor_class: Any = ray.remote(Shell)
    return {
        f"Ray node {node['NodeManagerAddress']} ({node['NodeID'][:8]})": actor_class.options(
            num_cpus=node["Resources"]["CPU"],
            num_gpus=node["Resources"].get("GPU", 0) if uses_gpu else 0,
            max_concurrency=2,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
        ).remote(script)
        for node in nodes
    }


def serve(control: socket.socket, script: str, patience: float, uses_gpu: bool) -> None:
    import ray

    actors = start_actors(script, uses_gpu)
    started = {name: actor.write.remote(b"") for name, actor in actors.items()}
    if started:
        ray.wait(list(started.values()), num_returns=len(started), timeout=patience)
    for name, actor in actors.items():
        try:
            ray.get(started[name], timeout=0)
        except ray.exceptions.RayError as fault:
            ray.kill(actor)
            is_busy = isinstance(fault, ray.exceptions.GetTimeoutError)
            reason = (
                f"its {'CPUs and GPUs' if uses_gpu else 'CPUs'} did not come free"
                if is_busy
                else str(fault).partition("\n")[0]
            )
            notify(control, f"left out {name}: {reason}")
            continue
        with relay(actor) as theirs:
            notify(control, name, [theirs.fileno()])
    notify(control, "")
    control.recv(1)  # Until the tuner has gone.


def main(address: str, script: str, patience: str, processor: str) -> None:
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        import ray
    except ImportError:
        sys.exit(f"{sys.executable} has no Ray; install it with: pip install 'tensorkiln[ray]'")
    if address == "ray":
        address = os.environ.get("RAY_ADDRESS") or "auto"
    # With any other address, Ray starts no cluster of its own.
    if address == "local":
        sys.exit("RAY_ADDRESS=local asks for a new cluster; to tune on this machine alone, leave out --on")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as fault:
        sys.exit(str(fault))
    # Nobody reads from here on, and a full pipe would stop the relay.
    os.set_blocking(2, False)
    serve(control, script, float(patience), processor == "gpu")


if __name__ == "__main__":
    main(*sys.argv[1:])

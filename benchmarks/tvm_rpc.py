"""TVM's own RPC services on loopback, and tiny kernels, for the benchmarks that compare the farm with them."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tvm
from tvm import rpc, te
from tvm.rpc.tracker import Tracker

LENGTH = 1024
# Without a host they listen on every interface, and an RPC server runs whatever it is sent.
_LOOPBACK = "127.0.0.1"
# Each takes the first free port.
_PORTS = {"port": 19190, "port_end": 19990}
_REGISTERING_S = 60


class RpcAddress(NamedTuple):
    """The tracker's, in the order of RPCConfig's parameters."""

    host: str
    port: int
    key: str


@contextlib.contextmanager
def rpc_services() -> Iterator[RpcAddress]:
    """Run a tracker and one server, each in a process of its own. TVM ends them, and their children, by id."""
    with contextlib.ExitStack() as running:
        tracker = Tracker(_LOOPBACK, silent=True, **_PORTS)
        running.callback(tracker.terminate)
        address = RpcAddress(_LOOPBACK, tracker.port, "peer")
        server = rpc.Server(_LOOPBACK, tracker_addr=address[:2], key=address.key, silent=True, **_PORTS)
        running.callback(server.terminate)
        _wait_for_server(address)
        yield address


def tiny_kernel(index: int) -> Any:
    """Return an IRModule whose main(x, y) sets y to x + index, over LENGTH float32 values."""
    x = te.placeholder((LENGTH,), "float32", name="x")
    y = te.compute(x.shape, lambda at: x[at] + tvm.tirx.const(index, "float32"), name="y")
    return tvm.IRModule({"main": te.create_prim_func([x, y])})


def export_tiny_kernel(index: int, path: Path) -> Path:
    """Build it for this host. The path's suffix, .tar or .so, chooses the form."""
    tvm.compile(tiny_kernel(index), target="llvm").export_library(str(path))
    return path


def _wait_for_server(address: RpcAddress) -> None:
    deadline = time.monotonic() + _REGISTERING_S
    with contextlib.closing(rpc.connect_tracker(address.host, address.port)) as tracker:
        while not tracker.summary()["queue_info"].get(address.key, {}).get("free"):
            if time.monotonic() > deadline:
                raise TimeoutError(f"TVM's RPC server didn't register within {_REGISTERING_S} s.")
            time.sleep(0.05)

"""What a new child does to itself before it takes any call. It can't be undone."""

import ctypes
import os
import resource
import struct
import tempfile
from pathlib import Path

from kernelfarm.worker.sandbox import landlock, paths, seccomp
from kernelfarm.worker.sandbox.policy import LANDLOCK, NONE, SECCOMP, SandboxFolders, SandboxPolicy

_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_V3 = 0x20080522
# Each would send a driver's cache to where other users' kernels are loaded from.
_CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "POCL_CACHE_DIR",
    "MESA_SHADER_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "__GL_SHADER_DISK_CACHE_PATH",
)
_PYTHON_CACHES = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TORCH_EXTENSIONS_DIR": "extensions",
    "PYTORCH_KERNEL_CACHE_PATH": "torch",
    "CUPY_CACHE_DIR": "cupy",
    "NUMBA_CACHE_DIR": "numba",
}


class Confinement:
    """The fork server makes this once."""

    def __init__(self, policy: SandboxPolicy) -> None:
        self._policy = policy
        self._rules = paths.common_rules(policy) if LANDLOCK in policy.level else []
        if SECCOMP in policy.level:
            seccomp.is_available()  # loads its library, once for all children

    def enter(self, folders: SandboxFolders) -> None:
        level = NONE if folders.trusted else self._policy.level
        os.chdir(folders.home)
        os.environ |= {"TMPDIR": folders.home, **dict.fromkeys(_CACHE_VARIABLES, folders.cache)}
        os.environ |= {name: f"{folders.cache}/{inner}" for name, inner in _PYTHON_CACHES.items()}
        tempfile.tempdir = None
        self._limit_resources(folders)
        if level == NONE:
            return
        # Without a USER, getpass.getuser() raises, since /etc/passwd can't be read. torch.compile calls it.
        os.environ |= {"HOME": folders.home, "USER": "sandbox"}
        _drop_privileges()
        if LANDLOCK in level:
            # NVIDIA's driver names its threads by writing there, and won't start if it can't.
            itself = f"/proc/{os.getpid()}", landlock.USE if folders.has_devices else landlock.READ
            own = [
                itself,
                (folders.given, landlock.READ),
                (folders.home, landlock.OWN),
                (folders.cache, landlock.OWN),
            ]
            landlock.restrict([*self._rules, *own, *(paths.device_rules() if folders.has_devices else [])])
        if SECCOMP in level:
            seccomp.restrict(signals_too=landlock.version() < landlock.SCOPES_SINCE)

    def _limit_resources(self, folders: SandboxFolders) -> None:
        """The watchdog has the exact limits. These stop what could do harm before it next looks."""
        policy = self._policy
        # The kernel counts all of a user's threads, so the host's present number is the base. It exempts root.
        threads = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
        limits = {resource.RLIMIT_NPROC: threads + 4 * policy.processes, resource.RLIMIT_FSIZE: policy.memory_bytes}
        if not folders.has_devices:  # a GPU's driver maps far more than it uses
            limits[resource.RLIMIT_DATA] = policy.memory_bytes + _mapped_data_bytes()
        for which, wanted in limits.items():
            present = resource.getrlimit(which)[0]
            limit = wanted if present == resource.RLIM_INFINITY else min(wanted, present)
            resource.setrlimit(which, (limit, limit))


def _mapped_data_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()


def _drop_privileges() -> None:
    """Root keeps its user id, but none of its powers, and no program can give them back."""
    libc = ctypes.CDLL(None, use_errno=True)
    header, nothing = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITIES_V3, 0)), bytes(24)
    if libc.prctl(_PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1), 0, 0, 0) or libc.capset(header, nothing):
        raise OSError(ctypes.get_errno(), f"privileges can't be dropped: {os.strerror(ctypes.get_errno())}")

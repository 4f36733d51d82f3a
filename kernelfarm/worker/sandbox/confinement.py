"""What a new child does to itself before it takes any call. It can't be undone."""

import contextlib
import ctypes
import dataclasses
import os
import resource
import struct
import tempfile
from pathlib import Path

from kernelfarm.worker.sandbox import landlock, namespaces, paths, seccomp
from kernelfarm.worker.sandbox.policy import LANDLOCK, NONE, SECCOMP, Allowances, SandboxFolders, SandboxPolicy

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

    def prepare_to_supervise(self, wanted: Allowances) -> Allowances:
        """Call this in a supervisor, before it starts anything. Return what its programs can be given."""
        # A rule on a file in /proc lasts only while something holds that file, and a new program holds nothing.
        for path in (path for path, _ in self._rules if path.startswith("/proc/")):
            with contextlib.suppress(OSError):
                os.open(path, os.O_PATH)
        may_enter = wanted.has_namespaces and SECCOMP in self._policy.level
        has_entered = may_enter and namespaces.try_to_enter(self._policy.memory_bytes)
        return dataclasses.replace(wanted, has_namespaces=has_entered)

    def enter(self, folders: SandboxFolders, allowances: Allowances | None = None) -> int | None:
        """A process under a supervisor has `allowances`, and gets the descriptor that its broker must listen on."""
        level = NONE if folders.trusted else self._policy.level
        os.chdir(folders.home)
        os.environ |= {"TMPDIR": folders.home, **dict.fromkeys(_CACHE_VARIABLES, folders.cache)}
        os.environ |= {name: f"{folders.cache}/{inner}" for name, inner in _PYTHON_CACHES.items()}
        tempfile.tempdir = None
        # A GPU's driver and a sanitizer both map far more than they use.
        self._limit_resources(limits_mappings=not (folders.has_devices or allowances))
        if level == NONE:
            return None
        extra = allowances or Allowances()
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
            own += paths.device_rules(extra.hidden_devices) if folders.has_devices else []
            own += paths.supervised_rules(self._policy, allowances) if allowances else []
            landlock.restrict([*self._rules, *own], allows_tcp=extra.has_namespaces)
        if SECCOMP not in level:
            return None
        signals_too = landlock.version() < landlock.SCOPES_SINCE
        return seccomp.restrict(
            signals_too=signals_too, is_supervised=allowances is not None, has_loopback=extra.has_namespaces
        )

    def _limit_resources(self, *, limits_mappings: bool) -> None:
        """The watchdog has the exact limits. These stop what could do harm before it next looks."""
        policy = self._policy
        # The kernel counts all of a user's threads, so the host's present number is the base. It exempts root.
        threads = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
        limits = {resource.RLIMIT_NPROC: threads + 4 * policy.processes, resource.RLIMIT_FSIZE: policy.memory_bytes}
        if limits_mappings:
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

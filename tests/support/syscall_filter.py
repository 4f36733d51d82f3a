"""Runs a command under a filter like that of systemd's SystemCallFilter: python syscall_filter.py CALLS COMMAND..."""

import ctypes
import errno
import os
import sys

ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000

calls, *command = sys.argv[1:]
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(FAIL_WITH | errno.EPERM))
for call in calls.split(","):
    # One that this architecture lacks fails, and needs no rule.
    seccomp.seccomp_rule_add(rules, ALLOW, seccomp.seccomp_syscall_resolve_name(call.encode()), 0)
assert seccomp.seccomp_load(rules) == 0
os.execvp(command[0], command)

import json
import os
import signal
import subprocess
import sys
import time

import psutil

KFARM = (sys.executable, "-m", "kernelfarm")


def wait_until(condition, seconds=60):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {condition}"
        time.sleep(0.02)
    return value


def start_kfarm(*arguments, env=None, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen([*KFARM, *map(str, arguments)], env={**os.environ, **(env or {})}, **options)


def finish(process):
    out, err = process.communicate(timeout=120)
    assert "Traceback (most recent call last)" not in err
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def kfarm(*arguments, **options):
    return finish(start_kfarm(*arguments, **options))


def kfarm_json(*arguments, exits=0, **options):
    done = kfarm(*arguments, "--json", **options)
    assert done.returncode == exits, done.stdout + done.stderr
    return json.loads(done.stdout)


def freeze(process):
    """Return once every thread has stopped. Some may run on for a while after the signal is sent."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants(pid):
    return psutil.Process(pid).children(recursive=True)

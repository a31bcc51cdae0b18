"""Start our scripts as other processes."""

import os
import socket
import subprocess
import sys

from helpers import ROOT


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return str(free.getsockname()[1])


def start(command, cwd, **variables):
    variables |= dict(PYTHON=sys.executable, PYTHONPATH=f"{ROOT}:{ROOT / 'tests'}")
    streams = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return subprocess.Popen(list(map(str, command)), env=os.environ | variables, cwd=cwd, **streams)


def output_of(process):
    log = process.communicate(timeout=300)[0]
    assert process.returncode == 0, log[-6000:]
    return log


def launch(script, *arguments, cwd):
    return output_of(start([ROOT / "tools" / script, *arguments], cwd, PORT=free_port()))

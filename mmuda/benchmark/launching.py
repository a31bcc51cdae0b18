"""Run jobs side by side, each in its own processes and on its own share of the machine."""

import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from mmengine.device import get_device

from mmuda.benchmark.suite import Job
from mmuda.config import write_config
from mmuda.device import on_gpu
from mmuda.distributed import say
from mmuda.engine.hooks.resume_points import handling_signals, stop_now
from mmuda.errors import UserError
from mmuda.files import write_text

_JOB_BYTES = 6e9
Environment = dict[str, str]


def run_jobs(waiting: list[Job], out: Path, at_once: int | None, gpu: int | None) -> None:
    """A job that fails leaves its reason in a file, and the others go on.

    Jobs share all the GPUs, unless `gpu` names one.
    """
    if not waiting:
        return
    free, total = _places(waiting[0].request["ranks"], at_once, gpu), len(waiting)
    running: dict[subprocess.Popen[bytes], tuple[Job, Environment]] = {}
    waiting = list(waiting)
    try:
        with handling_signals(stop_now):
            while waiting or running:
                while waiting and free:
                    job, place = waiting.pop(0), free.pop()
                    running[_start(job, out, place)] = job, place
                time.sleep(0.1)
                for process in [each for each in running if each.poll() is not None]:
                    job, place = running.pop(process)
                    free.append(place)
                    outcome = _record(job, out, process.returncode)
                    say(f"{total - len(waiting) - len(running)}/{total} {job}: {outcome}")
    finally:
        for process in running:  # On SIGTERM, each saves a checkpoint to resume from.
            process.terminate()
        for process in running:
            process.wait()


def _places(ranks: int, at_once: int | None, gpu: int | None) -> list[Environment]:
    if at_once is not None and at_once < 1:
        raise UserError(f"--jobs {at_once} would run nothing. Give at least 1.")
    limited = "OMP_NUM_THREADS" in os.environ
    cores = torch.get_num_threads() if limited else os.process_cpu_count() or 1
    if not on_gpu():
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        at_once = at_once or max(min(cores, int(memory // _JOB_BYTES)) // ranks, 1)
        return [{"OMP_NUM_THREADS": str(max(cores // (at_once * ranks), 1))}] * at_once
    every = ",".join(map(str, range(torch.cuda.device_count())))
    names = os.environ.get("CUDA_VISIBLE_DEVICES", every).split(",")
    names = names if gpu is None else [names[gpu]]
    if (gpus := len(names)) < ranks:
        raise UserError(f"gpus_per_job is {ranks}, and the jobs have {gpus}. Lower it.")
    groups = [names[first : first + ranks] for first in range(0, gpus - ranks + 1, ranks)]
    return [
        {"CUDA_VISIBLE_DEVICES": ",".join(groups[index % len(groups)])}
        for index in range(at_once or len(groups))
    ]


def _start(job: Job, out: Path, place: Environment) -> subprocess.Popen[bytes]:
    command = [sys.executable]
    if (ranks := job.request["ranks"]) > 1:
        command += ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command += [f"--nproc-per-node={ranks}"]
    write_config(request := job.folder(out).with_suffix(".py"), job.request)
    command += ["-m", "mmuda.benchmark.job", str(request)]
    command += [str(job.folder(out)), str(out / ".reuse"), get_device()]
    job.failure_file(out).unlink(missing_ok=True)
    with job.log(out).open("wb") as log:
        return subprocess.Popen(command, env=os.environ | place, stdout=log, stderr=log)


def _record(job: Job, out: Path, status: int) -> str:
    if status == 0:
        return "done"
    lines = job.log(out).read_text(errors="replace").splitlines()
    # A launcher's own account follows that of the rank that failed.
    causes = (line for line in lines if line.startswith("mmuda: ") or "Error: " in line)
    reason = next(causes, f"it ended with status {status}").removeprefix("mmuda: ")
    write_text(job.failure_file(out), reason)
    return f"FAILED: {reason} See {job.log(out)}"

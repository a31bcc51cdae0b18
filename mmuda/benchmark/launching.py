"""Run jobs in parallel, each in its own processes and on its own GPUs or cores."""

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

_MEMORY_PER_JOB = 6e9
Environment = dict[str, str]


def run_jobs(jobs: list[Job], out: Path, parallel: int | None, gpu: int | None) -> None:
    """Run the jobs on all GPUs, or only on `gpu`. A failed job doesn't stop the others."""
    if not jobs:
        return
    waiting, free = list(jobs), _slots(jobs[0].request["ranks"], parallel, gpu)
    running: dict[subprocess.Popen[bytes], tuple[Job, Environment]] = {}
    try:
        with handling_signals(stop_now):
            while waiting or running:
                while waiting and free:
                    job, slot = waiting.pop(0), free.pop()
                    running[_start(job, out, slot)] = job, slot
                time.sleep(0.1)
                for process in [each for each in running if each.poll() is not None]:
                    job, slot = running.pop(process)
                    free.append(slot)
                    outcome = _record_outcome(job, out, process.returncode)
                    say(f"{len(jobs) - len(waiting) - len(running)}/{len(jobs)} {job}: {outcome}")
    finally:
        for process in running:  # On SIGTERM, each saves a checkpoint to resume from.
            process.terminate()
        for process in running:
            process.wait()


def _slots(ranks: int, parallel: int | None, gpu: int | None) -> list[Environment]:
    """For each job that may run at the same time, the variables that give it its GPUs or cores."""
    if parallel is not None and parallel < 1:
        raise UserError(f"--jobs {parallel} would run nothing. Give at least 1.")
    limited = "OMP_NUM_THREADS" in os.environ
    cores = torch.get_num_threads() if limited else os.process_cpu_count() or 1
    if not on_gpu():
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        parallel = parallel or max(min(cores, int(memory // _MEMORY_PER_JOB)) // ranks, 1)
        return [{"OMP_NUM_THREADS": str(max(cores // (parallel * ranks), 1))}] * parallel
    all_gpus = ",".join(map(str, range(torch.cuda.device_count())))
    names = os.environ.get("CUDA_VISIBLE_DEVICES", all_gpus).split(",")
    names = names if gpu is None else [names[gpu]]
    if (gpus := len(names)) < ranks:
        raise UserError(f"gpus_per_job is {ranks}, but only {gpus} are available. Lower it.")
    groups = [names[first : first + ranks] for first in range(0, gpus - ranks + 1, ranks)]
    slots = [{"CUDA_VISIBLE_DEVICES": ",".join(group)} for group in groups]
    return [slots[index % len(slots)] for index in range(parallel or len(slots))]


def _start(job: Job, out: Path, slot: Environment) -> subprocess.Popen[bytes]:
    command = [sys.executable]
    if (ranks := job.request["ranks"]) > 1:
        command += ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        command += [f"--nproc-per-node={ranks}"]
    write_config(request := job.folder(out).with_suffix(".py"), job.request)
    command += ["-m", "mmuda.benchmark.job", str(request)]
    command += [str(job.folder(out)), str(out / ".reuse"), get_device()]
    job.failure_file(out).unlink(missing_ok=True)
    with job.log(out).open("wb") as log:
        return subprocess.Popen(command, env=os.environ | slot, stdout=log, stderr=log)


def _record_outcome(job: Job, out: Path, status: int) -> str:
    """Describe how the job ended. If it failed, save the reason for the table."""
    if status == 0:
        return "done"
    lines = job.log(out).read_text(errors="replace").splitlines()
    # Take the first error, since torchrun prints its own after that of the rank that failed.
    causes = (line for line in lines if line.startswith("mmuda: ") or "Error: " in line)
    reason = next(causes, f"it ended with status {status}").removeprefix("mmuda: ")
    write_text(job.failure_file(out), reason)
    return f"FAILED: {reason} See {job.log(out)}"

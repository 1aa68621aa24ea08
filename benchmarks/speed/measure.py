"""Wall time and peak memory. Memory comes from Linux's /proc, and is NaN elsewhere."""

import ctypes
import gc
import math
import multiprocessing
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MOST_RUNS = 5
ENOUGH_SECONDS = 2.0


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def peak(process="self"):
    """Return the most memory that a process has held, in MB."""
    with suppress(OSError, TypeError):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024 / 1e6
    return math.nan


def once(work):
    """Time one call, with the memory that it needs beyond what is held already."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)  # freed memory that is used again would not count
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = peak(), time.perf_counter()
    work()
    return Cost(time.perf_counter() - start, peak() - before)


def best(work, *, runs=MOST_RUNS, least=2, seconds=ENOUGH_SECONDS, clock=once):
    """Repeat for a while and keep the quickest run, which leaves out compiling and cold caches."""
    gc.collect()
    costs = []
    while len(costs) < least or (len(costs) < runs and sum(cost.seconds for cost in costs) < seconds):
        costs.append(clock(work))
    return min(costs)


def _alone(function, arguments):
    return Cost(best(lambda: function(*arguments), runs=2).seconds, peak())


def in_new_process(function, *arguments):
    """Time a call in a process of its own, whose whole memory counts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_alone, function, arguments).result()


def command(arguments, env=None):
    """Time `python ARGUMENTS`, start-up included, with its whole memory."""
    start, most = time.perf_counter(), math.nan
    arguments = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(arguments, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            # The kernel's own figure for a child starts from the parent's size, so the child is watched instead.
            most = most if math.isnan(now := peak(process.pid)) else now
            time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return Cost(time.perf_counter() - start, most)

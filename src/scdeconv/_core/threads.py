"""Long work in small tasks: threads, a progress bar, and a clean stop on Ctrl-C."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from scdeconv._messages import InputError

Task = TypeVar("Task")
Result = TypeVar("Result")

_thread_pools = cache(ThreadpoolController)


def count_threads(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: `None` and -1 mean every core that this process may use."""
    if n_jobs is None or n_jobs == -1:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if n_jobs < 1:
        raise InputError(f"n_jobs={n_jobs} is not a number of threads. Use 1 or more, or None for every core.")
    return n_jobs


def thread_map(
    function: Callable[[Task], Result], tasks: Sequence[Task], *, n_jobs: int | None, label: str
) -> Iterator[Result]:
    """Yield each task's result in order, with few tasks in flight so that memory stays flat."""
    n_threads = min(count_threads(n_jobs), len(tasks))
    with (
        _thread_pools().limit(limits=1, user_api="blas"),
        tqdm(total=len(tasks), desc=label, delay=2, leave=False, disable=False) as progress,
    ):
        for result in map(function, tasks) if n_threads <= 1 else _in_threads(function, tasks, n_threads):
            progress.update()
            yield result


def _in_threads(function: Callable[[Task], Result], tasks: Sequence[Task], n_threads: int) -> Iterator[Result]:
    pool = ThreadPoolExecutor(n_threads)
    running: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            running.append(pool.submit(function, task))
            if len(running) > n_threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)

"""Timing of functions."""

import os
import time
from argparse import ArgumentParser
from collections.abc import Callable, Mapping

SHORT_TRAINING = "trainer.max_steps=30"  # the cost of a step and of inference does not depend on the step count

type Clock = Callable[[], float]
type Task = Callable[[], object]


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its terminated child processes."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def measure_seconds(task: Task, clock: Clock = time.perf_counter) -> float:
    start = clock()
    task()
    return clock() - start


def measure_best_seconds(
    tasks: Mapping[str, Task], round_count: int, clock: Clock = time.perf_counter, repeat_count: int = 1
) -> dict[str, float]:
    """Return the minimum time of each task. Tasks alternate, so that a change in system load affects all of them.

    In each round, a task runs `repeat_count` times in a row, which warms the CPU caches.
    """
    seconds: dict[str, list[float]] = {name: [] for name in tasks}
    for _ in range(round_count):
        for name, task in tasks.items():
            seconds[name] += [measure_seconds(task, clock) for _ in range(repeat_count)]
    return {name: min(values) for name, values in seconds.items()}


def add_rounds_option(parser: ArgumentParser, default: int) -> None:
    parser.add_argument("--rounds", type=int, default=default, help="each time is the best of so many (%(default)s)")

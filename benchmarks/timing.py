"""Run subprocesses, measure their time and memory, and print Markdown table rows.

A child's peak memory starts from its parent's, so this module imports no large library.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

BENCHMARK_DIRECTORY = Path(__file__).parent.absolute()
RELEASE_LABEL = "The release"

_BYTES_PER_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Cost:
    """The resources that a job used.

    Attributes:
        seconds: Wall-clock time.
        cpu_seconds: User and system time, or None if the job timed only a part of itself.
        peak_gigabytes: Peak resident memory.
        stdout: What the process printed.
    """

    seconds: float
    cpu_seconds: float | None
    peak_gigabytes: float
    stdout: str = ""

    def __add__(self, other):
        """Return the cost of running the two processes in sequence."""
        return Cost(
            self.seconds + other.seconds,
            self.cpu_seconds + other.cpu_seconds,
            max(self.peak_gigabytes, other.peak_gigabytes),
        )

    def __str__(self):
        text = f"{format_number(self.seconds)} s"
        if self.cpu_seconds is not None:
            text += f" ({format_number(self.cpu_seconds)} s of CPU)"
        return f"{text}, {self.peak_gigabytes:.2f} GB"


class Section(NamedTuple):
    """A group of measurements that run.py can select.

    Attributes:
        run: Takes a `Runner`, and prints table rows. Its docstring is the section's help.
        required_options: The fields of the `Runner` without which the section is skipped.
    """

    run: Callable
    required_options: tuple[str, ...] = ()


def format_number(value):
    """Return `value` with three significant digits, or as an integer from 100 on."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_comparison(job_label, cost, reference_label="", reference_cost=None, metric="seconds"):
    """Print aerosolcast's cost and, if there is one, a reference's cost and the speed-up.

    `metric` is the field of `Cost` from which the speed-up is computed.
    """
    if reference_cost is None:
        print_row(job_label, cost, "", "", "")
        return
    speedup = getattr(reference_cost, metric) / getattr(cost, metric)
    print_row(job_label, cost, reference_label, reference_cost, format_number(speedup))


def select_fastest(costs):
    return min(costs, key=lambda cost: cost.seconds)


@dataclass(frozen=True)
class Runner:
    """Runs and measures subprocesses. Its fields are the options of run.py."""

    scratch: Path
    quick: bool
    repeats: int
    sizes: list[str]
    release: Path | None
    rivals: Path | None
    merra2: Path | None
    cams: Path | None
    network: Path | None
    long_site: Path | None

    @property
    def working_directory(self):
        """Where subprocesses start, so that they cannot import a checkout by accident."""
        return self.scratch / "work"

    @property
    def cache_directory(self):
        """Where aerosolcast stores its checkpoints."""
        return self.working_directory / "cache"

    def clear_outputs(self):
        """Remove the outputs and checkpoints, and keep the inputs."""
        shutil.rmtree(self.working_directory, ignore_errors=True)
        self.working_directory.mkdir(parents=True)

    def choose(self, *, full, quick):
        """Return `quick` under --quick, and otherwise `full`."""
        return quick if self.quick else full

    def run_python(self, *arguments, python=None):
        """Run the interpreter `python`, by default the current one, and return its `Cost`.

        Raises:
            subprocess.CalledProcessError: If it fails.
        """
        command = [python or sys.executable, *map(str, arguments)]
        environment = os.environ | {"AEROSOLCAST_CACHE": str(self.cache_directory)}
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            start_time = time.perf_counter()
            process = subprocess.Popen(
                command, stdout=stdout, stderr=stderr, cwd=self.working_directory, env=environment
            )
            _, wait_status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start_time
            stdout.seek(0)
            stderr.seek(0)
            if wait_status:
                exit_code = os.waitstatus_to_exitcode(wait_status)
                raise subprocess.CalledProcessError(exit_code, command, stderr=stderr.read())
            return Cost(
                seconds,
                cpu_seconds=usage.ru_utime + usage.ru_stime,
                peak_gigabytes=usage.ru_maxrss * _BYTES_PER_MAXRSS_UNIT / 1e9,
                stdout=stdout.read().strip(),
            )

    def run_cli(self, *arguments, python=None):
        """Run the `aerosolcast` command, and return its `Cost`."""
        return self.run_python("-m", "aerosolcast", *arguments, python=python)

    def run_job(self, name, *arguments, python=None):
        """Run a job of jobs.py, and return its `Cost`, with the job's own time if it prints one."""
        cost = self.run_python(BENCHMARK_DIRECTORY / "jobs.py", name, *arguments, python=python)
        if cost.stdout == "None":
            return cost
        return replace(cost, seconds=float(cost.stdout.splitlines()[-1]), cpu_seconds=None)

    def run_check(self, name, *arguments):
        """Run a check of checks.py, and return what it prints."""
        return self.run_python(BENCHMARK_DIRECTORY / "checks.py", name, *arguments).stdout

    def prepare_input(self, kind, *arguments):
        """Return the path of an input of inputs.py, which is created unless it exists."""
        directory = self.scratch / "inputs"
        directory.mkdir(exist_ok=True)
        cost = self.run_python(BENCHMARK_DIRECTORY / "inputs.py", kind, directory, *arguments)
        return Path(cost.stdout)

    def measure_cold(self, run, *arguments):
        """Return `run(*arguments)`, with no checkpoint from an earlier run."""
        shutil.rmtree(self.cache_directory, ignore_errors=True)
        return run(*arguments)

    def measure_best(self, run, *arguments, **keywords):
        """Return the fastest of `repeats` calls of `run`."""
        return select_fastest(run(*arguments, **keywords) for _ in range(self.repeats))

    def measure_release(self, run, *arguments):
        """Return the cost of `run` in the release's environment, or None without --release."""
        if self.release is None:
            return None
        return run(*arguments, python=self.release)

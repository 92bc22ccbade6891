"""Settings for the console's own process: a quick start, reused memory and a quiet terminal.

A command that a Python caller runs through `main(arguments)` applies none of them.
"""

import atexit
import ctypes
import gc
import io
import os
import sys

from aerosolcast.core.native_stderr import discard_native_stderr, separate_python_stderr
from aerosolcast.registration import skip_rioxarray

_TRAINING_COMMANDS = ("train", "tune", "reproduce")
_GC_ALLOCATION_THRESHOLD = 50_000  # Imports and dask graphs allocate many long-lived objects.

# The parameters of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_MALLOC_OPTIONS = {_M_TRIM_THRESHOLD: 2**28, _M_MMAP_THRESHOLD: 2**25, _M_ARENA_MAX: 1}

_is_console_process = False


def configure_process(command_name: str) -> None:
    """Configure the whole process for one command. Nothing here is ever undone."""
    global _is_console_process
    _is_console_process = True
    is_training = command_name in _TRAINING_COMMANDS

    skip_rioxarray()
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)  # The garbage collection at exit takes longer than many commands.
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The default encoding of a pipe on Windows cannot represent every place name.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    separate_python_stderr()
    if is_training:
        # TensorFlow writes to descriptor 2 at any time. Other commands leave it open, so that a
        # native library that aborts can say why.
        discard_native_stderr()
    elif sys.platform == "linux":
        _configure_malloc()


def import_array_libraries(clustered: bool) -> None:
    """Import xarray and dask as quickly as possible, if this is the console's own process.

    Args:
        clustered: Whether the command will connect to a dask.distributed scheduler.
    """
    if not _is_console_process:
        return
    # Other threads already fill the cores. OpenBLAS reads this when NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()  # The imports create many objects and almost no garbage.
    try:
        import dask.array
        import dask.threaded
        import xarray  # noqa: F401
    finally:
        gc.freeze()
        gc.enable()
    if not clustered and dask.config.get("scheduler", None) is None:
        # This is dask's default. Without the setting, dask imports distributed to seek a client.
        dask.config.set(scheduler=dask.threaded.get)


def _configure_malloc() -> None:
    """Make glibc keep freed memory, in one heap for all threads.

    By default it returns each large array to the system, which must zero the pages again for the
    next. One heap also lowers the peak. Training does without, since TensorFlow's many threads
    would contend for that heap.
    """
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is None:
        return
    for parameter, value in _MALLOC_OPTIONS.items():
        mallopt(parameter, value)

"""Inference with LiteRT, which starts in milliseconds where TensorFlow takes seconds."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from aerosolcast.core.native_stderr import suppress_native_stderr
from aerosolcast.core.parallel import get_thread_count
from aerosolcast.features.array_ops import Array

_MAX_THREADS = 4


class _SessionKey(NamedTuple):
    """What an interpreter is allocated for."""

    input_shapes: list[tuple[int, ...]]
    thread_count: int


class _Session:
    """An interpreter with tensors allocated for fixed input shapes.

    LiteRT refuses to run while a view of a tensor exists, so each view is fetched anew.
    """

    def __init__(self, flatbuffer: bytes, key: _SessionKey) -> None:
        self.key = key
        self._interpreter = interpreter = _create_interpreter(flatbuffer, key.thread_count)
        input_indices = [details["index"] for details in _get_input_details(interpreter)]
        for index, shape in zip(input_indices, key.input_shapes, strict=True):
            interpreter.resize_tensor_input(index, shape)
        with suppress_native_stderr():  # LiteRT announces its delegate, whatever the log level.
            interpreter.allocate_tensors()
        self._input_getters = [interpreter.tensor(index) for index in input_indices]
        self._output_getter = interpreter.tensor(interpreter.get_output_details()[0]["index"])

    def set_input(self, position: int, values: np.ndarray) -> None:
        """Copy `values` into the input at `position` in the Keras model's order."""
        self._input_getters[position]()[...] = values

    def invoke(self) -> None:
        """Compute the output from the inputs."""
        self._interpreter.invoke()

    def get_output_view(self) -> Array:
        """Return a view of the output, which must be released before the next `invoke`."""
        return self._output_getter()


class LiteRtGraph:
    """A Keras model's exported graph. It takes inputs of any size, from any thread.

    An interpreter serves one thread at a time and is slow to allocate, so idle ones are pooled. A
    cache would not do, as it would hand the same interpreter to two threads.
    """

    def __init__(self, flatbuffer: bytes) -> None:
        self.flatbuffer = flatbuffer
        self._idle_sessions: list[_Session] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the flatbuffer alone."""
        return LiteRtGraph, (self.flatbuffer,)

    @classmethod
    def from_keras(cls, model: Any) -> Self:
        """Export a Keras model that has one output."""
        from aerosolcast.models.backend.keras_backend import convert_to_litert

        return cls(convert_to_litert(model))

    def get_input_shapes(self) -> list[list[int]]:
        """Return the shape of each input. An axis of variable length is given as 1."""
        interpreter = _create_interpreter(self.flatbuffer)
        return [details["shape"].tolist() for details in _get_input_details(interpreter)]

    def __call__(self, *inputs: np.ndarray) -> Array:
        """Run the graph once."""
        with self._acquire_session([values.shape for values in inputs]) as session:
            for position, values in enumerate(inputs):
                session.set_input(position, values)
            session.invoke()
            return session.get_output_view().copy()

    def run_in_chunks(
        self, shared_input: np.ndarray, calls: Sequence[Sequence[np.ndarray]], max_cells: int
    ) -> Array:
        """Run a graph that treats each cell independently, on `max_cells` cells at a time.

        Args:
            shared_input: The first input of every call.
            calls: The other inputs of each call, each on (channel, cell).
            max_cells: The maximum number of cells in a chunk.

        Returns:
            The outputs, on (channel, call, cell).
        """
        cell_count = calls[0][0].shape[1]
        chunk_size = min(max_cells, cell_count)
        shapes = [shared_input.shape, *((len(values), chunk_size) for values in calls[0])]
        # The last chunk overlaps the one before it, so that all have the same shape.
        starts = np.minimum(np.arange(0, cell_count, chunk_size), cell_count - chunk_size)

        with self._acquire_session(shapes) as session:
            session.set_input(0, shared_input)
            channel_count = len(session.get_output_view())
            outputs = np.empty((channel_count, len(calls), cell_count), np.float32)
            for start in starts.tolist():
                cells = slice(start, start + chunk_size)
                for call_index, inputs in enumerate(calls):
                    for position, values in enumerate(inputs, start=1):
                        session.set_input(position, values[:, cells])
                    session.invoke()
                    outputs[:, call_index, cells] = session.get_output_view()
        return outputs

    @contextmanager
    def _acquire_session(self, input_shapes: list[tuple[int, ...]]) -> Iterator[_Session]:
        """Yield a session for this thread alone, and then return it to the pool."""
        # Worker threads already run tiles and issue periods in parallel.
        is_main_thread = threading.current_thread() is threading.main_thread()
        thread_count = min(get_thread_count(), _MAX_THREADS) if is_main_thread else 1
        key = _SessionKey(input_shapes, thread_count)
        session = self._pop_idle_session(key) or _Session(self.flatbuffer, key)
        yield session
        with self._lock:
            self._idle_sessions.append(session)

    def _pop_idle_session(self, key: _SessionKey) -> _Session | None:
        """Remove and return the latest idle session for `key`.

        If there is none, evict the oldest to make room, since each holds tens of megabytes.
        """
        with self._lock:
            for index in reversed(range(len(self._idle_sessions))):
                if self._idle_sessions[index].key == key:
                    return self._idle_sessions.pop(index)
            del self._idle_sessions[:1]
            return None


def _create_interpreter(flatbuffer: bytes, thread_count: int | None = None) -> Any:
    # Imported on first use, since a baseline's forecast does not need it.
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(model_content=flatbuffer, num_threads=thread_count)


def _get_input_details(interpreter: Any) -> list[dict[str, Any]]:
    """Return the inputs in the Keras model's order, which only their names preserve."""
    return sorted(interpreter.get_input_details(), key=lambda details: details["name"])

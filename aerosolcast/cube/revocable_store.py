"""A local Zarr store whose pending writes can be cancelled."""

import asyncio
import threading
from pathlib import Path
from typing import override

from zarr.abc.buffer import Buffer
from zarr.storage import LocalStore


class RevocableStore(LocalStore):
    """A directory store that ignores every write after `revoke`.

    zarr writes chunks concurrently on a background event loop. When one write fails or the user
    interrupts, the others continue, and would recreate the temporary directory after its removal.
    """

    def __init__(self, root: Path | str, *, read_only: bool = False) -> None:
        super().__init__(root, read_only=read_only)
        self._write_lock = threading.Lock()
        self._is_revoked = False

    def revoke(self) -> None:
        """Wait for the write in progress, if any, and discard all later ones."""
        with self._write_lock:
            self._is_revoked = True

    @override
    def set_sync(self, key: str, value: Buffer) -> None:
        with self._write_lock:
            if not self._is_revoked:
                super().set_sync(key, value)

    @override
    async def set(self, key: str, value: Buffer) -> None:
        await asyncio.to_thread(self.set_sync, key, value)

    @override
    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        if not await self.exists(key):
            await self.set(key, value)

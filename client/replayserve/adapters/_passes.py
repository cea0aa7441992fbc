"""Which pass over a DataLoader this is, agreed among its workers.

A DataLoader tells the dataset in the main process nothing: it hands copies to workers, often new ones for
each pass. So they count in shared memory. Each writes only its own column, which needs no lock.
"""

from typing import Any

import torch
from torch.utils.data import get_worker_info

_MOST_WORKERS = 1024
_TOKENS = 2**31


class Passes:
    def __init__(self) -> None:
        # Row 0 has the last pass that each worker began. Row 1 has its first pass, packed with a token that
        # identifies the workers that were started together.
        self._table = torch.zeros(2, _MOST_WORKERS, dtype=torch.int64, device="cpu").share_memory_()
        self._epoch_less_pass = torch.full((), -1, dtype=torch.int64, device="cpu").share_memory_()
        self._begun_in_this_worker = 0

    def set_next_epoch(self, epoch: int) -> None:
        self._epoch_less_pass.fill_(epoch - int(self._table[0].max()) - 1)

    def begin(self) -> int:
        """The epoch of the pass that starts now."""
        latest, firsts = self._table.numpy()
        worker = get_worker_info()
        # `latest` is read before `firsts` and written after it, so whoever sees a sibling's new pass also
        # sees its token.
        number = int(latest.max()) + 1
        if worker is None:
            latest[0] = number
            return number + int(self._epoch_less_pass)
        if self._begun_in_this_worker:  # a persistent worker
            number = self._begun_in_this_worker + 1
        else:
            # Workers that were started together have consecutive seeds.
            token = (worker.seed - worker.id + worker.num_workers) % _TOKENS
            newest = int(firsts.max())
            if newest % _TOKENS == token and newest > firsts[worker.id]:
                number = newest // _TOKENS
            firsts[worker.id] = number * _TOKENS + token
        latest[worker.id] = self._begun_in_this_worker = number
        return number + int(self._epoch_less_pass)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Only multiprocessing's pickler keeps memory shared; a plain copy needs its own.
        self.__dict__ = state
        self._table.share_memory_()
        self._epoch_less_pass.share_memory_()

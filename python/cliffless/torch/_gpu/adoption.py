"""Finds each kind of call its verdict, and keeps the books of what was adopted."""

import functools
import importlib.metadata
import json
import threading
import time
from dataclasses import dataclass

from cliffless._native import cuda
from cliffless.torch._gpu import device, store
from cliffless.torch._gpu.examiner import Examiner, NoVerdict
from cliffless.torch._gpu.trial import Job, Verdict

BUDGET_SECONDS = 60.0  # For all the checks of one process.
_MOST_KINDS = 4096


@dataclass
class Account:
    kind: str
    verdict: Verdict
    calls: int = 0  # On the candidate.

    @property
    def saved_seconds(self) -> float:
        """An estimate, from the trial."""
        return self.calls * (self.verdict.stock_seconds - self.verdict.our_seconds)

    def withdraw(self, error: Exception) -> None:
        self.verdict = Verdict(note=f"it could not be loaded: {error}")


accounts: dict[tuple[object, ...], Account] = {}
checking_seconds = 0.0
_examiner = Examiner()
_lock = threading.Lock()


def account_for(job: Job, index: int, settings: device.Settings) -> Account:
    """May take seconds the first time, so it must not be called while a graph is captured."""
    kind = job.kind()
    with _lock:
        if (account := accounts.get((kind, index, settings))) is None:
            if len(accounts) == _MOST_KINDS:
                return Account(kind, Verdict())
            account = Account(kind, _verdict(job, index, settings))
            accounts[kind, index, settings] = account
        return account


def _verdict(job: Job, index: int, settings: device.Settings) -> Verdict:
    global checking_seconds
    try:
        key = "verdict", _identity(index), settings, job.kind()
    except RuntimeError as error:
        return Verdict(note=str(error))
    if stored := store.read(key):
        return Verdict(**json.loads(stored)["verdict"])
    if checking_seconds >= BUDGET_SECONDS:
        return Verdict(note="the time for checking was spent")
    start = time.perf_counter()
    try:
        device.wait(index)  # Our own work would disturb the race.
        verdict = _examiner.examine(job, index, settings, BUDGET_SECONDS - checking_seconds)
    except NoVerdict as reason:
        return Verdict(note=str(reason))
    finally:
        checking_seconds += time.perf_counter() - start
    store.write(key, json.dumps({"for": key[1:], "verdict": verdict._asdict()}).encode())
    return verdict


@functools.cache
def _identity(index: int) -> list[object]:
    ours = importlib.metadata.version("cliffless"), store.digest(cuda.sources())
    return [*device.identity(index), *ours]

"""What `cliffless run` says of the calls that it left to PyTorch."""

from typing import NamedTuple

from cliffless._tools.report import count, duration, percent

# By a part of the reason. The first that fits holds.
_REMEDIES = {
    "natively": "nothing: PyTorch is faster here",
    "large weights": "none is needed, as PyTorch is as fast here",
    "a single step": "none is needed, as PyTorch is as fast here",
    "plain matrix product": "none is needed, as PyTorch is as fast here",
    "with a projection": "use a smaller hidden size in the place of the projection",
    "with recurrent dropout": "drop the layer's inputs instead, or train without this option",
    "with reset_after=False": "set reset_after=True",
    "with other activations": "use tanh and sigmoid",
    "dtype is int": "use floating-point numbers, if the values allow it",
    "float64": "run these layers in float32",
    "dtype is": "run these layers in float32",
    "several types": "give the layer's input, state and weights one type",
    "autocast": "run this layer outside autocast",
    "in float32 alone": "train without torch.compile, or in float32",
    "activation is": "use tanh, sigmoid, relu, hard_sigmoid or linear",
    "custom cell": "use Keras's own LSTM, GRU or SimpleRNN, with one layer for each cell",
    "forward-mode AD": "take this derivative with torch.autograd.grad",
    "traced or transformed": "call the layer outside torch.func, tracers and dispatch modes",
    "device is": "see what `cliffless explain` says of these layers on that device",
    "not in the graph engine": "none is needed unless `run --trace` shows that it takes long",
    "sharded over devices": "split the work with jax.shard_map, or use one CPU device",
    "gaps": "call .contiguous() on the tensor",
}
_OTHERWISE = "cliffless has no kernel for this; `cliffless bench` can tell whether it is slow"


class Declined(NamedTuple):
    reason: str
    calls: int
    seconds: float | None  # None if it was not timed.
    share: float | None  # Of the script's time.

    @property
    def remedy(self) -> str:
        return next((text for part, text in _REMEDIES.items() if part in self.reason), _OTHERWISE)

    @property
    def amount(self) -> str:
        calls = count(self.calls, "call")
        if self.seconds is None or self.share is None:
            return calls
        return f"{calls}, {duration(self.seconds)}, {percent(self.share)} of the run"


def costliest_first(
    calls: dict[str, int], seconds: dict[str, float], total: float
) -> list[Declined]:
    found = [
        Declined(
            reason,
            number,
            seconds.get(reason),
            seconds[reason] / total if reason in seconds and total else None,
        )
        for reason, number in calls.items()
    ]
    return sorted(found, key=lambda each: (-(each.seconds or 0), -each.calls))

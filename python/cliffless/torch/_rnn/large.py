"""Where a layer's time goes into large products, the time loop's extra passes lose to PyTorch."""

import weakref

from torch import Tensor

from cliffless._declined import Declined
from cliffless.torch._core.checkpoint import as_in_forward_pass
from cliffless.torch._rnn.problem import Inputs, Settings, measure

_LARGE_WEIGHT = 2**18  # Elements of a recurrent weight.
_LARGE_HIDDEN = 384
_FEWEST_SAMPLES = 4  # With fewer, PyTorch's products are slow too.

_differentiated_twice: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def require_small_for_float64(inputs: Inputs) -> None:
    if inputs.weights[0].recurrent.numel() >= _LARGE_WEIGHT:
        raise Declined("large weights in float64")


def note_second_derivative(settings: Settings, inputs: Inputs) -> None:
    sizes, weight = measure(settings, inputs), inputs.weights[0].recurrent
    if sizes.hidden >= _LARGE_HIDDEN and sizes.batch >= _FEWEST_SAMPLES:
        _differentiated_twice[id(weight)] = weight


def require_no_second_derivative(weight: Tensor) -> None:
    """A forward pass cannot know of one, so it goes by this weight's earlier passes."""
    if _differentiated_twice and as_in_forward_pass("twice", id(weight) in _differentiated_twice):
        raise Declined("large weights that are differentiated twice")

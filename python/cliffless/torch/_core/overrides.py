"""The two kinds of override, and the kernels that stand for them in PyTorch's dispatcher."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from cliffless import _torch_internals as internals
from cliffless._declined import Declined
from cliffless._native.torch import BoxedKernel, BoxedRoute, CacheEntry
from cliffless.torch._core import checkpoint, stats
from cliffless.torch._core.calls import Call, Slots, execute, plan_cache
from cliffless.torch._core.dispatch import hidden_from_dynamo

Kernel = Callable[..., Any]


class Planned(NamedTuple):
    call: Call  # Its results are the operator's.
    places: Slots  # Of its operands, among the operator's arguments.
    is_in_place: bool = False  # The result then goes to the first argument, which has its strides.


class Primitive:
    """Takes the place of one of PyTorch's CPU kernels.

    `plan` takes the operator's arguments, of which it may read the layouts but not the values. It
    raises Declined for a call to leave to PyTorch. Either answer is cached, and from then on a
    boxed kernel runs the planned call without Python.

    The dispatcher has already unwrapped subclasses and transforms, materialised negated and zero
    tensors, and sent other layouts and devices elsewhere: the tensors are plain strided memory.
    """

    keys: tuple[str, ...] = ("CPU",)

    def __init__(
        self, operator: str, name: str, plan: Callable[..., Planned], momentum_at: int | None = None
    ) -> None:
        self.operator = operator  # As in torch.ops.aten.
        self._name = name  # As in stats().
        self._plan = plan
        self._momentum_at = momentum_at
        self._cache = plan_cache(self._make_entry, momentum_at)
        self._is_on = False

    def kernel(self, stock: Kernel, _family: str) -> Kernel:
        """In Python, for a PyTorch on which there can be no boxed one."""
        self._stock = stock
        return self._python_kernel

    @functools.cached_property
    def boxed(self) -> BoxedKernel | None:
        if (route := boxed_route()) is None:
            return None
        types = internals.argument_types(self.operator)
        return route.kernel(self.operator, types, self._cache, self._answer)

    def turn(self, is_on: bool) -> None:
        self._is_on = is_on
        if self.boxed:
            self.boxed.turn(is_on)

    def run(self, *arguments: Any) -> Any:
        """Apart from the dispatcher, on plain tensors, whether or not it is on."""
        planned = self._cache.value_for(*arguments)
        if isinstance(planned, Declined):
            raise Declined(*planned.verdict)
        return self._answer(planned, arguments)

    def _make_entry(self, *arguments: Any) -> CacheEntry:
        try:
            planned = self._plan(*arguments)
        except Declined as declined:
            return CacheEntry(Declined(*declined.verdict))  # Its traceback holds the tensors.
        call, shortcut = planned.call, None
        if route := boxed_route():
            tally = stats.ran[call.operator]
            shortcut = route.shortcut(call.launch, planned.places, tally, planned.is_in_place)
        return CacheEntry(planned, call.assumption, shortcut)

    @hidden_from_dynamo
    def _python_kernel(self, *arguments: Any, **keywords: Any) -> Any:
        arguments += tuple(keywords.values())  # No operator of ours has more than one.
        return self._answer(self._cache.value_for(*arguments) if self._is_on else None, arguments)

    @hidden_from_dynamo
    def _answer(self, planned: Planned | Declined | None, arguments: tuple[Any, ...]) -> Any:
        if planned is None:
            return self._stock(*arguments)
        if isinstance(planned, Declined):
            return _hand_back(self._name, planned.verdict, self._stock, arguments)
        call, places, is_in_place = planned
        if self._momentum_at is not None:
            call = call.with_momentum(arguments[self._momentum_at])
        result = execute(call, tuple(None if at is None else arguments[at] for at in places))
        # Through a copy, so that an observer still has the operand.
        return arguments[0].copy_(result) if is_in_place else result


class Composite:
    """Takes an operator whole, which PyTorch would take apart.

    `run` takes the operator's arguments and returns its results, or raises Declined. It may also
    return NotImplemented, to let PyTorch take the call apart. That is not counted, since the parts
    are offered to us in their turn.

    Nothing has been unwrapped yet; see `require_plain`. Autograd also sees what we save: a tensor
    that PyTorch would not save must be saved as a copy.
    """

    # On CPU alone it would lose its gradients, and on AutogradCPU alone miss inference_mode.
    keys = ("AutogradCPU", "CPU")
    boxed = None

    def __init__(self, operator: str, name: str, run: Callable[..., Any]) -> None:
        self.operator = operator
        self._name = name
        self._run = run
        self._is_on = False

    def kernel(self, stock: Kernel, family: str) -> Kernel:
        return functools.partial(self._python_kernel, stock, family)

    def turn(self, is_on: bool) -> None:
        self._is_on = is_on

    @hidden_from_dynamo
    def _python_kernel(self, stock: Kernel, family: str, *arguments: Any) -> Any:
        if not checkpoint.as_in_forward_pass(family, self._is_on):
            return stock(*arguments)
        try:
            result = self._run(*arguments)
        except Declined as declined:
            verdict = declined.verdict
        else:
            return stock(*arguments) if result is NotImplemented else result
        return _hand_back(self._name, verdict, stock, arguments)


Override = Primitive | Composite
KERNEL_CODE = Primitive._python_kernel.__code__, Composite._python_kernel.__code__


@functools.cache
def boxed_route() -> BoxedRoute | None:
    """None on a PyTorch that lacks some part of it. Each call then costs a few µs more."""
    try:
        return BoxedRoute(internals.library_path(), *internals.boxed_route_parts())
    except (AttributeError, RuntimeError):
        return None


def _hand_back(
    name: str, verdict: tuple[str, str], stock: Kernel, arguments: tuple[Any, ...]
) -> Any:
    reason, detail = verdict
    try:
        return stats.hand_back(name, reason, stock, *arguments)
    except Exception as error:
        if detail:
            error.args = (f"{error}\ncliffless: {detail}",)
        raise

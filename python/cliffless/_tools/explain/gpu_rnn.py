"""A recurrent layer on a GPU: cuDNN's fused layer, or the framework's loop over the steps.

The kernels are costed as those of convolutions are. The counts here are assumed, not fitted.
"""

from cliffless._tools.explain.estimate import Cost, Estimate, round_up
from cliffless._tools.explain.gpu_kernels import Card, Product
from cliffless._tools.layers import PASSES, RnnLayer
from cliffless._tools.layers.layer import CELL_LOOP

DISPATCH_SECONDS = 8e-6  # What Python and the framework take to issue one operation.

# What a call of cuDNN's layer takes the host. Users report 200 to 400 µs for a single step.
CALL_SECONDS = 200e-6

_FUSED_KERNELS = 2  # For each step: the recurrent product, and the gates.
_CELL_OPERATIONS = 3  # nn.LSTMCell and its kin: two products, and the gates.
_GATE_OPERATIONS = 5  # Spelt out: a mask, two products, their sum and an activation.
_STATE_OPERATIONS = 4  # The products and sums that make the new state of the gates.


def obstacles(layer: RnnLayer) -> str:
    """What keeps the layer from cuDNN's fused kernels; empty if nothing does."""
    dropout = f"recurrent dropout of {layer.recurrent_dropout:g}" * bool(layer.recurrent_dropout)
    return " and ".join(filter(None, (dropout, layer.unfused_by)))


def launches_per_step(layer: RnnLayer) -> int:
    """Forward, in one direction of one layer."""
    if not obstacles(layer):
        kernels = _FUSED_KERNELS
    elif obstacles(layer) == CELL_LOOP:
        kernels = _CELL_OPERATIONS
    else:
        kernels = layer.gates * _GATE_OPERATIONS + _STATE_OPERATIONS * (layer.gates > 1)
    return kernels + bool(layer.projection)


def aligned_sizes(layer: RnnLayer) -> dict[str, int]:
    """Those that tensor cores want to be multiples."""
    return {name: getattr(layer, name) for name in ("batch", "input_size", "hidden")}


def estimate(layer: RnnLayer, card: Card) -> Estimate:
    sizes = aligned_sizes(layer).values()
    padding = max(round_up(size, card.alignment) / size for size in sizes)
    on_tensor_cores = card.alignment > 1 and padding == 1
    gates, rows = layer.gates * layer.hidden, layer.steps * layer.batch

    def product(rows: int, columns: int, depth: int, splits: bool = False) -> Cost:
        """Of both directions at once."""
        elements = layer.directions * (rows * columns + (rows + columns) * depth)
        shape = Product(rows, columns, depth, elements, layer.directions, splits)
        return card.product(shape, on_tensor_cores).cost

    def over_inputs(splits: bool) -> Cost:
        first, later = (
            product(size, gates, rows, splits) if splits else product(rows, gates, size)
            for size in (layer.input_size, layer.output_size)
        )
        return first.then(later.times(layer.layers - 1))

    step = product(layer.batch, gates, layer.state_size)
    step = step.then(card.copy(layer.directions * layer.batch * (2 * gates + 3 * layer.hidden)))
    if layer.projection:
        step = step.then(product(layer.batch, layer.projection, layer.hidden))
    sweep = over_inputs(False).then(step.times(layer.steps * layer.layers))
    states = product(layer.state_size, gates, rows, splits=True)
    weights = over_inputs(True).then(states.times(layer.layers))
    if not obstacles(layer):
        call = Cost(CALL_SECONDS, launches=CALL_SECONDS)
        passes = sweep.then(call), sweep.then(call), weights
        return Estimate(dict(zip(PASSES, passes, strict=True)), "fused", padding)

    # The GPU runs behind the host, so the slower of the two sets the pace. Each operation has a
    # gradient for the input, and about as many go into adding up the weights' at each step.
    operations = launches_per_step(layer) * layer.steps * layer.layers * layer.directions
    issuing = operations * DISPATCH_SECONDS + CALL_SECONDS
    costs = (
        cost._replace(seconds=max(cost.seconds, issuing), launches=issuing)
        for cost in (sweep, sweep, weights)
    )
    return Estimate(dict(zip(PASSES, costs, strict=True)), "not fused: a loop over steps", padding)

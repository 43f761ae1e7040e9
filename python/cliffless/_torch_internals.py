"""Every use of PyTorch's private API, so that a release which moves some breaks this file alone.

Nothing is looked up on import, and nothing of cliffless is imported: `doctor` and `run --trace`
also work on releases that are too old for the kernels.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple, TypeVar

import torch

_Tree = TypeVar("_Tree")

# Tensors


def allocator() -> Callable[..., torch.Tensor]:
    """Inductor's `empty(shape, strides, dtype)`.

    It skips the dispatcher, which would cost as much as a small layer does, and so no dispatch mode
    can hand us anything but memory.
    """
    return torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined, no-any-return]


def are_in_memory(tensors: Sequence[torch.Tensor | None], key: str = "CPU") -> bool:
    """As opposed to fake, functional, batched, negated, sparse or on another device."""
    keys, keys_of = 0, torch._C._dispatch_keys
    for tensor in tensors:
        if tensor is not None:
            keys |= keys_of(tensor).raw_repr()
    return not keys & ~_plain_keys(key)


@functools.cache
def _plain_keys(key: str) -> int:
    keys = _key_set(key) | _key_set("ADInplaceOrView") | _key_set(f"Autograd{key}")
    return int((keys | _key_set(f"Autocast{key}")).raw_repr())


def _key_set(key: str) -> Any:
    return torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))


def any_requires_grad(*tensors: torch.Tensor | None) -> bool:
    return torch._C._any_requires_grad(*tensors)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it fills its memory once, with its axes in any order."""
    return bool(torch.ops.aten.is_non_overlapping_and_dense(tensor))


def view_as_own(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Reshapes a result that nothing else holds. Autograd then treats it as no view."""
    return torch.ops.aten._unsafe_view.default(tensor, shape)  # type: ignore[no-any-return]


def looks_channels_last(tensor: torch.Tensor) -> bool:
    """By the order of the strides, which tells even where the channels or the pixels are 1."""
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
    return layout is not None and bool(torch.ops.aten.is_strides_like_format(tensor, layout))


def conv_chooses_channels_last(
    x: torch.Tensor, weight: torch.Tensor, arguments: Sequence[Any]
) -> bool:
    """Asks as torch.compile does, because the answer depends on the backend PyTorch would pick."""
    backend = torch._C._select_conv_backend(x, weight, None, *arguments, None)
    if x.dim() == 3:
        x, weight = x.unsqueeze(2), weight.unsqueeze(2)
    layout = torch._C._conv_determine_backend_memory_format(x, weight, backend)
    return bool(layout != torch.contiguous_format)


def leaves(tree: object) -> list[Any]:
    """Of nested containers, those that libraries have registered included."""
    return torch.utils._pytree.tree_leaves(tree)


def map_leaves(kind: type, function: Callable[[Any], Any], tree: _Tree) -> _Tree:
    return torch.utils._pytree.tree_map_only(kind, function, tree)  # type: ignore[no-any-return]


# What is going on in this thread


def is_tracing() -> bool:
    return torch._C._is_tracing()


def is_in_forward_ad() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def is_in_mode_or_transform() -> bool:
    return bool(torch._C._len_torch_dispatch_stack()) or _is_in_transform()


def _is_in_transform() -> bool:
    return torch._C._are_functorch_transforms_active()


def current_function_mode() -> object:
    return torch.overrides._get_current_function_mode()


def without_autocast() -> Any:
    """A context that costs a twentieth of torch.autocast's time."""
    return torch._C._DisableAutocast()


def raw_cuda_stream(index: int) -> int:
    return torch._C._cuda_getCurrentRawStream(index)


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


# Autograd


def quick_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Function.apply, less what torch.func needs, which takes longer than a small layer."""
    from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply  # type: ignore[misc]

    def run(*arguments: Any) -> Any:
        if not _is_in_transform():
            return apply(*arguments)
        # A checkpoint is being recomputed under vmap. None of the tensors is batched.
        with temporarily_clear_interpreter_stack():
            return apply(*arguments)

    return run


def latest_node_number() -> int:
    """Of the last node that this thread has added to a graph."""
    return int(torch._C._autograd._get_sequence_nr()) - 1


def running_node_number() -> int | None:
    """The same, of the node that a backward pass now runs in this thread."""
    node = torch._C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


# A backward pass, and the ids of leaves whose gradients it is to return.
_asked_for: tuple[int, set[int]] = -1, set()


def will_be_used(node: torch.autograd.graph.Node | None) -> bool:
    """Whether the backward pass now running needs the gradient that goes to `node`."""
    global _asked_for
    if node is None:
        return False
    task, leaves = _asked_for
    if task == torch._C._current_graph_task_id() and id(getattr(node, "variable", None)) in leaves:
        return True
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # Raised for such a leaf. That takes longer than a small layer does.
        if task != torch._C._current_graph_task_id():
            _, leaves = _asked_for = torch._C._current_graph_task_id(), set()
        leaves.add(id(getattr(node, "variable", node)))
        return True


class CheckpointPlace(NamedTuple):
    """A point in a function under a non-reentrant checkpoint."""

    checkpoint: object  # The same in both passes, and alive while it may be recomputed.
    saved: int  # How many tensors this pass has saved.
    is_recomputation: bool


def checkpoint_place() -> CheckpointPlace | None:
    """None unless a tensor saved now would go to a checkpoint."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    if hooks is None or getattr(hooks[0], "__module__", None) != "torch.utils.checkpoint":
        return None
    pack = inspect.unwrap(hooks[0])
    cells = dict(zip(pack.__code__.co_freevars, pack.__closure__, strict=True))
    if "frame" in cells:
        frame = cells["frame"].cell_contents
        return CheckpointPlace(frame, len(frame.weak_holders), False)
    frame = cells["target_frame_ref"].cell_contents()
    return CheckpointPlace(frame, frame.recomp_counter[cells["gid"].cell_contents], True)


# The dispatcher


def library_path() -> str:
    """Of a loaded library through which PyTorch's C symbols can be found."""
    return torch._C.__file__


def current_kernel(operator: str, key: str) -> Callable[..., Any]:
    """Stays the same kernel once another has been registered over it.

    It takes all its arguments by position.
    """
    kernel = torch.library.get_kernel(f"aten::{operator}", key)
    call = functools.partial(kernel.call_boxed, _key_set(key))
    parameters = getattr(torch.ops.aten, operator.split(".")[0])
    schema = getattr(parameters, operator.partition(".")[2] or "default")._schema
    keywords = [argument.name for argument in schema.arguments if argument.kwarg_only]
    if not keywords:
        return call
    first = len(schema.arguments) - len(keywords)
    return lambda *given: call(*given[:first], **dict(zip(keywords, given[first:], strict=False)))


def argument_types(operator: str) -> list[str]:
    """Such as "Optional[List[int]]"."""
    schema = getattr(torch.ops.aten, operator).default._schema
    return [str(argument.type) for argument in schema.arguments]


def default_arguments(overload: Any) -> dict[str, Any]:
    """Every argument, in order. None stands for no default too."""
    return {argument.name: argument.default_value for argument in overload._schema.arguments}


def boxed_route_parts() -> tuple[Callable[..., Any], Callable[..., Any], str]:
    """The arguments of BoxedRoute that follow the library."""
    handles = torch._C._aoti
    return (
        handles.alloc_tensors_by_stealing_from_void_ptrs,  # The singular one does not steal.
        handles.unsafe_alloc_void_ptr_from_tensor,
        "_Z20THPUtils_unpackLongsP7_object",
    )


def lasting_library() -> torch.library.Library:
    """One that does not remove its kernels at exit, when daemon threads may be running them."""
    library = torch.library.Library("aten", "IMPL")
    for reference in weakref.getweakrefs(library):
        with contextlib.suppress(AttributeError):
            reference.__callback__.atexit = False
    return library


def remove_kernels(library: torch.library.Library) -> None:
    library._destroy()


def dispatch_mode_class() -> Any:
    return torch.utils._python_dispatch.TorchDispatchMode


# torch.compile


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def is_plain_fake(tensor: torch.Tensor) -> bool:
    """Whether one of Dynamo's example values stands for a tensor in strided memory."""
    is_fake = type(tensor) is torch._subclasses.FakeTensor
    return is_fake and tensor.layout is torch.strided and not tensor.is_neg()


def size_hint(size: int | torch.SymInt) -> int | None:
    """What a size was when the graph was captured. None if it depends on data."""
    return size if isinstance(size, int) else size.node.hint


def storage_key(tensor: torch.Tensor) -> int:
    """The same for tensors that share memory, fake ones too."""
    return tensor.untyped_storage()._cdata if tensor.layout is torch.strided else id(tensor)


def is_weight(node: torch.fx.Node, value: object) -> bool:
    """Whether an input of Dynamo's graph is a parameter or a buffer."""
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type") is not None
    return is_static or isinstance(value, torch.nn.Parameter)


def write_marks(tensors: Sequence[torch.Tensor]) -> list[Any]:
    """They change when a tensor gets other memory, or is written in a way that autograd sees."""
    try:
        return [(tensor.data_ptr(), tensor._version) for tensor in tensors]
    except RuntimeError:  # A tensor that was made under inference_mode counts no versions.
        return [(t.data_ptr(), t.is_inference() or t._version) for t in tensors]


def weight_norm_function() -> Callable[..., Any]:
    return torch._weight_norm


def pad_function() -> Callable[..., Any]:
    """What Dynamo records for F.pad."""
    return torch._C._nn.pad


COMPILED_CHILD = "_orig_mod"  # The name under which torch.compile's wrapper holds its module.

# Modules


def module_call_code() -> CodeType:
    """Its frames on the stack are those of the modules that now run, each as `self`."""
    return torch.nn.Module._call_impl.__code__


def current_weights(rnn: torch.nn.RNNBase) -> list[Any]:
    """The list that its operator takes, with any parameter that was replaced since."""
    rnn._update_flat_weights()
    return rnn._flat_weights


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


# The profiler

# The functions of torch.autograd.profiler through which every other profiler starts.
PROFILER_STARTERS = "_prepare_profiler", "_enable_profiler"


def start_operator_profile() -> None:
    """Records PyTorch's operators with their shapes, and none of a script's own ranges."""
    settings = torch.autograd.profiler.profile(record_shapes=True, use_kineto=True)
    settings._prepare_trace()
    scope = torch._C._profiler.RecordScope
    enable: Any = torch._C._autograd._enable_profiler
    enable(settings.config(), settings.kineto_activities, {scope.FUNCTION, scope.BACKWARD_FUNCTION})


def stop_operator_profile() -> Any:
    """The result has `events()` and `save(path)`."""
    return torch._C._autograd._disable_profiler()


def mute_profilers_in_this_thread() -> None:
    torch._C._autograd._enable_record_function(False)


# The build


def cuda_architectures() -> list[str]:
    """Such as "sm_80". Unlike torch.cuda.get_arch_list, it answers where CUDA does not start."""
    flags: str = getattr(torch._C, "_cuda_getArchFlags", str)() or ""
    return flags.split()

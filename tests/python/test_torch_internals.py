"""One test for each use of PyTorch's private API, so that a new release names what it moved."""

import ast
import ctypes
import gc
import inspect
import weakref
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import cliffless
from cliffless import _torch_internals as internals
from cliffless.torch._core.overrides import boxed_route
from support import Watching, channels_last, python

X = torch.arange(24.0).view(1, 2, 3, 4)


def asked_during(question, run):
    """What `question` answers while `run` calls a function of a tensor."""
    answers = []
    run(lambda x: (answers.append(question()), x * 2)[1])
    return answers


def test_every_name_has_a_test():
    tree = ast.parse(inspect.getsource(internals))
    names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    names += [name for name in vars(internals) if name.isupper()]
    source = Path(__file__).read_text()
    assert [name for name in names if name[0] != "_" and f"internals.{name}" not in source] == []


def private_uses(path):
    for node in ast.walk(ast.parse(path.read_text())):
        names = []
        if isinstance(node, ast.Attribute):
            names = [ast.unparse(node)]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
        for name in names:
            root, *parts = name.removeprefix("self._").split(".")
            if root in ("torch", "nn") and any(p[0] == "_" and p[:2] != "__" for p in parts):
                yield f"{path.name}: {name}"


def test_no_other_module_names_a_private_part_of_pytorch():
    files = set(Path(cliffless.__file__).parent.rglob("*.py")) - {Path(internals.__file__)}
    assert [use for path in files for use in private_uses(path)] == []
    assert next(private_uses(Path(internals.__file__)))


def test_allocator():
    with Watching():
        made = internals.allocator()((2, 3), (1, 2), torch.int64)
    assert (made.shape, made.stride(), made.dtype) == ((2, 3), (1, 2), torch.int64)


def test_view_as_own():
    made = X.clone().requires_grad_() * 2
    flat = internals.view_as_own(made, (24,))
    assert (flat.shape, flat.data_ptr(), flat.requires_grad) == ((24,), made.data_ptr(), True)
    assert not flat.detach_().requires_grad  # A view would refuse.


def test_are_in_memory():
    assert internals.are_in_memory([X, None, nn.Parameter(X)])
    for odd in X.to("meta"), X.to_sparse(), X._neg_view(), X.to_mkldnn():
        assert not internals.are_in_memory([X, odd])


def test_any_requires_grad():
    assert internals.any_requires_grad(None, X, nn.Parameter(X))
    assert not internals.any_requires_grad(None, X)


def test_looks_channels_last():
    assert internals.looks_channels_last(channels_last(X)[:, :, :2])
    assert internals.looks_channels_last(channels_last(X[..., None].repeat(1, 1, 1, 1, 2)))
    assert not internals.looks_channels_last(X)
    assert not internals.looks_channels_last(channels_last(X[0]))


@pytest.mark.parametrize("x", [X, channels_last(X)])
def test_conv_chooses_channels_last(x):
    weight, arguments = torch.ones(4, 2, 2, 2), ([1, 1], [0, 0], [1, 1], False, [0, 0], 1)
    is_last = not torch.convolution(x, weight, None, *arguments).is_contiguous()
    assert internals.conv_chooses_channels_last(x, weight, arguments) == is_last


def test_trees():
    tree = OrderedDict(a=[1, "b"], c=(2,))
    assert internals.leaves(tree) == [1, "b", 2]
    assert internals.map_leaves(int, str, tree) == OrderedDict(a=["1", "b"], c=("2",))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch cannot trace")
def test_is_tracing():
    assert asked_during(internals.is_tracing, lambda f: torch.jit.trace(f, X, check_trace=False))[0]


def test_no_state_is_on_at_rest():
    assert not internals.is_tracing()
    assert not internals.is_in_forward_ad()
    assert not internals.is_in_mode_or_transform()
    assert not internals.is_in_backward()
    assert internals.checkpoint_place() is None


def test_current_function_mode():
    with torch.overrides.BaseTorchFunctionMode() as mode:
        assert internals.current_function_mode() is mode


def test_is_in_forward_ad():
    with forward_ad.dual_level():
        assert internals.is_in_forward_ad()


def test_is_in_mode_or_transform():
    with Watching():
        assert internals.is_in_mode_or_transform()
    assert asked_during(internals.is_in_mode_or_transform, lambda f: torch.vmap(f)(X)) == [True]


def test_autograd_functions():
    seen = []

    class Sum(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            return a + b

        @staticmethod
        def backward(ctx, grad):
            seen.append(internals.is_in_backward())
            seen.extend(internals.will_be_used(node) for node, _ in ctx.next_functions)
            return grad, grad

    a, b = nn.Parameter(X), nn.Parameter(X)
    torch.autograd.grad(internals.quick_apply(Sum)(a, b).sum(), b)
    assert seen == [True, False, True]


def test_checkpoint_place():
    def run(function):
        saves_twice = lambda x: function(x.sin()).sin()  # noqa: E731
        checkpoint(saves_twice, nn.Parameter(X), use_reentrant=False).sum().backward()

    first, second = asked_during(internals.checkpoint_place, run)
    assert first.checkpoint is second.checkpoint
    assert (first[1:], second[1:]) == ((1, False), (1, True))


def test_library_path():
    assert ctypes.CDLL(internals.library_path()).torch_parallel_for


@pytest.mark.filterwarnings("ignore:Warning only once")
def test_kernels_come_and_go():
    stock, library = internals.current_kernel("erfinv", "CPU"), internals.lasting_library()
    callbacks = [getattr(each, "__callback__", None) for each in weakref.getweakrefs(library)]
    assert not any(getattr(callback, "atexit", False) for callback in callbacks)
    library.impl("erfinv", lambda x: stock(x) + 1, "CPU")
    assert torch.zeros(1).erfinv() == 1
    internals.remove_kernels(library)
    gc.collect()
    assert torch.zeros(1).erfinv() == 0


def test_schemas():
    assert internals.argument_types("avg_pool2d")[1::5] == ["List[int]", "Optional[int]"]
    arguments = internals.default_arguments(torch.ops.aten.conv1d.default)
    assert (next(iter(arguments)), arguments["groups"]) == ("input", 1)


def test_boxed_route():
    wrap, unwrap, _ = internals.boxed_route_parts()
    x = X.clone()
    assert wrap((unwrap(x),))[0] is x
    assert x._use_count() == 1
    assert boxed_route() is not None


def test_dispatch_mode_class():
    assert issubclass(Watching, internals.dispatch_mode_class())


def test_dynamo():
    def hidden(x):
        return x + 1

    graphs = []
    internals.hide_from_dynamo(hidden)
    torch.compile(hidden, backend=lambda graph, _: graphs.append(graph) or graph)(X)
    assert graphs == []
    layer = nn.ReLU()
    assert getattr(torch.compile(layer, backend="eager"), internals.COMPILED_CHILD) is layer


def test_current_weights():
    layer = nn.GRU(2, 3)
    replaced = layer._parameters["weight_hh_l0"] = nn.Parameter(torch.ones(9, 3))
    assert internals.current_weights(layer)[1] is replaced


def captured(function, *arguments):
    """Dynamo's graph, with its real inputs."""
    seen = []
    backend = lambda module, inputs: seen.append((module.graph, inputs)) or module  # noqa: E731
    torch.compile(function, backend=backend, dynamic=True)(*arguments)
    return seen[0]


def test_example_values():
    graph, _ = captured(lambda x: (x[1:], x + 1), torch.ones(5, 3))
    view, fresh = (node.meta["example_value"] for node in graph.output_node().args[0])
    x = graph.find_nodes(op="placeholder")[-1].meta["example_value"]
    assert internals.is_plain_fake(x)
    assert not internals.is_plain_fake(X)
    assert [internals.size_hint(size) for size in (x.shape[0], 7)] == [5, 7]
    assert internals.storage_key(x) == internals.storage_key(view) != internals.storage_key(fresh)


def test_is_weight():
    graph, inputs = captured(nn.Sequential(nn.BatchNorm2d(2)).eval(), X)
    pairs = zip(graph.find_nodes(op="placeholder"), inputs, strict=True)
    shapes = [value.shape for node, value in pairs if internals.is_weight(node, value)]
    assert shapes == [(2,)] * 4


def test_write_marks():
    tensors = [torch.ones(2), torch.inference_mode()(torch.ones)(2)]
    marks = internals.write_marks(tensors)
    assert internals.write_marks(tensors) == marks
    tensors[0].add_(1)
    assert internals.write_marks(tensors) != marks


def test_the_functions_that_dynamo_records():
    layer = nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 2, 1))
    graph, _ = captured(lambda x: layer(nn.functional.pad(x, (1, 1))), X)
    targets = {node.target for node in graph.nodes}
    assert internals.weight_norm_function() in targets
    assert targets & {internals.pad_function(), nn.functional.pad}


def test_has_hooks():
    layer = nn.ReLU()
    assert not internals.has_hooks(layer)
    for register in layer.register_forward_hook, layer.register_full_backward_hook:
        with register(print):
            assert internals.has_hooks(layer)


def test_the_profiler():
    assert all(hasattr(torch.autograd.profiler, name) for name in internals.PROFILER_STARTERS)
    program = """
import torch
from cliffless import _torch_internals as internals
internals.start_operator_profile()
with torch.profiler.record_function("own"):
    torch.ones(1).sin()
internals.mute_profilers_in_this_thread()
torch.ones(1).cos()
names = {event.name() for event in internals.stop_operator_profile().events()}
print(sorted(names & {"own", "aten::sin", "aten::cos"}))
"""
    assert python("-c", program).stdout == "['aten::sin']\n"


def test_cuda_architectures():
    assert bool(internals.cuda_architectures()) == bool(torch.version.cuda or torch.version.hip)


def test_node_numbers():
    y = torch.ones(1, requires_grad=True) * 2
    number, seen = internals.latest_node_number(), []
    y.grad_fn.register_prehook(lambda _: seen.append(internals.running_node_number()))
    (y * 3).backward()
    assert (seen, internals.running_node_number()) == ([number], None)


def test_module_call_code():
    class Looks(nn.Module):
        def forward(self):
            return inspect.currentframe().f_back

    frame = (module := Looks())()
    assert frame.f_code is internals.module_call_code()
    assert frame.f_locals["self"] is module


def test_is_dense():
    assert internals.is_dense(X.permute(3, 1, 0, 2))
    assert not internals.is_dense(X[..., ::2])


def test_without_autocast():
    with torch.autocast("cpu"), internals.without_autocast():
        assert (X @ X.mT).dtype == torch.float32


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_raw_cuda_stream():
    with torch.cuda.stream(stream := torch.cuda.Stream(0)):
        assert internals.raw_cuda_stream(0) == stream.cuda_stream

"""Whole random programs, and all that can be observed of a run of one."""

import contextlib
import copy
import functools
import random

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import cliffless.torch
from random_layers import LAYOUTS, random_step
from support import FAMILIES, Watching, counting

SIZES = (1,), (7,), (24,), (4, 5), (9, 8), (16, 20), (2, 3, 4), (4, 8, 9)
WRAPPERS = "checkpoint", "checkpoint", "checkpoint", "reentrant", "mode", "hooks", "off"


class Block(nn.Module):
    def __init__(self, wrapper, parts):
        super().__init__()
        self.wrapper, self.parts = wrapper, nn.ModuleList(parts)

    def extra_repr(self):
        return self.wrapper


class Program:
    def __init__(self, seed):
        torch.manual_seed(seed)
        pick = self._pick = random.Random(seed).choice
        self.x = self._random_input()
        shape, parts = self.x.shape, []
        for _ in range(pick([1, 2, 3, 4, 5])):
            step, shape = random_step(shape, pick)
            parts.append(step)
        for _ in range(pick([0, 1, 1, 2])):
            begin = pick(range(len(parts)))
            end = pick(range(begin, len(parts))) + 1
            parts[begin:end] = [Block(pick(WRAPPERS), parts[begin:end])]
        self.body = Block("", parts)
        self.grad = torch.randn(shape)
        names = [name for name, _ in self.body.named_parameters()]
        fates = pick([["trained"], ["trained"], ["frozen"], ["trained", "frozen", "inference"]])
        self.fates = {name: pick(fates) for name in names}
        self.input_fate = pick(["trained"] * 4 + ["frozen", "inference"])
        self.overwritten = pick([None, None, None, pick(["input", *names])])
        self.layouts = pick(LAYOUTS), pick(LAYOUTS)
        self.forward = pick(["plain"] * 8 + ["off", "off", "mode", "no_grad", "inference_mode"])
        self.backward = pick(["plain"] * 3 + ["off", "mode", "mode"])
        self.derivative = pick(["first"] * 4 + ["second", "second", "batched", "accumulated"])

    def _random_input(self):
        pick = self._pick
        x = torch.randn(pick([1, 2, 3]), pick([1, 3, 4, 8, 32]), *pick(SIZES))
        if pick([False, False, True]):
            x[0, ..., x.shape[-1] // 2 :] = 0
        if pick([False] * 5 + [True]):
            x.view(-1)[pick(range(x.numel()))] = pick([1e4, -1e6])
        return x

    def __repr__(self):
        told = {k: v for k, v in vars(self).items() if k not in ("x", "grad", "_pick")}
        return f"Program(shape={tuple(self.x.shape)}, {told})"


class Run:
    """`seen` maps names to tensors, whose values and strides are the program's results."""

    def __init__(self, program, dtype, uses_cliffless):
        self.seen = {}
        self._program, self._dtype, self._uses_cliffless = program, dtype, uses_cliffless
        self._body = copy.deepcopy(program.body).to(dtype)
        self._names = {module: name for name, module in self._body.named_modules()}
        self._surroundings = []
        torch.manual_seed(1)
        self._run()
        self.seen |= {f"buffer {name}": value for name, value in self._body.named_buffers()}
        self.seen["generator"] = torch.get_rng_state()

    def _run(self):
        program = self._program
        tensors = {"input": self._with_fate(program.x.to(self._dtype), program.input_fate)}
        for name, fate in program.fates.items():
            owner, _, attribute = name.rpartition(".")
            tensors[name] = self._with_fate(self._body.get_parameter(name), fate)
            setattr(self._body.get_submodule(owner), attribute, tensors[name])
        with torch.inference_mode(program.input_fate == "inference"):
            x = program.layouts[0](tensors["input"].clone())
        with self._under(program.forward):
            output = self._call(self._body, x)
        if not output.requires_grad:
            return
        if program.overwritten:
            victim = (tensors | {"input": x})[program.overwritten]
            with torch.inference_mode(victim.is_inference()), torch.no_grad():
                victim.mul_(1.5)
        leaves = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
        with self._under(program.backward):
            self._differentiate(output, leaves, program.layouts[1](program.grad.to(self._dtype)))

    def _with_fate(self, tensor, fate):
        with torch.inference_mode(fate == "inference"):
            return nn.Parameter(tensor.detach().clone(), requires_grad=fate == "trained")

    def _differentiate(self, output, leaves, grad):
        kind = self._program.derivative

        def by_leaves(output, **options):
            found = torch.autograd.grad(output, [*leaves.values()], allow_unused=True, **options)
            return dict(zip(leaves, found, strict=True))

        if kind == "accumulated" or "reentrant" in repr(self._body):
            output.backward(grad, retain_graph=True)
            output.backward(grad.cos())
            found = {name: leaf.grad for name, leaf in leaves.items()}
        elif kind == "batched":

            def row(grad):
                return by_leaves(output, grad_outputs=grad, materialize_grads=True)

            found = torch.vmap(row, randomness="same")(torch.stack([grad, grad.cos()]))
        else:
            found = by_leaves(output, grad_outputs=grad, create_graph=kind == "second")
        self.seen |= {f"gradient of {name}": value for name, value in found.items()}
        varying = [value for value in found.values() if value is not None and value.requires_grad]
        if varying:
            second = by_leaves(sum(value.square().sum() for value in varying))
            self.seen |= {f"second derivative by {name}": v for name, v in second.items()}

    @contextlib.contextmanager
    def _under(self, what):
        with contextlib.ExitStack() as stack:
            if self._uses_cliffless and (what == "off" or not self._surroundings):
                stack.enter_context(cliffless.torch.enabled(FAMILIES if what == "off" else ()))
            if what == "hooks":
                hooks = torch.autograd.graph.saved_tensors_hooks
                stack.enter_context(hooks(lambda t: t.detach().clone(), lambda t: t))
            elif what == "mode":
                stack.enter_context(Watching())
            elif what in ("no_grad", "inference_mode"):
                stack.enter_context(getattr(torch, what)())
            self._surroundings.append(what)
            stack.callback(self._surroundings.pop)
            yield

    def _call(self, part, x):
        if not isinstance(part, Block):
            return self._step(part, x)
        in_turn = functools.partial(functools.reduce, lambda x, p: self._call(p, x), part.parts)
        if part.wrapper in ("checkpoint", "reentrant"):
            # A checkpoint must not write to its input.
            is_reentrant = part.wrapper == "reentrant"
            return checkpoint(lambda x: in_turn(x.clone()), x, use_reentrant=is_reentrant)
        with self._under(part.wrapper):
            return in_turn(x)

    def _step(self, step, x):
        name = f"{step.operator} output of {self._names[step]}"
        with counting() as calls:
            output = step(x)
        if name in self.seen:  # A recomputation.
            return output
        kept = output.new_empty_strided(output.shape, output.stride())
        self.seen[name] = kept.copy_(output.detach())
        if self._uses_cliffless and step.operator and not {"off", "mode"} & {*self._surroundings}:
            assert (calls["ran"].get(step.operator), calls["declined"]) == (1, {}), name
        return output

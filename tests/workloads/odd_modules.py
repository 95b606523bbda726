"""Modules, tensors and objects that break when anything but their program touches them.

It prints how often their own methods and its hooks ran, which recording must not change.
"""

import weakref
from collections import Counter

import torch
from torch import nn

calls = Counter()


def refuse(what):
    calls[what] += 1
    raise RuntimeError(what)


class Touchy(nn.Linear):
    def __repr__(self):
        refuse("repr")

    def __getattr__(self, name):
        if name in ("weight", "bias") or name.startswith("_"):
            return super().__getattr__(name)
        refuse("getattr")

    def named_modules(self, *args, **kwargs):
        calls["named_modules"] += 1
        return super().named_modules(*args, **kwargs)


class Counting(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        calls["torch_function"] += 1
        return super().__torch_function__(function, types, args, kwargs)

    def data_ptr(self):
        refuse("data_ptr")


class Wrapper(torch.Tensor):
    """It has no memory of its own, as a quantized or a sharded tensor has none."""

    def __new__(cls, inner):
        return cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=inner.device)

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        calls["torch_dispatch"] += 1
        return function(*(each.inner if type(each) is cls else each for each in args))


class Proxy:
    def __getattribute__(self, name):
        refuse("getattribute")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.touchy = Touchy(16, 16, device="cuda")
        self.scale = torch.ones(16, device="cuda").as_subclass(Counting)
        self.shift = Wrapper(torch.ones(16, device="cuda"))
        self.others = [Proxy(), torch.eye(2).to_sparse(), torch.empty(2, device="meta")]
        self.others.append(self.others)

    def forward(self, x):
        return (self.touchy(x) + self.shift) * self.scale


def main():
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    model, batch = Model(), torch.randn(4, 16, device="cuda")
    model.touchy.register_forward_hook(lambda *_: calls.update(["hook"]))
    scratch = torch.ones(4, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        model(batch)
    graph = torch.cuda.CUDAGraph()
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
    with profiler, torch.cuda.graph(graph, stream=side):
        output = model(batch)
    calls["profiled"] = sum(each.name.startswith("aten::") for each in profiler.events())
    graph.replay()
    print(f"checksum={output.sum().item():.6e}")
    references = weakref.ref(model), weakref.ref(scratch)
    del model, scratch
    print(dict(sorted(calls.items())), [each() is None for each in references])


if __name__ == "__main__":
    main()

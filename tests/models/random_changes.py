"""Changes that a user could make to a model, found by walking it and by watching what its stock code calls.

A change is a name, and a function that makes it to some models through a `pytest.MonkeyPatch`.
"""

import functools
import inspect
import sys
from types import BuiltinFunctionType, FunctionType

import torch
from torch import nn

WORDS = ["eager", "sdpa", "gelu", "sigmoid", "greedy", "group_limited_greedy", "full_attention", "sliding_attention"]
OF_EVERY_MODULE = set(vars(nn.Module())) - {"training"}


def variations(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value + 1, value - 1, value * 2, value // 2, None]
    if isinstance(value, float):
        return [value * 1.5 + 0.25, None]
    if isinstance(value, str):
        return [word for word in WORDS if word != value and (word in ("eager", "gelu") or word[-4:] == value[-4:])]
    if isinstance(value, list | tuple) and value:
        return [value[::-1], value[:1] * len(value), value[-1:] * len(value)]
    return [3, True] if value is None else []


def of_attributes(model):
    def assign(path, name, value, models, patcher):
        for each in models:
            patcher.setattr(each.get_submodule(path), name, value, raising=False)

    names = {name for module in model.modules() for name in vars(module)}
    for path, module in model.named_modules():
        for name in sorted(vars(module).keys() - OF_EVERY_MODULE):
            for value in variations(vars(module)[name]):
                yield f"{path}.{name} = {value!r}", functools.partial(assign, path, name, value)
        if path.endswith(("gate", "self_attn", "norm")):
            for name, value in [("norm_topk_prob", True), ("routed_scaling_factor", 2.0), ("sliding_window", 3)]:
                if name not in vars(module) and (name in names or path.endswith("gate")):
                    yield f"{path}.{name} = {value!r}, anew", functools.partial(assign, path, name, value)


def of_configs(model):
    def assign(path, keys, value, models, patcher):
        for each in models:
            holder = vars(each.get_submodule(path).config)
            patcher.setitem(functools.reduce(lambda held, key: held[key], keys[:-1], holder), keys[-1], value)

    def fields(holder, keys):
        for key, value in holder.items():
            if isinstance(value, dict):
                yield from fields(value, (*keys, key))
            else:
                yield from (((*keys, key), other) for other in variations(value))

    paths = {id(module.config): path for path, module in [*model.named_modules()][::-1] if hasattr(module, "config")}
    for path in paths.values():
        absent = {"is_causal": True, "sliding_window": None}
        for keys, value in fields(absent | vars(model.get_submodule(path).config), ()):
            yield f"{path}.config{list(keys)} = {value!r}", functools.partial(assign, path, keys, value)


def disturbed(result):
    if isinstance(result, torch.Tensor) and result.dim() and (result.is_floating_point() or result.is_complex()):
        return result * torch.linspace(0.6, 1.3, result.shape[-1], dtype=result.dtype)
    if isinstance(result, torch.Tensor) and result.dim() == 4 and result.dtype == torch.bool:
        return result & (torch.arange(result.shape[-1]) != result.shape[-1] - 2)
    return tuple(map(disturbed, result)) if type(result) is tuple else result


def disturbing(function):
    @functools.wraps(function, updated=())
    def wrapper(*args, **kwargs):
        return disturbed(function(*args, **kwargs))

    return wrapper


def of_modules(model):
    def hook(module, patcher):
        patcher.setitem(module._forward_hooks, -1, lambda _module, _inputs, result: disturbed(result))

    def wrap(module, patcher):
        patcher.setitem(vars(module), "forward", disturbing(module.forward))

    def subclass(module, patcher):
        kind = type(module)
        patcher.setattr(module, "__class__", type(kind.__name__, (kind,), {"forward": disturbing(kind.forward)}))

    def replace_tensors(module, patcher):
        for table in (module._parameters, module._buffers):
            for name, tensor in table.items():
                if tensor is not None:
                    patcher.setitem(table, name, disturbed(tensor.detach()))

    def make(change, path, models, patcher):
        for each in models:
            change(each.get_submodule(path), patcher)

    for path, _ in model.named_modules():
        for change in (hook, wrap, subclass, replace_tensors):
            yield f"{change.__name__} {path}", functools.partial(make, change, path)


def of_functions(run):
    """`run` calls a stock model. Each function that it reaches is replaced wherever a library keeps it."""
    codes, builtins, homes = set(), set(), {"torch", "torch.nn.functional"}

    def note(frame, event, function):
        home = frame.f_globals.get("__name__", "")
        if home.startswith(("transformers.", "torch.nn.")) and home != "torch.nn.modules.module":
            homes.add(home)
            codes.add(frame.f_code)
            if event == "c_call":
                builtins.add(id(function))

    sys.setprofile(note)
    try:
        run()
    finally:
        sys.setprofile(None)

    def has_run(value):
        if isinstance(value, BuiltinFunctionType):
            # With wrong counts of tokens, the stock experts return memory that nothing has written.
            return id(value) in builtins and str(value.__module__).startswith("torch") and value is not torch.histc
        if isinstance(value, nn.Module):  # The package `kernels` wraps functions in these.
            value = inspect.getclosurevars(type(value).forward).nonlocals.get("func")
        return isinstance(value, FunctionType) and getattr(inspect.unwrap(value), "__code__", None) in codes

    def replace(holder, name, _models, patcher):
        if isinstance(holder, dict):
            patcher.setitem(holder, name, disturbing(holder[name]))
        else:
            patcher.setattr(holder, name, disturbing(vars(holder)[name]))

    for home in sorted(homes):
        holders = {home: sys.modules[home]}
        for name, value in list(vars(sys.modules[home]).items()):
            if isinstance(value, type) and value.__module__ == home:
                holders[f"{home}.{name}"] = value
                if "_global_mapping" in vars(value):
                    holders[f"{home}.{name}'s entry"] = value._global_mapping
        for path, holder in holders.items():
            for name, value in list((holder if isinstance(holder, dict) else vars(holder)).items()):
                if has_run(value):
                    yield f"{path}.{name}", functools.partial(replace, holder, name)

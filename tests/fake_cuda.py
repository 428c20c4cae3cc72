"""A stand-in for a GPU: CPU storages that claim to be on ``cuda:0``, and refuse what CUDA refuses."""

from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA, CPU = torch.device("cuda:0"), torch.device("cpu")
WAITS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
WAITS |= {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as"}


def tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def storage(tensor):
    if tensor.layout != torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    return tensor.untyped_storage()


class FakeCuda(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.tagged = WeakSet()
        self.replaying = False  # as in a CUDA graph, nothing may then wait for the device

    def holds(self, tensor):
        return storage(tensor) in self.tagged

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__":
            return self.attribute(func, args[0])
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, args, kwargs)
        given = tensors(args, kwargs)
        on_card = any(map(self.holds, given))
        if on_card:
            self.check(name, args, kwargs, given)
        if kwargs.get("device") is not None and name != "_parse_to":
            on_card = torch.device(kwargs["device"]).type == "cuda"
            if on_card and name in ("tensor", "as_tensor") and not any(map(self.holds, given)):
                self.wait(name)
            kwargs["device"] = CPU if on_card else kwargs["device"]
        result = func(*args, **kwargs)
        if on_card:
            inputs = {id(storage(tensor)) for tensor in given}
            self.tagged.update(storage(new) for new in tensors(result) if id(storage(new)) not in inputs)
        return result

    def attribute(self, getter, tensor):
        name, value = getter.__self__.__name__, getter(tensor)
        if name in ("device", "is_cuda", "is_cpu", "grad") and self.holds(tensor):
            self.tagged.update(map(storage, tensors(value)))  # autograd makes gradients out of sight
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}.get(name, value)
        return value

    def move(self, name, args, kwargs):
        tensor, *rest = args
        copy = kwargs.pop("copy", False)
        device, dtype, *_ = torch._C._nn._parse_to(*(rest or ([] if name == "to" else [name])), **kwargs)
        like = tensors(rest) or [tensor]
        on_card = self.holds(like[0]) if tensors(rest) or device is None else device.type == "cuda"
        crosses = on_card != self.holds(tensor)
        if crosses:
            self.wait(name)
        result = tensor.to(dtype or tensor.dtype, copy=copy or crosses)
        if on_card:
            self.tagged.add(storage(result))
        return result

    def check(self, name, args, kwargs, given):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        indices = tensors(args[1]) if name in INDEXING else []
        strays = [tensor for tensor in given if tensor.dim() and not self.holds(tensor)]
        masks = any(index.dtype == torch.bool for index in indices)
        counted = name == "repeat_interleave" and tensors(args[1:] or args, kwargs)
        unsized = counted and kwargs.get("output_size") is None
        if name in WAITS or strays or masks or unsized or (name == "where" and len(args) == 1):
            self.wait(name)
        if name in INDEXING and self.holds(args[0]):  # CPU indices may pick from a GPU tensor
            strays = [stray for stray in strays if not any(stray is index for index in indices)]
        if strays and name not in MAY_MIX:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")

    def wait(self, name):
        if self.replaying:
            raise RuntimeError(f"{name} waits for the device during a replay")

"""Tensors that keep their values on the host, say that they are on a card, and refuse what CUDA refuses."""

from functools import wraps
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._C import DisableTorchFunctionSubclass as as_host_tensors

_FACTORIES = (
    *("empty", "empty_permuted", "empty_strided", "zeros", "ones", "full", "arange", "eye", "linspace"),
    *("rand", "randn", "randint", "tensor", "as_tensor"),
)
# These read no values, and make no call to the card.
_DESCRIPTIONS = {
    *("__get__", "__len__", "size", "stride", "dim", "numel", "element_size", "storage_offset", "untyped_storage"),
    *("data_ptr", "is_contiguous", "is_floating_point", "is_complex"),
}
# The host has to wait for these, since it needs the values or the size of the result.
_READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose"}
_READS |= {"nonzero", "unique", "masked_select", "bincount"}
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "matmul", "__matmul__", "einsum", "linear"}

_host_to = Tensor.to


class CardTensor(Tensor):
    machine = None
    card: int
    is_cuda, is_cpu = True, False

    @property
    def device(self):
        return torch.device("cuda", self.card)

    def get_device(self):
        return self.card

    def cpu(self):
        return self.to("cpu")

    def __repr__(self):
        return f"{unwrapped(self)!r} on {self.device}"

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name in _DESCRIPTIONS:
            with as_host_tensors():
                return _placed(function(*args, **kwargs), args[0].card)
        if name == "copy_":
            return _copy(*args, **kwargs)
        operands = list(tensors_in([args, list(kwargs.values())]))
        card = cls.machine.use(next(each.card for each in operands if isinstance(each, CardTensor)))
        _refuse_as_cuda_does(function, name, operands, kwargs, card)
        if _makes_the_host_wait(name, args, operands):
            cls.machine.wait()

        if (device := kwargs.get("device")) is not None:  # as in empty_like
            card = cls.machine.use(kwargs.pop("device")) if _is_card(device) else None
        if name == "scaled_dot_product_attention":
            result = _efficient_attention(*unwrapped(args), **kwargs)
        elif name in _PRODUCTS:
            cls.machine.start_cublas(card)
            result = _product(function, args, **kwargs)
        else:
            with as_host_tensors():
                result = function(*args, **kwargs)
        return result if card is None else _placed(result, card, fresh="empty" in name)


def tensors_in(value):
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for each in value:
            yield from tensors_in(each)


def _mapped(convert, value):
    """The same nest of tuples and lists, with each tensor converted."""
    if isinstance(value, Tensor):
        return convert(value)
    if isinstance(value, tuple | list) and not isinstance(value, torch.Size):
        return getattr(value, "_make", type(value))([_mapped(convert, each) for each in value])
    return value


def unwrapped(value):
    """Host tensors that share the memory of those in `value`."""
    with as_host_tensors():
        return _mapped(lambda each: each.as_subclass(Tensor) if isinstance(each, CardTensor) else each, value)


def _placed(value, card, fresh=False):
    """The tensors in `value` as those of a card. Memory that is `fresh` holds NaN, where the host's is often zero."""

    def place(tensor):
        if isinstance(tensor, CardTensor):
            return tensor
        machine = CardTensor.machine
        if machine.cards.refuses_expandable_segments and machine.expands_segments:
            raise RuntimeError("CUDA driver error: operation not supported")
        machine.contexts[card].hold(tensor.untyped_storage())
        if fresh:
            tensor.untyped_storage().fill_(0xFF)
        tensor = tensor.as_subclass(CardTensor)
        tensor.card = card
        return tensor

    return _mapped(place, value)


def _is_card(device):
    return device is not None and (isinstance(device, int) or torch.device(device).type == "cuda")


def _refuse_as_cuda_does(function, name, operands, kwargs, card):
    if name in ("numpy", "__array__"):
        raise TypeError(f"can't convert cuda:{card} device type tensor to numpy. Use Tensor.cpu() first.")
    if "mkldnn" in str(function) or name.partition(".")[0].endswith("_for_cpu"):
        raise NotImplementedError(f"Could not run {function} with arguments from the 'CUDA' backend.")
    if name in _PRODUCTS and not all(each.is_floating_point() for each in operands):
        raise NotImplementedError(f'"{name}_cuda" not implemented for integers')
    if (generator := kwargs.get("generator")) is not None and generator.device.type != "cuda":
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    host_indices_allowed = name in ("__getitem__", "__setitem__") and isinstance(operands[0], CardTensor)
    for each in operands:
        elsewhere = each.card != card if isinstance(each, CardTensor) else each.dim() > 0 and not host_indices_allowed
        if elsewhere:
            raise RuntimeError(f"Expected all tensors to be on the same device; {name} got cuda:{card}, {each.device}")


def _makes_the_host_wait(name, args, operands):
    if name not in ("__getitem__", "__setitem__"):
        return name in _READS
    indices = args[1] if isinstance(args[1], tuple) else [args[1]]
    uploads = any(isinstance(each, list) for each in indices) or any(x.is_cpu and x.dim() for x in operands)
    return uploads or any(each.dtype == torch.bool for each in tensors_in(indices))


def _product(function, args, out=None, **kwargs):
    """Tensor cores sum 16-bit operands in fp32. So does this, which on most CPUs is also far quicker."""
    dtypes = {each.dtype for each in tensors_in(args)}
    if len(dtypes) > 1:
        raise RuntimeError(f"expected the operands of a product to have the same dtype, but got {dtypes}")
    (dtype,) = dtypes
    widened = _mapped(lambda each: each.float() if dtype.itemsize == 2 else each, unwrapped(args))
    result = function(*widened, **kwargs)
    if out is None:
        return result.to(dtype)
    unwrapped(out).copy_(result)
    return out


def _efficient_attention(query, key, value, bias=None, scale=None):
    """With the demands of PyTorch's memory-efficient kernel. It copies a bias whose rows are not aligned."""
    alignment, operands = 16 // query.itemsize, [query, key, value]
    dense = all(each.stride(-1) == 1 for each in tensors_in([operands, bias]))
    if query.shape[-1] % alignment or not dense or 0 in (query.shape[2], key.shape[2]):
        raise RuntimeError("No available kernel. Aborting execution.")
    if bias is not None and not any(stride % 8 for stride in bias.stride()[:-1]):
        operands.append(bias)
    for each in operands:
        strides = [stride for stride, size in zip(each.stride()[:-1], each.shape, strict=False) if size > 1]
        if each.data_ptr() % 16 or any(stride % alignment for stride in strides):
            raise RuntimeError(f"an operand is not correctly aligned: {each.stride()}, from {each.storage_offset()}")
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        result = F.scaled_dot_product_attention(*_mapped(Tensor.float, [query, key, value, bias]), scale=scale)
    return result.to(query.dtype)


def _copy(target, source, non_blocking=False):
    machine, on_card = CardTensor.machine, [each for each in (target, source) if isinstance(each, CardTensor)]
    machine.use(on_card[0].card)
    host = source if on_card[0] is target else target
    if len(on_card) == 1 and host.numel():
        if not (non_blocking and machine.is_pinned(host)):
            machine.wait()
        elif host is target:
            machine.start_download(target, unwrapped(source))
            return target
    unwrapped(target).copy_(unwrapped(source))
    return target


def _to(tensor, *args, copy=False, **kwargs):
    device, dtype, non_blocking, layout = torch._C._nn._parse_to(*unwrapped(args), **kwargs)
    if args and isinstance(args[0], Tensor):
        device = args[0].device
    origin = getattr(tensor, "card", None)
    if origin is None and not _is_card(device):
        return _host_to(tensor, *args, copy=copy, **kwargs)
    if device is None or (_is_card(device) and CardTensor.machine.use(device) == origin):
        source = unwrapped(tensor)
        result = _host_to(source, dtype=dtype, copy=copy, memory_format=layout or torch.preserve_format)
        return tensor if result is source else _placed(result, CardTensor.machine.use(origin))
    result = torch.empty_like(unwrapped(tensor), dtype=dtype)
    return _copy(_placed(result, CardTensor.machine.use(device)) if _is_card(device) else result, tensor, non_blocking)


def _factory(make):
    @wraps(make)
    def make_anywhere(*args, device=None, pin_memory=False, **kwargs):
        machine = CardTensor.machine
        if not _is_card(device):
            result = make(*args, device=device, **kwargs)
            return machine.pin(result) if pin_memory else result
        if make.__name__ in ("tensor", "as_tensor"):
            return make(*args, **kwargs).to(device)
        return _placed(make(*args, **kwargs), machine.use(device), fresh="empty" in make.__name__)

    return make_anywhere


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)

    @property
    def device(self):
        return self._device


def install(machine, patches):
    def cuda(tensor, device=None):
        return tensor.to(torch.device("cuda", machine.index_of(device)))

    def pin_memory(tensor):
        return machine.pin(tensor.clone())

    factories = {name: _factory(getattr(torch, name)) for name in _FACTORIES}
    patches.enter_context(patch.object(CardTensor, "machine", machine))
    patches.enter_context(patch.multiple(torch, Generator=_Generator, **factories))
    patches.enter_context(patch.multiple(Tensor, to=_to, cuda=cuda, pin_memory=pin_memory))

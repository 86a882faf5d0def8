"""A stand-in for a PyTorch GPU on machines without one: the device "emulated".

Its tensors hold real values, computed on the CPU, and follow CUDA's rules:

- They refuse host operands other than scalars and indices, and do not turn into NumPy arrays.
- Sums that CUDA makes with atomics, such as the gradient of a gather, come in a random order.
- Float32 products keep ten bits of their operands while TF32 is allowed.
- Autocast lowers the products, and raises the reductions and losses to float32.
- A batched eigenproblem takes a workspace for each matrix, which the memory statistics count.
- CUDA kernels reach them through `emulated_driver`.

It says nothing of cuSOLVER's accuracy or of speed. PyTorch cannot forget a device, and takes
this one for the process's accelerator, so it must not be installed beside a real GPU in use.
"""

import copy
import math
import random
import weakref
from contextlib import contextmanager, nullcontext
from functools import cache, partial

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

from tests.support import emulated_driver

NAME = "emulated"
SOLVER_WORKSPACE = 2**20  # bytes a matrix; users of CUDA measure from half to twice this

_FACTORIES = """empty.memory_format empty_strided arange arange.start arange.start_step eye eye.m
    linspace logspace randperm randperm.generator tril_indices triu_indices"""
_PRODUCTS = {"mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv", "matmul", "linear"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_AUTOCAST_LOWERS = """mm bmm mv addmm baddbmm matmul linear einsum conv1d conv2d
    scaled_dot_product_attention"""
_AUTOCAST_RAISES = """exp expm1 log log1p rsqrt reciprocal pow.Tensor_Scalar softplus layer_norm
    softmax.int log_softmax.int sum sum.dim_IntList cumsum nll_loss cdist logsumexp"""
_refused_dtypes = set()


class _Module(_DummyBackendModule):
    """What ``torch.cuda`` is to CUDA. Memory is counted from the first reset on."""

    used, peak, counting = 0, 0, False

    def synchronize(self, device=None):
        pass

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def manual_seed(self, seed):
        torch.default_generator.manual_seed(seed)  # the device draws from the host's generator

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def reset_peak_memory_stats(self, device=None):
        self.peak, self.counting = self.used, True

    def memory_allocated(self, device=None):
        return self.used

    def max_memory_allocated(self, device=None):
        return self.peak

    def allocate(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)


_module = _Module()


class DeviceTensor(torch.Tensor):
    """A tensor on the device, whose values are in the CPU tensor `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        if host.dtype in _refused_dtypes:
            raise TypeError(f"this device has no {host.dtype}")
        # A view of an ordinary tensor stays one in inference mode.
        ordinary = torch.is_inference_mode_enabled() and not host.is_inference()
        with torch.inference_mode(False) if ordinary else nullcontext():
            self = torch.Tensor._make_wrapper_subclass(
                cls,
                host.shape,
                host.stride(),
                host.storage_offset(),
                dtype=host.dtype,
                device=_device(),
            )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _run(function, *args, **kwargs or {})

    @property
    def data(self):
        return DeviceTensor(self.host)  # unlike `detach`, it has a version count of its own

    @data.setter
    def data(self, other):  # how a module changes its parameters' dtype
        torch.Tensor.data.__set__(self, other)
        self.host = other.host

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {NAME} device type tensor to numpy; use Tensor.cpu()")
        return self.detach().cpu().numpy()

    def data_ptr(self):
        return self.host.data_ptr()

    def tolist(self):
        return self.host.tolist()

    def __repr__(self):
        return f"{NAME} {self.host!r}"

    def __deepcopy__(self, memo):
        twin = DeviceTensor(self.host.clone()).requires_grad_(self.requires_grad)
        vars(twin).update({k: copy.deepcopy(v) for k, v in vars(self).items() if k != "host"})
        return twin

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)  # as if loaded with map_location="cpu"


@cache
def _device():
    return torch.device(NAME, 0)


@cache
def _traits(function):
    """Its name, whether it writes to its first argument, and whether it reshapes that."""
    first = function._schema.arguments[0].alias_info
    name, writes = function.overloadpacket.__name__, first is not None and first.is_write
    return name, writes, torch.Tag.inplace_view in function.tags


def _run(function, *args, **kwargs):
    """One operation of the device, done on the CPU."""
    name, writes, reshapes = _traits(function)
    given = {}  # the operands, by the id of their values, since a result may be one of them
    hosts = [_unwrap(x, given, name, i, writes) for i, x in enumerate(args)]
    options = {key: _unwrap(x, given, name) for key, x in kwargs.items()}
    target = kwargs.get("device") or next((x for x in args if type(x) is torch.device), None)
    if target is not None and target.type != NAME:
        return function(*hosts, **options | {"copy": True} if name == "to" else options)
    result = _wrap(function(*_as_cuda_would(name, hosts), **options), given, function.is_view)
    return return_and_correct_aliasing(function, args, kwargs, result) if reshapes else result


def _unwrap(x, given, name, position=None, writes=False):
    if type(x) is DeviceTensor:
        given[id(x.host)] = x
        return x.host
    if isinstance(x, list | tuple):
        return [_unwrap(item, given, name, position, writes) for item in x]
    if type(x) is torch.device and x.type == NAME:
        return torch.device("cpu")
    if isinstance(x, torch.Tensor):
        crosses = name == "copy_" or (position == 1 and name in _INDEXING)
        if not crosses and (x.ndim or (writes and position == 0)):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {name} found {NAME}:0 "
                f"and {x.device}"
            )
        given[id(x)] = x
    return x


def _wrap(x, given, is_view):
    if not isinstance(x, torch.Tensor):
        listed = isinstance(x, list | tuple)
        return type(x)([_wrap(item, given, is_view) for item in x]) if listed else x
    if id(x) in given:
        return given[id(x)]
    if _module.counting and not is_view:
        storage = x.untyped_storage()
        _module.allocate(storage.nbytes())
        weakref.finalize(storage, _module.allocate, -storage.nbytes())
    return DeviceTensor(x)


def _as_cuda_would(name, args):
    """The arguments, changed so that the CPU makes the errors of a GPU."""
    if name in _PRODUCTS and torch.backends.cuda.matmul.fp32_precision == "tf32":
        return [_ten_bits(x) if getattr(x, "dtype", None) == torch.float32 else x for x in args]
    if name.rstrip("_") in ("scatter_add", "index_add") and args[2].ndim:
        x, axis, index, source, *rest = args
        along = axis if index.ndim > 1 else 0
        order = torch.tensor(
            random.sample(range(index.shape[along]), index.shape[along]), dtype=int
        )
        return [x, axis, index.index_select(along, order), source.index_select(axis, order), *rest]
    if name in ("_linalg_eigh", "linalg_eigh", "linalg_eigvalsh"):
        workspace = math.prod(args[0].shape[:-2]) * SOLVER_WORKSPACE
        _module.peak = max(_module.peak, _module.used + workspace)
    return args


def _ten_bits(x):
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def _copy_from(source, target, non_blocking=False):
    """``torch.tensor(..., device=)`` comes here, past `__torch_dispatch__`."""
    getattr(target, "host", target).copy_(getattr(source, "host", source))
    return target


def _autocast(function, lowers, *args, **kwargs):
    dtype = torch.get_autocast_dtype(NAME) if lowers else torch.float32

    def cast(x):
        if isinstance(x, list | tuple):
            return list(map(cast, x))
        eligible = isinstance(x, DeviceTensor) and x.is_floating_point() and x.itemsize < 8
        return x.to(dtype) if eligible else x

    with torch.autocast(NAME, enabled=False):
        return function(*map(cast, args), **kwargs)


def _overloads(names):
    for name in names.split():
        packet, _, overload = name.partition(".")
        yield getattr(getattr(torch.ops.aten, packet), overload or "default")


@contextmanager
def without_float64():
    """Within this block the device refuses float64, as Apple's MPS does."""
    _refused_dtypes.add(torch.float64)
    try:
        yield
    finally:
        _refused_dtypes.clear()


@cache
def install():
    """Add the device to PyTorch, which must happen before the process's first backward pass."""
    _setup_privateuseone_for_python_backend(NAME, _module)
    torch._C._accelerator_synchronizeDevice = (
        _module.synchronize
    )  # a Python device has no such hook
    emulated_driver.install(NAME, DeviceTensor)
    aten, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    for function in _overloads(_FACTORIES):
        aten.impl(function, partial(_run, function), "PrivateUse1")
    aten.impl("_copy_from", _copy_from, "PrivateUse1")
    aten.impl("_efficientzerotensor", torch.zeros, "PrivateUse1")  # forward mode asks for these
    others.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for lowers, names in [(True, _AUTOCAST_LOWERS), (False, _AUTOCAST_RAISES)]:
        for function in _overloads(names):
            aten.impl(function, partial(_autocast, function, lowers), "AutocastPrivateUse1")
    return aten, others  # the cache keeps them, and with them what they registered

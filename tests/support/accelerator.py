"""A simulated accelerator, the device ``sim``. Importing this registers it for the rest of the process.

Its tensors are plain ones that hold data, and CPU kernels do its work. Like a GPU, it has a random generator of its
own, and refuses ``.numpy()`` and operators that mix its tensors with the CPU's.
"""

from functools import partial

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
generator = torch.Generator()


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=None):
        return generator.get_state()

    def set_rng_state(self, state, device=None):
        generator.set_state(state)

    def manual_seed_all(self, seed):
        generator.manual_seed(seed)


backend_registration._setup_privateuseone_for_python_backend("sim", Backend())
torch.autograd.set_multithreading_enabled(False)
CPU, SIM = torch.device("cpu"), torch.device("sim", 0)
memory = []  # never freed, since the device's storages only point into it


def on_cpu_kernel(op, *args, **kwargs):
    return op._op_dk(torch._C.DispatchKey.CPU, *args, **kwargs)


def point(target, source):
    """Make ``target`` a view of ``source``'s memory, though the two are on different devices."""
    held = source.untyped_storage()
    if source.is_cpu:
        memory.append(held)
    storage = torch._C._construct_storage_from_data_pointer(held.data_ptr(), target.device, held.nbytes())
    layout = source.storage_offset(), source.shape, source.stride()
    return on_cpu_kernel(aten.set_.source_Storage_storage_offset, target, storage, *layout)


def to_host(tensor):
    if tensor.is_cpu:
        return tensor
    return point(torch.empty(0, dtype=tensor.dtype), tensor) if tensor.numel() else torch.empty_like(tensor, device=CPU)


def to_device(tensor):
    return point(torch._C._acc.create_empty_tensor((0,), tensor.dtype), tensor)


def kernel(op, *args, **kwargs):
    if op.is_view:
        return on_cpu_kernel(op, *args, **kwargs)
    tensors = [item for item in tree_leaves((args, kwargs)) if isinstance(item, torch.Tensor)]
    operands = args[:1] if op.__name__.startswith(("index.", "_index_put")) else tensors  # indices may be anywhere
    if op is not aten.copy_.default and any(item.is_cpu and item.dim() for item in operands):
        raise RuntimeError(f"{op} expected all tensors to be on the same device, but found sim:0 and cpu")
    hosts = {id(item): to_host(item) for item in tensors}
    args, kwargs = tree_map_only(torch.Tensor, lambda item: hosts[id(item)], (args, kwargs))
    if "device" in kwargs:
        kwargs["device"] = CPU
    if op is aten.normal_.default or op is aten.uniform_.default or op is aten.bernoulli_.float:
        kwargs["generator"] = generator
    result = op(*args, **kwargs)
    given = {id(hosts[id(item)]): item for item in tensors}

    def returned(host):
        item = given.get(id(host))
        if item is None:
            return to_device(host)
        return item if item.shape == host.shape else point(item, host)

    return tree_map_only(torch.Tensor, returned, result)


fallback, overrides = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
fallback.fallback(kernel, "PrivateUse1")
# PyTorch's own definitions of these would ask the device for operators that the CPU lacks.
for op in (aten.copy_.default, aten.convolution.default, aten.convolution_backward.default):
    overrides.impl(op, partial(kernel, op), "PrivateUse1")
# Under a dispatch mode, torch.tensor() needs these two by name.
for op in (aten.empty.memory_format, aten.empty_strided.default):
    overrides.impl(op, partial(kernel, op), "PrivateUse1")


def lstm_cell(input_gates, hidden_gates, cell, input_bias, hidden_bias):
    """Only accelerators have this operator."""
    gates = input_gates + hidden_gates + input_bias + hidden_bias
    write, forget, new, show = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + write.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell, gates


def autocast_linear(*args):
    """As on CUDA, autocast converts the operands that are on its own device, and no others."""
    dtype = torch.get_autocast_dtype("sim")
    with torch.autocast("sim", enabled=False):
        return aten.linear(*tree_map_only(torch.Tensor, lambda item: item.to(dtype) if item.is_sim else item, args))


overrides.impl("_thnn_fused_lstm_cell", lstm_cell, "AutogradPrivateUse1")
overrides.impl("linear", autocast_linear, "AutocastPrivateUse1")
fallback.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")

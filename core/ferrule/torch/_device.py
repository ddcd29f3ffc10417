"""`use`: registers one of our devices with torch, in its one slot for an outside device."""

import contextlib
import threading
import types
import warnings

import torch
from torch.utils import backend_registration

from ferrule._base.errors import DeviceError, UnsupportedError
from ferrule._base.names import parse_device
from ferrule._core import Device
from ferrule._device import devices
from ferrule._device.devices import DeviceLike
from ferrule.torch import _collectives, _storage
from ferrule.torch._autograd import DeviceGuard, Engine, hidden_from_dynamo, in_callers_context
from ferrule.torch._kernels import Kernels
from ferrule.torch._memory import can_swap_data
from ferrule.torch._patches import patch_torch
from ferrule.torch._recurrent import CELLS
from ferrule.torch._storage import Binding

TESTED_VERSIONS = ("2.13",)

_lock = threading.Lock()
_libraries: list[torch.library.Library] = []  # Torch drops their kernels along with them.


def use(device: DeviceLike) -> torch.device:
    """Return a torch device that stands for one of ours. It is experimental.

    A process can do so for only one device, which is index 0 to torch whatever it is to Ferrule.
    """
    place = devices.resolve_required(device)
    with _lock:
        if _storage.bound is None:
            _check_torch()
            _storage.bound = _register(place)
    if _storage.bound.device is not place:
        raise DeviceError(
            f"torch already uses {_storage.bound.device} in this process, and has room for only "
            f"one such device; run {place} in another process"
        )
    # Torch starts its threads for devices at the first backward pass, which may be past already.
    torch.autograd.set_multithreading_enabled(False)
    return _storage.bound.torch_device


def _check_torch() -> None:
    if ".".join(torch.__version__.split(".")[:2]) not in TESTED_VERSIONS:
        raise UnsupportedError(
            f"the torch device rests on private parts of torch, and is tested only with "
            f"{' and '.join(TESTED_VERSIONS)}, not {torch.__version__}; install a tested version"
        )
    holder = torch._C._get_privateuse1_backend_name()
    if holder != "privateuseone" or hasattr(torch, holder):
        raise DeviceError(
            f"torch has one slot for an outside device, and another package holds it as {holder!r}"
        )


def _name_for(device: Device) -> str:
    """The plugin's name, unless torch cannot spell it or has a use for it."""
    name, _ = parse_device(str(device))
    with contextlib.suppress(RuntimeError):
        torch.device(name)
        return "ferrule"
    return name if name.isalpha() and not hasattr(torch, name) else "ferrule"


def _register(device: Device) -> Binding:
    name = _name_for(device)
    backend_registration._setup_privateuseone_for_python_backend(
        name, _Module(name, device), device_guard=DeviceGuard()
    )
    hidden_from_dynamo(DeviceGuard.type_)
    torch.autograd.Variable._execution_engine = Engine()
    binding = Binding(device, name)
    _register_kernels(binding)
    patch_torch(binding)
    torch.backends.mha.set_fastpath_enabled(False)  # Its one op for a whole layer would fall back.
    return binding


def _register_kernels(binding: Binding) -> None:
    kernels = Kernels(binding)
    aten, others, c10d = (torch.library.Library(space, "IMPL") for space in ("aten", "_", "c10d"))
    _libraries.extend([aten, others, c10d])
    with warnings.catch_warnings(action="ignore"):  # Of replacing a kernel that torch has.
        for op, kernel in kernels.all().items():
            aten.impl(op, in_callers_context(kernel), "PrivateUse1")
        for op, kernel in _collectives.kernels().items():
            c10d.impl(op, in_callers_context(kernel), "PrivateUse1")
    above_autograd = CELLS | {
        "_has_compatible_shallow_copy_type": hidden_from_dynamo(can_swap_data)
    }
    for name, kernel in above_autograd.items():
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            aten.impl(name, kernel, key)
    for key in ("Conjugate", "Negative"):  # Or resolving either would call itself without end.
        aten.impl("_copy_from", torch.library.fallthrough_kernel, key)
    # Torch would ask the device for pinned memory, which transfers here have no use for.
    with warnings.catch_warnings(action="ignore"):
        aten.impl("is_pinned", lambda x, device=None: False, "CPU")
        aten.impl("_pin_memory", lambda x, device=None: x.clone(), "CPU")
    others.fallback(in_callers_context(kernels.on_host), "PrivateUse1")


class _Module(types.ModuleType):
    """What torch expects of `torch.npu`. Random numbers come from the CPU's generator."""

    def __init__(self, name: str, device: Device) -> None:
        super().__init__(f"torch.{name}")
        self._device = device

    def is_available(self) -> bool:
        return True

    is_initialized = is_available

    def _is_in_bad_fork(self) -> bool:
        return False

    def device_count(self) -> int:
        return 1

    def current_device(self) -> int:
        return 0

    def device(self, _: object) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def synchronize(self, _: object = None) -> None:
        self._device._synchronize()

    def get_amp_supported_dtype(self) -> list[torch.dtype]:
        return []

    def manual_seed_all(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)

    def get_rng_state(self, device: object = None) -> torch.Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: torch.Tensor, device: object = None) -> None:
        torch.set_rng_state(state)

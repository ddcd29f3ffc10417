"""`use`: registers one of our devices with torch, in its one PrivateUse1 slot."""

import contextlib
import threading
import warnings

import torch
from torch.utils import backend_registration

from ferrule._base.errors import DeviceError, UnsupportedError
from ferrule._base.names import parse_device
from ferrule._core import Device
from ferrule._device import devices
from ferrule._device.devices import DeviceLike
from ferrule.torch._aten.library import LIBRARY
from ferrule.torch._common import storage
from ferrule.torch._common.callbacks import skip_dynamo, with_caller_context
from ferrule.torch._common.storage import RegisteredDevice
from ferrule.torch._eager import attention, collectives
from ferrule.torch._eager.autograd import DeviceGuard, Engine
from ferrule.torch._eager.device_module import DeviceModule
from ferrule.torch._eager.kernels import AtenKernels
from ferrule.torch._eager.memory import can_swap_data
from ferrule.torch._eager.patches import patch_torch
from ferrule.torch._eager.rnn_cells import RNN_CELLS

TESTED_VERSIONS = ("2.13",)

_lock = threading.Lock()
_libraries: list[torch.library.Library] = []  # Freeing one would unregister its kernels.


def use(device: DeviceLike) -> torch.device:
    """Return a torch device that stands for one of ours. It is experimental.

    A process can do so for only one device, which is index 0 to torch whatever it is to Ferrule.
    """
    resolved = devices.resolve_required(device)
    with _lock:
        if storage.registered is None:
            _check_torch()
            storage.registered = _register(resolved)
    if storage.registered.device is not resolved:
        raise DeviceError(
            f"torch already uses {storage.registered.device} in this process, and has room for "
            f"only one such device; run {resolved} in another process"
        )
    # Autograd starts its device threads at the first backward pass, which may have run already.
    torch.autograd.set_multithreading_enabled(False)
    return storage.registered.torch_device


def _check_torch() -> None:
    if ".".join(torch.__version__.split(".")[:2]) not in TESTED_VERSIONS:
        raise UnsupportedError(
            f"the torch device rests on private parts of torch, and is tested only with "
            f"{' and '.join(TESTED_VERSIONS)}, not {torch.__version__}; install a tested version"
        )
    current_name = torch._C._get_privateuse1_backend_name()
    if current_name != "privateuseone" or hasattr(torch, current_name):
        raise DeviceError(
            "torch has one slot for an outside device, and another package holds it as "
            f"{current_name!r}"
        )


def _name_for(device: Device) -> str:
    """The plugin's name, unless torch would reject it or already uses it."""
    name, _ = parse_device(str(device))
    with contextlib.suppress(RuntimeError):
        torch.device(name)
        return "ferrule"
    return name if name.isalpha() and not hasattr(torch, name) else "ferrule"


def _register(device: Device) -> RegisteredDevice:
    name = _name_for(device)
    backend_registration._setup_privateuseone_for_python_backend(
        name, DeviceModule(name, device), device_guard=DeviceGuard()
    )
    skip_dynamo(DeviceGuard.type_)
    torch.autograd.Variable._execution_engine = Engine()
    registered = RegisteredDevice(device, name)
    _register_kernels(registered)
    patch_torch(registered)
    torch.backends.mha.set_fastpath_enabled(False)  # Its fused whole-layer op would fall back.
    return registered


def _register_kernels(registered: RegisteredDevice) -> None:
    kernels = AtenKernels(registered)
    aten, any_namespace, c10d = (torch.library.Library(x, "IMPL") for x in ("aten", "_", "c10d"))
    _libraries.extend([aten, any_namespace, c10d])
    with warnings.catch_warnings(action="ignore"):  # Torch warns of each overridden kernel.
        for op, kernel in kernels.all().items():
            aten.impl(op, with_caller_context(kernel), "PrivateUse1")
        for op, kernel in collectives.kernels().items():
            c10d.impl(op, with_caller_context(kernel), "PrivateUse1")
    for op, kernel in kernels.of_library().items():
        LIBRARY.impl(op, with_caller_context(kernel), "PrivateUse1")
    above_autograd = RNN_CELLS | {"_has_compatible_shallow_copy_type": skip_dynamo(can_swap_data)}
    for name, kernel in above_autograd.items():
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            aten.impl(name, kernel, key)
    for key, kernel in attention.kernels(registered).items():
        aten.impl(attention.SDPA, with_caller_context(kernel), key)
    for key in ("Conjugate", "Negative"):  # Or resolving either bit would recurse forever.
        aten.impl("_copy_from", torch.library.fallthrough_kernel, key)
    # Torch would ask the device for pinned memory, which transfers here have no use for.
    with warnings.catch_warnings(action="ignore"):
        aten.impl("is_pinned", lambda x, device=None: False, "CPU")
        aten.impl("_pin_memory", lambda x, device=None: x.clone(), "CPU")
    any_namespace.fallback(with_caller_context(kernels.fall_back), "PrivateUse1")

"""The device module, such as `torch.npu`, that torch expects of a PrivateUse1 back end."""

import contextlib
import types

import torch

from ferrule._core import Device
from ferrule.torch._common.callbacks import skip_dynamo


class DeviceModule(types.ModuleType):
    """Random numbers come from the CPU's generator."""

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

    @skip_dynamo
    def get_rng_state(self, device: object = None) -> torch.Tensor:
        return torch.get_rng_state()

    @skip_dynamo
    def set_rng_state(self, state: torch.Tensor, device: object = None) -> None:
        torch.set_rng_state(state)

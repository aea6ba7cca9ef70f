"""The CPU as one of verl's platforms, of which it ships none for it."""

from contextlib import nullcontext
from types import SimpleNamespace

from verl.plugin.platform.platform_cuda import PlatformCUDA


def nothing(*_: object) -> int:
    return 0


class CpuPlatform(PlatformCUDA):
    """Its workers still reserve Ray's resource `GPU`, since verl counts that one. To Ray it is only a number."""

    device_name = vendor_name = "cpu"
    # verl calls more than `torch.cpu` has.
    device_module = SimpleNamespace(
        is_available=lambda: False,
        get_device_name=lambda: "CPU",
        mem_get_info=lambda: (0, 0),
        empty_cache=nothing,
        synchronize=nothing,
        memory_allocated=nothing,
        memory_reserved=nothing,
        max_memory_allocated=nothing,
        max_memory_reserved=nothing,
    )
    current_device = empty_cache = set_allocator_settings = synchronize = nothing
    nvtx_range = staticmethod(nullcontext)

    def communication_backend_name(self) -> str:
        return "gloo"

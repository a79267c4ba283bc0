"""NVIDIA's GPUs, through NVML. Nothing here changes a setting or takes the profiler's lock."""

import time
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from hrrstream.sources.collector.gpu._devices import OpenNodes
from hrrstream.sources.collector.gpu._vendor import Identity, Mark, Users
from hrrstream.system import _image

_MIB = 2**20
_GPM_METRICS = {
    "sm_percent": (nvml.NVML_GPM_METRIC_SM_UTIL, 1),
    "occupancy_percent": (nvml.NVML_GPM_METRIC_SM_OCCUPANCY, 1),
    "tensor_percent": (nvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL, 1),
    "dram_percent": (nvml.NVML_GPM_METRIC_DRAM_BW_UTIL, 1),
    "pcie_tx_bytes_per_second": (nvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC, _MIB),
    "pcie_rx_bytes_per_second": (nvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC, _MIB),
    "nvlink_tx_bytes_per_second": (nvml.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, _MIB),
    "nvlink_rx_bytes_per_second": (nvml.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, _MIB),
}
# NVML wants more than 100 ms between two samples, and an old one would blur the next reading.
_GPM_LEAST_SECONDS, _GPM_MOST_SECONDS = 0.11, 10.0
# An idle GPU also runs at a low clock, and so does one that was set to. Neither is throttled.
_THROTTLE_REASONS = {
    nvml.nvmlClocksEventReasonSwPowerCap: "power cap",
    nvml.nvmlClocksEventReasonHwSlowdown: "hardware slowdown",
    nvml.nvmlClocksEventReasonSwThermalSlowdown: "heat",
    nvml.nvmlClocksEventReasonHwThermalSlowdown: "overheating",
    nvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "power brake",
}
_MOST_XIDS = 16
_XID_OF_LOST_GPU = 79
_CONTEXT_SECONDS = 5.0


def _ask(call: Callable[..., Any], *arguments: Any) -> Any:
    """Calls NVML, and returns None if this GPU or driver cannot answer."""
    try:
        return call(*arguments)
    except nvml.NVMLError:
        return None


class _Gpm:
    """The activity counters of Hopper and later, each a mean between two samples."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._samples = [nvml.nvmlGpmSampleAlloc(), nvml.nvmlGpmSampleAlloc()]
        self._sampled_at = float("-inf")

    def read(self) -> dict[str, float]:
        elapsed = time.monotonic() - self._sampled_at
        if elapsed < _GPM_LEAST_SECONDS:
            return {}
        nvml.nvmlGpmSampleGet(self._handle, self._samples[0])
        self._samples.reverse()
        self._sampled_at = time.monotonic()
        if elapsed > _GPM_MOST_SECONDS:
            return {}
        request = nvml.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = nvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM_METRICS)
        request.sample1, request.sample2 = self._samples
        for index, (metric, _) in enumerate(_GPM_METRICS.values()):
            request.metrics[index].metricId = metric
        nvml.nvmlGpmMetricsGet(request)
        return {
            name: round(answer.value * unit, 1)
            for (name, (_, unit)), answer in zip(
                _GPM_METRICS.items(), request.metrics, strict=False
            )
            if answer.nvmlReturn == nvml.NVML_SUCCESS
        }


class _Gpu:
    def __init__(self, number: int, driver: str) -> None:
        self.handle = handle = nvml.nvmlDeviceGetHandleByIndex(number)
        versions = {"driver": driver, "gpu": nvml.nvmlDeviceGetName(handle)}
        self.identity = Identity(nvml.nvmlDeviceGetUUID(handle), number, versions)
        self.node = f"nvidia{_ask(nvml.nvmlDeviceGetMinorNumber, handle)}"
        self.xids: list[int] = []
        support = _ask(nvml.nvmlGpmQueryDeviceSupport, handle)
        self._gpm = _ask(_Gpm, handle) if support and support.isSupportedDevice else None
        self._reason = ""
        self._is_lost = False

    def read(self) -> tuple[dict[str, float], list[Mark]]:
        handle, xids = self.handle, self.xids
        self.xids = []
        counters: dict[str, float | None] = {}
        try:
            counters["busy_percent"] = nvml.nvmlDeviceGetUtilizationRates(handle).gpu
        except nvml.NVMLError as error:
            # A GPU that has fallen off the bus may never deliver the Xid event that says so.
            if error.value == nvml.NVML_ERROR_GPU_IS_LOST and not self._is_lost:
                xids = list(dict.fromkeys([*xids, _XID_OF_LOST_GPU]))
        self._is_lost |= _XID_OF_LOST_GPU in xids
        marks: list[Mark] = [("xid", {"xid": xid}) for xid in xids]
        # The first version of this call counts what the driver reserves as used.
        if memory := _ask(nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2):
            counters |= {"memory_used_bytes": memory.used, "memory_total_bytes": memory.total}
        milliwatts = _ask(nvml.nvmlDeviceGetPowerUsage, handle)
        counters |= {
            "power_watts": milliwatts and milliwatts / 1000,
            "sm_clock_mhz": _ask(nvml.nvmlDeviceGetClockInfo, handle, nvml.NVML_CLOCK_SM),
            "temperature_c": _ask(nvml.nvmlDeviceGetTemperature, handle, nvml.NVML_TEMPERATURE_GPU),
            "ecc_errors": _ask(
                nvml.nvmlDeviceGetTotalEccErrors,
                *(handle, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC),
            ),
        }
        # Drivers before 535 lack the newer name of this call.
        if (bits := _ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)) is not None:
            reason = ", ".join(name for bit, name in _THROTTLE_REASONS.items() if bits & bit)
            if reason and reason != self._reason:
                marks.append(("throttle", {"reason": reason}))
            self._reason, counters["throttled"] = reason, int(bool(reason))
        if self._gpm:
            counters |= _ask(self._gpm.read) or {}
        return {name: value for name, value in counters.items() if value is not None}, marks


class Nvidia:
    def __init__(self) -> None:
        nvml.nvmlInit()
        driver = nvml.nvmlSystemGetDriverVersion()
        # A job's cgroup may bar some of the machine's GPUs.
        found = (_ask(_Gpu, number, driver) for number in range(nvml.nvmlDeviceGetCount()))
        self.gpus: list[_Gpu] = list(filter(None, found))
        self._events = _ask(nvml.nvmlEventSetCreate)
        for gpu in self.gpus if self._events else ():
            xid = nvml.nvmlEventTypeXidCriticalError
            _ask(nvml.nvmlDeviceRegisterEvents, gpu.handle, xid, self._events)
        self._pids_match = False
        self._has_context: dict[int, bool] = {}
        self._contexts_expire = 0.0

    def users(self, nodes: OpenNodes) -> list[Users]:
        listed = [_ask(nvml.nvmlDeviceGetComputeRunningProcesses, x.handle) for x in self.gpus]
        users: list[Users] = [
            {x.pid: x.usedGpuMemory for x in some or () if x.pid in nodes} for some in listed
        ]
        self._pids_match |= any(users)
        return users if self._pids_match else self._users_by_descriptors(nodes)

    def _users_by_descriptors(self, nodes: OpenNodes) -> list[Users]:
        """In a container NVML may give the host's pids, so the processes' own files have to tell.

        CUDA opens every visible GPU a few times, and one that it has a context on some 20 times.
        A forked worker inherits those descriptors, but not the mapping that a context makes.
        """
        if time.monotonic() > self._contexts_expire:
            self._has_context, self._contexts_expire = {}, time.monotonic() + _CONTEXT_SECONDS
        users: list[Users] = [{} for _ in self.gpus]
        for pid, held in nodes.items():
            if pid not in self._has_context:
                self._has_context[pid] = "/dev/nvidia-uvm" in _image.mapped_files(pid)
            counts = [held.get(gpu.node, 0) for gpu in self.gpus]
            for its_users, count in zip(users, counts, strict=True):
                if self._has_context[pid] and 2 * count > max(counts):
                    its_users[pid] = None
        return users

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for gpu in self.gpus:
            gpu.xids.clear()  # Those that were not read are another job's.
        for count in range(_MOST_XIDS if self._events else 0):
            timeout_ms = 0 if count else round(seconds * 1000)
            if not (event := _ask(nvml.nvmlEventSetWait_v2, self._events, timeout_ms)):
                break
            uuid, deadline = _ask(nvml.nvmlDeviceGetUUID, event.device), 0.0
            for gpu in self.gpus:
                if gpu.identity.uuid == uuid:
                    gpu.xids.append(event.eventData)
        time.sleep(max(deadline - time.monotonic(), 0))  # The wait may have failed at once.

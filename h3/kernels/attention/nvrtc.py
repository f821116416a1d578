"""Compile and launch CUDA C++ with the NVRTC and the driver bindings that torch brings along."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
from cuda.bindings import driver, nvrtc
from torch import Tensor

from h3.core.disk_cache import DiskCache


def _checked(reply: tuple[Any, ...]) -> Any:
    status, *values = reply
    if status.value:
        raise RuntimeError(f"CUDA failed with {status.name}")
    return values[0] if values else None


def compile_cubin(source: Path, architecture: str, defines: Mapping[str, int]) -> tuple[bytes, str]:
    """Machine code, and the compiler's report on it. Needs no GPU. Both are kept on disk for the next process."""
    every_source = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.cu*"))]  # for #include
    compiler = nvrtc.nvrtcVersion()[1:], Path(__file__).read_bytes()
    disk = DiskCache.usual().under("cubin", source.read_bytes(), architecture, dict(defines), every_source, compiler)
    if stored := disk.get():
        report, _, cubin = stored.partition(b"\0")
        return cubin, report.decode()
    cubin, said = _compile(source, architecture, defines)
    disk.put(b"\0".join([(said := said.rstrip("\0")).encode(), cubin]))
    return cubin, said


def _compile(source: Path, architecture: str, defines: Mapping[str, int]) -> tuple[bytes, str]:
    options = [f"-arch={architecture}", "-std=c++17", f"-I{source.parent}", "--ptxas-options=-v"]
    options += [f"-D{name}={value}" for name, value in defines.items()]
    program = _checked(nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        report = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        _checked(nvrtc.nvrtcGetProgramLog(program, report))
        if status.value:
            raise RuntimeError(f"{source.name} did not compile:\n{report.decode()}")
        cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin), report.decode()
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _primary_context(device: torch.device) -> Any:
    return _checked(driver.cuDevicePrimaryCtxRetain(_checked(driver.cuDeviceGet(device.index))))


@contextmanager
def _context(device: torch.device) -> Iterator[None]:
    """The calling thread may have no context yet, or another card's."""
    _checked(driver.cuCtxPushCurrent(_primary_context(device)))
    try:
        yield
    finally:
        _checked(driver.cuCtxPopCurrent())


def tensor_map(matrix: Tensor, box: tuple[int, int]) -> ctypes.Array[ctypes.c_char]:
    """Describes a matrix to the copy engine, for swizzled boxes of rows of 128 bytes. Rows past its end read 0."""
    kind = {1: "UINT8", 2: "BFLOAT16", 4: "FLOAT32"}[matrix.element_size()]  # to a plain copy only the size matters
    with _context(matrix.device):
        described = _checked(
            driver.cuTensorMapEncodeTiled(
                getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
                2,
                matrix.data_ptr(),
                [driver.cuuint64_t(size) for size in reversed(matrix.shape)],
                [driver.cuuint64_t(matrix.stride(0) * matrix.element_size())],
                [driver.cuuint32_t(size) for size in reversed(box)],
                [driver.cuuint32_t(1)] * 2,
                driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
                driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
                driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        )
    return ctypes.create_string_buffer(ctypes.string_at(described.getPtr(), 128), 128)


class Kernel:
    """One function of a cubin, loaded on one card."""

    def __init__(self, cubin: bytes, name: str, device: torch.device, *, threads: int, shared_bytes: int) -> None:
        self._device, self._threads, self._shared_bytes = device, threads, shared_bytes
        with _context(device):
            module = _checked(driver.cuModuleLoadData(cubin))
            self._function = _checked(driver.cuModuleGetFunction(module, name.encode()))
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _checked(driver.cuFuncSetAttribute(self._function, limit, shared_bytes))

    def launch(self, grid: tuple[int, int], arguments: Sequence[Any]) -> None:
        """Queue it on torch's current stream. `arguments` are ctypes values."""
        pointers = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        stream = driver.CUstream(torch.cuda.current_stream(self._device).cuda_stream)
        sizes = (*grid, 1, self._threads, 1, 1, self._shared_bytes)
        with _context(self._device):
            _checked(driver.cuLaunchKernel(self._function, *sizes, stream, ctypes.addressof(pointers), 0))

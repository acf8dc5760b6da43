"""ONNX Runtime's execution providers, one row each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ortbundle._app.common import providers as names
from ortbundle.catalog import nvidia

#: How a provider comes:
#:   toolkit   in ONNX Runtime's wheel, with its libraries in NVIDIA's
#:   optional  beside that one, where its component is installed
#:   linked    inside ONNX Runtime's module, which delay-loads one library from its own folder
#:   plug-in   in a distribution of its own, which the app registers
Kind = Literal["toolkit", "optional", "linked", "plug-in", "built-in"]


@dataclass(frozen=True)
class Provider:
    #: What the settings call it.
    key: str
    title: str
    kind: Kind
    #: The name that an app gives to ONNX Runtime. An unknown plug-in reports its own on import.
    name: str = ""
    #: The distribution that has it, or that has its extra libraries. `{cuda}` stands for the major.
    distribution: str = ""
    #: The component of the catalogue whose presence shows that an optional provider is wanted.
    component: str = ""
    #: The stem of its library, if that is not `onnxruntime_providers_KEY`.
    stem: str = ""
    #: The files of its own that it opens by name, in the order to load them.
    opens: tuple[str, ...] = ()
    #: The loader of graphics drivers that it opens by name on Linux.
    opens_drivers: str = ""
    #: What it runs on, in words for the app's user.
    runs_on: str = ""
    #: For a provider that supports only some NVIDIA GPUs: each compute capability, with the CUDA
    #: version of the oldest driver that it accepts. 0 stands for GPUs newer than the catalogue's.
    gpus: Mapping[int, tuple[int, int]] = field(default_factory=dict, compare=False)
    #: Environment variables that choose its device. `verify` passes them to the app.
    variables: tuple[str, ...] = ()
    #: Where to find licence terms that its wheel does not include.
    licence: str = ""
    #: For a plug-in: a range of its own versions, and the releases of ONNX Runtime that those need.
    needs_onnxruntime: tuple[str, str] = ("", "")

    def file(self, *, windows: bool) -> str:
        stem = self.stem or f"onnxruntime_providers_{self.key.replace('-', '_')}"
        return f"{stem}.dll" if windows else f"lib{stem}.so"

    def is_file(self, name: str) -> bool:
        return name.lower() == self.file(windows=nvidia.is_dll(name)).lower()

    def needs(self, name: str) -> bool:
        """Say whether only this provider needs the library `name`."""
        return bool(self.component) and nvidia.find_component(name) == self.component


CUDA = Provider("cuda", "CUDA", "toolkit", names.CUDA, "onnxruntime-gpu", runs_on="an NVIDIA GPU")
CPU = Provider("cpu", "CPU", "built-in", names.CPU, "onnxruntime")
#: Not a provider, but the library through which the wheel's providers call ONNX Runtime.
SHARED = Provider("shared", "shared", "built-in")
#: In the order in which an app should try them.
PROVIDERS = (
    Provider(
        "nv-tensorrt-rtx",
        "TensorRT-RTX",
        "plug-in",
        "NvTensorRTRTXExecutionProvider",
        "onnxruntime-ep-nv-tensorrt-rtx-cu{cuda}",
        runs_on="an NVIDIA GPU of compute capability 8.6, 8.9, or 12.0 and newer (RTX 30 and on)",
        # As the messages in its library say. The A100 and the H100 are not among them.
        gpus={86: (12, 5), 89: (12, 5), 120: (12, 8), 121: (12, 9), 0: (12, 8)},
        licence="the wheel says Apache-2.0, which is for the provider; the tensorrt libraries are "
        "under https://docs.nvidia.com/deeplearning/tensorrt-rtx/latest/reference/sla.html",
        needs_onnxruntime=(">=0.5", ">=1.24"),
    ),
    CUDA,
    Provider(
        "tensorrt", "TensorRT", "optional", names.TENSORRT, "tensorrt-cu{cuda}-libs", "tensorrt"
    ),
    Provider(
        "directml",
        "DirectML",
        "linked",
        "DmlExecutionProvider",
        "onnxruntime-directml",
        stem="DirectML",
        runs_on="a GPU with DirectX 12",
        licence="the terms of DirectML.dll come with the NuGet package Microsoft.AI.DirectML",
    ),
    Provider(
        "webgpu",
        "WebGPU",
        "plug-in",
        "WebGpuExecutionProvider",
        "onnxruntime-ep-webgpu",
        opens=("dxil.dll", "dxcompiler.dll"),
        opens_drivers="libvulkan.so.1",
        runs_on="a GPU with DirectX 12 or Vulkan",
        variables=("VK_DRIVER_FILES", "VK_ICD_FILENAMES", "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"),
        # 1.26 refuses the kernels of a plug-in that was built for a later release.
        needs_onnxruntime=(">=0.4", ">=1.24.4,!=1.26.*"),
    ),
    CPU,
)
_PLUG_IN = re.compile(r"onnxruntime-ep-(.+?)(-cu\d+)?")


def list_by_kind(kind: Kind) -> list[Provider]:
    return [provider for provider in PROVIDERS if provider.kind == kind]


def find_by_file(name: str, *kinds: Kind) -> Provider | None:
    """Return the provider of one of these kinds whose library is called `name`."""
    return next((row for row in PROVIDERS if row.kind in kinds and row.is_file(name)), None)


def find_plug_in(distribution: str) -> Provider | None:
    """Return the row for a plug-in's distribution. An unknown plug-in gets a generic row."""
    if (match := _PLUG_IN.fullmatch(distribution)) is None:
        return None
    unknown = Provider(match[1], distribution, "plug-in", runs_on="a device that it supports")
    return next((row for row in list_by_kind("plug-in") if row.key == match[1]), unknown)


def rank(provider: Provider) -> float:
    """Return the provider's place in the order in which an app should try them.

    An unknown plug-in was installed for specific hardware, so it precedes those for any GPU.
    """
    return PROVIDERS.index(provider) if provider in PROVIDERS else PROVIDERS.index(CUDA) + 0.5

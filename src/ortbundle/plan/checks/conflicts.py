"""Report conflicts between ONNX Runtime and the app's other users of CUDA."""

import re
from collections.abc import Mapping, Sequence

from ortbundle.catalog.providers import Provider
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.diagnostics.remedies import Remedy
from ortbundle.env.environment import Environment
from ortbundle.env.index import Sources
from ortbundle.env.source import SourceFile
from ortbundle.plan.checks import repair


def report_name_clash(
    other_cuda: int | None,
    own_cuda: int | None,
    lines: Sequence[str],
    environment: Environment,
) -> Finding:
    """A process has one library of each name, and the first to load serves every user."""
    if other_cuda is None or other_cuda == own_cuda:
        return diagnose(
            "two-versions",
            "two libraries have one file name, and only the first to load would be used",
            "install the same version of both, or leave one of the packages out of the app",
            tuple(lines),
        )
    fix: Remedy | str = f"install a build of that package for CUDA {own_cuda}"
    alternative: Remedy | str = ""
    if repair.filter_installable_majors([other_cuda], environment.target):
        fix, alternative = repair.switch_release(environment, other_cuda), fix
    return diagnose(
        "two-cuda-majors",
        f"ONNX Runtime is for CUDA {own_cuda} and another package for CUDA {other_cuda}, "
        "and some libraries have the same name in both",
        fix,
        tuple(lines),
        alternative,
    )


def report_not_vendored(absent: Mapping[str, tuple[str, str | None]], has_cudnn: bool) -> Finding:
    """`absent` has the reason and the requirement for each name."""
    lines = tuple(f"{name} is {reason}" for name, (reason, _) in absent.items())
    wheels = sorted({requirement for _, requirement in absent.values() if requirement})
    if has_cudnn and any("cudnn" in wheel for wheel in wheels):
        return diagnose(
            "two-cudnn-majors",
            "another package needs another cuDNN major, and the wheels of two cannot be installed",
            "install a build of that package for ONNX Runtime's cuDNN; "
            "torch has 9 from 2.4, and CTranslate2 from 4.5",
            lines,
            "unpack the other cuDNN somewhere, and name that folder with --from DIR",
        )
    elsewhere = "install the wheel that has it, or name its folder with --from DIR"
    return diagnose(
        "not-vendored",
        "another part of the app needs libraries that are not installed, and will not use the GPU",
        Remedy(install=wheels) if wheels else elsewhere,
        lines,
    )


def report_wrong_major(
    provider: Provider, needed: str, installed: SourceFile, cuda: int | None, sources: Sources
) -> Finding:
    """An optional provider links `needed`, and `installed` is of another release."""
    major, wheel = re.search(r"\d+", needed), provider.distribution.format(cuda=cuda)
    others = [w.name for w in sources.wheels if w.name.startswith(provider.component)]
    return diagnose(
        "wrong-tensorrt-major",
        f"the {provider.title} provider links {needed} for CUDA {cuda}, "
        f"which {installed.source} lacks",
        Remedy(others, [f"{wheel}=={major[0]}.*" if major else wheel]),
        alternative=f"build without {provider.title}: --no-{provider.key}, "
        f"or the setting {provider.key} = false",
    )

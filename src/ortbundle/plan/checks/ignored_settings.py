"""Settings that would have no effect on a build."""

from collections.abc import Collection, Iterator

from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import BadInput, Finding, diagnose

#: The settings that choose among CUDA's libraries, each with its flag.
_FOR_CUDA = {
    "roots": "--root",
    "loads": "--loads",
    "models": "--model",
    "exclude": "--exclude",
    "stand_ins": "--stand-ins",
}
_NO_CUDA = "CUDA, which build --no-cuda turns off"


def refuse_ignored_flags(
    flags: Collection[str], settings: Settings, *, package_data_by_default: bool = True
) -> None:
    """A project's settings may be for its other builds, but a flag is meant for this one."""
    needs: dict[str, tuple[str, str]] = {}
    if not settings.cuda:
        needs |= {name: (flag, _NO_CUDA) for name, flag in _FOR_CUDA.items()}
    if not settings.is_portable:
        needs |= {name: (f"--{name}", "--portable") for name in ("target", "python", "glibc")}
        needs["extras"] = "--extra", "--portable"
    if settings.smoke is None:
        needs["smoke_env"] = "--smoke-env", "--smoke"
    if not settings.makes_packs:
        why = "--gpu-pack" if settings.cuda else _NO_CUDA
        for name in (name for name in flags if name.startswith("gpu_pack")):
            needs[name] = f"--{name.replace('_', '-')}", why
    if not (package_data_by_default if settings.package_data is None else settings.package_data):
        needs["skip_package_data"] = "--skip-package-data", "--package-data"
    for name, (flag, needed) in needs.items():
        if name in flags and getattr(settings, name):
            raise BadInput(f"{flag} is for a build with {needed}")


def check_cuda_settings(settings: Settings) -> Iterator[Finding]:
    """For a build that turns out to have no CUDA."""
    if names := [name.replace("_", "-") for name in _FOR_CUDA if getattr(settings, name)]:
        message = f"this build has no CUDA, so these settings have no effect: {', '.join(names)}"
        fix = "they only choose among CUDA's libraries; to ship another file, use add-data"
        yield diagnose("setting-ignored", message, fix)


def check_loads(settings: Settings, used: Collection[str]) -> Iterator[Finding]:
    """`used` are the entries of the setting `loads` whose importer is in the app."""
    for entry in settings.loads:
        if entry not in used:
            importer = entry.partition("=")[0]
            message = f"the setting loads has {entry!r}, but the app has no library {importer}"
            yield diagnose("setting-ignored", message, "write the importer's whole file name")

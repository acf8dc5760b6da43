"""The load and compute levels: run the probe inside the app, and check its answers."""

import os
import posixpath
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ortbundle._app.common.manifest import Consumer
from ortbundle.bundle.gpu_packs import PackBundle
from ortbundle.bundle.model import Bundle
from ortbundle.catalog import consumers, nvidia, ort
from ortbundle.catalog.providers import SHARED
from ortbundle.diagnostics.codes import Severity
from ortbundle.diagnostics.findings import Finding, diagnose
from ortbundle.native.binary import Binary
from ortbundle.native.closure import Closure
from ortbundle.verify import driver_stand_in
from ortbundle.verify.child import ProbeResult, run_probe

OWN_MODEL = Path(__file__).with_name("conv_matmul.onnx")
#: For a bundle that was built without cuDNN.
OWN_MODEL_WITHOUT_CONV = OWN_MODEL.with_name("matmul.onnx")
_REBUILD = "build again; for a frozen app, use a clean environment that 'ortbundle doctor' passes"


@dataclass(frozen=True)
class Probe:
    bundle: Bundle
    closure: Closure
    #: What the end user is expected to have on the library search path.
    folders: Sequence[Path]
    scratch: Path

    def run(
        self, program: Path, models: Sequence[Path], given: Sequence[object], timeout: float
    ) -> ProbeResult:
        manifest = self.bundle.manifest
        drivers = [
            str(path) for path in driver_stand_in.write_stand_ins(self.scratch, self.closure.roots)
        ]
        for_cuda = any(need.name == driver_stand_in.NAME for need in self.closure.roots[0].needs)
        names = [
            library.name
            for library in self.closure.libraries
            if library.status == "found" and nvidia.is_toolkit_library(library.name)
            if any(edge.how == "by-name" for edge in library.needed_by)
        ]
        # The links beside cuDNN's parts are tried by cuDNN itself, when the probe calls it.
        names += [link.path for link in manifest.links if "/" not in link.path]
        own_names = {file.path: posixpath.basename(file.path) for file in manifest.files}
        parts = [
            p for p, n in own_names.items() if consumers.is_gpu_part(n) and not ort.is_own_file(n)
        ]
        without_conv = any("Conv" in entry.operators for entry in manifest.left_out)
        own = OWN_MODEL_WITHOUT_CONV if without_conv else OWN_MODEL
        request: dict[str, object] = {
            "stand_in": str(self.scratch / driver_stand_in.NAME) if for_cuda and drivers else None,
            "stand_ins": drivers,
            "names": names,
            "parts": parts,
            "imports": list(filter(consumers.find_by_package, manifest.activate_before)),
            "models": [str(model) for model in (own, *models)],
            "given": [{}, *given],
            "pack": str(self.bundle.contents) if isinstance(self.bundle, PackBundle) else "",
        }
        command = [str(program), *self.bundle.layout.probe]
        return run_probe(command, request, self.scratch, self.folders, timeout)

    def check_load(self, run: ProbeResult) -> Iterator[Finding]:
        answer = run.answer
        if outside := [path for path in answer.get("outside", ()) if not self._is_supplied(path)]:
            yield diagnose(
                "loaded-from-outside",
                "a provider's libraries were loaded from outside the bundle",
                "find what loads them, such as a runtime hook of the spec, "
                "and let it use the bundle's",
                outside,
            )
        if run.failure and answer["step"] != "compute":
            message = f"the probe failed: {run.failure}"
            yield diagnose("probe-failed", message, run.advice or _REBUILD, run.log)
            return

        errors, cudnn = answer.get("errors", {}), answer.get("cudnn") or {}
        failures = [f"{step}: {text}" for step, text in errors.items() if step != "compute"]
        failures += [f"{path}: {cause}" for path, cause in answer.get("libraries", {}).items()]
        failures += [f"{name}: {error}" for name, error in answer.get("names", {}).items() if error]
        failures += [f"cuDNN's {part} answers with status {n}" for part, n in cudnn.items() if n]
        failures += [
            f"this {title} takes its device in a way that ortbundle does not know"
            for title in answer.get("unguarded", ())
        ]
        if answer.get("nvrtc"):
            failures.append(f"NVRTC cannot compile a kernel: status {answer['nvrtc']}")
        if self.bundle.manifest.target.cuda is None and not (failures or answer.get("alone")):
            failures.append("it does not run a model on the CPU")
        others = (row for row in answer.get("others", ()) if row["error"])
        failures += [f"ONNX Runtime cannot load {row['title']}: {row['error']}" for row in others]
        provider = answer.get("provider")
        if provider and not provider["tried"]:
            failures += self._list_unresolved_symbols(self.closure.roots[0])
        elif provider and not provider["loaded"]:
            failures += ["ONNX Runtime cannot load the CUDA provider:", *run.log]
        if failures:
            yield diagnose("load-failed", "the bundle does not load", _REBUILD, failures)
        yield from check_patches(run)

    def _is_supplied(self, path: str) -> bool:
        """Say whether a library that the bundle does not have came from a `--path` folder."""
        own = tuple(binary.path.name.lower() for binary in self.bundle.binaries)
        bundled = os.path.basename(path).lower().startswith(own)
        return not bundled and any(Path(path).is_relative_to(folder) for folder in self.folders)

    def _list_unresolved_symbols(self, provider: Binary) -> list[str]:
        """Have glibc bind the provider's symbols without its initialiser, which would crash.

        On Windows, the closure level has compared every import with the exports already.
        """
        if provider.os != "linux":
            return []
        # LD_LIBRARY_PATH cannot hold a folder with `:` or `;` in its name, so use links with plain
        # names.
        scratch, search = self.scratch, ["gathered"]
        (scratch / "gathered").mkdir()
        for path in (self.bundle.contents / file.path for file in self.bundle.manifest.files):
            (scratch / "gathered" / path.name).symlink_to(path)
        for number, folder in enumerate(self.folders):
            search.append(f"path-{number}")
            (scratch / search[-1]).symlink_to(folder)
        shared = SHARED.file(windows=False)
        env = {"LD_LIBRARY_PATH": ":".join(search), "LD_PRELOAD": shared, "PATH": os.defpath}
        command = [shutil.which("ldd") or "ldd", "-r", str(provider.path)]
        try:
            result = subprocess.run(command, env=env, cwd=scratch, capture_output=True, timeout=60)
        except (OSError, subprocess.TimeoutExpired) as error:
            return [f"ldd, which checks the provider's symbols, cannot be run: {error}"]
        lines = (result.stdout + result.stderr).decode(errors="replace").splitlines()
        bad = [line.strip() for line in lines if "undefined symbol" in line or "not found" in line]
        if result.returncode and not bad:
            return [f"ldd exited with status {result.returncode}"]
        return bad[:10]


def check_patches(run: ProbeResult) -> Iterator[Finding]:
    """Without its patches, an app would silently use the CPU, or crash on a missing library."""
    if renamed := run.answer.get("renamed"):
        message = "this ONNX Runtime has changed the private parts that ortbundle patches"
        fix = "upgrade ortbundle, or install an earlier ONNX Runtime, and build again"
        yield diagnose("wrong-onnxruntime", message, fix, renamed)


def why_not_computed(run: ProbeResult, users: Sequence[Consumer] = ()) -> str:
    """Return why no model ran on a GPU, or "" if some provider found a GPU that it supports."""
    answer = run.answer
    problems = [answer["machine"]] if "machine" in answer else []
    problems += [row["problem"] for row in answer.get("others", ())]
    if not problems and (titles := " or ".join(user.title for user in users)):
        return f"verify runs no model on {titles}; run the app on a GPU, as with --smoke"
    if not problems and answer.get("copies") and "compute" not in answer:
        return "it has no provider for a GPU, and has loaded a model on the CPU"
    if not problems:
        return "it has no provider for a GPU, and has run a model on the CPU"
    messages = dict.fromkeys(problem["message"] for problem in problems if problem)
    return f"computing needs a GPU that it can use. {' '.join(messages)}" if all(problems) else ""


def check_compute(run: ProbeResult, models: Sequence[Path]) -> Iterator[Finding]:
    """Check the probe's results on the GPU. Call this only if it found a supported GPU."""
    results = run.answer.get("compute")
    failures = []
    if results is None:
        error = run.failure or run.answer.get("errors", {}).get("compute")
        failures = [error or "ONNX Runtime did not put the session on the GPU", *run.log]
    without_conv = results and results[0].get("model") == str(OWN_MODEL_WITHOUT_CONV)
    own = OWN_MODEL_WITHOUT_CONV if without_conv else OWN_MODEL
    # Other providers may fuse the operators into one with a name of its own.
    expected = "" if "computed_by" in run.answer else "MatMul" if without_conv else "Conv.*MatMul"
    for model, result in zip((own, *models), results or (), strict=False):
        if "cpu_error" in result:
            if model is own:
                failures.append(f"{model.name}: {result['cpu_error']}")
            continue
        operators = " ".join(result["operators"])
        if not operators or (model is own and not re.search(expected, operators)):
            failures.append(f"{model.name}: on the GPU ran {operators or 'nothing'}")
        if not result["agrees"]:
            failures.append(f"{model.name}: the GPU's results differ from the CPU's")
    if failures:
        fix = "run the app with --ortbundle-doctor, and try the model in plain Python here"
        yield diagnose("compute-failed", "the GPU run failed", fix, tuple(failures))


def check_user_models(
    run: ProbeResult, models: Sequence[Path], given: Sequence[dict[str, Any]]
) -> Iterator[Finding]:
    """Report the user's models that could not be run or compared. The bundle is not at fault."""
    results = (run.answer.get("compute") or [])[1:]
    for model, inputs, result in zip_longest(models, given, results):
        result = result or {}
        # If the user gave inputs, not running them must fail a CI job.
        severity: Severity = "error" if inputs else "warning"
        if "cpu_error" in result:
            message = f"{model.name} cannot run {'this' if inputs else 'made-up'} input"
            message += ", even on the CPU"
            fix = "verify with an input that the app would give: --inputs or --shape"
            yield diagnose("model-not-run", message, fix, [result["cpu_error"]], severity=severity)
        elif inputs and not run.answer.get("given"):
            message = f"{model.name} did not get your input: the bundle's probe makes up its own"
            fix = "build or vendor the bundle again, with this release of ortbundle"
            yield diagnose("model-not-run", message, fix, severity=severity)
        elif random := result.get("random"):
            message = f"{model.name} draws random numbers, so its results were not compared"
            yield diagnose("model-not-compared", message, details=random)

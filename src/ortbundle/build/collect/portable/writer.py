"""Write a portable app. A file that the earlier output has unchanged is linked, and not copied."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from ortbundle._app.common import hashes
from ortbundle._app.common.text import format_megabytes
from ortbundle.build.collect.portable.launchers import CONTENTS
from ortbundle.build.write import filesystem
from ortbundle.build.write.copying import Hashes, format_link_target, hash_bytes
from ortbundle.build.write.output import write_inventory
from ortbundle.build.write.pack_folders import PackFolder
from ortbundle.build.write.workspace import Workspace
from ortbundle.build.write.writer import Writer
from ortbundle.bundle.gpu_packs import get_build_folder
from ortbundle.diagnostics.findings import BadInput, Finding
from ortbundle.plan.checks import sizes
from ortbundle.plan.layouts.base import make_alias_libraries
from ortbundle.plan.model import Plan, PlannedFile


class PortableWriter(Writer):
    def __init__(
        self,
        output: Path,
        launchers: Mapping[str, bytes],
        generated: Mapping[str, bytes],
        wait_for_bytecode: Callable[[], Mapping[str, Path]],
        workspace: Workspace,
    ) -> None:
        """The paths of `launchers` start from the top, and the others from the contents folder."""
        self._output, self._launchers, self._generated = output, launchers, generated
        self._wait_for_bytecode, self._workspace = wait_for_bytecode, workspace
        # `--hardlink` is not for these: an app that changes a data file would change the original.
        self._cache = workspace.open_cache("app-files")
        self._files: list[PlannedFile] = []

    def check(self, plan: Plan) -> Iterator[Finding]:
        places = {item.path for item in plan.kept}
        folders = {place.rpartition("/")[0] for place in places}
        if clash := min(places & folders, default=None):
            raise BadInput(f"{clash} would be both a file and a folder; check the setting add-data")
        self._files = _describe_files({item.path: item.source for item in plan.kept})
        total = sum(file.size for file in (*plan.files, *self._files))
        yield from sizes.check_size(total, plan.target.os, onefile=False)

    def stage(self, plan: Plan, pack_files: Sequence[PlannedFile]) -> dict[PlannedFile, Hashes]:
        libraries, output = self._workspace.cache, self._output
        if plan.files:
            size = format_megabytes(sum(file.size for file in plan.files))
            self._workspace.progress(f"copying {len(plan.files)} libraries, {size}")
        libraries.start(pack_files, copy=True, into=get_build_folder(output))
        libraries.start(plan.files, copy=True, into=output)
        self._cache.start(self._files, copy=True, into=output)
        bytecode = _describe_files(self._wait_for_bytecode())
        self._cache.start(bytecode, copy=True, into=output)
        self._files += bytecode
        return libraries.hashes([*pack_files, *plan.files])

    def write(
        self, plan: Plan | None, generated: dict[str, bytes], packs: Sequence[PackFolder]
    ) -> None:
        assert plan is not None
        output, libraries = self._output, self._workspace.cache
        self._workspace.progress(f"writing {output}")
        generated = {**self._generated, **generated, **make_alias_libraries(plan)}
        replaced = {f"{CONTENTS}/{place}" for place in generated} | self._launchers.keys()
        files = [file for file in self._files if f"{CONTENTS}/{file.path}" not in replaced]
        with self._workspace.replacing_output(output, packs) as new:
            known = self._hash_contents(plan, files, generated)
            libraries.move_into(plan.files, new / CONTENTS, output)
            self._cache.move_into(files, new / CONTENTS, output)
            for place, content in generated.items():
                filesystem.write(new / CONTENTS / place, content)
            for link in plan.links:
                filesystem.link(new / CONTENTS / link.path, format_link_target(link))
            for name, content in self._launchers.items():
                filesystem.write(new / name, content)
                (new / name).chmod(0o755)
                known[name] = hash_bytes(content)
            write_inventory(new, CONTENTS, known)
        libraries.remember(plan.files, output / CONTENTS)
        self._cache.remember(files, output / CONTENTS)

    @contextlib.contextmanager
    def while_verifying(self) -> Iterator[None]:
        with self._workspace.cache.allowing_links(), self._cache.allowing_links():
            yield

    def _hash_contents(
        self, plan: Plan, files: Sequence[PlannedFile], generated: Mapping[str, bytes]
    ) -> dict[str, hashes.Entry | None]:
        """Return what `write_inventory` takes, for the files of the contents folder."""
        known: dict[str, hashes.Entry | None] = {}
        known |= {file.path: found.content for file, found in self._cache.hashes(files).items()}
        known |= {place: hash_bytes(content) for place, content in generated.items()}
        known |= dict.fromkeys(file.path for file in (*plan.files, *plan.stand_ins))
        known |= dict.fromkeys(link.path for link in plan.links)
        return {f"{CONTENTS}/{place}": entry for place, entry in known.items()}


def _describe_files(sources: Mapping[str, Path]) -> list[PlannedFile]:
    return [PlannedFile(s, place, os.path.getsize(s), "", "", "") for place, s in sources.items()]

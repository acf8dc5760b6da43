"""Decide which linked libraries to replace with a stand-in, whose functions return an error."""

import functools
import posixpath
from collections.abc import Iterable
from dataclasses import replace

from ortbundle.catalog import nvidia, operators
from ortbundle.native.binary import stand_in
from ortbundle.native.binary.symbols import read_imports_from
from ortbundle.plan.consumers import Consumers
from ortbundle.plan.layouts import Layout
from ortbundle.plan.model import Plan, PlannedFile


class StandIns:
    """Files go by their names in lower case. `linkers` are those that stay and link the library."""

    def __init__(self, plan: Plan, app: Consumers, layout: Layout) -> None:
        self._target, self._provider = plan.target, plan.provider.name.lower()
        self._files = files = {file.name.lower(): file for file in plan.files}
        self._imports = functools.cache(read_imports_from)
        setting = plan.settings.stand_ins if layout.takes_stand_ins else False
        # They are off by default on Windows, where no stand-in DLL has been tested.
        self.allowed = plan.target.os == "linux" if setting is None else setting
        # What a freezer finds by itself lies at the top, or where its wheel has it.
        own = (
            posixpath.basename(path)
            for path, source in app.collected.items()
            if "/" in path and not app.environment.sources.is_vendor_file(source)
        )
        #: The real libraries that ship whatever the plan says.
        self.shipped = {name.lower() for name in (*layout.fixed, *own)}
        rows = {name: nvidia.identify(name) for name in files.keys() - self.shipped}
        writable = (plan.target.os, plan.target.machine) in stand_in.TARGETS
        #: For each library that can be replaced, the status that its stand-in returns.
        self.statuses = {n: r.error for n, r in rows.items() if r and r.error and writable}

    def can_replace(self, name: str, linkers: Iterable[str]) -> bool:
        """Only the provider may import from it, and only where we know which operators call it."""
        if name not in self.statuses:
            return False
        for linker in linkers:
            imports = self._imports(self._files[linker].source, self._files[name].source, name)
            known = linker == self._provider and operators.find_part(name)
            if imports is None or (imports and not known):
                return False
        return True

    def make_stand_in(self, name: str, linkers: Iterable[str]) -> PlannedFile:
        real, status, target = self._files[name], self.statuses[name], self._target
        each = (self._imports(self._files[other].source, real.source, name) for other in linkers)
        imports = [symbol for symbols in each for symbol in symbols or ()]
        data = stand_in.make_library(target.os, target.machine, real.name, imports, status)
        does = f"its functions return error {status}" if imports else "it has no functions"
        reason = f"a stand-in written by ortbundle, {real.reason}; {does}"
        without_origin = replace(real, wheel="", version="", origin=None)
        return replace(without_origin, size=len(data), reason=reason, stand_in=data)

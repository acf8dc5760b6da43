"""An app's packs on this machine: the choice, made at the first import of `onnxruntime`."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ortbundle.gpu_pack import choice, loading, machine, notes, problems, store
from ortbundle.gpu_pack.model import OWN_ARCHIVES, Pack, PackError, Progress, packs_of
from ortbundle.runtime import diagnosis, fallback, libraries, output, startup, windows
from ortbundle.runtime.diagnosis import Problem
from ortbundle.runtime.driver import Driver
from ortbundle.runtime.imports import ImportWatcher
from ortbundle.runtime.libraries import Libraries
from ortbundle.runtime.manifest import ManifestError
from ortbundle.runtime.providers import override

if TYPE_CHECKING:
    from ortbundle.runtime.offer import Offer


class Packs:
    def __init__(self, app: Libraries) -> None:
        self.app, self.all = app, packs_of(app.manifest)
        self.places = store.places(os.path.dirname(sys.executable), app.manifest.data_folder)
        self.notes = notes.Notes(self.places[-1])
        #: The pack that this process uses, if `libraries.current` is one.
        self.used: Pack | None = None
        #: Why this process goes without, where the files and the machine do not tell.
        self.failure: Problem | None = None
        #: The spec's own runtime hooks run before ours, and may have imported the package.
        self.too_late = self.chosen = "onnxruntime" in sys.modules
        app.no_pack = self.problem
        if modules := {module for pack in self.all for module in pack.modules}:
            sys.meta_path.insert(0, loading.PlugInFinder(modules))
        self._watcher = ImportWatcher()
        for module in modules:
            self._watcher.around(module, startup.import_plug_in)
        self._watcher.around("onnxruntime", self._import)
        if self.too_late:
            startup.patch(sys.modules["onnxruntime"], app)

    @functools.cached_property
    def machine(self) -> Driver | None:
        return machine.survey()

    def serving(self) -> list[Pack]:
        found = self.machine
        sms = [gpu.sm for gpu in found.gpus] if found else []
        if found and sms:
            return choice.serving(self.all, sms, found.cuda)
        return [pack for pack in self.all if pack.any_gpu and machine.has_any_gpu()]

    def candidates(self) -> list[Pack]:
        """Return the packs that may be used, the best first."""
        serving = [] if override() == "off" else self.serving()
        return serving + [p for p in self.all if override() == "force" and p not in serving]

    def wanted(self) -> Pack | None:
        return next(iter(self.candidates()), None)

    def set_aside(self, pack: Pack) -> str | None:
        """Return the cause, if the pack has been."""
        return self.notes.read(pack.id + notes.SET_ASIDE)

    def folder(self, pack: Pack) -> str | None:
        """Return where a pack is, if it is whole and has not been set aside."""
        return store.find(pack, self.places) if self.set_aside(pack) is None else None

    def choose(self, may_install: bool = True) -> Libraries | None:
        """Take a pack into use, if there is one to be had. Only the first call chooses."""
        if not self.chosen:
            self.chosen = True
            try:
                self._choose(may_install)
            except Exception as error:
                self._fail(problems.unexpected(error))
        return libraries.current if self.used else None

    def _choose(self, may_install: bool) -> None:
        candidates = self.candidates()
        # Forced, any installed pack will do. Otherwise the best is worth a download.
        first = candidates if override() == "force" else candidates[:1]
        if any(map(self._use, first)) or not candidates or not self.serving():
            return
        problem = None
        if may_install and not self.failure and self.set_aside(candidates[0]) is None:
            from ortbundle.gpu_pack import setting

            problem = setting.act(self)
        # The user is not bothered about the best pack while another one serves.
        if not any(map(self._use, candidates)) and problem and not self.failure:
            self._fail(problem)

    def _use(self, pack: Pack) -> bool:
        if (folder := self.folder(pack)) is None or not store.hold(folder):
            return False
        if self.notes.is_untried(pack.id) and not self.passes_trial(pack, folder):
            return False
        try:
            bundle = loading.open_pack(self.app, folder)
        except ManifestError as error:
            self._put_aside(pack, str(error))
            return False
        bundle.guard = functools.partial(self._guard, pack, bundle)
        bundle.repair = problems.repair
        self._take(bundle)
        self.used, self.failure = pack, None
        return True

    def passes_trial(self, pack: Pack, folder: str) -> bool:
        if fault := loading.trial(folder):
            self._put_aside(pack, fault)
        self.notes.forget(pack.id + notes.UNTRIED)
        return not fault

    def impose(self, folder: str) -> str:
        """Use the pack in this folder or else none, with no judgement, fallback or note."""
        self.chosen = True
        if folder:
            self._take(loading.open_pack(self.app, os.path.abspath(folder)))
        return folder

    def _take(self, bundle: Libraries) -> None:
        libraries.current = bundle
        bundle.add_search_folders()
        for package in set(bundle.manifest.activate_before) - {"onnxruntime"}:
            self._watcher.before(package, bundle.load)

    @contextlib.contextmanager
    def _guard(self, pack: Pack, bundle: Libraries) -> Iterator[None]:
        with self.notes.loading(pack.id):
            yield
        for path, fault in bundle.faults.items():
            if not fault.refused:
                self.notes.write(pack.id + notes.SET_ASIDE, f"{path}: {fault.cause}")

    def _put_aside(self, pack: Pack, cause: str) -> None:
        self.notes.write(pack.id + notes.SET_ASIDE, cause)
        self._fail(problems.set_aside(pack, cause))

    def _fail(self, problem: Problem) -> None:
        """Say it at once, as the user has waited for this. A session then does not repeat it."""
        self.failure = problem
        if self.app.manifest.other_providers:
            # The app may yet have the GPU, through a provider of its own.
            output.warn(diagnosis.text_of(problem, "\n"))
        else:
            fallback.say(problem)

    def _import(self, module: ModuleType, execute: Callable[[ModuleType], None]) -> None:
        self.choose()
        bundle = libraries.current or self.app
        if bundle is not self.app:
            try:
                with bundle.guard():
                    windows.shorten_onnxruntime(bundle.root)
                    if "onnxruntime" in bundle.manifest.activate_before:
                        bundle.load()
                    loading.import_from(bundle.root, module)
            except Exception as error:
                if self.used is None:
                    raise
                pack, self.used = self.used, None
                bundle = libraries.current = self.app
                self._put_aside(pack, repr(error))
        if bundle is self.app:
            execute(module)
        startup.patch(module, bundle)

    def problem(self) -> Problem:
        """Say why this process has no pack."""
        if override() == "off":
            return diagnosis.turned_off()
        if self.failure:
            return self.failure
        if (pack := self.wanted()) is None:
            return problems.unserved(self.all, self.machine)
        if (cause := self.set_aside(pack)) is not None:
            return problems.set_aside(pack, cause)
        if self.folder(pack):
            return problems.not_in_use(pack, self.too_late)
        return problems.not_installed(pack, store.to_fetch(pack, self.places))

    def prospect(self) -> Libraries | None:
        """Return the libraries that this process has, or would get now with no install."""
        folders = () if self.chosen else filter(None, map(self.folder, self.candidates()))
        for folder in folders:
            with contextlib.suppress(ManifestError):
                return loading.open_pack(self.app, folder)
        return libraries.current

    def offer(self) -> "Offer | None":
        from urllib.parse import urlsplit

        from ortbundle.runtime.offer import Offer

        if (pack := self.wanted()) is None:
            return None
        installed = self.folder(pack) is not None
        hosts = (urlsplit(url).hostname for archive in pack.archives for url in archive.urls)
        return Offer(
            pack.title,
            installed,
            download_bytes=0 if installed else store.to_fetch(pack, self.places),
            disk_bytes=sum(member.size for member in pack.members),
            sources=tuple(dict.fromkeys(filter(None, hosts))),
            restart_needed=installed and self.chosen and self.used != pack,
        )

    def facts(self) -> dict[str, Any] | None:
        """Return the offer as JSON, with what it takes to bring the pack by hand."""
        if not ((pack := self.wanted()) and (offer := self.offer())):
            return None
        return {
            "id": pack.id,
            **offer._asdict(),
            "sources": list(offer.sources),
            "folder": store.find(pack, self.places) or os.path.join(self.places[-1], pack.id),
            "set_aside": self.set_aside(pack),
            "archives": [{"name": a.name, "urls": list(a.urls)} for a in pack.archives if a.urls],
        }

    def install(
        self, progress: Callable[[Progress], object], files: Sequence[str] = (), fetch: bool = True
    ) -> None:
        """Install or repair the wanted pack, unless it is there, or raise `CudaUnavailable`."""
        if (pack := self.wanted()) is None or self.folder(pack):
            return
        from ortbundle.gpu_pack import installer

        # A whole one has been set aside. It is mended where it lies, or it would be found again.
        whole = store.find(pack, self.places)
        place = os.path.dirname(whole) if whole else self.places[-1]
        files = [os.path.join(self.app.root, OWN_ARCHIVES), *files]
        if not fetch:
            pack = pack._replace(archives=tuple(a._replace(urls=()) for a in pack.archives))
        rehash = self.set_aside(pack) is not None
        try:
            installer.install(
                pack, place, files=files, reuse=self.places, progress=progress, rehash=rehash
            )
        except PackError as error:
            raise fallback.CudaUnavailable(error.problem) from error
        self.failure = None
        self.notes.write(pack.id + notes.UNTRIED)
        self.notes.forget(pack.id + notes.SET_ASIDE, notes.DECLINED, notes.FAILED)
        with contextlib.suppress(PackError):
            installer.remove(self.places[-1], keep=[each.id for each in self.all])

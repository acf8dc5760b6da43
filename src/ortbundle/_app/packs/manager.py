"""Choose, install and load an app's GPU pack. The first import of a user of CUDA chooses it."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from ortbundle._app import startup
from ortbundle._app.boot import forks, libraries, output, program
from ortbundle._app.boot.imports import ImportWatcher
from ortbundle._app.boot.libraries import Libraries
from ortbundle._app.common import choice, host, store
from ortbundle._app.common.driver import Driver
from ortbundle._app.common.manifest import ManifestError
from ortbundle._app.common.pack import OWN_ARCHIVES, Offer, Pack, PackError, Progress, list_packs
from ortbundle._app.common.problem import Problem, format_problem
from ortbundle._app.ort import c_api, diagnosis, fallback
from ortbundle._app.packs import loading, machine, notes, problems
from ortbundle._app.packs.claims import Claims


class Packs:
    def __init__(self, app: Libraries) -> None:
        self.app, self.all = app, list_packs(app.manifest)
        self.places = store.list_places(os.path.dirname(program.get_path()), app.manifest)
        self.claims = Claims(app.manifest, app.root)
        self.notes = notes.Notes(self.places[-1])
        #: The pack that this process uses, if `libraries.current` is one.
        self._in_use: Pack | None = None
        #: What went wrong when this process tried to install or load a pack.
        self._problem: Problem | None = None
        replaced = {name for pack in self.all for name in pack.packages}
        users = {"onnxruntime", *replaced, *(row.package for row in app.manifest.consumers)}
        users |= {row.package for row in app.manifest.c_api_users if row.is_shared}
        #: The spec's own runtime hooks run before ours, and may have imported such a package.
        self._is_too_late = self.has_chosen = not replaced.isdisjoint(sys.modules)
        if "onnxruntime" not in replaced:
            # No pack would give ONNX Runtime a GPU, so its sessions are not told to install one.
            app.for_onnxruntime = Libraries(app.root, app.manifest)
        app.explain_no_pack = self.explain_no_pack
        if modules := {module for pack in self.all for module in pack.modules}:
            sys.meta_path.insert(0, loading.PlugInFinder(modules))
        self._watcher = ImportWatcher()
        for module in modules:
            self._watcher.around(module, startup.import_plug_in)
        for package in users:
            self._watcher.around(package, self._import_package)
        if "onnxruntime" in sys.modules:
            startup.patch_onnxruntime(sys.modules["onnxruntime"], app.for_onnxruntime)

    @property
    def user_places(self) -> list[str]:
        """The places in which the app may change things: all but the one beside the program."""
        return self.places[1:]

    @functools.cached_property
    def machine(self) -> Driver | None:
        return machine.query_driver()

    def list_serving(self) -> list[Pack]:
        found = self.machine
        sms = [gpu.sm for gpu in found.gpus] if found else []
        if found and sms:
            return choice.rank_packs(self.all, sms, found.cuda)
        return [pack for pack in self.all if pack.any_gpu and machine.has_any_gpu()]

    def list_candidates(self) -> list[Pack]:
        """Return the packs that may be used, the best first."""
        serving = [] if diagnosis.get_override() == "off" else self.list_serving()
        return serving + [
            p for p in self.all if diagnosis.get_override() == "force" and p not in serving
        ]

    def find_wanted(self) -> Pack | None:
        return next(iter(self.list_candidates()), None)

    def get_set_aside_cause(self, pack: Pack) -> str | None:
        """Return why a pack was set aside after it failed to load, or None if it was not."""
        return self.notes.read(pack.id + notes.SET_ASIDE)

    def find_usable_folder(self, pack: Pack) -> str | None:
        """Return where a pack is, if it is whole and has not been set aside."""
        return (
            store.find_installed(pack, self.places)
            if self.get_set_aside_cause(pack) is None
            else None
        )

    def choose(self, may_install: bool = True) -> Libraries | None:
        """Use the best available pack, and return its libraries. Only the first call chooses."""
        # Two threads may each be importing a user of CUDA.
        with forks.lock:
            if not self.has_chosen:
                self.has_chosen = True
                try:
                    self._choose(may_install)
                except Exception as error:
                    self._report_problem(problems.explain_unexpected(error))
        return libraries.current if self._in_use else None

    def _choose(self, may_install: bool) -> None:
        candidates = self.list_candidates()
        # With `force`, any installed pack will do. Otherwise only the best one avoids a download.
        first = candidates if diagnosis.get_override() == "force" else candidates[:1]
        if any(map(self._try_to_use, first)) or not candidates or not self.list_serving():
            return
        problem = None
        if may_install and not self._problem and self.get_set_aside_cause(candidates[0]) is None:
            from ortbundle._app.packs import first_use

            problem = first_use.install_missing_pack(self, self.notes)
        # If another pack can be used, do not report that the best one could not be installed.
        if not any(map(self._try_to_use, candidates)) and problem and not self._problem:
            self._report_problem(problem)

    def _try_to_use(self, pack: Pack) -> bool:
        if (folder := self.find_usable_folder(pack)) is None or not store.lock_while_running(
            folder
        ):
            return False
        place = self._find_place(pack, folder)
        is_new_to_app = place in self.user_places and self.claims.add(place, pack.id)
        # The notes about a pack do not follow an app that gets an `app-id`.
        if self.notes.is_untried(pack.id) or (is_new_to_app and place != self.places[-1]):
            if not self.passes_trial(pack, folder):
                return False
        elif is_new_to_app:
            # It has passed its trial under another app, or under an earlier version.
            self._remove_replaced_by(pack)
        try:
            bundle = loading.open_pack(self.app, folder)
        except ManifestError as error:
            self._set_aside(pack, str(error))
            return False
        bundle.guard = functools.partial(self._guard, pack, bundle)
        bundle.describe_repair = problems.describe_repair
        self._make_current(bundle)
        self._in_use, self._problem = pack, None
        return True

    def _find_place(self, pack: Pack, folder: str) -> str:
        # On Windows the folder may have the long-path prefix while its place has none.
        return next(place for place in self.places if store.join_path(place, pack.id) == folder)

    def passes_trial(self, pack: Pack, folder: str) -> bool:
        if cause := loading.try_in_child(folder):
            self._set_aside(pack, cause)
        self.notes.forget(pack.id + notes.UNTRIED)
        if cause == "":
            self._remove_replaced_by(pack)
        return not cause

    def has_old_packs(self) -> bool:
        """Say whether an earlier version of the app has left packs that only it used."""
        listed = {pack.id for pack in self.all}
        return any(self.claims.find_exclusive(place) - listed for place in self.user_places)

    def _remove_replaced_by(self, pack: Pack) -> None:
        """Delete earlier versions' packs, now that the best pack of this one is known to load."""
        if pack != self.find_wanted():
            return
        listed = {each.id for each in self.all}
        for place in self.user_places:
            if (exclusive := self.claims.find_exclusive(place)) - listed:
                from ortbundle._app.packs import installer

                with contextlib.suppress(PackError):
                    installer.remove(place, keep=listed, among=exclusive)
            self.claims.release(place, keep=listed)

    def force_pack(self, folder: str) -> str:
        """Use the pack in this folder, or no pack if it is empty, whatever the machine.

        This is for probes and trials, so it neither falls back to the app nor writes a note.
        """
        self.has_chosen = True
        if folder:
            self._make_current(loading.open_pack(self.app, os.path.abspath(folder)))
        return folder

    def _make_current(self, bundle: Libraries) -> None:
        libraries.current = bundle
        bundle.add_search_folders()
        for package in set(bundle.manifest.activate_before) - {"onnxruntime"}:
            self._watcher.before(package, bundle.load)

    @contextlib.contextmanager
    def _guard(self, pack: Pack, bundle: Libraries) -> Iterator[None]:
        with self.notes.mark_loading(pack.id), host.without_error_dialogs():
            yield
        for path, bad in bundle.bad_files.items():
            if not bad.refused:
                self.notes.write(pack.id + notes.SET_ASIDE, f"{path}: {bad.cause}")

    def _set_aside(self, pack: Pack, cause: str) -> None:
        self.notes.write(pack.id + notes.SET_ASIDE, cause)
        self._report_problem(problems.explain_set_aside(pack, cause))

    def _report_problem(self, problem: Problem) -> None:
        """Warn at once, as the user has been waiting. A later session does not repeat it."""
        self._problem = problem
        if self.app.manifest.other_providers:
            # The app may yet have the GPU, through a provider of its own.
            output.warn(format_problem(problem, "\n"))
        else:
            fallback.warn_once(problem)

    def _import_package(self, module: ModuleType, execute: Callable[[ModuleType], None]) -> None:
        """Choose the pack, and take the package from there if the pack has it."""
        self.choose()
        bundle, name = libraries.current or self.app, module.__name__
        is_in_pack = bundle is not self.app and loading.has_package(bundle.root, name)
        if is_in_pack:
            try:
                with bundle.guard(), c_api.importing(name, bundle, self.app):
                    loading.import_from(bundle, module)
            except Exception as error:
                if self._in_use is None:
                    raise
                pack, self._in_use, is_in_pack = self._in_use, None, False
                bundle = libraries.current = self.app
                self._set_aside(pack, repr(error))
        if not is_in_pack:
            with c_api.importing(name, bundle, self.app):
                execute(module)
        if name == "onnxruntime":
            startup.patch_onnxruntime(module, bundle.for_onnxruntime)

    def explain_no_pack(self) -> Problem:
        """Say why this process has no pack."""
        if diagnosis.get_override() == "off":
            return diagnosis.explain_turned_off()
        if self._problem:
            return self._problem
        if self._in_use:
            return diagnosis.explain_not_in_pack("ONNX Runtime")
        if (pack := self.find_wanted()) is None:
            return problems.explain_unserved(self.all, self.machine)
        if (cause := self.get_set_aside_cause(pack)) is not None:
            return problems.explain_set_aside(pack, cause)
        if self.find_usable_folder(pack):
            return problems.explain_not_in_use(pack, self._is_too_late)
        return problems.explain_not_installed(pack, store.estimate_download(pack, self.places))

    def predict_libraries(self) -> Libraries | None:
        """Return the libraries that this process has, or would get now with no install."""
        folders = (
            ()
            if self.has_chosen
            else filter(None, map(self.find_usable_folder, self.list_candidates()))
        )
        for folder in folders:
            with contextlib.suppress(ManifestError):
                return loading.open_pack(self.app, folder)
        return libraries.current

    def make_offer(self) -> Offer | None:
        from urllib.parse import urlsplit

        if (pack := self.find_wanted()) is None:
            return None
        installed = self.find_usable_folder(pack) is not None
        hosts = (urlsplit(url).hostname for archive in pack.archives for url in archive.urls)
        return Offer(
            pack.title,
            installed,
            download_bytes=0 if installed else store.estimate_download(pack, self.places),
            disk_bytes=sum(member.size for member in pack.members),
            sources=tuple(dict.fromkeys(filter(None, hosts))),
            restart_needed=installed and self.has_chosen and self._in_use != pack,
        )

    def to_json(self) -> dict[str, Any] | None:
        """Return the offer as JSON, with what it takes to bring the pack by hand."""
        if not ((pack := self.find_wanted()) and (offer := self.make_offer())):
            return None
        return {
            "id": pack.id,
            **offer._asdict(),
            "sources": list(offer.sources),
            "folder": store.find_installed(pack, self.places)
            or os.path.join(self.places[-1], pack.id),
            "set_aside": self.get_set_aside_cause(pack),
            "archives": [{"name": a.name, "urls": list(a.urls)} for a in pack.archives if a.urls],
        }

    def install(
        self,
        progress: Callable[[Progress], object],
        files: Sequence[str] = (),
        *,
        fetch: bool = True,
        rehash: bool = False,
    ) -> None:
        """Install or repair the wanted pack, or raise `CudaUnavailable`.

        A pack whose files have the right sizes counts as installed, unless `rehash` is set.
        """
        if (pack := self.find_wanted()) is None or (self.find_usable_folder(pack) and not rehash):
            return
        from ortbundle._app.packs import installer

        # A pack whose files are all there is repaired in place, or the damaged copy would still
        # win.
        whole = store.find_installed(pack, self.places)
        place = self._find_place(pack, whole) if whole else self.places[-1]
        files = [os.path.join(self.app.root, OWN_ARCHIVES), *files]
        if not fetch:
            pack = pack._replace(archives=tuple(a._replace(urls=()) for a in pack.archives))
        was_usable = self.find_usable_folder(pack) is not None
        rehash = rehash or self.get_set_aside_cause(pack) is not None
        if place in self.user_places:
            self.claims.add(place, pack.id)
        try:
            installer.install(
                pack, place, files=files, reuse=self.places, progress=progress, rehash=rehash
            )
        except PackError as error:
            raise fallback.CudaUnavailable(error.problem) from error
        self._problem = None
        if not was_usable:
            self.notes.write(pack.id + notes.UNTRIED)
        self.notes.forget(pack.id + notes.SET_ASIDE, notes.DECLINED, notes.FAILED)

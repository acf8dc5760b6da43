"""Leave out what the settings `models` and `exclude` can do without, and say what more could go."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from ortbundle.binary import try_read
from ortbundle.catalog import consumers, nvidia, operators, ort, providers
from ortbundle.checks.operators import not_confirmed, operators_of
from ortbundle.closure import Edge
from ortbundle.findings import Fault, Finding, diagnose
from ortbundle.plan.consumers import Consumers
from ortbundle.plan.model import Plan, PlannedFile, Saving
from ortbundle.plan.naming import is_named, unmatched
from ortbundle.plan.stand_ins import StandIns
from ortbundle.runtime.manifest import LeftOut
from ortbundle.runtime.process import is_main_cudnn


def trim(
    plan: Plan, edges: Mapping[str, list[Edge]], app: Consumers, fixed: Collection[str]
) -> Plan:
    """Raise `Fault` for an exclusion that no waiver can make work."""
    stand_ins, exclude = StandIns(plan, app, fixed), plan.settings.exclude
    graph = _Graph(plan, edges, app, stand_ins)
    files, parts = graph.files, graph.parts
    used, findings = operators_of(plan.settings.models)
    idle = {n for n, part in parts.items() if used is not None and not part.operators & used}
    excluded = {name for name in files if is_named(name, exclude)}
    wanted = idle | excluded | (graph.uncalled if exclude or used is not None else set())
    cut = graph.free(wanted, stand_ins.allowed)
    if refused := [graph.why_needed(name, cut) for name in sorted(excluded - cut)]:
        message = "the setting exclude names libraries that the app cannot do without"
        fix = "take them out of it; a build with --dry-run and no --exclude lists what can go"
        other = ""
        if names := [files[n].name for n in sorted(excluded & graph.free(wanted, True) - cut)]:
            other = f"add --stand-ins, to replace {', '.join(names)} by a library that only fails"
        raise Fault(diagnose("exclude-needed", message, fix, refused, other))

    # A library that is installed and does not ship anyway counts as a match.
    known = (*files, *(file.name for file in app.environment.sources.vendor_files))
    for pattern, fix in unmatched(exclude, known, (file.name for file in plan.files)):
        message = f"the setting exclude has {pattern!r}, which is none of the vendored libraries"
        findings.append(diagnose("exclude-matches-nothing", message, fix))
    findings += _unsafe(graph, excluded - parts.keys(), cut)

    dropped, by_exclusion = graph.removed_with(cut), graph.removed_with(excluded)
    left_out, replaced = list(plan.left_out), graph.stand_ins_for(cut)
    for key in sorted(dropped):
        name, served = files[key].name, sorted(parts[key].operators) if key in parts else []
        idle_as = "nothing calls it" if key in graph.uncalled else "no model needs it"
        reason = "excluded" if key in by_exclusion else idle_as
        reason += "; a stand-in has its name" if key in replaced else ""
        left_out.append(LeftOut(name, reason, trimmed=True, operators=tuple(served)))
        if unserved := [operator for operator in served if operator in (used or ())]:
            message = f"{name} is excluded, but a named model has {', '.join(unserved)}"
            fix = "do not exclude it; or, if that model runs on the CPU only, do not name the model"
            findings.append(diagnose("exclude-breaks-model", message, fix))
    if dropped:
        newer = ort.release_of(plan.provider.version) > operators.CHECKED_UP_TO
        findings.append(not_confirmed(plan.provider.version if newer else ""))
    return replace(
        plan.judged(*findings),
        files=(*(file for key, file in files.items() if key not in dropped), *replaced.values()),
        left_out=tuple(left_out),
        trimmed_size=graph.saved_by(cut),
        needs_guard=tuple(files[n].name for n in sorted(graph.removed_with(cut - set(replaced)))),
        savings=tuple(_savings(graph, wanted, stand_ins.allowed, bool(plan.settings.models))),
    )


class _Graph:
    """Who needs whom among a plan's files, by their names in lower case."""

    def __init__(
        self, plan: Plan, edges: Mapping[str, list[Edge]], app: Consumers, stand_ins: StandIns
    ) -> None:
        self.files = files = {file.name.lower(): file for file in plan.files}
        self.parts = {name: part for name in files if (part := operators.part_of(name))}
        self._stand_ins = stand_ins
        self.links: dict[str, set[str]] = defaultdict(set)
        self.opens: dict[str, set[str]] = defaultdict(set)
        self._siblings: dict[str, set[str]] = defaultdict(set)
        self._provider = plan.provider.name.lower()
        for name, file in files.items():
            for edge in edges.get(name, ()):
                kind = self.opens if edge.how == "by-name" else self.links
                kind[edge.library.lower()].add(name)
            # No walk has started from what its user opens by path.
            if not file.preload and name != self._provider and (binary := try_read(file.source)):
                self.links[name] |= {need.name.lower() for need in binary.needs} & files.keys()

        linked = set().union(*self.links.values())
        #: No operator is known to call these, so they can go only if nothing imports from them.
        self.uncalled = (stand_ins.statuses.keys() & linked) - self.parts.keys()

        #: What something other than the provider needs, with the reason.
        self._held: dict[str, str] = {}
        self._roots = {self._provider}
        for root, reason in self._other_roots(app):
            self._roots.add(root)
            for name in self._reach([root]):
                because = reason if name == root else f"needed by {files[root].name}, {reason}"
                self._held.setdefault(name, because)
        # Unknown means keep: a file whose users we may not know stays as long as its wheel does.
        explained = self._reach(self._roots)
        unknown = {n for n in files if files[n].preload and not nvidia.identify(n)}
        unknown |= files.keys() - explained
        for name in explained:
            self._siblings[name] = {n for n in unknown if files[n].wheel == files[name].wheel}
        self._all = self._reach(self._roots)

    def _other_roots(self, app: Consumers) -> Iterator[tuple[str, str]]:
        named = (request for file in self.files.values() for request in app.named_by(file.name))
        roots = [(request.name.lower(), request.reason) for request in (*app.requests, *named)]
        # A package's own copy of a library would take the place of one that is left out.
        roots += [(copy.name.lower(), f"also in {path}") for path, copy in app.private_copies()]
        # Such a package makes its sessions through the C API, where no model is seen.
        roots += [(self._provider, f"which also serves {place}") for place in app.companions]
        for name, file in self.files.items():
            owner = consumers.of_package(file.wheel)
            if is_named(name, app.settings.keep):
                roots.append((name, "named in the keep setting"))
            elif owner and owner.own_cuda:
                roots.append((name, f"loaded by {owner.package}"))
            elif provider := providers.of_file(name, "optional"):
                roots.append((name, f"kept unless --no-{provider.key} is given"))
        for name, reason in roots:
            if name in self.files:
                yield name, reason
                # cuDNN's parts are of no use without its main library.
                if nvidia.component_of(name) == "cudnn":
                    main = filter(is_main_cudnn, self.files)
                    yield from ((n, f"the way into {self.files[name].name}") for n in main)

    def size(self, names: Iterable[str]) -> int:
        return sum(self.files[name].size for name in names)

    def removed_with(self, cut: Collection[str]) -> set[str]:
        """Return `cut` and all that nothing needs without it."""
        return self._all - self._reach(self._roots, cut)

    def saved_by(self, cut: Collection[str]) -> int:
        added = sum(file.size for file in self.stand_ins_for(cut).values())
        return self.size(self.removed_with(cut)) - added

    def stand_ins_for(self, cut: Collection[str]) -> dict[str, PlannedFile]:
        linked = self._linked(cut).items()
        return {name: self._stand_ins.replacing(name, linkers) for name, linkers in linked}

    def _linked(self, cut: Collection[str]) -> dict[str, list[str]]:
        """Return those of `cut` that are linked by files that stay, each with those files."""
        staying = self._reach(self._roots, cut)
        linkers = {name: [n for n in staying if name in self.links[n]] for name in sorted(cut)}
        return {name: others for name, others in linkers.items() if others}

    def only_for(self, provider: providers.Provider) -> set[str]:
        return self._all - self._reach(name for name in self._roots if not provider.is_file(name))

    def free(self, wanted: Iterable[str], with_stand_ins: bool) -> set[str]:
        """Return as many of `wanted` as can go together."""
        cut = set(wanted) - self._roots - self._held.keys()
        while needed := {
            name
            for name, linkers in self._linked(cut).items()
            if not (with_stand_ins and self._stand_ins.fits(name, linkers))
        }:
            cut -= needed
        return cut

    def why_needed(self, name: str, cut: Collection[str]) -> str:
        linker = self.importer(name, cut, self.links)
        reason = f"linked by {linker}" if linker else self.files[name].reason
        if linker and name in self._stand_ins.shipped:
            reason += ", and the app has a copy that ortbundle cannot take out"
        return f"{self.files[name].name} is {self._held.get(name, reason)}"

    def importer(self, name: str, cut: Collection[str], edges: dict[str, set[str]]) -> str:
        """Name a file that stays without `cut` and has one of `edges` to `name`, if any has."""
        staying = sorted(self._reach(self._roots, cut))
        return next((self.files[other].name for other in staying if name in edges[other]), "")

    def _reach(self, roots: Iterable[str], cut: Collection[str] = ()) -> set[str]:
        reached, queue = set(), list(roots)
        for name in queue:
            if name not in reached and name not in cut:
                reached.add(name)
                queue += (*self.links[name], *self.opens[name], *self._siblings[name])
        return reached


def _savings(graph: _Graph, wanted: set[str], allowed: bool, has_models: bool) -> Iterator[Saving]:
    """`allowed` says whether stand-ins are."""
    cut = graph.free(wanted, allowed)
    gone, saved = graph.removed_with(cut), graph.saved_by(cut)

    def offer(option: str, names: Iterable[str], condition: str) -> Iterator[Saving]:
        """Any such option also takes what nothing calls."""
        names = set(names)
        for flag, with_stand_ins in (("", allowed), (" --stand-ins", True)):
            more = graph.free(wanted | names | graph.uncalled, with_stand_ins)
            if names & graph.removed_with(more) - gone:
                yield Saving(f"{option}{flag}".strip(), graph.saved_by(more) - saved, condition)
                return

    if not has_models:
        at_most = "at most: it leaves out what its models cannot reach"
        yield from offer("--model FILE", (*graph.parts, *graph.uncalled), at_most)
    yield from offer("", wanted, "tiny libraries replace those that cannot be called")
    for part in operators.PARTS:
        names = {name for name in graph.parts if graph.parts[name] is part} - wanted
        yield from offer(f"--exclude {part.name}", names, f"if no model has {part.summary}")
    for name in sorted(graph.uncalled - wanted):
        yield from offer(f"--exclude {nvidia.component_of(name)}", [name], "nothing calls it")
    for row in providers.of_kind("optional"):
        if size := graph.size(graph.only_for(row) - gone):
            yield Saving(f"--no-{row.key}", size, f"if the app does not ask for {row.title}")


def _unsafe(graph: _Graph, excluded: set[str], cut: set[str]) -> Iterator[Finding]:
    lines = [
        f"{graph.files[name].name} is loaded by name by {opener}"
        for name in sorted(excluded)
        if (opener := graph.importer(name, cut, graph.opens))
    ]
    if lines:
        message = "without these, the app may load the end user's own copy, or cuDNN may end it"
        fix = f"exclude only whole parts: {', '.join(part.name for part in operators.PARTS)}"
        other = "if the app has run on a GPU without them, add --waive exclude-unsafe"
        yield diagnose("exclude-unsafe", message, fix, lines, other)

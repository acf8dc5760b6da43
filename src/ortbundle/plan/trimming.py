"""Leave out the libraries that `models` and `exclude` allow, and list what else could go."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from ortbundle._app.common.manifest import LeftOut
from ortbundle._app.common.process import is_main_cudnn
from ortbundle.catalog import consumers, nvidia, operators, ort, providers
from ortbundle.diagnostics.findings import Fault, Finding, diagnose
from ortbundle.native.binary import try_read
from ortbundle.native.closure import Edge
from ortbundle.plan.checks.operators import read_model_operators, report_unconfirmed_trimming
from ortbundle.plan.consumers import Consumers
from ortbundle.plan.layouts import Layout
from ortbundle.plan.model import Plan, PlannedFile, Saving, Trimming
from ortbundle.plan.naming import find_unmatched, matches_patterns
from ortbundle.plan.stand_ins import StandIns


def trim(plan: Plan, edges: Mapping[str, list[Edge]], app: Consumers, layout: Layout) -> Plan:
    """Return the plan less what can go. Raise `Fault` for an exclusion that cannot work."""
    stand_ins, exclude = StandIns(plan, app, layout), plan.settings.exclude
    graph = _Graph(plan, edges, app, stand_ins)
    files, parts = graph.files, graph.parts
    used, findings = read_model_operators(plan.settings.models)

    # `wanted` is what the settings ask to leave out, and `cut` is as much of it as can go.
    excluded = {name for name in files if matches_patterns(name, exclude)}
    wanted = set(excluded)
    if used is not None:
        wanted |= {name for name, part in parts.items() if not part.operators & used}
    if exclude or used is not None:
        wanted |= graph.uncalled
    cut = graph.find_removable(wanted, stand_ins.allowed)
    if excluded - cut:
        raise Fault(_report_needed_exclusions(graph, excluded, wanted, cut))
    findings += _check_exclude_patterns(plan, graph, app)
    findings += _check_excluded_dlopens(graph, excluded - parts.keys(), cut)

    # What only the cut files needed goes with them.
    dropped, replaced = graph.find_removed_with(cut), graph.make_stand_ins(cut)
    left_out = list(_describe_dropped(graph, dropped, excluded, replaced))
    findings += _check_models_still_run(left_out, used or ())
    if dropped:
        newer = ort.parse_release(plan.provider.version) > operators.CHECKED_UP_TO
        findings.append(report_unconfirmed_trimming(plan.provider.version if newer else ""))

    without_stand_in = graph.find_removed_with(cut - set(replaced))
    trimming = Trimming(
        size=graph.measure_saving(cut),
        needs_guard=tuple(files[name].name for name in sorted(without_stand_in)),
        savings=tuple(_list_savings(graph, wanted, stand_ins.allowed, bool(plan.settings.models))),
    )
    return replace(
        plan.with_findings(*findings),
        files=(*(file for key, file in files.items() if key not in dropped), *replaced.values()),
        left_out=(*plan.left_out, *left_out),
        trimming=trimming,
    )


class _Graph:
    """The dependencies among a plan's files, which go by their names in lower case."""

    def __init__(
        self, plan: Plan, edges: Mapping[str, list[Edge]], app: Consumers, stand_ins: StandIns
    ) -> None:
        self.files = files = {file.name.lower(): file for file in plan.files}
        self.parts = {name: part for name in files if (part := operators.find_part(name))}
        self._stand_ins = stand_ins
        self.links: dict[str, set[str]] = defaultdict(set)
        self.opens: dict[str, set[str]] = defaultdict(set)
        self._siblings: dict[str, set[str]] = defaultdict(set)
        self._provider = plan.provider.name.lower()
        for name, file in files.items():
            for edge in edges.get(name, ()):
                kind = self.opens if edge.how == "by-name" else self.links
                kind[edge.library.lower()].add(name)
            # A file that its user opens by path is in no closure, so read its links here.
            if not file.preload and name != self._provider and (binary := try_read(file.source)):
                self.links[name] |= {need.name.lower() for need in binary.needs} & files.keys()

        linked = set().union(*self.links.values())
        #: No operator is known to call these, so they can go only if nothing imports from them.
        self.uncalled = (stand_ins.statuses.keys() & linked) - self.parts.keys()

        #: What something other than the provider needs, with the reason.
        self._pinned: dict[str, str] = {}
        self._roots = {self._provider}
        for root, reason in self._iter_other_roots(app):
            self._roots.add(root)
            for name in self._find_reachable([root]):
                because = reason if name == root else f"needed by {files[root].name}, {reason}"
                self._pinned.setdefault(name, because)
        # Unknown means keep: a file whose users we may not know stays as long as its wheel does.
        explained = self._find_reachable(self._roots)
        unknown = {n for n in files if files[n].preload and not nvidia.identify(n)}
        unknown |= files.keys() - explained
        for name in explained:
            self._siblings[name] = {n for n in unknown if files[n].wheel == files[name].wheel}
        self._all = self._find_reachable(self._roots)

    def _iter_other_roots(self, app: Consumers) -> Iterator[tuple[str, str]]:
        named = (
            request
            for file in self.files.values()
            for request in app.iter_configured_loads(file.name)
        )
        roots = [(request.name.lower(), request.reason) for request in (*app.requests, *named)]
        # A package's own copy of a library would take the place of one that is left out.
        roots += [
            (copy.name.lower(), f"also in {path}") for path, copy in app.find_private_copies()
        ]
        # Such a package makes its sessions through the C API, where no model is seen.
        places = [*app.companions, *(u.place for u in app.c_api.users if u.makes_sessions)]
        roots += [(self._provider, f"which also serves {place}") for place in places]
        for name, file in self.files.items():
            owner = consumers.find_by_package(file.wheel)
            if matches_patterns(name, app.settings.keep):
                roots.append((name, "named in the keep setting"))
            elif owner and owner.own_cuda:
                roots.append((name, f"loaded by {owner.package}"))
            elif provider := providers.find_by_file(name, "optional"):
                roots.append((name, f"kept unless --no-{provider.key} is given"))
        for name, reason in roots:
            if name in self.files:
                yield name, reason
                # cuDNN's parts are of no use without its main library.
                if nvidia.find_component(name) == "cudnn":
                    main = filter(is_main_cudnn, self.files)
                    yield from ((n, f"the main library for {self.files[name].name}") for n in main)

    def size(self, names: Iterable[str]) -> int:
        return sum(self.files[name].size for name in names)

    def find_removed_with(self, cut: Collection[str]) -> set[str]:
        """Return `cut` and all that nothing needs without it."""
        return self._all - self._find_reachable(self._roots, cut)

    def measure_saving(self, cut: Collection[str]) -> int:
        added = sum(file.size for file in self.make_stand_ins(cut).values())
        return self.size(self.find_removed_with(cut)) - added

    def make_stand_ins(self, cut: Collection[str]) -> dict[str, PlannedFile]:
        linked = self._find_still_linked(cut).items()
        return {name: self._stand_ins.make_stand_in(name, linkers) for name, linkers in linked}

    def _find_still_linked(self, cut: Collection[str]) -> dict[str, list[str]]:
        """Return those of `cut` that are linked by files that stay, each with those files."""
        staying = self._find_reachable(self._roots, cut)
        linkers = {name: [n for n in staying if name in self.links[n]] for name in sorted(cut)}
        return {name: others for name, others in linkers.items() if others}

    def find_needed_only_by(self, provider: providers.Provider) -> set[str]:
        return self._all - self._find_reachable(
            name for name in self._roots if not provider.is_file(name)
        )

    def find_removable(self, wanted: Iterable[str], with_stand_ins: bool) -> set[str]:
        """Return as many of `wanted` as can go together."""
        cut = set(wanted) - self._roots - self._pinned.keys()
        while needed := {
            name
            for name, linkers in self._find_still_linked(cut).items()
            if not (with_stand_ins and self._stand_ins.can_replace(name, linkers))
        }:
            cut -= needed
        return cut

    def explain_needed(self, name: str, cut: Collection[str]) -> str:
        linker = self.find_importer(name, cut, self.links)
        reason = f"linked by {linker}" if linker else self.files[name].reason
        if linker and name in self._stand_ins.shipped:
            reason += ", and the app has a copy that ortbundle cannot take out"
        return f"{self.files[name].name} is {self._pinned.get(name, reason)}"

    def find_importer(self, name: str, cut: Collection[str], edges: dict[str, set[str]]) -> str:
        """Name a file that stays without `cut` and has one of `edges` to `name`, if any has."""
        staying = sorted(self._find_reachable(self._roots, cut))
        return next((self.files[other].name for other in staying if name in edges[other]), "")

    def _find_reachable(self, roots: Iterable[str], cut: Collection[str] = ()) -> set[str]:
        reached, queue = set(), list(roots)
        for name in queue:
            if name not in reached and name not in cut:
                reached.add(name)
                queue += (*self.links[name], *self.opens[name], *self._siblings[name])
        return reached


def _list_savings(
    graph: _Graph, wanted: set[str], allowed: bool, has_models: bool
) -> Iterator[Saving]:
    """Yield each option that would save more. `allowed` says whether stand-ins are allowed."""
    cut = graph.find_removable(wanted, allowed)
    gone, saved = graph.find_removed_with(cut), graph.measure_saving(cut)

    def offer(option: str, names: Iterable[str], condition: str) -> Iterator[Saving]:
        """Yield the option's saving, which includes the libraries that nothing calls."""
        names = set(names)
        for flag, with_stand_ins in (("", allowed), (" --stand-ins", True)):
            more = graph.find_removable(wanted | names | graph.uncalled, with_stand_ins)
            if names & graph.find_removed_with(more) - gone:
                size = graph.measure_saving(more) - saved
                yield Saving(f"{option}{flag}".strip(), size, condition)
                return

    if not has_models:
        at_most = "at most: it leaves out what its models cannot reach"
        yield from offer("--model FILE", (*graph.parts, *graph.uncalled), at_most)
    yield from offer("", wanted, "tiny libraries replace those that cannot be called")
    for part in operators.PARTS:
        names = {name for name in graph.parts if graph.parts[name] is part} - wanted
        yield from offer(f"--exclude {part.name}", names, f"if no model has {part.summary}")
    for name in sorted(graph.uncalled - wanted):
        yield from offer(f"--exclude {nvidia.find_component(name)}", [name], "nothing calls it")
    for row in providers.list_by_kind("optional"):
        if size := graph.size(graph.find_needed_only_by(row) - gone):
            yield Saving(f"--no-{row.key}", size, f"if the app does not ask for {row.title}")


def _describe_dropped(
    graph: _Graph, dropped: set[str], excluded: set[str], replaced: Collection[str]
) -> Iterator[LeftOut]:
    by_exclusion = graph.find_removed_with(excluded)
    for name in sorted(dropped):
        why_unused = "nothing calls it" if name in graph.uncalled else "no model needs it"
        reason = "excluded" if name in by_exclusion else why_unused
        if name in replaced:
            reason += "; a stand-in has its name"
        served = sorted(graph.parts[name].operators) if name in graph.parts else []
        yield LeftOut(graph.files[name].name, reason, trimmed=True, operators=tuple(served))


def _report_needed_exclusions(
    graph: _Graph, excluded: set[str], wanted: set[str], cut: set[str]
) -> Finding:
    message = "the setting exclude names libraries that the app cannot do without"
    fix = "take them out of it; a build with --dry-run and no --exclude lists what can go"
    needed, other = excluded - cut, ""
    replaceable = needed & graph.find_removable(wanted, with_stand_ins=True)
    if names := [graph.files[name].name for name in sorted(replaceable)]:
        other = f"add --stand-ins, to replace {', '.join(names)} by a library that only fails"
    lines = [graph.explain_needed(name, cut) for name in sorted(needed)]
    return diagnose("exclude-needed", message, fix, lines, other)


def _check_exclude_patterns(plan: Plan, graph: _Graph, app: Consumers) -> Iterator[Finding]:
    # A library that is installed and does not ship anyway counts as a match.
    known = (*graph.files, *(file.name for file in app.environment.sources.vendor_files))
    offered = (file.name for file in plan.files)
    for pattern, fix in find_unmatched(plan.settings.exclude, known, offered):
        message = f"the setting exclude has {pattern!r}, which is none of the vendored libraries"
        yield diagnose("exclude-matches-nothing", message, fix)


def _check_models_still_run(left_out: list[LeftOut], used: Collection[str]) -> Iterator[Finding]:
    for entry in left_out:
        if unserved := [operator for operator in entry.operators if operator in used]:
            message = f"{entry.name} is excluded, but a named model has {', '.join(unserved)}"
            fix = "do not exclude it; or, if that model runs on the CPU only, do not name the model"
            yield diagnose("exclude-breaks-model", message, fix)


def _check_excluded_dlopens(graph: _Graph, excluded: set[str], cut: set[str]) -> Iterator[Finding]:
    lines = [
        f"{graph.files[name].name} is loaded by name by {opener}"
        for name in sorted(excluded)
        if (opener := graph.find_importer(name, cut, graph.opens))
    ]
    if lines:
        message = "without these, the app may load the end user's own copy, or cuDNN may abort it"
        fix = f"exclude only whole parts: {', '.join(part.name for part in operators.PARTS)}"
        other = "if the app has run on a GPU without them, add --waive exclude-unsafe"
        yield diagnose("exclude-unsafe", message, fix, lines, other)

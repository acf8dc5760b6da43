"""Which of the author's files git ignores."""

import functools
import os
import subprocess
from collections.abc import Callable
from pathlib import Path


class IgnoredFiles:
    """Asks git, or reads `.gitignore` files where git or the repository is missing."""

    def __init__(self, main_file: Path) -> None:
        """`main_file` is the script or `pyproject.toml`. Rules that ignore it are not the app's."""
        self._root = main_file.parent.resolve()
        self._main_file = self._root / main_file.name
        self._kept_by_git = functools.cache(self._ask_git)
        self._rules_in = functools.cache(self._read_rules)
        self._test_for = functools.cache(self._make_test)

    def __contains__(self, path: Path) -> bool:
        return self._test_for(path.parent)(path.name)

    def _make_test(self, folder: Path) -> Callable[[str], bool]:
        """Return a function that says whether a name in `folder` is ignored."""
        # Git treats a link to a folder as a file, and lists the files behind it by real path.
        links = (p for p in (folder, *folder.parents) if p.is_symlink())
        if any(link in self for link in links if not self._contains_root(link)):
            return lambda _: True
        real = folder.resolve()
        chain = (real, *real.parents)
        # A submodule is a repository of its own.
        tops = (p for p in chain if p == self._root or os.path.exists(p / ".git"))
        kept = self._kept_by_git(next(tops, real))
        if kept is not None:
            return lambda name: real / name not in kept
        # Git does not look into an ignored folder, so no rule can bring back a file in one.
        if any(self._matches(p, "/") for p in chain if not self._contains_root(p)):
            return lambda _: True
        return lambda name: self._matches(real / name, "")

    def _contains_root(self, folder: Path) -> bool:
        return self._root.is_relative_to(folder.resolve())

    def _ask_git(self, folder: Path) -> set[Path] | None:
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        # A git hook that runs the build sets these for its own repository.
        set_by_hook = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        environment = {name: value for name, value in os.environ.items() if name not in set_by_hook}
        try:
            result = subprocess.run(
                command, cwd=folder, env=environment, capture_output=True, check=True
            )
        except (OSError, subprocess.CalledProcessError):
            return None
        kept = {folder / os.fsdecode(name) for name in result.stdout.split(b"\0") if name}
        # A repository that ignores the whole app, such as a home folder's, is not the app's.
        return None if folder == self._root and self._main_file not in kept else kept

    def _matches(self, path: Path, ending: str) -> bool:
        """The nearest `.gitignore` that has a rule for the path decides."""
        for folder in path.parents:
            is_ignored = self._rules_in(folder)(path.relative_to(folder).as_posix() + ending)
            if is_ignored is not None:
                return is_ignored
        return False

    def _read_rules(self, folder: Path) -> Callable[[str], bool | None]:
        from pathspec import GitIgnoreSpec

        try:
            lines = (folder / ".gitignore").read_text("utf-8-sig", "replace").splitlines()
        except OSError:
            lines = []
        rules = GitIgnoreSpec.from_lines(filter(_is_valid_rule, lines))
        is_above = folder in self._root.parents
        if is_above and rules.match_file(self._main_file.relative_to(folder)):
            return lambda _: None
        return lambda name: rules.check_file(name).include


def _is_valid_rule(line: str) -> bool:
    """Git skips a malformed line, whereas pathspec would reject the whole file."""
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True

"""Report a build's progress and findings through the callbacks of the CLI or of the hook."""

from collections.abc import Callable

from ortbundle.diagnostics.findings import Finding


class Reporter:
    def __init__(self, progress: Callable[[str], None], show: Callable[[Finding], None]) -> None:
        self.progress, self._show = progress, show
        self._shown: set[Finding] = set()

    def report(self, *findings: Finding) -> None:
        """Show each finding once, though planning and `verify` may both produce it."""
        for finding in findings:
            if finding not in self._shown:
                self._shown.add(finding)
                self._show(finding)

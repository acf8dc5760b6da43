"""One run of a setup or an uninstaller: its command line, its pages and its sections."""

import ntpath
import re

from support.nsis.instructions import (
    CMDLINE,
    ERROR_LEVEL,
    EXEPATH,
    INSTDIR,
    SILENT,
    Abort,
    Instructions,
    Quit,
)
from support.nsis.system import System, to_number


class Process(Instructions):
    """`answer` is given the text of a message box, and `fill_in` this process at each page."""

    def __init__(self, computer, path, arguments="", answer=None, fill_in=lambda process: None):
        super().__init__(computer, path, answer)
        self.command_line, self._fill_in = f'"{path}" {arguments}'.strip(), fill_in
        self.system = System(self)
        #: The kind of each page that was shown, and the handles of the last one's controls.
        self.pages, self.controls = [], {}
        rest, _, folder = self.command_line.partition(" /D=")
        if self.image.is_uninstaller:
            folder = ntpath.dirname(path)
        elif not re.match(r"(?i)c:\\.", folder):
            folder = self.expand(self.image.default_folder)
        self.variables |= {CMDLINE: rest, INSTDIR: folder, EXEPATH: path}
        self.flags[SILENT] = int("/S" in rest.split())
        self.status = self._run()

    def tick(self, label, is_ticked=True):
        (handle,) = (handle for text, handle in self.controls.items() if label in text)
        self.ticks[handle] = int(is_ticked)

    def choose_folder(self, folder):
        self.variables[INSTDIR] = folder

    def _run(self):
        try:
            self.run_from(self.image.on_init)
            if self.flags[SILENT]:
                self._run_sections()
            else:
                for page in self.image.pages:
                    self._show(page)
            self.run_from(self.image.on_success)
            assert self.stack == [] and self.files == {}
            status = 0
        except (Abort, Quit):
            # A user whose page refuses to go on is taken to cancel.
            status = 2
        return status if self.flags[ERROR_LEVEL] == -1 else self.flags[ERROR_LEVEL]

    def _run_sections(self):
        for address in self.image.sections:
            self.run_from(address)

    def _show(self, page):
        try:
            # A custom page is made and shown by this function.
            self._page = page
            self.run_from(page.pre)
        except Abort:
            return
        if page.kind == "progress":
            self._run_sections()
        elif page.kind in ("folder", "confirm"):
            self._wait_for_next()

    def _wait_for_next(self):
        self.pages.append(self._page.kind)
        self._fill_in(self)
        try:
            self.run_from(self._page.leave)
        except Abort:
            raise Quit from None

    def call_plug_in(self, library, function, *_):
        library = self.expand(library)
        assert self.computer.exists(library)
        name, pop = f"{ntpath.basename(library)[:-4]}::{self.expand(function)}", self.stack.pop
        if name == "System::Call":
            self.system.call(pop())
        elif name == "System::Alloc":
            self.stack.append(str(self.system.allocate(bytes(to_number(pop())))))
        elif name == "System::Int64Op":
            left, operator, right = pop(), pop(), pop()
            assert operator == "|"
            self.stack.append(str(to_number(left) | to_number(right)))
        elif name in ("System::Free", "nsDialogs::SetRTL"):
            pop()
        elif name == "nsDialogs::Create":
            self.stack[-1], self.controls = "1", {}
        elif name == "nsDialogs::CreateControl":
            *_, text = (pop() for _ in range(8))
            self.controls[text] = handle = len(self.ticks) + 100
            self.ticks[handle] = 0
            self.stack.append(str(handle))
        else:
            assert name == "nsDialogs::Show"
            self._wait_for_next()

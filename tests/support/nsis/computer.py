"""The files, the registry and the user of a Windows computer."""

import ntpath

PROGRAM_FILES, LOCAL_DATA = r"C:\Program Files", r"C:\Users\Zoë O'Neil\AppData\Local"
OWN_MENU, COMMON_MENU = r"C:\Users\Zoë O'Neil\Start Menu", r"C:\ProgramData\Start Menu"
TEMP = r"C:\Temp"
HKCU, HKLM = 0x80000001, 0x80000002
REG_SZ, REG_EXPAND_SZ, REG_BINARY = 1, 2, 3
ENVIRONMENTS = {
    HKCU: "Environment",
    HKLM: r"SYSTEM\CurrentControlSet\Control\Session Manager\Environment",
}


class Computer:
    def __init__(self):
        #: By the path in lower case: the path, and a file's content or None for a folder.
        self._disk = {"c:\\": ("C:\\", None)}
        #: By the root and the key's path. A value is its type and its data.
        self.registry = {(root, key): {} for root, key in ENVIRONMENTS.items()}
        self.is_admin, self.is_64_bit, self.mutexes = False, True, set()
        #: The paths of the programs that run, and of other files that are held open.
        self.running, self.held = set(), set()
        #: What has been started, each with the variables that the setup had set.
        self.commands = []
        #: The exit status of any program that is started, or None if it cannot start.
        self.status = 0
        for folder in (LOCAL_DATA, OWN_MENU, COMMON_MENU, PROGRAM_FILES, TEMP):
            self.make_folders(folder, force=True)

    def exists(self, path):
        return path.lower() in self._disk

    def is_folder(self, path):
        return self.exists(path) and self.read(path) is None

    def read(self, path):
        return self._disk[path.lower()][1]

    def spell(self, path):
        return self._disk[path.lower()][0]

    def list(self, folder):
        """Return all that is below a folder, by its path from there with `/`."""
        below = (row for key, row in self._disk.items() if key.startswith(f"{folder.lower()}\\"))
        return {path[len(folder) + 1 :].replace("\\", "/"): content for path, content in below}

    def may_change(self, path):
        is_protected = path.lower().startswith((PROGRAM_FILES.lower(), COMMON_MENU.lower()))
        is_in_use = path in self.running or path in self.held
        return len(path) < 260 and not is_in_use and (self.is_admin or not is_protected)

    def make_folders(self, path, force=False):
        if self.exists(path):
            return self.is_folder(path)
        parent = ntpath.dirname(path)
        if parent == path or not self.make_folders(parent, force):
            return False
        return (force or len(path) < 248) and self.write(path, None, force)

    def write(self, path, content, force=False):
        if self.is_folder(ntpath.dirname(path)) and (force or self.may_change(path)):
            self._disk[path.lower()] = (path, content)
            return True
        return False

    def delete(self, path):
        if self.list(path) or not self.may_change(path):
            return False
        del self._disk[path.lower()]
        return True

    def move(self, source, target):
        if not self.exists(source) or self.exists(target):
            return False
        for key in [key for key in self._disk if f"{key}\\".startswith(f"{source.lower()}\\")]:
            path, content = self._disk.pop(key)
            self.write(target + path[len(source) :], content, force=True)
        return True

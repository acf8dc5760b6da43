"""NSIS's System plug-in, and the functions of Windows that our scripts call through it."""

import ntpath
import re

from support.nsis.computer import HKLM, REG_BINARY

_CALL = re.compile(r"\s*([^(]+)\((.*)\)\s*([^?]*?)\s*(\?e)?\s*")
_PLACE = r"""\.|[rR]\d+|s|n|"[^"]*"|'[^']*'|0x[0-9A-Fa-f]+|-?\d+"""
_PARAMETER = re.compile(rf"\s*(\*|&)?([ipwtvl])((?<=&i)\d)?\s*({_PLACE})?\s*({_PLACE})?\s*")
_NOT_FOUND, _ACCESS_DENIED, _SHARING_VIOLATION, _ALREADY_EXISTS, _MORE_DATA = 2, 5, 32, 183, 234


def to_number(text):
    """NSIS takes as much of a text as is a number, and keeps 32 bits of that."""
    match = re.match(r"-?(0[xX][0-9a-fA-F]+|[1-9]\d*)", text)
    return to_signed(int(match[0], 0)) if match else 0


def to_signed(number):
    return (number + 2**31) % 2**32 - 2**31


class System:
    def __init__(self, process):
        self.process, self.computer = process, process.computer
        self.blocks, self.keys, self.last_error = [], [], 0

    def allocate(self, content):
        self.blocks.append(bytearray(content))
        return len(self.blocks) << 20

    def view(self, address, size=None):
        """Fail where a real process would read or write beyond its block."""
        block, offset = self.blocks[(address >> 20) - 1], address & 0xFFFFF
        assert address >> 20 and offset + (size or 0) <= len(block), "out of bounds"
        return memoryview(block)[offset : None if size is None else offset + size]

    def read_text(self, address):
        return self.view(address).tobytes().decode("utf-16-le").partition("\0")[0]

    def write(self, address, data):
        self.view(address, len(data))[:] = data

    def write_number(self, address, number, size=4):
        self.write(address, (number % 256**size).to_bytes(size, "little"))

    def read_number(self, address, size=4):
        return int.from_bytes(self.view(address, size), "little")

    def call(self, text):
        name, listed, result, wants_error = _CALL.fullmatch(text).groups()
        # These only change how a page looks.
        is_cosmetic = re.match(r"(?i)user32|uxtheme|gdi32|comctl32|\*\d*\([^&]", text)
        parameters = [_PARAMETER.fullmatch(each).groups() for each in listed.split(",") if each]
        if name.startswith("*") and not is_cosmetic:
            ((mark, _, size, source, target),) = parameters
            assert mark == "&"
            if source != ".":
                self.write_number(int(name[1:]), to_number(self._take(source)), int(size))
            return self._put(target, self.read_number(int(name[1:]), int(size)))
        arguments = [self._pass(mark, kind, source) for mark, kind, _, source, _ in parameters]
        value = 0 if is_cosmetic else getattr(self, name.replace("::", "_"))(*arguments)
        for (mark, kind, *_, target), argument in zip(parameters, arguments, strict=True):
            if kind in "wt":
                self._put(target, self.read_text(argument))
            else:
                self._put(target, self.read_number(argument) if mark else argument)
        if result:
            *_, source, target = _PARAMETER.fullmatch(result).groups()
            assert source in (".", None), f"{text} names no place for its result"
            self._put(target, value)
        if wants_error:
            self._put("s", self.last_error)
        return None

    def _pass(self, mark, kind, source):
        value = self._take(source)
        if kind in "wt":
            return self.allocate(value.encode("utf-16-le").ljust(2 * 1024, b"\0"))
        number = to_number(value)
        return self.allocate(number.to_bytes(4, "little", signed=True)) if mark else number

    def _take(self, source):
        if source in (None, ".", "n"):
            return ""
        if source == "s":
            return self.process.stack.pop()
        if source[0] in "rR":
            return self.process.variables[int(source[1:]) + 10 * (source[0] == "R")]
        return source[1:-1] if source[0] in "\"'" else source

    def _put(self, target, value):
        if target == "s":
            self.process.stack.append(str(value))
        elif target not in (None, ".", "n"):
            self.process.variables[int(target[1:]) + 10 * (target[0] == "R")] = str(value)

    def kernel32_GetCurrentProcess(self):
        return -1

    def kernel32_IsWow64Process(self, process, answer):
        self.write_number(answer, self.computer.is_64_bit)
        return 1

    def kernel32_IsWow64Process2(self, process, machine, native):
        return self.kernel32_IsWow64Process(process, machine)

    def kernel32_GetCommandLineW(self):
        return self.allocate(f"{self.process.command_line}\0".encode("utf-16-le"))

    def kernel32_GetFullPathNameW(self, name, size, answer, last_part):
        path = ntpath.normpath(self.read_text(name))
        self.write(answer, f"{path}\0".encode("utf-16-le"))
        return len(path)

    def kernel32_GetLongPathNameW(self, name, answer, size):
        if not self.computer.exists(self.read_text(name)):
            return 0
        path = self.computer.spell(self.read_text(name))
        self.write(answer, f"{path}\0".encode("utf-16-le"))
        return len(path)

    def kernel32_SetEnvironmentVariableW(self, name, value):
        self.process.environment[self.read_text(name)] = self.read_text(value)
        return 1

    def kernel32_CreateMutexW(self, security, owned, name):
        self.last_error = _ALREADY_EXISTS * (self.read_text(name) in self.computer.mutexes)
        return 4

    def kernel32_CreateFileW(self, name, access, sharing, security, creation, flags, template):
        assert (access, creation) == (0x40000000, 3), "it must not create or empty a file"
        path = self.read_text(name)
        self.last_error = _SHARING_VIOLATION if path in self.computer.running else _NOT_FOUND
        return 4 if self.computer.exists(path) and path not in self.computer.running else -1

    def kernel32_CloseHandle(self, handle):
        assert handle == 4

    def kernel32_lstrlenW(self, text):
        return len(self.read_text(text).encode("utf-16-le")) // 2

    def kernel32_lstrcpyW(self, target, source):
        self.write(target, f"{self.read_text(source)}\0".encode("utf-16-le"))

    def kernel32_lstrcatW(self, target, source):
        self.kernel32_lstrcpyW(target + 2 * self.kernel32_lstrlenW(target), source)

    def kernel32_RtlMoveMemory(self, target, source, size):
        self.write(target, self.view(source, size).tobytes())

    def shlwapi_StrStrIW(self, text, wanted):
        before, found, _ = self.read_text(text).lower().partition(self.read_text(wanted).lower())
        return text + len(before.encode("utf-16-le")) if found else 0

    def shell32_IsUserAnAdmin(self):
        return int(self.computer.is_admin)

    def advapi32_RegOpenKeyExW(self, root, name, options, access, answer):
        if root % 2**32 == HKLM and not self.computer.is_admin:
            return _ACCESS_DENIED
        self.keys.append(self.computer.registry[root % 2**32, self.read_text(name)])
        self.write_number(answer, len(self.keys))
        return 0

    def advapi32_RegQueryValueExW(self, key, name, reserved, kind, data, size):
        if (value := self.keys[key - 1].get(self.read_text(name))) is None:
            return _NOT_FOUND
        content = value[1] if value[0] == REG_BINARY else f"{value[1]}\0".encode("utf-16-le")
        self.write_number(kind, value[0])
        if len(content) > self.read_number(size):
            return _MORE_DATA
        self.write(data, content)
        return 0

    def advapi32_RegSetValueExW(self, key, name, reserved, kind, data, size):
        text = self.view(data, size).tobytes().decode("utf-16-le")
        assert text.index("\0") == len(text) - 1
        self.keys[key - 1][self.read_text(name)] = (kind, text[:-1])

    def advapi32_RegCloseKey(self, key):
        self.keys[key - 1] = None

"""NSIS's instructions. One that jumps returns the address plus one."""

import io
import ntpath
import operator
import re
from collections import defaultdict

from support.nsis import computer as places
from support.nsis.image import Image
from support.nsis.system import to_number, to_signed

CMDLINE, INSTDIR, OUTDIR, TEMP, EXEPATH = 20, 21, 22, 25, 27
ALL_USERS, ERRORS, SILENT, ERROR_LEVEL, REGISTRY_VIEW = 1, 2, 8, 11, 12
_LANGUAGE_CODE, _SHELL_CODE, _VARIABLE_CODE, _SKIP_CODE = 1, 2, 3, 4
_SHELL_FOLDERS = {
    0x02: places.OWN_MENU,
    0x17: places.COMMON_MENU,
    0x1C: places.LOCAL_DATA,
    0x23: r"C:\ProgramData",
}
_BUTTONS = {"ok": 1, "cancel": 2, "retry": 4, "yes": 6, "no": 7}
_OPERATORS = {0: operator.add, 1: operator.sub, 2: operator.mul, 4: operator.or_, 5: operator.and_}
_BM_GETCHECK, _BM_SETCHECK, _WM_SETTINGCHANGE = 0xF0, 0xF1, 0x1A
_COSMETIC = {"update_text", "bring_to_front", "show_window", "set_colours", "lock_window"}
_COSMETIC |= {"create_font", "load_image", "get_item"}


class Abort(Exception):
    pass


class Quit(Exception):
    pass


def _trim(path):
    """NSIS does this to a path before it uses it."""
    return path[:2] + re.sub(r'[*?|<>/":]', "", path[2:]).rstrip(" \\")


def _count_units(text):
    return len(text.encode("utf-16-le")) // 2


class Instructions:
    def __init__(self, computer, path, answer):
        self.computer, self.image, self._answer = computer, Image(computer.read(path)), answer
        self.variables = defaultdict(str, {TEMP: places.TEMP})
        self.flags = defaultdict(int, {ERROR_LEVEL: -1})
        self.stack, self.files, self.ticks, self.environment = [], {}, {}, {}
        self.messages, self.has_broadcast, self.slept, self._steps = [], False, 0, 0

    def run_from(self, address):
        while address >= 0 and (entry := self.image.code[address])[0] != "ret":
            self._steps += 1
            assert self._steps < 1_000_000, "it does not end"
            jump = None if entry[0] in _COSMETIC else getattr(self, entry[0])(*entry[1])
            address = self._resolve(jump) if jump else address + 1

    def _resolve(self, jump):
        return (to_number(self.variables[-jump - 1]) if jump < 0 else jump) - 1

    def expand(self, number):
        data, units = b"", iter(self.image.read_string(number))
        for unit in units:
            if unit >= _SKIP_CODE:
                data += (next(units) if unit == _SKIP_CODE else unit).to_bytes(2, "little")
                continue
            high, low = divmod(next(units), 256)
            index = (high & 0x7F) << 7 | low & 0x7F
            if unit == _LANGUAGE_CODE:
                text = self.expand(-index - 1)
            elif unit == _VARIABLE_CODE:
                text = self.variables[index]
                text = _trim(text) if INSTDIR <= index <= EXEPATH else text
            elif low & 0x80:
                text = places.PROGRAM_FILES + ("" if low & 0x40 else " (x86)")
            else:
                text = _SHELL_FOLDERS[high if self.flags[ALL_USERS] else low]
            data += text.encode("utf-16-le")
        assert len(data) < 2 * 1024, "NSIS would cut this string short"
        return data.decode("utf-16-le")

    def _number(self, string):
        return to_number(self.expand(string))

    def _path(self, string):
        return ntpath.join(self.variables[OUTDIR], _trim(self.expand(string)))

    def _check(self, has_succeeded):
        self.flags[ERRORS] += not has_succeeded

    def jump(self, target, *_):
        return target

    def call(self, target, *_):
        self.run_from(self._resolve(target))

    def abort(self, *_):
        raise Abort

    def quit(self, *_):
        raise Quit

    def sleep(self, time, *_):
        self.slept += self._number(time) / 1000

    def set_flag(self, flag, value, restores, *_):
        if restores <= 0:
            self.flags[flag] = self._number(value)

    def if_flag(self, on, off, flag, mask, *_):
        was_on, self.flags[flag] = self.flags[flag], self.flags[flag] & mask
        return on if was_on else off

    def strlen(self, target, text, *_):
        self.variables[target] = str(_count_units(self.expand(text)))

    def assign(self, target, source, length, start, *_):
        text, start = self.expand(source), self._number(start)
        text = "" if start < -len(text) else text[start:]
        self.variables[target] = text[: self._number(length)] if self.expand(length) else text

    def strcmp(self, left, right, equal, other, minds_case, _):
        fold = str if minds_case else str.lower
        return equal if fold(self.expand(left)) == fold(self.expand(right)) else other

    def intcmp(self, left, right, equal, less, more, _):
        left, right = self._number(left), self._number(right)
        return equal if left == right else less if left < right else more

    def intop(self, target, left, right, kind, *_):
        result = _OPERATORS[kind](self._number(left), self._number(right))
        self.variables[target] = str(to_signed(result))

    def push_pop(self, subject, pops, depth, *_):
        if depth:
            self.stack[-1], self.stack[-1 - depth] = self.stack[-1 - depth], self.stack[-1]
        elif pops:
            self.variables[subject] = self.stack.pop()
        else:
            self.stack.append(self.expand(subject))

    def message_box(self, style, text, first, first_target, second, second_target):
        self.messages.append(self.expand(text))
        if self.flags[SILENT]:
            assert (button := style >> 21), "a silent run would wait at this message"
        else:
            button = _BUTTONS[self._answer(self.messages[-1]) if style & 0xF else "ok"]
        return {first: first_target, second: second_target}.get(button)

    def send_message(self, target, window, message, first, *_):
        window, message = self._number(window), self._number(message)
        self.has_broadcast |= (window, message) == (0xFFFF, _WM_SETTINGCHANGE)
        if message == _BM_SETCHECK:
            self.ticks[window] = self._number(first)
        elif message == _BM_GETCHECK:
            self.variables[target] = str(self.ticks[window])

    def create_folder(self, path, enters, *_):
        self._check(self.computer.make_folders(path := _trim(self.expand(path))))
        if enters:
            self.variables[OUTDIR] = path

    def if_exists(self, path, yes, no, *_):
        return yes if self.computer.exists(self.expand(path).removesuffix("\\*.*")) else no

    def temp_file(self, target, folder, *_):
        names = (f"{self._path(folder)}\\ns{number}.tmp" for number in range(1000))
        path = next(name for name in names if not self.computer.exists(name))
        self._check(is_made := self.computer.write(path, b""))
        self.variables[target] = path if is_made else ""

    def extract(self, flags, name, offset, *_):
        path = self._path(name)
        if flags & 7 and self.computer.exists(path):
            return
        if not self.computer.write(path, self.image.read_file(offset)):
            if flags >> 24 == _BUTTONS["cancel"]:
                raise Abort
            self._check(False)

    def delete(self, path, *_):
        path = self.expand(path)
        assert not re.search("[*?]", path)
        if self.computer.exists(path) and not self.computer.is_folder(path):
            self._check(self.computer.delete(path))

    def remove_folder(self, path, flags, *_):
        assert not flags & 2, "no folder may be removed recursively"
        if self.computer.is_folder(path := self._path(path)):
            is_current = f"{self.variables[OUTDIR]}\\".startswith(f"{path}\\")
            self._check(not is_current and self.computer.delete(path))

    def rename(self, source, target, *_):
        self._check(self.computer.move(self._path(source), self._path(target)))

    def open_file(self, target, access, creation, path, *_):
        assert access % 2**32 == 0x80000000
        self.variables[target] = ""
        self._check(exists := self.computer.exists(path := self._path(path)))
        if exists:
            self.variables[target] = handle = str(self._steps)
            self.files[handle] = io.StringIO(self.computer.read(path).decode("utf-16-le"), "")

    def read_wide_line(self, handle, target, *_):
        handle = self.variables[handle]
        self.variables[target] = line = handle and self.files[handle].readline()
        self._check(line)

    def close_file(self, handle, *_):
        if handle := self.variables[handle]:
            del self.files[handle]

    def create_shortcut(self, link, target, arguments, icon, flags, comment):
        content = (self._path(target), self.variables[OUTDIR], self.expand(comment))
        assert _count_units(content[2]) < 260
        self._check(self.computer.write(self._path(link), content))

    def execute(self, command, target, *_):
        self.computer.commands.append((self.expand(command), dict(self.environment)))
        self._check(self.computer.status is not None)
        if self.computer.status is not None:
            self.variables[target] = str(self.computer.status)

    def shell_execute(self, verb, path, arguments, *_):
        command = f'{self.expand(verb)} "{self.expand(path)}" {self.expand(arguments)}'
        self.computer.commands.append((command.strip(), {}))
        self._check(self.computer.status is not None)

    def _name_key(self, root, path):
        assert (root, self.flags[REGISTRY_VIEW]) == (0, 0x100), "it should be SHCTX, in 64 bits"
        return places.HKLM if self.flags[ALL_USERS] else places.HKCU, self.expand(path)

    def read_value(self, target, root, path, name, *_):
        value = self.computer.registry.get(self._name_key(root, path), {}).get(self.expand(name))
        self._check(value)
        self.variables[target] = str(value[1]) if value else ""

    def write_value(self, root, path, name, data, kind, _):
        key = self._name_key(root, path)
        assert key[0] == places.HKCU or self.computer.is_admin
        value = self.expand(data) if kind == places.REG_SZ else self._number(data)
        self.computer.registry.setdefault(key, {})[self.expand(name)] = (kind, value)

    def delete_key(self, _, root, path, *rest):
        self._check(self.computer.registry.pop(self._name_key(root, path), None))

"""Make Python's file functions keep a `Drive`'s rules. There is no way back: do it in a child."""

import builtins
import importlib._bootstrap_external as import_system
import io
import os
import shutil
import stat
import types

from support.simulated_windows import errors
from support.simulated_windows.drive import READ, WRITE
from support.simulated_windows.errors import failure

_WRITING = os.O_WRONLY | os.O_RDWR
_MOUNT_POINT = 0xA0000003


def install(drive):
    def on_drive(path, folder=None):
        """Return the host's path, or None for what is not the drive's, such as Python itself."""
        if not isinstance(path, str | os.PathLike):
            return None
        path = os.fspath(path)
        if folder is not None:
            path = os.path.join(readlink(f"/proc/self/fd/{folder}"), path)
        return drive.resolve(path) if drive.has(path) else None

    def guard(owner, name, check=lambda *_, **__: None):
        real = getattr(owner, name)

        def guarded(path=".", *arguments, **options):
            if (found := on_drive(path, options.get("dir_fd"))) is None:
                return real(path, *arguments, **options)
            is_new = check(found, *arguments, **options)
            result = real(found, *arguments, **options)
            if is_new and drive.scans_new_files:
                drive.hold(found, drive.scans_new_files, READ)
            return result

        setattr(owner, name, guarded)

    def opening(path, mode="r", *_, **__):
        writing = bool(set(mode) & set("wax+"))
        drive.check_open(path, WRITE if writing else READ, READ | WRITE)
        return writing

    def opening_descriptor(path, flags, *_, **__):
        opening(path, "w" if flags & _WRITING else "r")

    def guard_move(name):
        real = getattr(os, name)

        def move(source, target):
            if found := on_drive(source):
                old = on_drive(target)
                drive.check_move(found, old, replacing=name == "replace")
                if old != found and os.path.lexists(old):
                    unlink(old)
                # The file gets the name as it is spelled now.
                source, target = found, os.path.join(os.path.dirname(old), os.path.basename(target))
            real(source, target)

        setattr(os, name, move)

    def symlink(target, path, *_, **__):
        raise failure(errors.PRIVILEGE_NOT_HELD, path)

    readlink, unlink, link = os.readlink, os.unlink, os.link
    guard(io, "open", opening)
    builtins.open = io.open
    guard(os, "open", opening_descriptor)
    for name in ("unlink", "remove", "rmdir"):
        guard(os, name, lambda path, **_: drive.check_delete(path))
    for name in ("stat", "lstat", "access", "chmod", "utime", "mkdir", "listdir", "scandir"):
        guard(os, name)
    guard(os, "statvfs")
    guard_move("rename")
    guard_move("replace")
    os.link = lambda old, new, **options: link(on_drive(old) or old, on_drive(new), **options)
    os.symlink = symlink
    _show_junctions(drive)
    _keep_backslashes()
    _remove_trees_by_path()
    _import_from_the_drive()


def _show_junctions(drive):
    """A junction is a link to the host. To Python on Windows it is a folder with a tag."""
    lstat = os.lstat

    def with_tag(path, **options):
        found = lstat(path, **options)
        if found.st_ino not in drive.junctions or not stat.S_ISLNK(found.st_mode):
            return found
        fields = {name: getattr(found, name) for name in dir(found) if name.startswith("st_")}
        fields |= {"st_mode": stat.S_IFDIR | 0o777, "st_reparse_tag": _MOUNT_POINT}
        return types.SimpleNamespace(**fields)

    os.lstat = with_tag


def _keep_backslashes():
    """Let `os.path` take apart the paths that have backslashes for separators."""

    def unless_backslashes(real, other):
        return lambda path: other(path) if str(path).startswith("\\") else real(path)

    os.path.abspath = unless_backslashes(os.path.abspath, str)
    os.path.dirname = unless_backslashes(os.path.dirname, lambda path: path.rpartition("\\")[0])
    os.path.basename = unless_backslashes(os.path.basename, lambda path: path.rpartition("\\")[2])
    os.path.split = unless_backslashes(os.path.split, lambda path: path.rpartition("\\")[::2])
    join = os.path.join

    def join_with_backslashes(first, *names):
        is_prefixed = str(first).startswith("\\")
        return "\\".join(map(str, (first, *names))) if is_prefixed else join(first, *names)

    os.path.join = join_with_backslashes


def _remove_trees_by_path():
    """Windows has no `dir_fd`, so each path is spelled as the one that `rmtree` was given."""
    rmtree = shutil.rmtree

    def remove_tree(folder, ignore_errors=False, **options):
        if not str(folder).startswith("\\"):
            return rmtree(folder, ignore_errors, **options)
        try:
            for path in (os.path.join(folder, name) for name in os.listdir(folder)):
                if stat.S_ISDIR(os.lstat(path).st_mode):
                    remove_tree(path, ignore_errors=ignore_errors)
                else:
                    os.unlink(path)
            return os.rmdir(folder)
        except OSError:
            if not ignore_errors:
                raise

    shutil.rmtree = remove_tree


def _import_from_the_drive():
    """The import system has its own ways to files, which would pass the drive's rules by."""

    def get_data(_, path):
        with open(path, "rb") as file:
            return file.read()

    import_system._os, import_system.FileLoader.get_data = os, get_data
    import_system._path_join, import_system._path_split = os.path.join, os.path.split
    import_system._path_isabs = lambda path: path.startswith(("/", "\\"))

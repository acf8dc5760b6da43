"""Small Linux apps with a product record, and a scratch root in which the real dpkg installs."""

import shutil
from email.parser import HeaderParser

from ortbundle._app.common import manifest
from ortbundle._app.common.manifest import Product, Program
from support.environments import PROJECT
from support.prerequisites import tool
from support.process import run

# It prints the file that its first argument names, as a program finds its data.
SCRIPT = '#!/bin/sh\nself=$(readlink -f -- "$0")\ncat "${self%/*}/_internal/$1"\n'
PRODUCT = Product("My.App", "1.0", "Looks at things", "A Ltd", "a@example.com", "MIT")


def small_app(top, product=PRODUCT, programs=(Program("app"),), **fields):  # noqa: B008
    contents = top / "_internal"
    contents.mkdir(parents=True)
    for program in programs:
        (top / program.name).write_text(SCRIPT)
        (top / program.name).chmod(0o755)
    if product.icon:
        shutil.copy(PROJECT / "examples/window/icon.png", contents / product.icon)
    empty = manifest.Manifest(manifest.BuiltFor("linux", "x86_64"), {}, *[()] * 5)
    described = empty._replace(product=product, programs=tuple(programs), **fields)
    (contents / manifest.NAME).write_text(described.dumps())
    return top


def control_of(deb):
    return HeaderParser().parsestr(run(tool("dpkg-deb"), "--field", deb).stdout)


def extract(deb, folder):
    run(tool("dpkg-deb"), "--extract", deb, folder)
    return folder


def validate_desktop_entries(root):
    entries = sorted(root.glob("usr/share/applications/*"))
    assert entries
    assert run(tool("desktop-file-validate"), *entries).stdout == ""
    return entries


class Root:
    """It has no files, but its dpkg believes that this machine's libraries are installed."""

    def __init__(self, path):
        self.path, database = path, path / "var/lib/dpkg"
        (database / "updates").mkdir(parents=True)
        (database / "info").mkdir()
        form = "${Package} ${Version} ${Architecture} ${db:Status-Status}\n"
        listed = run(tool("dpkg-query"), "--show", f"--showformat={form}", "lib*", "zlib1g").stdout
        rows = {row[0]: row for row in map(str.split, listed.splitlines()) if "installed" in row}
        with (database / "status").open("w") as status:
            for name, version, architecture, _ in rows.values():
                status.write(f"Package: {name}\nStatus: install ok installed\nVersion: {version}\n")
                status.write(f"Architecture: {architecture}\nMaintainer: -\nDescription: -\n\n")
                (database / f"info/{name}.list").touch()

    @property
    def command(self):
        place = (f"--root={self.path}", f"--log={self.path}/var/dpkg.log")
        return [str(tool("dpkg")), *place, "--force-not-root,bad-path,script-chrootless,unsafe-io"]

    def dpkg(self, *arguments, status=0):
        return run(*self.command, *arguments, status=status)

    def files(self):
        """Return what is installed, without dpkg's own records."""
        paths = (path for path in self.path.rglob("*") if path.is_symlink() or path.is_file())
        names = (path.relative_to(self.path).as_posix() for path in paths)
        return {name for name in names if not name.startswith("var/")}

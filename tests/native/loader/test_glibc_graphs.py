"""Random graphs of real libraries, with glibc's loader as the judge.

ORTBUNDLE_TEST_GRAPHS sets how many. A graph's seed is its number, in the test's name.
"""

import json
import os
import random
import re

import pytest

from ortbundle.cli import main
from support import elf

pytestmark = elf.needs_glibc

FOLDERS = ("a", "b", "c", "c/d")
SUBFOLDERS = ("glibc-hwcaps/x86-64-v2", "glibc-hwcaps/x86-64-v3", "tls", "x86_64", "lib64")
NAMES = tuple(f"lib{letter}.so" for letter in "pqrstuvw")


def search_path(rng, top):
    def entry():
        folder = rng.choice(FOLDERS)
        return rng.choice(
            [
                *[f"{top}/{folder}"] * 5,
                *["$ORIGIN", f"${{ORIGIN}}/../{folder}", f"{top}/link/..", f"{top}/link/"],
                *[folder, "", "$ORIGIN/$LIB", "$ORIGIN/${PLATFORM}", "/none"],
            ]
        )

    return ":".join(entry() for _ in range(rng.randint(1, 4))) or "/none"


def sound_library(rng, top, path, soname, fewest=0):
    needs = rng.sample(NAMES, rng.randint(fewest, 4))
    extras = ["libroot.so", "libm.so.6", f"$ORIGIN/{rng.choice(NAMES)}", f"a/{rng.choice(NAMES)}"]
    needs += [name for name in extras if rng.random() < 0.08 and name != soname]
    requires = {needs[0]: [rng.choice(["V1", "V2"])]} if needs and rng.random() < 0.3 else {}
    tags = rng.choice([(), ("rpath",), ("rpath",), ("runpath",), ("rpath", "runpath")])
    return elf.library(
        path,
        needs,
        soname=soname,
        defines=() if requires else rng.choice([(), ("V1",), ("V1", "V2")]),
        requires={name: versions for name, versions in requires.items() if name in NAMES},
        flags=("-shared", *(("-z", "nodefaultlib") if rng.random() < 0.1 else ())),
        **{tag: search_path(rng, top) for tag in tags},
    )


def build(rng, top):
    for folder in FOLDERS:
        (top / folder).mkdir()
    (top / "link").symlink_to("c/d")
    made = []
    for name in NAMES:
        for folder in rng.sample(FOLDERS, rng.randint(1, 4)):
            path = top / folder / (rng.choice(SUBFOLDERS) if rng.random() < 0.15 else "") / name
            path.parent.mkdir(parents=True, exist_ok=True)
            luck = rng.random()
            if luck < 0.05:
                elf.library(path, bits=32)
            elif luck < 0.10:
                elf.for_aarch64(elf.library(path))
            elif luck < 0.14:
                path.symlink_to("gone")
            elif luck < 0.15:
                path.write_text("not a library\n" * 10)
            elif luck < 0.25 and made:
                rng.choice([os.symlink, os.link])(rng.choice(made), path)
            else:
                soname = rng.choice([*[name] * 6, False, rng.choice(NAMES)])
                made.append(sound_library(rng, top, path, soname))
    return sound_library(rng, top, top / "a/libroot.so", "libroot.so", fewest=3)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ORTBUNDLE_TEST_GRAPHS", "50"))))
def test_loader_only_agrees_with_glibc(seed, tmp_path, monkeypatch, capsys):
    rng = random.Random(seed)
    root = build(rng, tmp_path)
    monkeypatch.chdir(tmp_path)
    # With every folder on the path, the walk goes deep and decoys decide. Without, misses abound.
    everywhere = ":".join(f"{tmp_path}/{folder}" for folder in rng.sample(FOLDERS, len(FOLDERS)))
    if variable := rng.choice([None, search_path(rng, tmp_path), everywhere, everywhere]):
        monkeypatch.setenv("LD_LIBRARY_PATH", variable)

    expected, said = elf.trace(root)
    status = main(["deps", "--loader-only", "--json", str(root)])
    libraries = json.loads(capsys.readouterr().out)["libraries"]

    damaged = [lib["path"] for lib in libraries if lib["problem"] == "not an ELF or PE file"]
    if fatal := re.search(r"shared libraries: (.*): invalid ELF header", said):
        assert (status, os.path.realpath(damaged[0])) == (1, os.path.realpath(fatal[1]))
        return
    assert not damaged

    # glibc prints a name with its tokens expanded, so the last part is what can be compared.
    def plain(loads):
        return list(dict.fromkeys((os.path.basename(name), path) for name, path in loads))

    assert plain(elf.loads(libraries, root)) == plain(expected)

    absent = {name for name, path in expected if path is None}
    theirs = {os.path.realpath(p) for p in re.findall(r": (\S+): version `V.' not found", said)}
    lacking = [lib for lib in libraries if "lacks version" in (lib["problem"] or "")]
    # Once a name has been missed, the trace checks no versions of it.
    certain = {os.path.realpath(lib["path"]) for lib in lacking if lib["name"] not in absent}
    assert certain <= theirs <= {os.path.realpath(lib["path"]) for lib in lacking}
    assert status == (1 if absent or theirs else 0)

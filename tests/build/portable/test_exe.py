"""The launchers of a portable Windows app. They are read here, and never run."""

import io
import struct
import sys
import time
from importlib import resources
from pathlib import Path

import pefile
import pytest
from PIL import Image

from ortbundle.build.collect.portable.exe import make_exe
from ortbundle.build.project.project import Program, Project
from ortbundle.diagnostics.findings import BadInput
from ortbundle.env.environment import Environment
from support import launchers
from support.process import run

CONSOLE, WINDOW = Program("tool", "m", "f", False), Program("größe", "m", "f", True)
PYTHON = "_internal/python/python.exe"
RED, CLEAR = (255, 0, 0, 255), (0, 0, 0, 0)


def make(program=CONSOLE, project=None, icon="", machine="x86_64", code=b"", python=PYTHON):
    return make_exe(code, python, program, project, str(icon), machine)


def read_resources(data, kind):
    image = pefile.PE(data=data)
    (directory,) = (e.directory for e in image.DIRECTORY_ENTRY_RESOURCE.entries if e.id == kind)
    places = {entry.id: entry.directory.entries[0].data.struct for entry in directory.entries}
    return {number: image.get_data(p.OffsetToData, p.Size) for number, p in places.items()}


def read_icon(data):
    """Return the pictures that the program's one icon group lists, by their stated width."""
    (group,), images = read_resources(data, 14).values(), read_resources(data, 3)
    rows = list(struct.iter_unpack("<B7xIH", group[6:]))
    assert group[:6] == struct.pack("<3H", 0, 1, len(images))
    assert [size for _, size, _ in rows] == [len(images[number]) for _, _, number in rows]
    return {width or 256: Image.open(io.BytesIO(images[number])) for width, _, number in rows}


def read_strings(data):
    (table,) = pefile.PE(data=data).FileInfo[0][0].StringTable
    return {key.decode(): text.decode() for key, text in table.entries.items()}


@pytest.mark.parametrize(
    ("program", "machine", "name"),
    [
        (CONSOLE, "x86_64", "t64"),
        (WINDOW, "x86_64", "w64"),
        (CONSOLE, "aarch64", "t64-arm"),
        (WINDOW, "aarch64", "w64-arm"),
    ],
)
def test_only_the_resources_of_the_launcher_change(tmp_path, program, machine, name):
    Image.effect_noise((256, 256), 100).save(tmp_path / "icon.png")
    data = make(program, icon=tmp_path / "icon.png", machine=machine)
    original = resources.files("distlib").joinpath(f"{name}.exe").read_bytes()
    new, old = pefile.PE(data=data), pefile.PE(data=original)
    assert new.get_warnings() == []
    assert new.OPTIONAL_HEADER.Subsystem == (2 if program.windowed else 3)
    changed = [
        a.Name
        for a, b in zip(new.sections, old.sections, strict=True)
        if a.get_data() != b.get_data()
    ]
    assert changed == [b".rsrc\0\0\0"]
    assert read_resources(data, 24) == read_resources(original, 24)
    assert "Simple Launcher".encode("utf-16-le") not in data

    def list_relocations(image):
        return [entry.rva for block in image.DIRECTORY_ENTRY_BASERELOC for entry in block.entries]

    assert list_relocations(new) == list_relocations(old) != []
    # Windows refuses an image whose sections leave a gap or overlap, or whose size is wrong.
    ends = [
        s.VirtualAddress + s.Misc_VirtualSize + -s.Misc_VirtualSize % 4096 for s in new.sections
    ]
    starts = [section.VirtualAddress for section in new.sections[1:]]
    assert ends == [*starts, new.OPTIONAL_HEADER.SizeOfImage]
    assert new.get_overlay().startswith(b"#!")


@pytest.mark.parametrize("options", ["", "-I -X utf8"])
def test_the_launcher_starts_the_python_beside_it(options):
    data = make(code=b"#!other.exe\n'PK\x05\x06'", python=f"{PYTHON} {options}".strip())
    assert launchers.make_command(data, r"C:\My Apps\tool.exe", "a") == (
        rf'"C:\My Apps\_internal\python\python.exe" {options} "C:\My Apps\tool.exe" a'
    )


def test_python_runs_the_code_in_the_file(tmp_path):
    (tmp_path / "tool.exe").write_bytes(make(code=b"print(__name__, type(__loader__).__name__)"))
    assert run(sys.executable, "-IS", tmp_path / "tool.exe").stdout == "__main__ zipimporter\n"


def test_the_bytes_depend_on_neither_the_time_nor_the_host(tmp_path, monkeypatch):
    Image.new("RGB", (40, 40), "red").save(tmp_path / "icon.png")
    first = make(icon=tmp_path / "icon.png")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(time, "time", lambda: 2e9)
        second = make(icon=tmp_path / "icon.png")
    assert first == second


def test_the_version_resource_is_the_projects(tmp_path):
    (tmp_path / "pyproject.toml").write_bytes(
        '[project]\nname = "My.Tool"\nversion = "1.2.70000rc1"\ndescription = "Größe\\n测试"\n'
        'authors = [{name = "A"}]\nscripts.tool = "m:f"\n'.encode()
    )
    data = make(WINDOW, Project.read(tmp_path / "pyproject.toml", Environment.running().sources))
    assert list(read_resources(data, 16)) == [1]
    assert read_strings(data) == {
        "CompanyName": "A",
        "FileDescription": "Größe 测试",
        "FileVersion": "1.2.70000rc1",
        "InternalName": "größe",
        "OriginalFilename": "größe.exe",
        "ProductName": "My.Tool",
        "ProductVersion": "1.2.70000rc1",
    }
    image = pefile.PE(data=data)
    (fixed,) = image.VS_FIXEDFILEINFO
    assert (fixed.FileVersionMS, fixed.FileVersionLS) == (0x00010002, 0xFFFF0000)
    assert (fixed.ProductVersionMS, fixed.FileFlags, fixed.FileType) == (0x00010002, 2, 1)
    assert image.FileInfo[0][1].Var[0].entry == {b"Translation": "0x0409 0x04b0"}


def test_a_script_is_described_by_its_name():
    names = dict.fromkeys(("FileDescription", "InternalName", "ProductName"), "tool")
    assert read_strings(make()) == names | {"OriginalFilename": "tool.exe"}


@pytest.mark.parametrize(
    ("size", "sides"),
    [((600, 300), [16, 24, 32, 48, 64, 256]), ((40, 20), [16, 24, 32, 40]), ((8, 4), [16])],
)
def test_a_png_becomes_square_icons_of_each_size(tmp_path, size, sides):
    # The content decides, and not the name.
    Image.new("RGB", size, "red").save(tmp_path / "icon.ico", "PNG")
    pictures = read_icon(make(icon=tmp_path / "icon.ico"))
    assert list(pictures) == sides
    for side, picture in pictures.items():
        assert picture.size == (side, side)
        assert (picture.getpixel((0, side // 2)), picture.getpixel((0, 0))) == (RED, CLEAR)


@pytest.mark.parametrize(
    ("mode", "value", "options", "seen"),
    [
        ("I;16", 0x8000, {}, (128, 128, 128, 255)),
        ("LA", (0, 9), {}, (0, 0, 0, 9)),
        ("P", 0, {"transparency": 0}, CLEAR),
    ],
)
def test_every_kind_of_png_keeps_its_colour(tmp_path, mode, value, options, seen):
    Image.new(mode, (16, 16), value).save(tmp_path / "icon.png", **options)
    assert read_icon(make(icon=tmp_path / "icon.png"))[16].getpixel((8, 8)) == seen


def test_the_images_of_an_ico_file_are_kept_as_they_are(tmp_path):
    path = tmp_path / "icon.ico"
    Image.new("RGBA", (32, 32), RED).save(path, sizes=[(16, 16), (32, 32)], bitmap_format="bmp")
    images = read_resources(make(icon=path), 3)
    assert path.read_bytes()[6 + 2 * 16 :] == images[1] + images[2]


def encode(size, kind):
    data = io.BytesIO()
    Image.effect_noise(size, 100).save(data, kind)
    return data.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: None, "No such file"),
        (lambda: b"", "not a picture"),
        (lambda: b"<svg/>", "not a picture"),
        (lambda: b"\0\0\1\0\0\0", "not a picture"),
        (lambda: encode((64, 64), "PNG")[:-100], "truncated"),
        (lambda: encode((64, 64), "ICO")[:-4], "cut short"),
        (lambda: encode((4097, 1), "PNG"), "more than 4096 pixels"),
    ],
)
def test_a_bad_icon_is_refused_with_the_cause(tmp_path, content, cause):
    path = Path(tmp_path, "icon.png")
    if (data := content()) is not None:
        path.write_bytes(data)
    with pytest.raises(BadInput, match=f"icon.png.*{cause}.*give a PNG"):
        make(icon=path)

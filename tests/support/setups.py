"""Small Windows apps, their setups, and a certificate to sign them with."""

import os
import shutil

from ortbundle._app.common import hashes, manifest
from ortbundle._app.common.content import hash_content
from ortbundle._app.common.manifest import Product, Program
from ortbundle._app.common.pack import Archive, Member, Pack
from ortbundle.build.collect.portable.exe import make_exe
from ortbundle.build.project import project
from support.environments import PROJECT
from support.prerequisites import tool
from support.process import run

PRODUCT = Product(
    name="viewer", version="1.0", display_name="My Viewer", description="Looks", author="A Ltd"
)
PROGRAMS = (Program("view"), Program("viewer", windowed=True))
PYTHON = "_internal/python/python.exe"
FILES = {PYTHON: b"python", "_internal/python/lib/a.py": b"a", "_internal/empty": b""}
PASSWORD = "open sesame"


def windows_app(top, product=PRODUCT, programs=PROGRAMS, files=FILES, has_pack=False, **fields):
    """Its programs are real launchers, whose script prints the version."""
    contents = top / "_internal"
    (contents / "empty folder").mkdir(parents=True)
    for program in programs:
        entry = project.Program(program.name, "", "", program.windowed)
        code = f"print({product.version!r})".encode()
        (top / f"{program.name}.exe").write_bytes(make_exe(code, PYTHON, entry, None, "", "x86_64"))
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(content)
    if product.icon:
        shutil.copy(PROJECT / "examples/window/icon.png", contents / product.icon)
    member = Member("cudnn64_9.dll", 1_234_500_000, "0" * 64)
    pack = Pack("cuda12-0", "", (), (Archive("a.whl", ("https://example.com/a",), (member,)),), ())
    described = manifest.Manifest(manifest.BuiltFor("windows", "x86_64"), {}, *[()] * 5)._replace(
        product=product, programs=programs, packs=(manifest.to_json(pack),) * has_pack
    )
    (contents / manifest.NAME).write_text(described._replace(**fields).dumps())
    paths = (path for path in top.rglob("*") if path.is_file())
    listed = {path.relative_to(top).as_posix(): hash_content(path) for path in paths}
    (contents / hashes.NAME).write_bytes(hashes.dumps(listed, "_internal"))
    return top


def read_tree(top):
    """Return each file's content, and None for each folder."""
    paths = {path.relative_to(top).as_posix(): path for path in top.rglob("*")}
    return {name: path.read_bytes() if path.is_file() else None for name, path in paths.items()}


def unpack_setup(setup, folder):
    run(tool("7zz"), "x", f"-o{folder}", setup, env=os.environ | {"LC_ALL": "C.UTF-8"})
    return folder


class Certificate:
    def __init__(self, folder):
        self.path, key = folder / "certificate.pem", folder / "key.pem"
        subject = ("-subj", "/CN=Test", "-addext", "extendedKeyUsage=codeSigning")
        kind = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")
        outputs = ("-out", self.path, "-keyout", key, "-passout", f"pass:{PASSWORD}")
        run(tool("openssl"), "req", "-x509", *kind, *subject, *outputs)
        keys = ("-certs", str(self.path), "-key", str(key), "-pass", PASSWORD)
        self.command = (tool("osslsigncode"), "sign", *keys, "-in", "{file}", "-out", "{output}")

    def has_signed(self, path):
        command = (tool("osslsigncode"), "verify", "-CAfile", self.path, "-in", path)
        return run(*command, status=None).returncode == 0

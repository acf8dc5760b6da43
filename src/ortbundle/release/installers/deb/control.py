"""A package's name and version, and the texts that describe it to dpkg and to people."""

import re

from packaging.version import Version

from ortbundle._app.common.manifest import Product
from ortbundle.release.installers.deb.depends import Relations

# Every file of every version has one date, so Python would take a cache of the old version for
# current wherever a source has kept its size. The caches would also keep folders from going.
_PRERM = """\
#!/bin/sh
# Delete the bytecode that Python has written here since the package was installed.
set -e
app="$DPKG_ROOT/opt/{package}"
[ -d "$app" ] || exit 0
find "$app/" -xdev -type f -path '*/__pycache__/*.pyc' -newermt @{date} -delete
find "$app/" -xdev -type d -name __pycache__ -empty -delete
"""


def name_package(project: str) -> str:
    """All spellings of a project's name give one package, so that each upgrades the others."""
    name = re.sub(r"[-_. ]+", "-", project.lower()).strip("-")
    if not name.isascii():
        name = f"xn--{name.encode('punycode').decode()}"
    # A name starts with a letter or a digit, and has at least two characters.
    return name if re.match(r"[a-z0-9].", name) else f"app-{name}".rstrip("-")


def convert_version(version: Version) -> str:
    """Return a Debian version that sorts as the Python one does. `~` comes before anything."""
    # For dpkg 1.0 is older than 1.0.0rc1, so equal releases have to be spelled alike.
    release = re.sub(r"(\.0)+$", "", ".".join(map(str, version.release))).split(".")
    text = f"{version.epoch}:" if version.epoch else ""
    text += ".".join(release + ["0"] * (3 - len(release)))
    if version.pre:
        text += f"~{version.pre[0]}{version.pre[1]}"
    if version.post is not None:
        text += f"+post{version.post}"
    if version.dev is not None:
        # 1.0.dev1 must sort before 1.0a1, which takes a second `~`.
        text += f"~{'' if version.pre or version.is_postrelease else '~'}dev{version.dev}"
    return f"{text}+local.{version.local}" if version.local else text


def format_control(product: Product, architecture: str, kib: int, relations: Relations) -> str:
    """Each text of `product` is one line, so none of them can start another field."""
    fields = {
        "Package": name_package(product.name),
        "Version": convert_version(Version(product.version)),
        "Architecture": architecture,
        "Maintainer": _format_maintainer(product),
        "Installed-Size": str(kib),
        **{field.capitalize(): ", ".join(rows) for field, rows in relations._asdict().items()},
        "Section": "misc",
        "Priority": "optional",
        # Software centres show the first line as the title.
        "Description": product.display_name,
    }
    text = "".join(f"{field}: {value}\n" for field, value in fields.items() if value)
    # A line that starts with a full stop is reserved, and one more space shows it as it is.
    indent = "  " if product.description.startswith(".") else " "
    return f"{text}{indent}{product.description}\n" if product.description else text


def format_copyright(product: Product, licences: str) -> str:
    """`licences` is the installed folder of other people's licences, if there is one."""
    rows = {
        "Name": product.display_name,
        "Author": product.author,
        "Licence": product.licence,
        "Licences of the parts that others made": licences,
    }
    return "".join(f"{label}: {text}\n" for label, text in rows.items() if text)


def format_prerm(package: str, date: int) -> str:
    return _PRERM.format(package=package, date=date)


def _format_maintainer(product: Product) -> str:
    name = product.author or product.display_name
    if re.search(r'[][()<>@,:;"\\]', name):
        escaped = re.sub(r'["\\]', r"\\\g<0>", name)
        name = f'"{escaped}"'
    return f"{name} <{product.email}>" if product.email else name

"""Adapt a portable app's Python to its folder and machine, where the build could not do so.

The build points conda's OpenSSL, ncurses, `sysconfig` and time zones at the customer's system, and
puts Tcl's scripts where Tcl looks. Nothing here sets a variable, so children inherit nothing.
"""

import contextlib
import os
import sys
from types import ModuleType
from typing import Any

from ortbundle._app.boot.imports import ImportWatcher
from ortbundle._app.common import host, stored

#: The file of trusted authorities on Debian and Arch, on Fedora and RHEL, and on SUSE.
CERTIFICATE_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
)


def apply_patches(python_home: str, watcher: ImportWatcher) -> None:
    # Python reads its own folder as it would PYTHONHOME, and so cuts it at a separator.
    if os.pathsep in python_home:
        sys.base_prefix = sys.base_exec_prefix = python_home
    if host.OS == "windows":
        watcher.before("tkinter", _unset_tcl_variables)
    else:
        watcher.after("ssl", _trust_system_certificates)


def _unset_tcl_variables() -> None:
    """Some installers set these for the whole machine. Python then does not name its own Tcl."""
    for name in ("TCL_LIBRARY", "TK_LIBRARY"):
        os.environ.pop(name, None)


def _trust_system_certificates(ssl: ModuleType) -> None:
    """Give OpenSSL the system's authorities, if it was built to look where this system has none."""
    file_variable, file, folder_variable, folder = ssl._ssl.get_default_verify_paths()
    if os.path.isfile(file) or _has_hashed_certificates(folder):
        return
    found = next(filter(os.path.isfile, CERTIFICATE_FILES), None)
    if found is None:
        return
    original = ssl.SSLContext.set_default_verify_paths

    def set_default_verify_paths(context: Any) -> None:
        original(context)
        if file_variable not in os.environ:
            # OpenSSL too passes over a default file that it cannot read.
            with contextlib.suppress(OSError):
                context.load_verify_locations(found)

    ssl.SSLContext.set_default_verify_paths = set_default_verify_paths
    ssl._ssl.get_default_verify_paths = lambda: (file_variable, found, folder_variable, folder)


def _has_hashed_certificates(folder: str) -> bool:
    return any(name.endswith(".0") for name in stored.list_folder(folder))

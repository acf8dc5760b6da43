"""Find the proxies that the system names for an address. urllib3 leaves that to its caller."""

import ctypes
import re
import urllib.request
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from ortbundle._app.common import host, win32
from ortbundle._app.common.text import printable_lines


class Proxy(NamedTuple):
    url: str
    #: `user:password`, or empty.
    credentials: str

    @property
    def name(self) -> str:
        return printable_lines(urlsplit(self.url).netloc)


def find_proxies(url: str) -> list[Proxy]:
    """Return the proxies to try in turn, or none for a direct connection.

    Variables such as `https_proxy` come first. On Windows a PAC script follows, and then the fixed
    proxy of the system's settings.
    """
    scheme, address = urlsplit(url)[:2]
    variables = urllib.request.getproxies_environment()
    if host.OS == "windows" and scheme not in variables:
        if variables and urllib.request.proxy_bypass(address):
            return []
        if (chosen := _run_pac_script(url)) is not None:
            return [_parse_proxy(entry) for entry in re.findall(r"[^;\s]+", chosen)]
    fixed = urllib.request.getproxies().get(scheme)
    return [_parse_proxy(fixed)] if fixed and not urllib.request.proxy_bypass(address) else []


def _parse_proxy(text: str) -> Proxy:
    """Accept what people write: no scheme, or a password with a `/` or an `@` in it."""
    scheme, separator, rest = text.partition("://")
    if not separator:
        if re.match(r"https?:/", text):
            raise ValueError("the proxy's address is malformed")
        scheme, rest = "http", text
    credentials, _, address = rest.rpartition("@")
    return Proxy(f"{scheme}://{address}", unquote(credentials))


def _run_pac_script(url: str) -> str | None:
    """Return the list of proxies that the user's PAC script gives, or None if there is none."""
    settings = win32.create_structure("WINHTTP_CURRENT_USER_IE_PROXY_CONFIG")
    if not win32.call("WinHttpGetIEProxyConfigForCurrentUser", ctypes.byref(settings)):
        return None
    script_url = _take_strings(settings)["lpszAutoConfigUrl"]
    if not (script_url or settings.fAutoDetect):
        return None

    options = win32.create_structure("WINHTTP_AUTOPROXY_OPTIONS")
    # A company's script may be behind the user's Windows login.
    options.fAutoLogonIfChallenged = True
    if script_url:
        options.dwFlags |= win32.WINHTTP_AUTOPROXY_CONFIG_URL
        options.lpszAutoConfigUrl = script_url
    if settings.fAutoDetect:
        options.dwFlags |= win32.WINHTTP_AUTOPROXY_AUTO_DETECT
        options.dwAutoDetectFlags = (
            win32.WINHTTP_AUTO_DETECT_TYPE_DHCP | win32.WINHTTP_AUTO_DETECT_TYPE_DNS_A
        )

    session = win32.call("WinHttpOpen", None, win32.WINHTTP_ACCESS_TYPE_NO_PROXY, None, None, 0)
    if not session:
        return None
    result = win32.create_structure("WINHTTP_PROXY_INFO")
    try:
        found = win32.call(
            "WinHttpGetProxyForUrl", session, url, ctypes.byref(options), ctypes.byref(result)
        )
    finally:
        win32.call("WinHttpCloseHandle", session)
    return _take_strings(result)["lpszProxy"] if found else None


def _take_strings(structure: Any) -> dict[str, str]:
    """Copy the strings that WinHTTP has put into a structure, and free them as it requires."""
    strings = {}
    for name in (name for name, kind in structure._fields_ if kind is ctypes.c_wchar_p):
        strings[name] = getattr(structure, name) or ""
        offset = getattr(type(structure), name).offset
        if address := ctypes.c_void_p.from_buffer(structure, offset).value:
            win32.call("GlobalFree", address)
    return strings

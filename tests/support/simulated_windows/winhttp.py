"""The user's proxy settings and PAC scripts, after "WinHTTP AutoProxy Functions".

The structures are read and written as bytes, so a caller with another layout gets nonsense.
"""

import ctypes
import itertools
import struct

from support.simulated_windows import errors
from support.simulated_windows.errors import failure

_SETTINGS, _OPTIONS, _RESULT = map(struct.Struct, ("iPPP", "IIPPIi", "IPP"))
_AUTO_DETECT, _CONFIG_URL = 1, 2
_NO_PROXY, _NAMED_PROXY = 1, 3


class WinHttp:
    def __init__(self):
        #: The settings "Automatically detect settings" and "Use setup script".
        self.auto_detect, self.script_url = True, None
        #: Each script by its address, or by None if the network announces it. Given an address,
        #: it returns proxies with semicolons between them, or None for DIRECT.
        self.scripts = {}
        #: What the caller has yet to free and to close.
        self.allocated, self.sessions = {}, set()
        self._handles = itertools.count(0x6_0000_0000)

    def open_session(self):
        self.sessions.add(session := next(self._handles))
        return session

    def write_settings(self, address):
        data = _SETTINGS.pack(self.auto_detect, self._allocate(self.script_url), 0, 0)
        ctypes.memmove(address, data, len(data))
        return True

    def find_proxy(self, session, url, options, result):
        assert session in self.sessions
        flags, methods, script_url, *_ = _OPTIONS.unpack(ctypes.string_at(options, _OPTIONS.size))
        assert bool(flags & _AUTO_DETECT) == bool(methods)
        assert bool(flags & _CONFIG_URL) == bool(script_url)
        script = self.scripts.get(None) if flags & _AUTO_DETECT else None
        if not script and flags & _CONFIG_URL:
            script = self.scripts.get(ctypes.wstring_at(script_url))
        if not script:
            raise failure(errors.AUTODETECTION_FAILED)
        proxies = script(url)
        data = _RESULT.pack(_NAMED_PROXY if proxies else _NO_PROXY, self._allocate(proxies), 0)
        ctypes.memmove(result, data, len(data))
        return True

    def _allocate(self, text):
        if text is None:
            return 0
        buffer = ctypes.create_unicode_buffer(text)
        self.allocated[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

"""Read the tables of a setup or an uninstaller that was compiled with solid LZMA."""

import lzma
import struct
import zlib
from collections import namedtuple

Page = namedtuple("Page", "kind pre show leave")
_PAGE_KINDS = ("licence", "components", "folder", "progress", "confirm", "completed", "custom")
_SECTION_BYTES = 24 + 2 * 1024
OPCODES = """invalid ret jump abort quit call update_text sleep bring_to_front details_view
    set_attributes create_folder if_exists set_flag if_flag get_flag rename full_path search_path
    temp_file extract delete message_box remove_folder strlen assign strcmp read_env intcmp intop
    intfmt push_pop find_window send_message is_window get_item set_colours load_image create_font
    show_window shell_execute execute file_time dll_version call_plug_in create_shortcut copy_files
    reboot write_ini read_ini delete_key write_value read_value enum_key close_file open_file
    write_line read_line seek find_close find_next find_first write_uninstaller set_section
    set_type os_info reserved lock_window write_wide_line read_wide_line""".split()  # noqa: SIM905


class Image:
    def __init__(self, data):
        start = data.index(b"\xef\xbe\xad\xdeNullsoftInst") - 4
        flags, length = struct.unpack_from("<I20xI", data, start)
        end = start + length - 4
        assert data[end : end + 4] == struct.pack("<I", zlib.crc32(data[512:end])), "wrong CRC"
        self.is_uninstaller = bool(flags & 1)
        # The stream lacks only the size that the header of an .lzma file has.
        stream = data[start + 28 : end]
        unpacked = lzma.LZMADecompressor().decompress(stream[:5] + b"\xff" * 8 + stream[5:])
        size = int.from_bytes(unpacked[:4], "little")
        self._header, self._files = unpacked[4 : 4 + size], unpacked[4 + size :]

        fields = struct.unpack_from("<71i", self._header)
        pages, sections, entries, strings, languages = (fields[n : n + 2] for n in range(1, 11, 2))
        self.on_init, self.on_success, self.default_folder = fields[27], fields[28], fields[70]
        self._strings, self._language = strings[0], languages[0] + 10
        self.pages = [Page(_PAGE_KINDS[k], *calls) for k, *calls in self._read("<4x4i44x", *pages)]
        layout = f"<12xi{_SECTION_BYTES - 16}x"
        self.sections = [address for (address,) in self._read(layout, *sections)]
        self.code = [(OPCODES[n], arguments) for n, *arguments in self._read("<7i", *entries)]

    def _read(self, layout, at, count):
        return struct.iter_unpack(layout, self._header[at : at + count * struct.calcsize(layout)])

    def read_string(self, number):
        """Return its UTF-16 units. A negative number is that of a text of the language."""
        if number < 0:
            ((number,),) = self._read("<i", self._language + 4 * (-number - 1), 1)
        units, at = [], self._strings + 2 * number
        while unit := int.from_bytes(self._header[at : at + 2], "little"):
            units.append(unit)
            at += 2
        return units

    def read_file(self, offset):
        size = int.from_bytes(self._files[offset : offset + 4], "little")
        return self._files[offset + 4 : offset + 4 + size]

"""What distlib's Windows launcher does with its own file, after its source, PC/launcher.c."""

import ntpath
import re
import struct

MAX_PATH = 260
LARGE_BUFFER = 65 * 1024 * 1024
END_RECORD = b"PK\x05\x06"


def find_shebang(data):
    """Return the line that the launcher finds, or raise `LookupError` where it gives up."""
    for size in (MAX_PATH, LARGE_BUFFER):
        # It takes the last match, but does not see one in the last four bytes.
        end = data.rfind(END_RECORD, max(0, len(data) - size), len(data) - 1)
        if end >= 0:
            break
    else:
        raise LookupError("Unable to find an appended archive.")
    directory_size, directory_offset = struct.unpack_from("<II", data, end + 12)
    start = end - directory_size - directory_offset
    if start < 0:
        raise LookupError("Unable to read from file")
    buffer = data[start : start + MAX_PATH]
    if not buffer.startswith(b"#!"):
        buffer = data[max(0, start - MAX_PATH) :][:MAX_PATH]
        if b"#!" not in buffer:
            raise LookupError("Failed to find shebang")
        buffer = buffer[buffer.rfind(b"#!") :]
    if not (line := re.match(rb"[^\r\n]*(?=[\r\n])", buffer)):
        raise LookupError("Expected to find terminator in shebang line")
    return line[0].decode()


def make_command(data, own_path, arguments=""):
    """Return the command line that the launcher at `own_path` starts, for an unquoted shebang."""
    line = find_shebang(data)[2:].lstrip()
    if not (match := re.match(r"(?i)(.*?\.exe)(?:\s+|$)(.*)", line)):
        raise LookupError("Expected to find a command ending in '.exe' in shebang line")
    program, options = match.groups()
    prefix = "<launcher_dir>\\"
    if program.lower().startswith(prefix):
        program = ntpath.normpath(ntpath.join(ntpath.dirname(own_path), program[len(prefix) :]))
    return f'"{program}" {options} "{own_path}" {arguments}'

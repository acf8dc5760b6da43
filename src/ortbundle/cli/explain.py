"""`ortbundle explain`."""

import difflib
import re

from ortbundle.cli import console
from ortbundle.diagnostics.codes import CODES
from ortbundle.diagnostics.findings import BadInput


def run(argv: list[str]) -> int:
    about = "Say what the code of a finding, or of a problem in the app, means."
    examples = "examples:\n  ortbundle explain no-driver\n"
    parser = console.Parser("ortbundle explain", about, examples)
    parser.add_argument("code", metavar="CODE", help="alone, or as a message has it")
    code = _extract_code(parser.parse_args(argv).code)
    severity, meaning = CODES[code]
    console.say(f"{severity}[{code}]: {meaning}")
    return 0


def _extract_code(pasted: str) -> str:
    text = re.sub(r"(error|warning|note)\[", "", pasted.lower().replace("_", "-"))
    words: list[str] = re.findall(r"[\w-]+", text)
    for word in words:
        if word in CODES:
            return word
    nearest = difflib.get_close_matches("-".join(words), CODES, n=1, cutoff=0)[0]
    raise BadInput(f"{pasted!r} is not a finding code; did you mean {nearest!r}?")

"""Run ortbundle in a fork for each line read, and kill it just before its Nth change to the disk.

A line is JSON: N, the signal, and the arguments. The answer is the exit status. Forking saves each
run the imports.
"""

import itertools
import json
import os
import signal
import sys
import traceback

from ortbundle.cli import main

CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink", "os.chmod"}


def child(point, number, arguments):
    count = itertools.count(1)

    def watch(event, details):
        writes = event == "open" and details[2] & os.O_CREAT
        if (writes or event in CHANGES) and next(count) == point:
            os.kill(os.getpid(), number)

    os.dup2(2, 1)
    sys.addaudithook(watch)
    try:
        os._exit(main(arguments))
    except Exception:
        # Python would exit with 1, which is also how a finding ends.
        traceback.print_exc()
        os._exit(os.EX_SOFTWARE)


# A shell starts a background job with this signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.dont_write_bytecode = True
for line in sys.stdin:
    if (pid := os.fork()) == 0:
        child(*json.loads(line))
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)

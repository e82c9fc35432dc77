"""Takes the stack protector out of an x86-64 object file. Usage: drop_stack_guards.py OBJECT

Debian builds musl with one, whose secret lies in thread-local storage. A program with no system has none.
"""

import re
import sys
from pathlib import Path

NOP, COMPARE_EAX_WITH_ITSELF = b"\x90", b"\x39\xc0"
#: `mov %fs:0x28, REGISTER` starts a function, and `sub %fs:0x28, REGISTER` ends it, before a jump if that is not zero.
GUARD = re.compile(rb"\x64[\x48\x4c]([\x8b\x2b]).\x25\x28\x00\x00\x00", re.DOTALL)


def harmless(instruction: re.Match[bytes]) -> bytes:
    is_check = instruction[1] == b"\x2b"
    return (COMPARE_EAX_WITH_ITSELF if is_check else b"").ljust(len(instruction[0]), NOP)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(GUARD.sub(harmless, path.read_bytes()))

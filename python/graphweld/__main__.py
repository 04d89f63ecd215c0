"""The `graphweld` command. It imports as little as it can, since a small job takes milliseconds."""

import ctypes
import os
import signal
import sys

LIBRARY_PATH = os.path.join(os.path.dirname(__file__), "lib", "libgraphweld.so")


def main() -> None:
    """Runs the command line, and ends the process."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler only sets a flag, which the job never reads.
    words = [os.fsencode(word) for word in sys.argv]
    ctypes.CDLL(LIBRARY_PATH).graphweld_main(len(words), (ctypes.c_char_p * (len(words) + 1))(*words))


if __name__ == "__main__":
    main()

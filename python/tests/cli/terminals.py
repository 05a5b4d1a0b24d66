"""A process in a terminal of its own."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
import time


class Program:
    """A process whose standard streams all go to one terminal, or whose output goes to one pipe."""

    def __init__(self, arguments, folder, terminal, variables):
        self.end, theirs = pty.openpty() if terminal else os.pipe()
        if terminal:
            termios.tcsetwinsize(theirs, (24, 120))
        self.text = ""
        self.process = subprocess.Popen(
            arguments,
            cwd=folder,
            env=os.environ | {"TERM": "xterm", "TENSQL_PROGRESS": "1"} | variables,
            stdin=theirs if terminal else subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            # A job that a shell put in the background inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(theirs)

    def read(self, seconds, until=None):
        """What it writes in that time, or up to the pattern, which must then come."""
        deadline, start = time.monotonic() + seconds, len(self.text)
        while not (until and re.search(until, self.text[start:])):
            if not select.select([self.end], [], [], max(0, deadline - time.monotonic()))[0]:
                assert until is None, f"no {until!r} in {self.text!r}"
                break
            written = os.read(self.end, 65536)
            assert written, f"it ended after {self.text!r}"
            self.text += written.decode(errors="replace")
        return self.text[start:]

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)

    def screen(self):
        """The text that is left once erased lines have gone."""
        return "\n".join(line.rpartition("\x1b[2K")[2] for line in self.text.split("\n"))

    def stop(self):
        self.process.kill()
        self.process.wait()
        os.close(self.end)

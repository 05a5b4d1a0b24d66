"""What a dropped result took goes back to the system, though the process does nothing more."""

import subprocess
import sys

import pytest

# It ends well once three quarters of the result's 256 MiB are gone.
PROGRAM = """
import os, sys, time
import numpy as np
import tensql

def resident():
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20

session = tensql.Session()
session.register("t", {"x": np.ones((int(sys.argv[1]), (64 << 20) // int(sys.argv[1])), np.float32)})
query = session.sql("SELECT x + 1 FROM t")
if sys.argv[2] == "child":
    query.to_arrow()
    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
result = query.to_arrow()
held, deadline = resident(), time.monotonic() + 60
del result
while resident() > held - 192:
    assert time.monotonic() < deadline, f"{resident()} of {held} MiB are still held"
    time.sleep(0.1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_an_idle_process_gives_back_a_dropped_result():
    cases = [("1", "parent"), ("1024", "parent"), ("1024", "child")]
    # Side by side, as each waits for some seconds.
    running = [subprocess.Popen([sys.executable, "-c", PROGRAM, *case]) for case in cases]
    assert [process.wait(120) for process in running] == [0, 0, 0]

"""Starts a scheduler and executors on loopback, each a process, on ports that are free."""

import subprocess
from pathlib import Path

from support import COMMAND


class Cluster:
    def __init__(self, folder, executors=2, flags=(), scheduler_flags=()):
        self.folder, self.flags, self.executors = Path(folder), flags, []
        self.scheduler, self.url = self._start("scheduler", *scheduler_flags)
        for _ in range(executors):
            self.add_executor()

    def _start(self, *arguments):
        command = [COMMAND, *arguments, *self.flags, "--bind-port=0", "--log-level-setting=OFF"]
        server = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True)
        return server, server.stdout.readline().split()[-1]

    def work_dir(self, number):
        return self.folder / f"executor-{number}"

    def add_executor(self, *flags):
        place = [f"--scheduler-port={self.url.rpartition(':')[2]}", "--bind-grpc-port=0"]
        work = f"--work-dir={self.work_dir(len(self.executors))}"
        self.executors.append(self._start("executor", *place, work, "--vcores=1", *flags)[0])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in [*self.executors, self.scheduler]:
            server.kill()
            server.communicate()

"""Training runs that stop and go on: under torchrun, in torchdata's StatefulDataLoader, and in Lightning."""

import contextlib
import copy
import os
import runpy
import signal
import socket
import subprocess
import sys

import pytest
import torch
from support import ROOT
from torchdata.stateful_dataloader import StatefulDataLoader

EXAMPLE = ROOT / "examples" / "train.py"
ROWS, SIZE, STEPS, EPOCHS = 26, 4, 7, 3

pytestmark = pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")


def kill(run):
    """torchrun gives each rank a process group of its own. It is stopped first, so that it cannot tidy up."""
    if run.poll() is None:
        run.send_signal(signal.SIGSTOP)
        ranks = subprocess.run(["pgrep", "-P", str(run.pid)], capture_output=True, text=True).stdout
        for pid in [*map(int, ranks.split()), run.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


@contextlib.contextmanager
def torchrun(folder):
    """The example in two processes, which are killed if they outlast the block."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    with subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *options, EXAMPLE, folder, "--epochs=5"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        text=True,
    ) as run:
        try:
            yield run
        finally:
            kill(run)


def finished(folder):
    with torchrun(folder) as run:
        lines = run.communicate(timeout=300)[0].splitlines()
    assert run.returncode == 0
    return lines, torch.load(folder / "checkpoint.pt")


def test_the_example_ends_with_the_same_weights_after_a_kill(tmp_path):
    _, unbroken = finished(tmp_path / "unbroken")
    with torchrun(tmp_path / "broken") as run:
        assert any(line.startswith("epoch 1,") for line in run.stdout)
    assert run.returncode == -signal.SIGKILL
    step = torch.load(tmp_path / "broken" / "checkpoint.pt")["step"]
    assert 0 < step < unbroken["step"]

    lines, resumed = finished(tmp_path / "broken")
    assert f"starting at step {step}" in lines
    assert resumed["step"] == unbroken["step"]
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=0)


def test_the_example_learns_in_one_process(tmp_path, capsys):
    train = runpy.run_path(str(EXAMPLE))["train"]
    train(tmp_path, 2, 0, 1)
    assert float(capsys.readouterr().out.split()[-1]) < 0.5

    whole = torch.load(tmp_path / "checkpoint.pt")
    train(tmp_path, 2, 0, 1)
    assert torch.load(tmp_path / "checkpoint.pt")["step"] == whole["step"]


@pytest.fixture
def new_batches(session):
    """Makes batches as a restarted script would. Their `x` differs by epoch."""
    query = f"SELECT value AS id, CAST(random_from(epoch(), value) AS FLOAT) AS x FROM range({ROWS})"
    return lambda: session.sql(query).batches(SIZE, "torch", shuffle=True, seed=5)


def plain(batch):
    return {name: values.tolist() for name, values in batch.items()}


def steps(batches, loader, first_epoch=0):
    for epoch in range(first_epoch, EPOCHS):
        batches.set_epoch(epoch)
        yield from map(plain, loader)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_stateful_dataloader_resumes(new_batches, workers, persistent):
    def start():
        batches = new_batches()
        return batches, StatefulDataLoader(
            batches, batch_size=None, num_workers=workers, persistent_workers=persistent
        )

    alone = new_batches()
    expected = list(steps(alone, alone))
    batches, loader = start()
    assert len(loader) == STEPS
    unbroken = [(batch, copy.deepcopy(loader.state_dict())) for batch in steps(batches, loader)]
    assert [batch for batch, _ in unbroken] == expected
    assert expected[:STEPS] != expected[STEPS : 2 * STEPS]

    # Before the second worker's first batch, after an epoch's last batch, and after either worker's turn.
    for step in (0, STEPS - 1, STEPS + 2, STEPS + 3):
        batches, loader = start()
        loader.load_state_dict(unbroken[step][1])
        assert list(steps(batches, loader, step // STEPS)) == expected[step + 1 :], step


@pytest.mark.parametrize("workers", [0, 2])
def test_stateful_dataloader_resumes_between_epochs(new_batches, workers):
    batches = new_batches()
    expected = list(steps(batches, batches))
    loader = StatefulDataLoader(new_batches(), batch_size=None, num_workers=workers)
    assert list(map(plain, loader)) == expected[:STEPS]
    state = loader.state_dict()

    batches = new_batches()
    loader = StatefulDataLoader(batches, batch_size=None, num_workers=workers)
    loader.load_state_dict(state)
    assert list(steps(batches, loader, 1)) == expected[STEPS:]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")
@pytest.mark.parametrize("workers", [0, 2])
def test_lightning_resumes_within_an_epoch(new_batches, tmp_path, workers):
    import pytorch_lightning as lightning
    from pytorch_lightning.callbacks import ModelCheckpoint

    stop = STEPS + 3

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))
            self.batches, self.seen = new_batches(), []

        def train_dataloader(self):
            self.batches.set_epoch(self.current_epoch)
            return StatefulDataLoader(self.batches, None, num_workers=workers) if workers else self.batches

        def training_step(self, batch):
            self.seen.append(plain(batch))
            return (self.weight * batch["x"] - batch["id"]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def fit(checkpoint=None):
        quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=EPOCHS,
            reload_dataloaders_every_n_epochs=1,
            callbacks=[ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=stop, save_top_k=-1)],
            **quiet,
        )
        trainer.fit(model := Model(), ckpt_path=checkpoint)
        assert trainer.num_training_batches == STEPS
        return model

    batches = new_batches()
    expected = list(steps(batches, batches))
    unbroken = fit()
    assert unbroken.seen == expected
    resumed = fit(tmp_path / f"step={stop}.ckpt")
    assert resumed.seen == expected[stop:]
    assert resumed.weight == unbroken.weight

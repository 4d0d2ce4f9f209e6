"""Runs a config of ordinary_modules.py under stock Lightning or litmlp, and returns what it gave.

As a script under torchrun, it does so for every config, and saves the outcomes in outcomes.pt.
"""

import os
import warnings
from contextlib import suppress
from pathlib import Path

import torch
import yaml
from lightning.pytorch.cli import LightningCLI
from ordinary_modules import CONFIGS
from torch import distributed
from torch.utils import _pytree as pytree

import litmlp
from litmlp.cli import commands
from litmlp.config.arguments import Flags
from litmlp.errors import Stopped

SIGNAL_BATCH = 8


def write_config(name, rank_count=1):
    config = CONFIGS[name] | {"seed_everything": 7}
    trainer = config["trainer"] | {"enable_progress_bar": False, "devices": rank_count}
    if rank_count > 1:
        trainer["strategy"] = "ddp_find_unused_parameters_true" if name == "gan" else "ddp"
    stopper = {"batch": SIGNAL_BATCH, "name": "SIGUSR1", "rank": rank_count - 1}
    trainer["callbacks"] = [
        *trainer.get("callbacks", []),
        {"class_path": "probes.SignalOnce", "init_args": stopper},
    ]
    path = Path(f"{name}_{os.environ.get('RANK', 0)}.yaml")
    path.write_text(yaml.safe_dump(config | {"trainer": trainer}))
    return path


def read_checkpoint(path):
    checkpoint = torch.load(path, map_location="cpu", weights_only=False)
    return {"step": checkpoint["global_step"], "weights": dict(checkpoint["state_dict"])}


def concatenate_predictions(batches):
    return torch.cat(pytree.tree_leaves(batches))


def run_stock(config_path):
    def run_command(command, *argv):
        results = []

        class RecordingCLI(LightningCLI):
            def test(self, **arguments):
                results.extend(self.trainer.test(**arguments | {"verbose": False}))

            def predict(self, **arguments):
                results.extend(self.trainer.predict(**arguments))

        argv = [command, f"--config={config_path}", "--trainer.default_root_dir=stock", *argv]
        with warnings.catch_warnings(action="ignore"):
            return RecordingCLI(args=argv).trainer, results

    trainer, _ = run_command("fit")
    last_weights = {name: x.cpu() for name, x in trainer.lightning_module.state_dict().items()}
    last = {"step": trainer.global_step, "weights": last_weights}
    selector = trainer.checkpoint_callback
    best = read_checkpoint(selector.best_model_path) if selector.monitor else last
    # LightningCLI itself reads the file with weights_only=True, which NumPy's scalars fail.
    weights_path = f"stock/weights_{trainer.global_rank}.ckpt"
    version = {"pytorch-lightning_version": "2.6.0"}
    torch.save({"state_dict": best["weights"], **version}, weights_path)
    argv = f"--ckpt_path={weights_path}", "--trainer.inference_mode=false"
    (test_metrics,) = run_command("test", *argv)[1]
    predictions = concatenate_predictions(run_command("predict", *argv)[1])
    if trainer.world_size > 1:  # the ranks take alternate rows
        shards = [None] * trainer.world_size
        distributed.all_gather_object(shards, predictions)
        predictions = predictions.new_empty(sum(map(len, shards)), *predictions.shape[1:])
        for rank, shard in enumerate(shards):
            predictions[rank :: len(shards)] = shard
    return {"last": last, "best": best, "test": test_metrics, "predictions": predictions}


def run_litmlp(config_path, name, *, is_interrupted=False):
    arguments = {"flags": f"--config {config_path}", "name": name, "resume": True}
    directory = Path("lightning_logs", name, "version_0")
    if is_interrupted:
        os.environ["PROBE_ARMED"] = "1"
        with suppress(Stopped):
            litmlp.fit(**arguments)
            raise AssertionError("the signal did not stop the run")
        del os.environ["PROBE_ARMED"]
        loop = torch.load(directory / "checkpoints/last.ckpt")["loops"]["fit_loop"]
        assert loop["epoch_loop.batch_progress"]["total"]["completed"] >= SIGNAL_BATCH
        arguments["inference_mode"] = False  # which may change on a resume
    result = litmlp.fit(**arguments)
    flags, output = Flags(["--config", config_path]), Path(f"{name}.pt")
    commands.predict(flags, ckpt_path=directory, output=output)
    if distributed.is_initialized():
        distributed.barrier()
    return {
        "last": read_checkpoint(directory / "checkpoints/last.ckpt"),
        "best": read_checkpoint(directory / "checkpoints/best.ckpt"),
        "test": {key: value for key, value in result.scores.items() if key.startswith("test")},
        "predictions": concatenate_predictions(torch.load(output)),
    }


if __name__ == "__main__":
    outcomes = {}
    for name in CONFIGS:
        path = write_config(name, int(os.environ["WORLD_SIZE"]))
        outcomes[name] = {
            "stock": run_stock(path),
            "uninterrupted": run_litmlp(path, name),
            "resumed": run_litmlp(path, f"{name}_resumed", is_interrupted=True),
        }
    if distributed.get_rank() == 0:
        torch.save(outcomes, "outcomes.pt")
    distributed.barrier()
    distributed.destroy_process_group()

"""Averaging the gradients of DDP's ranks where all of them are on one machine's CPU.

gloo passes each message through threads of its own, which takes longer than a small network's step.
"""

import os
import secrets
import select
import sys
import time
from multiprocessing.connection import Client, Connection, Listener

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, distributed
from torch.distributed.constants import default_pg_timeout
from torch.nn.parallel import DistributedDataParallel

MOST_BYTES = 2**22  # of all ranks' gradients together; beyond that, gloo's ring is the better way
SPIN_SECONDS = 0.002  # waking a process that has gone to sleep takes a good part of a step


class LocalAllReduce(Callback):
    """DDP's communication hook: rank 0 adds up the others' gradients, and sends the mean back."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model, ranks = trainer.strategy.model, trainer.world_size
        is_local = trainer.num_nodes == 1 and pl_module.device.type == "cpu"
        size = ranks * sum(weight.nbytes for weight in pl_module.parameters())
        suits = is_local and ranks > 1 and size <= MOST_BYTES and sys.platform == "linux"
        if suits and isinstance(model, DistributedDataParallel):
            self._peers, self._is_first = _connect(trainer), trainer.is_global_zero
            model.register_comm_hook(ranks, self._average)

    def _average(self, ranks: int, bucket: distributed.GradBucket) -> torch.futures.Future[Tensor]:
        gradients = bucket.buffer().div_(ranks)
        try:
            if self._is_first:
                theirs = torch.empty_like(gradients)
                for peer in self._peers:  # always in one order, so that a run repeats exactly
                    gradients += _receive(peer, theirs)
            for peer in self._peers:
                peer.send_bytes(_bytes_of(gradients))
            if not self._is_first:
                _receive(self._peers[0], gradients)
        except (EOFError, ConnectionError) as error:
            raise RuntimeError("Connection closed by peer") from error  # as gloo says it
        done = torch.futures.Future[Tensor]()
        done.set_result(gradients)
        return done


def _connect(trainer: Trainer) -> list[Connection]:
    """Rank 0's connections to the other ranks, in their order, or another rank's to it."""
    # An address that begins with a zero byte needs no file.
    own = f"\0litmlp-{secrets.token_hex(8)}", secrets.token_bytes()
    if not trainer.is_global_zero:
        address, key = trainer.strategy.broadcast(own)
        peer = Client(address, authkey=key)
        peer.send(trainer.global_rank)
        return [peer]
    with Listener(own[0], authkey=own[1], backlog=trainer.world_size) as listener:
        trainer.strategy.broadcast(own)
        peers = [listener.accept() for _ in range(trainer.world_size - 1)]
    return sorted(peers, key=lambda peer: peer.recv())


def _receive(peer: Connection, into: Tensor) -> Tensor:
    patience, waiting = time.monotonic() + SPIN_SECONDS, select.poll()
    waiting.register(peer, select.POLLIN)
    while not waiting.poll(0) and time.monotonic() < patience:
        os.sched_yield()
    if not waiting.poll(default_pg_timeout.total_seconds() * 1000):
        raise TimeoutError("Another rank has stopped taking steps.")
    peer.recv_bytes_into(_bytes_of(into))
    return into


def _bytes_of(values: Tensor) -> memoryview:
    return values.view(torch.uint8).numpy().data

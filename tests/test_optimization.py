"""Parameter groups and outside optimisers give the weights of a plain PyTorch loop."""

import copy
import json
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import BackboneFinetuning, LambdaCallback, ModelCheckpoint
from probes import probe
from support import assert_identical, bare_trainer
from torch import nn, optim
from torch.optim.lr_scheduler import CosineAnnealingLR, CyclicLR, OneCycleLR

import litmlp
from litmlp.data import Iris
from litmlp.models import LitMLP, Sizes
from litmlp.models.memory import count_state_buffers
from litmlp.networks import MLP

NETWORK = partial(MLP, hidden=[5], activation="tanh")
RULES = [
    {"pattern": "*.bias", "weight_decay": 0},
    {"pattern": "0.*", "lr_scale": 0.5},
    {"pattern": "2.bias", "lr": 0.003},
]
STEP_COUNT = 8


class SignDescent(optim.Optimizer):
    def __init__(self, params, lr: float = 0.01):
        super().__init__(params, {"lr": lr})

    def step(self, closure=None):
        loss = closure() if closure else None
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.data -= group["lr"] * parameter.grad.sign()
        return loss


class DeclaredSignDescent(SignDescent):
    elementwise = True


class NormalizedAdam(optim.Adam):
    elementwise = False


@pytest.fixture
def schedule_free():
    return partial(pytest.importorskip("schedulefree").AdamWScheduleFree, lr=0.05)


def get_member_weights(model):
    weights = model.members.base_network.state_dict()
    if model.members.count == 1:
        return [dict(weights)]
    return [{name: w[k] for name, w in weights.items()} for k in range(model.members.count)]


def fit_model(trainer_options=None, **arguments):
    """Return the trained LitMLP, and each member's initial network."""
    torch.manual_seed(0)
    model = LitMLP(sizes=Sizes.of(Iris()), network=NETWORK, **arguments).double()
    networks = [NETWORK(4, 3).double() for _ in range(model.members.count)]
    for network, weights in zip(networks, get_member_weights(model), strict=True):
        network.load_state_dict(weights)
    options = {"max_steps": STEP_COUNT, "limit_val_batches": 0, "precision": "64-true"}
    bare_trainer(**options | (trainer_options or {})).fit(model, Iris())
    return model, networks


def train_plain(network, *steppers, step_count=STEP_COUNT):
    features, targets = Iris().tensors_on_host("train", torch.float64)
    for _ in range(step_count):
        network.zero_grad()
        nn.functional.cross_entropy(network(features), targets).backward()
        for stepper in steppers:
            stepper.step()


def assert_weights_close(weights, network):
    torch.testing.assert_close(weights, dict(network.state_dict()), rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("members", "rates"), [(1, [0.02]), (2, [0.02]), (1, [0.02, 0.05]), (2, [0.02, 0.05])]
)
def test_parameter_groups_match_plain_pytorch(members, rates):
    scheduler = partial(CosineAnnealingLR, T_max=10)
    model, networks = fit_model(
        optimizer=partial(optim.AdamW, weight_decay=2.0),
        scheduler=scheduler,
        parameter_groups=RULES,
        members=members,
        member_settings=[{"lr": rate} for rate in rates],
    )
    for index, network in enumerate(networks):
        rate = rates[index // members]
        groups = [
            {"params": [network[0].weight], "lr": rate / 2},
            {"params": [network[0].bias], "lr": rate / 2, "weight_decay": 0},
            {"params": [network[2].weight]},
            {"params": [network[2].bias], "lr": 0.003, "weight_decay": 0},
        ]
        optimizer = optim.AdamW(groups, lr=rate, weight_decay=2.0)
        train_plain(network, optimizer, scheduler(optimizer))
        assert_weights_close(get_member_weights(model)[index], network)


@pytest.mark.parametrize(
    "scheduler",
    [
        None,
        partial(OneCycleLR, max_lr=0.1),
        partial(CyclicLR, base_lr=0.01, max_lr=0.1, step_size_up=2),
    ],
)
def test_lr_scale_holds_through_warmup_and_schedulers(scheduler):
    def record_rates(**arguments):
        rates = []
        callback = LambdaCallback(
            on_before_optimizer_step=lambda _, __, optimizer: rates.append(
                [group["lr"] for group in optimizer.param_groups]
            )
        )
        fit_model({"callbacks": [callback]}, scheduler=scheduler, warmup=3, **arguments)
        return torch.tensor(rates)

    rates = record_rates(parameter_groups=[{"pattern": "0.*", "lr_scale": 0.25}])
    torch.testing.assert_close(rates, record_rates() * torch.tensor([1, 0.25]))


@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"pattern": "net.*", "lr": 1}, r"one of: 0\.weight, 0\.bias, 2\.weight, 2\.bias\.$"),
        ({"pattern": "*"}, "at least one option"),
        ({"lr": 0.1}, "needs a pattern"),
        ({"pattern": "*", "weight_decai": 0}, "Did you mean weight_decay"),
        ({"pattern": "*", "lr": -1}, "Invalid learning rate"),
        ({"pattern": "*", "lr_scale": -1}, "at least 0"),
    ],
)
def test_invalid_group_is_rejected(members, rule, message):
    with pytest.raises(litmlp.LitmlpError, match=message):
        fit_model(members=members, parameter_groups=[rule])


def test_parameter_groups_reject_finetuning_and_lbfgs():
    with pytest.raises(litmlp.LitmlpError, match="parameter_groups"):
        fit_model({"callbacks": [BackboneFinetuning()]}, parameter_groups=RULES)
    with pytest.raises(litmlp.LitmlpError, match="parameter groups"):
        fit_model(optimizer=optim.LBFGS, parameter_groups=RULES)


@pytest.mark.parametrize(
    "arguments",
    [{"optimizer": DeclaredSignDescent}, {"optimizer": SignDescent, "elementwise_optimizer": True}],
)
def test_elementwise_optimizer_trains_members(arguments):
    model, networks = fit_model(members=2, **arguments)
    for weights, network in zip(get_member_weights(model), networks, strict=True):
        train_plain(network, SignDescent(network.parameters()))
        assert_weights_close(weights, network)


@pytest.mark.parametrize(
    ("optimizer", "is_declared", "message"),
    [
        (SignDescent, False, "elementwise_optimizer"),
        (NormalizedAdam, False, "NormalizedAdam would"),
        (optim.Adafactor, True, "Adafactor would"),
        (optim.Muon, True, "Muon would"),
    ],
)
def test_coupling_optimizer_is_rejected(optimizer, is_declared, message):
    with pytest.raises(litmlp.LitmlpError, match=message):
        fit_model(members=2, optimizer=optimizer, elementwise_optimizer=is_declared)


def test_muon_leaves_biases_to_adamw():
    model, (network,) = fit_model(
        optimizer=partial(optim.Muon, lr=0.02, weight_decay=0.5),
        parameter_groups=[{"pattern": "2.bias", "weight_decay": 0}],
    )
    muon = optim.Muon([network[0].weight, network[2].weight], lr=0.02, weight_decay=0.5)
    biases = [{"params": [network[0].bias]}, {"params": [network[2].bias], "weight_decay": 0}]
    train_plain(network, muon, optim.AdamW(biases, lr=0.02, weight_decay=0.5))
    assert_weights_close(get_member_weights(model)[0], network)


@pytest.mark.parametrize(
    "factory",
    [
        *(optim.SGD, optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam, optim.Muon),
        *(optim.Adadelta, optim.Rprop, optim.RMSprop, optim.Adagrad, optim.ASGD),
        partial(optim.SGD, momentum=0.9),
        partial(optim.Adam, amsgrad=True),
    ],
)
def test_memory_estimate_matches_optimizer_state(factory):
    parameter = nn.Parameter(torch.ones(2, 2))
    parameter.grad = torch.ones(2, 2)
    optimizer = factory([parameter])
    optimizer.step()
    buffers = [value for value in optimizer.state[parameter].values() if value.numel() == 4]
    assert count_state_buffers(factory) == len(buffers)


@pytest.mark.parametrize("rates", [[0.05], [0.05, 0.02]])
@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("weights_only", [False, True])
def test_schedule_free_keeps_and_saves_eval_weights(schedule_free, rates, validates, weights_only):
    saver = ModelCheckpoint(
        ".", "{step}", every_n_train_steps=5, save_top_k=-1, save_weights_only=weights_only
    )
    model, networks = fit_model(
        {"limit_val_batches": int(validates), "callbacks": [saver], "enable_checkpointing": True},
        optimizer=schedule_free,
        elementwise_optimizer=True,
        member_settings=[{"lr": rate} for rate in rates],
    )
    kept = copy.deepcopy(get_member_weights(model))
    model.load_state_dict(torch.load("step=5.ckpt", weights_only=True)["state_dict"])
    for step_count, member_weights in (STEP_COUNT, kept), (5, get_member_weights(model)):
        for weights, network, rate in zip(
            member_weights, copy.deepcopy(networks), rates, strict=True
        ):
            optimizer = schedule_free(network.parameters(), lr=rate)
            optimizer.train()
            train_plain(network, optimizer, step_count=step_count)
            optimizer.eval()
            assert_weights_close(weights, network)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--model.optimizer Muon",
        "--model.optimizer schedulefree.AdamWScheduleFree",
        "--model.optimizer schedulefree.AdamWScheduleFree --model.averaging 0.1",
        "--model.optimizer schedulefree.AdamWScheduleFree --model.elementwise_optimizer true "
        "--model.member_settings '[{lr: 0.02}, {lr: 0.05}]'",
        "--model.optimizer AdamW --model.members 2 --model.warmup 50",
    ],
)
def test_stopped_run_resumes_to_identical_weights(cli, flags):
    if "schedulefree" in flags:
        pytest.importorskip("schedulefree")
    command = f"fit --recipe circles {flags} --lr 0.05 --trainer.max_epochs 150 "
    command += f"--model.parameter_groups '{json.dumps(RULES[:2])}' "
    expected = cli(command).run
    cli(command, probe("SignalAt", batch=33), status=130)
    resumed = cli(command, probe("SignalAt", batch=33), "--resume").run
    assert_identical(resumed.weights("last"), expected.weights("last"))
    assert_identical(resumed.weights(), expected.weights())
    assert resumed.metrics["test/accuracy"] > 0.75
    trust = ["--config", resumed.path / "config.yaml"] if "schedulefree" in flags else []
    output = cli("test --ckpt_path", resumed.path, *trust).out
    assert f"{resumed.metrics['test/loss']:.4f}" in output


@pytest.mark.slow
def test_stacked_sweep_varies_base_rate_of_parameter_groups(cli):
    flags = "--recipe circles --model.optimizer AdamW --model.optimizer.weight_decay 1 "
    flags += (
        f"--trainer.max_epochs 30 --model.warmup 5 --model.parameter_groups '{json.dumps(RULES)}'"
    )
    assert "run alone" not in cli(f"sweep {flags} --vary lr [0.01,0.05] --seeds 2").out
    trials = pd.read_csv(next(Path().glob("lightning_logs/*/sweep_*/sweep.csv")))
    assert len(trials) == 4
    for trial in trials.to_dict("records"):
        run = cli(f"fit {flags} --lr {trial['lr']} --seed_everything {trial['seed']}").run
        assert trial["val/loss"] == pytest.approx(run.metrics["val/loss"], abs=1e-5)

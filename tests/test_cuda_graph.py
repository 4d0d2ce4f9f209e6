"""The `CUDAGraph` callback gives the eager step's results bit for bit, or falls back.

Each test runs on a CPU with an emulated graph and, with `--gpu`, on a GPU with a real one.
"""

import copy
import random
from functools import partial

import pytest
import torch
from emulated_graph import capture_emulated_graph
from lightning import Callback
from lightning.pytorch.callbacks import (
    EarlyStopping,
    GradientAccumulationScheduler,
    LambdaCallback,
    LearningRateMonitor,
    ModelCheckpoint,
    StochasticWeightAveraging,
)
from lightning.pytorch.loggers import CSVLogger
from support import ROOT, assert_identical, bare_trainer, logged
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import litmlp
from litmlp.callbacks import Averaging, CUDAGraph, Curves
from litmlp.callbacks.cuda_graph import MAX_GRAPHS
from litmlp.callbacks.cuda_graph_checks import find_unsupported_feature
from litmlp.callbacks.hooks import find_callback
from litmlp.data import Circles
from litmlp.errors import LitmlpError
from litmlp.models import LitMLP, Sizes
from litmlp.networks import MLP

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU and --gpu")
STEP_COUNT = 40
INTERVALS = "--trainer.log_every_n_steps 13 --trainer.val_check_interval 13"
TABLE = "--data.path customers.csv --data.drop [comment] --data.batch_size 48 --model.patience null"
CHURN = f"{TABLE} --data.target Churn"
SPEND = f"{TABLE} --data.target spend"
DIGITS = f"--config {ROOT}/configs/digits.yaml --data.batch_size 250 --model.network.hidden [16,16]"
STEP_LR = "--model.scheduler StepLR --model.scheduler.step_size 2 --model.scheduler.gamma 0.7"
CONFIGURATIONS = {
    "default_table_model": CHURN,
    "dropout_warmup_scheduler_clipping": (
        f"{DIGITS} --model.network.dropout 0.3 --model.warmup 8 {STEP_LR} "
        "--model.scheduler_interval step --trainer.gradient_clip_val 0.1 --model.averaging 0.1"
    ),
    "epoch_scheduler": f"{DIGITS} {STEP_LR}",
    "one_cycle": (
        f"{DIGITS} --model.scheduler OneCycleLR --model.scheduler.max_lr 0.01 "
        "--model.scheduler.cycle_momentum false"
    ),
    "plateau": (
        f"{DIGITS} --model.scheduler ReduceLROnPlateau "
        "--model.scheduler.patience 0 --model.scheduler.threshold 0.9"
    ),
    # A graph reads lr as float32, and SGD's eager kernel may read it as float64: use powers of 2.
    "sgd_momentum": f"{DIGITS} --model.optimizer SGD --lr 0.0625 --model.optimizer.momentum 0.9",
    "batch_norm": f"{DIGITS} --model.network.norm batch",
    "clipping_by_value": (
        f"{DIGITS} --trainer.gradient_clip_val 0.01 --trainer.gradient_clip_algorithm value"
    ),
    "members": (
        f"{DIGITS} --model.members 3 --model.network.dropout 0.2 --model.network.norm batch "
        "--trainer.gradient_clip_val 0.1"
    ),
    "member_settings": (
        f"{DIGITS} --model.members 2 --model.warmup 5 {STEP_LR} --trainer.gradient_clip_val 0.1 "
        "--model.member_settings '[{lr: 0.01}, {lr: 0.001, weight_decay: 0.1}]'"
    ),
    "row_weights": f"{CHURN} --data.weight spend --model.network.dropout 0.1",
    "streamed": f"{CHURN} --data.weight spend --data.stream_above 0",
    "intervals_in_time_order": f"{SPEND} --data.time joined --interval 0.9",
    "tweedie": f"{SPEND} --model.loss tweedie --data.folds 1",
    "several_targets": f"{TABLE} --data.target [spend,age]",
    "full_batch": f"--config {ROOT}/configs/xor.yaml --lr 0.5 --model.optimizer.fused true",
    "bf16_table": f"{CHURN} --trainer.precision bf16-mixed",
    "bf16_dropout": f"{DIGITS} --model.network.dropout 0.3 --trainer.precision bf16-mixed",
}
QUICK_CONFIGURATIONS = ("default_table_model", "dropout_warmup_scheduler_clipping")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        capture_module = "litmlp.callbacks.cuda_graph_capture"
        monkeypatch.setattr("litmlp.callbacks.cuda_graph.DEVICE_TYPE", "cpu")
        monkeypatch.setattr(f"{capture_module}.capture_graph", capture_emulated_graph)
        # Unlike the CUDA kernels, the CPU's use the learning rate in float64.
        monkeypatch.setattr(f"{capture_module}.SCALAR_DTYPE", torch.float64)
    return request.param


class StateRecorder(Callback):
    """Copies everything that the steps have computed, before the best weights are restored."""

    def on_train_end(self, trainer, pl_module):
        averaging = find_callback(trainer, Averaging)
        curves = find_callback(trainer, Curves)
        optimizer_state = trainer.optimizers[0].state_dict()
        self.param_groups = optimizer_state["param_groups"]
        state = {
            "weights": pl_module.state_dict(),
            "optimizer": optimizer_state["state"],
            "average": averaging.average if averaging else {},
            "history": curves.history if curves else {},
            "metrics": trainer.callback_metrics,
            "global_step": trainer.global_step,
        }
        self.state = copy.deepcopy(state)


def assert_same_state(actual, expected):
    assert_identical(actual.state, expected.state)
    assert actual.param_groups == expected.param_groups


def fit_flags(flags, device, *callbacks, **options):
    recorder = StateRecorder()
    defaults = {"save": False, "verbose": False, "splits": (), "max_steps": STEP_COUNT}
    litmlp.fit(
        flags=f"{INTERVALS} {flags}",
        accelerator=device,
        callbacks=[*callbacks, recorder],
        **defaults | options,
    )
    return recorder


def fit_module(device, *callbacks, create_module=LitMLP, loader=None, ckpt_path=None, **options):
    """Train under a stock Trainer, where `training_step` logs in every step."""
    torch.manual_seed(0)
    random.seed(0)
    recorder = StateRecorder()
    data = Circles(batch_size=150)
    module = create_module(sizes=Sizes.of(data))
    options = {"max_steps": STEP_COUNT, "limit_val_batches": 0} | options
    trainer = bare_trainer(
        accelerator=device, devices=1, callbacks=[*callbacks, recorder], **options
    )
    trainer.fit(module, loader or data, ckpt_path=ckpt_path)
    assert not {"optimizer_step", "training_step", "backward", "log"} & set(vars(module))
    return recorder


def compare_with_eager(device, create_callbacks=list, trusted_modules=(), **options):
    graph = CUDAGraph(trusted_modules)
    actual = fit_module(device, graph, *create_callbacks(), **options)
    assert_same_state(actual, fit_module(device, *create_callbacks(), **options))
    return graph


def mark_slow_except(names, quick_names):
    return [pytest.param(n, marks=[] if n in quick_names else pytest.mark.slow) for n in names]


@pytest.mark.parametrize("name", mark_slow_except(CONFIGURATIONS, QUICK_CONFIGURATIONS))
def test_graph_matches_eager(device, customers, name):
    graph = CUDAGraph()
    actual = fit_flags(CONFIGURATIONS[name], device, graph)
    assert graph.fallback_reason is None
    assert graph.replay_count >= 0.75 * STEP_COUNT
    assert graph.capture_count <= 2  # a full batch and a short last batch
    assert {"train/loss", "gradient_norm/layer_1"} <= set(actual.state["history"])
    assert_same_state(actual, fit_flags(CONFIGURATIONS[name], device))


@pytest.mark.slow
def test_command_line_run_logs_same_curves(device, cli, customers, monkeypatch):
    graphs = []
    monkeypatch.setattr(CUDAGraph, "teardown", lambda self, *_, **__: graphs.append(self))
    command = f"fit {CHURN} {INTERVALS} --trainer.max_steps 60 --trainer.accelerator {device}"
    expected = cli(command, logs=True).run
    actual = cli(command, "--trainer.callbacks+=litmlp.callbacks.CUDAGraph", logs=True).run
    assert graphs[0].replay_count >= 45
    assert graphs[0].capture_count <= 2
    assert_identical(actual.weights(), expected.weights())
    for tag in "train/loss", "val/loss", "gradient_norm/layer_1", "members/train_loss_p90":
        assert logged(actual, tag) == logged(expected, tag) != []


@pytest.mark.slow
def test_monitored_training_loss_is_logged_by_replays(device, customers):
    def fit_with_monitor(*callbacks):
        return fit_flags(CHURN, device, *callbacks, EarlyStopping("train/loss", patience=100))

    graph = CUDAGraph()
    assert_same_state(fit_with_monitor(graph), fit_with_monitor())
    assert graph.replay_count >= 30


def test_stock_trainer_logs_loss_of_every_step(device):
    def collect_losses(*callbacks):
        losses = []

        def record_loss(trainer, module, outputs, *_):
            losses.append((outputs["loss"], trainer.callback_metrics["train/loss"].clone()))

        fit_module(device, *callbacks, LambdaCallback(on_train_batch_end=record_loss))
        return losses

    graph = CUDAGraph()
    assert_identical(collect_losses(graph), collect_losses())
    assert graph.replay_count >= 30


def test_gradients_are_readable_after_replay(device):
    def collect_gradients(*callbacks):
        gradients = []

        def record_gradients(trainer, module, *_):
            gradients.append([parameter.grad.clone() for parameter in module.parameters()])

        recorder = LambdaCallback(on_train_batch_end=record_gradients)
        fit_module(device, *callbacks, recorder, log_every_n_steps=7)
        return gradients

    graph = CUDAGraph()
    assert_identical(collect_gradients(graph), collect_gradients())
    assert graph.replay_count >= 25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first_mode", "second_mode"),
    [
        ("graph", "graph"),
        ("graph", "eager"),
        ("eager", "graph"),
        ("graph", "host"),
        ("host", "graph"),
    ],
)
def test_resume_matches_uninterrupted_eager_run(device, first_mode, second_mode):
    scheduler = partial(torch.optim.lr_scheduler.CosineAnnealingLR, T_max=STEP_COUNT)
    create_module = partial(
        LitMLP, members=2, averaging=0.1, warmup=4, scheduler=scheduler, scheduler_interval="step"
    )

    def fit_in_mode(mode, *callbacks, **options):
        graphs = [CUDAGraph()] if mode == "graph" else []
        mode_device = "cpu" if mode == "host" else device
        result = fit_module(
            mode_device, *graphs, *callbacks, create_module=create_module, **options
        )
        assert all(graph.replay_count > 15 for graph in graphs)
        return result

    expected = fit_in_mode("eager")
    saver = ModelCheckpoint(".", "{step}", every_n_train_steps=17, save_top_k=-1)
    fit_in_mode(first_mode, saver, enable_checkpointing=True)
    actual = fit_in_mode(second_mode, ckpt_path="step=17.ckpt")
    if "host" in (first_mode, second_mode):  # a CPU rounds differently
        torch.testing.assert_close(
            actual.state, expected.state, rtol=1e-3, atol=1e-5, check_device=False
        )
    else:
        assert_same_state(actual, expected)


@pytest.mark.slow
def test_divergence_is_detected_at_same_step(device):
    flags = f"--config {ROOT}/configs/exam_scores.yaml --lr 1000"
    graph = CUDAGraph()
    with pytest.raises(LitmlpError, match="NaN or infinite") as expected:
        fit_flags(f"{flags} --model.optimizer.momentum 0.5", device)
    with pytest.raises(LitmlpError) as actual:
        fit_flags(f"{flags} --model.optimizer.momentum 0.5", device, graph)
    assert str(actual.value) == str(expected.value)
    assert graph.replay_count > 0


# User code inside the step. Each piece behaves differently late in the run, after any capture.


class ScaledLossModule(LitMLP):
    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx) * (2 if self.global_step > 20 else 1)


class ClampingModule(LitMLP):
    def on_before_optimizer_step(self, optimizer):
        if self.global_step > 20:
            nn.utils.clip_grad_value_(self.parameters(), 0.001)


class RandomScale(nn.Linear):
    def forward(self, features):
        return super().forward(features) * random.random()


class StaticNetwork(nn.Linear):
    def forward(self, features):
        return super().forward(features).tanh()


class SynchronizingNetwork(nn.Linear):
    def forward(self, features):
        logits = super().forward(nn.functional.dropout(features, 0.2))
        return logits if features.sum() > 0 else -logits


class GradientScaler(Callback):
    def on_after_backward(self, trainer, pl_module):
        if trainer.global_step > 20:
            next(pl_module.parameters()).grad.mul_(2)


class OutputKeeper(Callback):
    def on_train_start(self, trainer, pl_module):
        self.logits = pl_module(torch.zeros(3, 2, device=pl_module.device))


def compute_random_loss(logits, targets):
    return (logits - targets).square() * random.random()


def run_at_step(step, function):
    """Return a factory for a callback that calls `function(module)` before one step."""

    def call_function(trainer, module, *_):
        if trainer.global_step == step:
            function(module)

    return lambda: [LambdaCallback(on_train_batch_start=call_function)]


def add_forward_hook(module):
    module.net[0].register_forward_hook(lambda layer, inputs, output: output * random.random())


def add_gradient_hook(module):
    module.net[0].weight.register_hook(lambda gradient: gradient * random.random())


def add_optimizer_hook(module):
    module.trainer.optimizers[0].register_step_post_hook(
        lambda *_: module.net[0].weight.detach().mul_(random.random())
    )


ONE_CYCLE = partial(torch.optim.lr_scheduler.OneCycleLR, max_lr=0.01, total_steps=STEP_COUNT)
CUMULATIVE_NORM = partial(nn.BatchNorm1d, momentum=None)
FALLBACKS = {
    "training_step_override": ({"create_module": ScaledLossModule}, "the step"),
    "module_hook": ({"create_module": ClampingModule}, __name__),
    "callback_hook": ({"create_callbacks": lambda: [GradientScaler()]}, "on_after_backward"),
    "user_network": ({"create_module": partial(LitMLP, network=RandomScale)}, __name__),
    "user_loss": ({"create_module": partial(LitMLP, loss=compute_random_loss)}, __name__),
    "late_forward_hook": ({"create_callbacks": run_at_step(20, add_forward_hook)}, __name__),
    "late_gradient_hook": ({"create_callbacks": run_at_step(20, add_gradient_hook)}, __name__),
    "late_optimizer_hook": ({"create_callbacks": run_at_step(20, add_optimizer_hook)}, __name__),
    "trusted_network_synchronizes": (
        {
            "create_module": partial(LitMLP, network=SynchronizingNetwork),
            "trusted_modules": [__name__],
        },
        "synchronizing",
    ),
    "torch_layer_synchronizes": (
        {
            "create_module": partial(
                LitMLP, network=lambda i, o: nn.Sequential(CUMULATIVE_NORM(i), nn.Linear(i, o))
            )
        },
        "synchronizing",
    ),
    "live_autograd_graph": ({"create_callbacks": lambda: [OutputKeeper()]}, "detach()"),
    "accumulation": ({"accumulate_grad_batches": 2}, "accumulate_grad_batches"),
    "late_accumulation": (
        {"create_callbacks": lambda: [GradientAccumulationScheduler({3: 2})]},
        "accumulate_grad_batches",
    ),
    "float64": ({"precision": "64-true"}, "64-true"),
    "anomaly_mode": ({"detect_anomaly": True}, "anomaly"),
    "rmsprop": ({"create_module": partial(LitMLP, optimizer=torch.optim.RMSprop)}, "RMSprop"),
    "cyclic_momentum": ({"create_module": partial(LitMLP, scheduler=ONE_CYCLE)}, "keep changing"),
}
QUICK_FALLBACKS = ("training_step_override", "late_gradient_hook", "trusted_network_synchronizes")


@pytest.mark.parametrize("name", mark_slow_except(FALLBACKS, QUICK_FALLBACKS))
def test_unsafe_step_falls_back(device, name):
    options, expected_reason = FALLBACKS[name]
    graph = compare_with_eager(device, **options)
    assert expected_reason in graph.fallback_reason
    assert (graph.replay_count > 0) == name.startswith("late_")


def test_cpu_falls_back():
    graph = compare_with_eager("cpu")
    assert graph.fallback_reason == "the device is cpu"


@needs_gpu
def test_float16_falls_back():
    assert "16-mixed" in compare_with_eager("cuda", precision="16-mixed").fallback_reason


def test_ddp_falls_back():
    trainer = bare_trainer(strategy="ddp", devices=2)
    assert "DDPStrategy" in find_unsupported_feature(trainer, ())


@pytest.mark.slow
@pytest.mark.parametrize("method", ["argument", "in_place", "wrapper"])
def test_compiled_network_falls_back(device, monkeypatch, method):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))

    def create_module(sizes):
        module = LitMLP(sizes=sizes, compile=method == "argument")
        if method == "in_place":
            module.net.compile()
        elif method == "wrapper":
            module.net = torch.compile(module.net)
        return module

    graph = compare_with_eager(device, create_module=create_module, max_steps=8)
    assert "compiled" in graph.fallback_reason


def test_trusted_network_is_captured(device):
    create_module = partial(LitMLP, network=StaticNetwork)
    graph = compare_with_eager(device, create_module=create_module, trusted_modules=[__name__])
    assert graph.replay_count >= 30


def replace_weight_memory(module):
    module.net[0].weight.data = module.net[0].weight.data / 2


def reload_optimizer_state(module):
    optimizer = module.trainer.optimizers[0]
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))


STATE_CHANGES = {
    "dropout_rate": lambda module: setattr(module.net[2], "p", 0.5),
    "evaluation_mode": lambda module: module.net.eval(),
    "frozen_layer": lambda module: module.net[0].requires_grad_(False),
    "replaced_layer": lambda module: module.net.__setitem__(1, nn.Tanh()),
    "replaced_memory": replace_weight_memory,
    "weight_decay": lambda m: m.trainer.optimizers[0].param_groups[0].update(weight_decay=0.1),
    "loss": lambda module: setattr(module.task, "chosen_loss", "mse"),
    "optimizer_state": reload_optimizer_state,
    "clipping": lambda module: setattr(module.trainer, "gradient_clip_val", 0.01),
}


@pytest.mark.parametrize("name", mark_slow_except(STATE_CHANGES, ["dropout_rate"]))
def test_state_change_triggers_new_capture(device, name):
    create_module = partial(LitMLP, network=partial(MLP, dropout=0.1), averaging=0.1)
    create_callbacks = run_at_step(20, STATE_CHANGES[name])
    graph = compare_with_eager(device, create_callbacks, create_module=create_module)
    assert graph.fallback_reason is None
    assert graph.capture_count == 4  # two batch shapes, before and after


def test_average_includes_weight_changes_by_earlier_callback(device):
    def clamp_weights(trainer, module, *_):
        module.net[0].weight.detach().clamp_(-0.1, 0.1)

    graph = compare_with_eager(
        device,
        lambda: [LambdaCallback(on_train_batch_end=clamp_weights)],
        create_module=partial(LitMLP, averaging=0.1),
    )
    assert graph.replay_count >= 30


@pytest.mark.slow
def test_lightning_callbacks_keep_graph(device):
    def create_callbacks():
        return [
            EarlyStopping("train/loss", patience=100),
            LearningRateMonitor(),
            StochasticWeightAveraging(0.01, swa_epoch_start=3, annealing_epochs=2),
        ]

    options = {"max_steps": -1, "max_epochs": 8, "logger": CSVLogger(".")}
    assert compare_with_eager(device, create_callbacks, **options).replay_count >= 20


@pytest.mark.slow
def test_data_loader_with_many_batch_shapes(device):
    rows = TensorDataset(*Circles().tensors("train"))
    batches = [list(range(size, 2 * size)) for size in range(10, 16)]
    loader = DataLoader(rows, batch_sampler=batches, pin_memory=device == "cuda")
    graph = compare_with_eager(device, loader=loader)
    assert graph.capture_count == MAX_GRAPHS


@needs_gpu
def test_capturable_optimizer_is_captured():
    optimizer = partial(torch.optim.RMSprop, lr=0.001, capturable=True)
    create_module = partial(LitMLP, optimizer=optimizer)
    graph = CUDAGraph()
    actual = fit_module("cuda", graph, create_module=create_module)
    expected = fit_module("cuda", create_module=create_module)
    assert graph.replay_count >= 30
    torch.testing.assert_close(actual.state["weights"], expected.state["weights"])


@needs_gpu
def test_replay_does_not_synchronize(customers):
    def forbid_synchronization(trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if 27 <= trainer.global_step < 37 else "default")

    graph = CUDAGraph()
    try:
        fit_flags(CHURN, "cuda", graph, LambdaCallback(on_train_batch_start=forbid_synchronization))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert graph.replay_count >= 30


@needs_gpu
def test_too_little_memory_falls_back(monkeypatch):
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda device: (1000, 10**9))
    assert "memory" in compare_with_eager("cuda").fallback_reason

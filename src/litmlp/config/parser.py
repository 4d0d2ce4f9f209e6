"""LightningCLI, which turns config files and flags into a model, data and Trainer arguments."""

import inspect
from argparse import SUPPRESS, ArgumentError
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, Self

import yaml
from lightning import LightningModule, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from litmlp.config.arguments import Flags
from litmlp.config.classes import describe, with_public_names, without_namesakes
from litmlp.config.decay import without_inherited_decay
from litmlp.config.parser_errors import as_one_line
from litmlp.config.yaml_text import PARSER_MODE, dump_inline, quote_column_names
from litmlp.data import TabularDataModule
from litmlp.errors import LitmlpError, suggest
from litmlp.private import narrowing_classes
from litmlp.quiet import without_noise
from litmlp.tables.files import name_of

DEFAULT_MODEL = (
    "--model=litmlp.models.LitMLP",
    "--model.network=litmlp.networks.MLP",
    "--model.optimizer=torch.optim.Adam",
)
TRAINER_DEFAULTS = {
    "devices": 1,  # "auto" would start DDP on any node with several GPUs
    "check_val_every_n_epoch": None,  # chosen from the run's length
    "num_sanity_val_steps": 0,  # the first validation comes early anyway
    "enable_model_summary": False,
}
# For a user's own module, these two are Lightning's again.
STOCK_TRAINER_DEFAULTS = TRAINER_DEFAULTS | {
    "check_val_every_n_epoch": 1,
    "num_sanity_val_steps": None,
}
# A stock config.yaml also has the arguments of `trainer.fit`, `test` or `predict`.
STOCK_COMMAND_KEYS = ("ckpt_path", "weights_only", "verbose", "return_predictions")
UNSERIALISED = "Unable to serialize instance "
# The data's settings that say where it lies.
PATHS = ("data_dir", "path", "val_path", "test_path", "cache_dir")


@dataclass
class Config:
    """What a command works with. `settings` describes the rest in plain values, as config.yaml."""

    model: LightningModule
    data: Any
    trainer: dict[str, Any]
    settings: dict[str, Any]
    resume: bool | str = field(default=False)
    unpickles: bool = False  # whether checkpoints may hold any object

    @classmethod
    def of(cls, model: LightningModule, data: Any, trainer_defaults: dict[str, Any]) -> Self:
        """From objects and the default settings, without the parser, which takes a while."""
        parameters = inspect.signature(Trainer).parameters.values()
        trainer = {each.name: each.default for each in parameters} | trainer_defaults
        settings = {"seed_everything": 0, "trainer": dict(trainer), "model": describe(model)}
        settings |= {"data": describe(data), "name": None, "init_from": None}
        settings |= {"monitor": None, "metric_mode": None, "keep_weights": "best"}
        return cls(model, data, trainer, settings | {"auto_precision": False, "baselines": True})

    def set_trainer(self, arguments: dict[str, Any]) -> None:
        """Callbacks are added to the config's own. Any other argument replaces its value."""
        for name, value in arguments.items():
            if name not in self.trainer:
                raise LitmlpError(f"There is no argument {name}. {suggest(name, self.trainer)}")
            described = describe(value)
            if name == "callbacks":
                value = [*as_list(self.trainer[name]), *as_list(value)]
                described = [*as_list(self.settings["trainer"][name]), *as_list(described)]
            self.trainer[name], self.settings["trainer"][name] = value, described

    def fill_in(self, name_suffix: str = "") -> None:
        """Give the run a name, and make paths absolute, so that config.yaml works in any folder."""
        settings = self.settings
        arguments = (settings.get("data") or {}).get("init_args", {})
        paths: dict[str, Any] = {
            key: getattr(self.data, key, None) for key in PATHS if key in arguments
        }
        paths = {key: path for key, path in paths.items() if isinstance(path, str | Path | list)}
        file = name_of(paths["path"]).partition(".")[0] if paths.get("path") else ""
        name = settings["name"] or file or type(self.data or self.model).__name__.lower()
        settings["name"] = name + name_suffix
        if settings["init_from"]:
            settings["init_from"] = str(Path(settings["init_from"]).expanduser().absolute())
        if isinstance(self.data, TabularDataModule):  # which has made them absolute
            arguments.update(describe(paths))


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [] if value is None else [value]


def parse(
    flags: Flags,
    *,
    base: Sequence[Path | dict[str, Any]] = (),
    command: str = "fit",
    get_trainer_defaults: Callable[[type], dict[str, Any]] = lambda _: TRAINER_DEFAULTS,
) -> Config:
    """Later settings win: the default model, each of `base` in turn, and then the flags.

    Args:
        get_trainer_defaults: Returns the Trainer's defaults for the model's class.
    """
    stored_models = [item["model"] for item in base if isinstance(item, dict) and "model" in item]
    class_names = [str(model.get("class_path")).rpartition(".")[2] for model in stored_models]
    is_default_model = {*class_names, *flags.classes_of("model")} <= {"LitMLP"}
    arguments = list(DEFAULT_MODEL) if is_default_model else []
    if not any(isinstance(item, Path) or "model" in item for item in base):
        arguments += flags.get_leading_class_flags()
    for item in base:
        arguments += ["--config", str(item) if isinstance(item, Path) else dump_inline(item)]
    # Another DataModule's flags of the same names are read as stock reads them.
    argv = quote_column_names(flags) if set(flags.classes_of("data")) <= {"Table"} else flags
    with without_noise(), as_one_line(flags, command), narrowing_classes(without_namesakes):
        cli = CLI(
            get_trainer_defaults,
            args=[*without_inherited_decay(arguments + argv)],
            run=False,
            parser_kwargs={
                "prog": f"litmlp {command}",
                "exit_on_error": False,
                "allow_abbrev": False,
                "parser_mode": PARSER_MODE,
            },
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            save_config_callback=None,
        )
    settings = with_public_names(cli.config_dump)
    for key in "name_suffix", *STOCK_COMMAND_KEYS:
        settings.pop(key, None)
    for key in "optimizer", "lr_scheduler":
        if not settings.get(key):
            settings.pop(key, None)
    resume = settings.pop("resume")  # config.yaml repeats a run; it does not go on with one
    trainer = dict(cli.config_init["trainer"].items(nested=False))
    return Config(cli.model, cli.datamodule, trainer, settings, resume, flags.allows_unpickling())


class CLI(LightningCLI):
    def __init__(
        self, get_trainer_defaults: Callable[[type], dict[str, Any]], **kwargs: Any
    ) -> None:
        self.get_trainer_defaults = get_trainer_defaults
        super().__init__(**kwargs)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        """Parse once to learn the model's class, and again if that changes the defaults."""
        silent_args = [word for word in args if not word.startswith("--print_config")]
        try:
            super().parse_arguments(parser, silent_args)
        except ArgumentError:
            if silent_args == args:  # a config may be printed before it is complete
                raise
            defaults = TRAINER_DEFAULTS
        else:
            defaults = self.get_trainer_defaults(resolve_name(self.config.model.class_path))
        if defaults != TRAINER_DEFAULTS or silent_args != args:
            parser.set_defaults({f"trainer.{name}": value for name, value in defaults.items()})
            super().parse_arguments(parser, args)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        for key in STOCK_COMMAND_KEYS:
            parser.add_argument(f"--{key}", type=str | bool | None, help=SUPPRESS)
        parser.add_argument("--name", type=str | None, help="The run's folder in lightning_logs.")
        parser.add_argument("--name_suffix", type=str | None, help="Is added to the name.")
        parser.add_argument(
            "--resume",
            type=bool | Literal["job"],
            default=False,
            help="Go on with this name's newest run or, given `job`, with this Slurm job's own.",
        )
        parser.add_argument(
            "--init_from",
            type=str | None,
            help="A checkpoint or run whose weights this run starts from.",
        )
        parser.add_argument(
            "--monitor", type=str | None, help="The validation metric that selects the weights."
        )
        parser.add_argument(
            "--metric_mode",
            type=Literal["min", "max"] | None,
            help="Whether to minimise or maximise it. By default, as the metric declares.",
        )
        parser.add_argument(
            "--keep_weights",
            type=Literal["best", "last"],
            default="best",
            help="With `last`, the run still validates, and ends with its last weights.",
        )
        parser.add_argument(
            "--auto_precision",
            type=bool,
            default=False,
            help="On a GPU, use bf16-mixed if the network is large enough to gain from it.",
        )
        parser.add_argument(
            "--baselines",
            type=bool,
            default=True,
            help="For a table, also score a linear model and gradient boosting on the test rows.",
        )

    def before_instantiate_classes(self) -> None:
        # Lightning would make this itself, and check every value a second time on the way.
        text = self.parser.dump(self.config, skip_unset=False, skip_validation=True)
        # StochasticWeightAveraging has a torch.device as a default, for which its name will do.
        self.config_dump = yaml.safe_load(text.replace(f"device: {UNSERIALISED}", "device: "))

    def instantiate_trainer(self, **kwargs: Any) -> Any:
        """Left to runs/trainer.py, which first looks at the model and the data."""

"""From the arguments of `fit` to a run: its config, its folder, and what it starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import lightning
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from litmlp.checkpoint import Checkpoint, find_checkpoint
from litmlp.config.arguments import Flags
from litmlp.config.classes import describe
from litmlp.config.opening import refuse_foreign_classes, restore_data, settings_for_use
from litmlp.config.parser import PATHS, STOCK_TRAINER_DEFAULTS, TRAINER_DEFAULTS, Config, parse
from litmlp.config.recipes import TABLE, recipe_path
from litmlp.data import Table, TabularDataModule
from litmlp.data.preparation import Preparation
from litmlp.errors import LitmlpError
from litmlp.migrations import current_data_state
from litmlp.models import LitMLP
from litmlp.runs.folder import RunFolder, choose_folder, name_folder, newest_checkpoint, versions

# These say where a run trains, not what it learns.
PLACEMENT = ("accelerator", "devices", "num_nodes", "strategy", "default_root_dir")


@dataclass(frozen=True)
class Run:
    config: Config
    folder: RunFolder | None = None
    start: Checkpoint | None = None  # the last.ckpt that training goes on from
    origin: Checkpoint | None = None  # the weights of --init_from

    @property
    def runs_of_this_name(self) -> Path:
        root = str(self.config.settings["trainer"]["default_root_dir"] or ".")
        if "://" in root:
            raise LitmlpError(
                f"--trainer.default_root_dir must be a local directory, got {root}. To keep remote "
                "checkpoints too, give a ModelCheckpoint that URL as its dirpath."
            )
        return name_folder(Path(root), self.config.settings["name"])


def assemble(
    model: LightningModule | None = None,
    data: LightningDataModule | None = None,
    recipe: str | None = None,
    words: Sequence[str] = (),
    ckpt_path: str | Path | None = None,
    own: dict[str, Any] | None = None,
    trainer: dict[str, Any] | None = None,
    *,
    save: bool = False,
) -> Run:
    """`own` holds the settings that belong to no class, such as the name, or None where unset."""
    _check_types(model, data)
    own = {key: value for key, value in (own or {}).items() if value is not None}
    flags = Flags(words).plus(*(f"--{key}={_spelt(value)}" for key, value in own.items()))
    if root := (trainer or {}).get("default_root_dir"):
        flags = flags.plus("--trainer.default_root_dir", root)
    ckpt_path = ckpt_path or flags.get_config_ckpt_path()
    if ckpt_path is None and not (recipe or model or data):
        ckpt_path = _run_named_by(flags)
    start = None if ckpt_path is None else _to_go_on_from(locate(ckpt_path, "last.ckpt", flags))
    origin = _origin(flags.last("--init_from"), flags)
    if model is not None and not (recipe or words):
        config = _without_parser(model, data, own)
    else:
        config = _parsed(model, data, recipe, flags, start, origin)
    config.set_trainer(trainer or {})
    config.fill_in(flags.last("--name_suffix"))
    check_model_and_data(config)

    run = Run(config, start=start)
    if save and not config.trainer["fast_dev_run"]:
        folder = choose_folder(run.runs_of_this_name, config.resume)
        if (last := folder.checkpoints / "last.ckpt").exists():
            start = _to_go_on_from(last)
        elif folder.metrics.exists():
            raise LitmlpError(f"{folder.path} has no last.ckpt. Start a run without --resume.")
        run = Run(config, folder, start)
    if start:
        restore_data(start, config)
    elif origin := origin or _origin(config.settings["init_from"], flags):  # a file can give it too
        _keep_preparation(origin, config.data)
        run = replace(run, origin=origin)
    return run


def _get_trainer_defaults(model_class: type) -> dict[str, Any]:
    is_litmlp = isinstance(model_class, type) and issubclass(model_class, LitMLP)
    return TRAINER_DEFAULTS if is_litmlp else STOCK_TRAINER_DEFAULTS


def _spelt(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _without_parser(model: LightningModule, data: Any, own: dict[str, Any]) -> Config:
    config = Config.of(model, data, _get_trainer_defaults(type(model)))
    config.resume = own.pop("resume", False)
    config.settings |= own
    if (seed := config.settings["seed_everything"]) is not False:
        seed = lightning.seed_everything(None if seed is True else seed, workers=True)
        config.settings["seed_everything"] = seed
    return config


def _parsed(
    model: LightningModule | None,
    data: Any,
    recipe: str | None,
    flags: Flags,
    start: Checkpoint | None,
    origin: Checkpoint | None,
) -> Config:
    base: list[Path | dict[str, Any]] = [recipe_path(recipe)] if recipe else []
    if origin:
        base.append(settings_for_use(origin))
    if start:
        base.append(stored := _settings_for_going_on(start))
        refuse_foreign_classes(start, stored, flags)
    if not base and (isinstance(data, Table) or flags.names_a_table()):
        base.append(TABLE)
    config = parse(
        flags,
        base=base,
        get_trainer_defaults=lambda parsed: _get_trainer_defaults(type(model) if model else parsed),
    )
    for key, given in ("model", model), ("data", data):
        if given is None:
            continue
        if typed := [word for word in flags if word.startswith(f"--{key}")]:
            raise LitmlpError(f"The {key} is given as an object, which {typed[0]} cannot change.")
        setattr(config, key, given)
        config.settings[key] = describe(given)
    return config


def _check_types(model: object, data: object) -> None:
    if not isinstance(model, LightningModule | None):
        raise LitmlpError(
            f"model must be a LightningModule, got {type(model).__name__}. "
            "Name a recipe as recipe=, and give a network as LitMLP(network=...)."
        )
    if not isinstance(data, LightningDataModule | None):
        raise LitmlpError(
            f"data must be a LightningDataModule, got {type(data).__name__}. "
            "Give a table as litmlp.data.Table(path=..., target=...)."
        )


def check_model_and_data(config: Config) -> None:
    brings_data = is_overridden("train_dataloader", config.model, LightningModule)
    if config.data is None and not brings_data:
        raise LitmlpError("There is no data to use. Give --data.path, a --recipe or a --config.")
    if getattr(config.data, "has_folds", False) and not isinstance(config.model, LitMLP):
        raise LitmlpError("--data.folds needs LitMLP, or a subclass of it, as the --model.")
    if getattr(config.data, "has_weights", False) and not isinstance(config.model, LitMLP):
        raise LitmlpError("--data.weight needs LitMLP, or a subclass of it, as the --model.")


# Checkpoints to start from.


def locate(path: str | Path | None, name: str, flags: Flags) -> Path:
    """The file itself, or the checkpoint of that name in a run folder."""
    if path is not None and (found := find_checkpoint(Path(path).expanduser(), name)):
        return found
    newest = newest_checkpoint(Path(flags.last("--trainer.default_root_dir", ".")))
    problem = f"There is no checkpoint at {path}" if path else "This needs trained weights"
    remedy = (
        f"The newest is --ckpt_path {newest}" if newest else "Run fit, then pass its --ckpt_path"
    )
    raise LitmlpError(f"{problem}. {remedy}")


def _run_named_by(flags: Flags) -> Path | None:
    """With --resume and no config, the name has to lead to a run that has one."""
    places = tuple(f"--data.{key}" for key in PATHS)  # these only say where its data lies now
    others = (word for word in flags if not word.startswith(places))
    if flags.last("--resume") != "true" or any(
        w.startswith(("--config", "--data")) for w in others
    ):
        return None
    name = flags.last("--name") + flags.last("--name_suffix")
    root = Path(flags.last("--trainer.default_root_dir", "."))
    if not (runs := versions(name_folder(root, name)) if name else []):
        raise LitmlpError("--resume needs the --name of an earlier run, or a config to start.")
    return runs[-1]


def _to_go_on_from(path: Path) -> Checkpoint:
    checkpoint = Checkpoint.at(path)
    if "optimizer_states" not in checkpoint.content:
        raise LitmlpError(f"{path} holds only weights. To go on training, pass last.ckpt.")
    return checkpoint


def _settings_for_going_on(checkpoint: Checkpoint) -> dict[str, Any]:
    """The number of processes belongs to the training. Where they run does not."""
    trainer = checkpoint.settings.get("trainer", {})
    local = set(PLACEMENT) - ({"devices"} if isinstance(trainer.get("devices"), int) else set())
    return checkpoint.settings | {"trainer": {k: v for k, v in trainer.items() if k not in local}}


def _origin(path: str | None, flags: Flags) -> Checkpoint | None:
    if not path:
        return None
    origin = Checkpoint.at(locate(path, "best.ckpt", flags))
    refuse_foreign_classes(origin, settings_for_use(origin), flags)
    return origin


def _keep_preparation(origin: Checkpoint, data: Any) -> None:
    """New rows are prepared as those were that the weights were trained on."""
    name = str((origin.settings.get("data") or {}).get("class_path")).rpartition(".")[2]
    state = origin.content.get(name)
    if isinstance(data, TabularDataModule) and isinstance(state, dict) and "preparation" in state:
        data.preparation = Preparation.from_dict(current_data_state(state)["preparation"])
        if data.folds == "auto":  # the weights have a member for each of their own
            data.folds = state.get("folds", "auto")

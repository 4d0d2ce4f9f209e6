"""Datasets that are downloaded on first use."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pooch

from litmlp.console import console
from litmlp.data.base import TabularDataModule
from litmlp.errors import LitmlpError
from litmlp.tables import read_table


class Download(NamedTuple):
    name: str
    url: str
    sha256: str


class Downloaded(TabularDataModule):
    """A table that is kept in a folder, and fetched if it is not there.

    Args:
        data_dir: Where downloads are kept, or already lie. By default, the user's cache.
    """

    table_file: Download
    # Fetched along with the table, but not needed for training.
    other_files: tuple[Download, ...] = ()

    def __init__(self, *, data_dir: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.data_dir = data_dir and str(Path(data_dir).expanduser().absolute())

    @property
    def folder(self) -> Path:
        return Path(self.data_dir or pooch.os_cache("litmlp"))

    @property
    def files(self) -> list[Path]:
        return [self.folder / file.name for file in (self.table_file, *self.other_files)]

    def prepare_data(self) -> None:
        if not self.is_prepared:  # with a checkpoint's, the table may not be needed
            self._fetch_if_missing()

    def load(self) -> pd.DataFrame:
        self._fetch_if_missing()
        return read_table(
            self.folder / self.table_file.name, self.read_options(self.target_columns), self.notes
        )

    def _fetch_if_missing(self) -> None:
        path = self.folder / self.table_file.name
        if path.exists():
            return
        if self.data_dir and self.expected_fingerprint:
            raise LitmlpError(f"{path} is gone. Pass the folder that holds it as --data.data_dir.")
        # The table comes last, so that its presence means that the download was finished.
        missing = [file for file in self.other_files if not (self.folder / file.name).exists()]
        try:
            for file in [*missing, self.table_file]:
                fetch(file, self.folder)
        except ConnectionError as error:
            raise LitmlpError(
                f"{error} Download {self.table_file.url} by hand and save it as {path}, "
                "or pass the folder that holds it as --data.data_dir."
            ) from error


def fetch(file: Download, folder: Path) -> None:
    """Download into the folder. A file that fails its checksum is not kept."""
    from requests import HTTPError, RequestException

    folder.mkdir(parents=True, exist_ok=True)
    console.print(f"Downloading {file.name} to {folder}")
    try:
        pooch.retrieve(
            file.url, f"sha256:{file.sha256}", file.name, folder, progressbar=console.is_terminal
        )
    except HTTPError as error:
        raise ConnectionError(f"The server refused {file.name} ({error}).") from error
    except RequestException as error:
        raise ConnectionError(f"The connection failed while fetching {file.name}.") from error
    except ValueError as error:
        raise ConnectionError(f"{file.name} arrived with the wrong checksum.") from error

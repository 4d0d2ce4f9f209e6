import hashlib

import numpy as np
import pandas as pd
import pytest
import torch

from template_project.datamodule import CSVFile
from template_project.preprocessing import Preprocessor


def create_datamodule(path, **kwargs):
    return CSVFile(path, "label", Preprocessor(scaled=["x"]), **kwargs)


@pytest.fixture
def csv_path(tmp_path):
    path = tmp_path / "table.csv"
    pd.DataFrame({"x": np.arange(100.0) ** 2, "label": ["no", "yes"] * 50}).to_csv(path)
    return path


def test_preprocessor_fills_scales_and_encodes_new_rows():
    preprocessor = Preprocessor(scaled=["age"], categorical=["port"], fill_groups={"age": "deck"})
    preprocessor.fit(pd.DataFrame({"age": [10, 20, 60], "deck": [1, 1, 2], "port": list("SSC")}))
    rows = pd.DataFrame({"age": [None, None, 110], "deck": [1, 3, 2], "port": [None, "C", "Q"]})
    np.testing.assert_allclose(preprocessor.transform(rows), [[0.1, 0, 1], [0.4, 1, 0], [2, 0, 0]])


def test_statistics_come_from_training_rows_only(csv_path):
    data = create_datamodule(csv_path)
    data.setup("fit")
    assert sorted(np.concatenate(list(data.indices.values()))) == list(range(100))
    expected_mean = (data.indices["train"] ** 2).mean()
    assert data.state_dict()["statistics"]["means"]["x"] == pytest.approx(expected_mean)


def test_restored_statistics_transform_new_rows(csv_path, tmp_path):
    trained = create_datamodule(csv_path)
    trained.setup("fit")
    torch.save(trained.state_dict(), tmp_path / "state.pt")
    new_path = tmp_path / "new.csv"
    trained.rows.iloc[trained.indices["test"]].drop(columns="label").to_csv(new_path)
    csv_path.unlink()

    restored = create_datamodule(csv_path, predict_path=new_path)
    restored.setup("predict")
    restored.load_state_dict(torch.load(tmp_path / "state.pt"))
    (features,) = next(iter(restored.predict_dataloader()))
    torch.testing.assert_close(features, trained.get_dataset("test").tensors[0])


def test_download_is_verified_and_never_replaces_a_file(csv_path, tmp_path):
    path = tmp_path / "data" / "table.csv"
    url = csv_path.as_uri()
    with pytest.raises(RuntimeError, match="invalid hash"):
        create_datamodule(path, url=url, sha256="0" * 64).prepare_data()
    assert not path.exists()

    sha256 = hashlib.sha256(csv_path.read_bytes()).hexdigest()
    data = create_datamodule(path, url=url, sha256=sha256)
    data.prepare_data()
    assert path.read_bytes() == csv_path.read_bytes()
    path.write_text("edited")
    data.prepare_data()
    assert path.read_text() == "edited"

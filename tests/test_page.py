"""report.html, as a file and in headless Chromium."""

import base64
import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import litmlp

HOSTILE = '</script><img src=x onerror="document.title=1">{{ 7 * 7 }}'
TABLE = "fit --data.path customers.csv --data.folds 3 --trainer.max_epochs 15 --data.target"


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    if not ((chromium := shutil.which("chromium")) and (driver := shutil.which("chromedriver"))):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    offline = "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"
    for flag in "--headless", "--no-sandbox", "--disable-dev-shm-usage", *offline:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        yield started


def visit(browser, folder, width=360):
    """Whatever the page holds, it has no error, fetches nothing, and fits a phone."""
    screen = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get((folder / "report.html").absolute().as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.execute_script("return document.documentElement.scrollWidth") <= width
    assert browser.execute_script("return [...document.images].every((each) => each.naturalWidth)")
    return lambda selector: browser.find_element("css selector", selector)


def widget(folder, kind):
    page = (folder / "report.html").read_text()
    return json.loads(re.search(rf'data-kind="{kind}".*?json">(.*?)</script>', page, re.DOTALL)[1])


@pytest.mark.slow
def test_the_figures_are_those_of_the_metrics_and_the_threshold_moves_them(cli, browser, customers):
    run = cli(TABLE, "Churn", "--threshold=f1", logs=True).run
    find, scores = visit(browser, run.path), run.metrics
    rows = [
        row.text.split()
        for row in browser.find_elements("css selector", "section:first-of-type tr")
    ]
    for name in "loss", "accuracy", "auroc":
        assert [
            name,
            *(f"{scores[f'{s}/{name}']:.4f}" for s in ("train", "val", "test", "baseline")),
        ] in rows
    for name in "precision", "recall", "accuracy":
        assert find(f"output[name={name}]").text == f"{scores[f'test/{name}']:.4f}"

    cli("predict --keep Churn --ckpt_path", run.path)
    predicted = pd.read_csv("predictions.csv")
    for keys in "\ue011" + "\ue014" * 3, "\ue010" + "\ue012" * 20:  # Home, right; End, left
        find("[data-kind=threshold] input").send_keys(keys)
        is_above = predicted["probability_Yes"] > float(find("output[name=threshold]").text)
        for place, label in enumerate(["No", "Yes"]):
            wanted = is_above[predicted["Churn_actual"] == label]
            counts = [int(find(f"output[name={side}{place}]").text) for side in ("below", "above")]
            assert counts == [(~wanted).sum(), wanted.sum()]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["circles", "linear_regression", "xor --model.members 3"])
def test_the_film_moves_by_keyboard_and_plays(cli, browser, recipe):
    outcome = cli(f"fit --trainer.max_epochs 150 --recipe {recipe}", logs=True)
    assert outcome.out.endswith(f"{outcome.run.path}/report.html\n")
    assert "lift" not in outcome.out
    find = visit(browser, outcome.run.path)

    def pictures():
        return browser.execute_script(
            "return [...document.querySelectorAll('canvas')].map((c) => c.toDataURL())"
        )

    trained = pictures()
    assert "kept weights" in find("output[name=step]").text
    find("[data-kind=film] input").send_keys("\ue011")
    assert find("output[name=step]").text == "Step 0"
    assert [new != old for new, old in zip(pictures(), trained, strict=True)] == [True] * 3
    find("button").send_keys(" ")
    browser.execute_async_script("setTimeout(arguments[0], 700)")
    assert find("output[name=step]").text != "Step 0"
    assert browser.get_log("browser") == []


def test_the_film_shows_the_runs_own_weights_and_units(cli):
    run = cli("fit --recipe circles --trainer.max_epochs 200", logs=True).run
    film, weights = widget(run.path, "film"), run.weights()
    last, cells = film["frames"][-1], film["cells"][1]
    np.testing.assert_allclose(last["weights"][1], weights["net.2.weight"], atol=1e-3)
    x, y = np.meshgrid(*np.linspace(film["low"], film["high"], cells).T)
    grid = torch.tensor(np.column_stack([x.ravel(), y.ravel()])).float()
    units = (grid @ weights["net.0.weight"].T + weights["net.0.bias"]).relu().T
    shown = np.frombuffer(base64.b64decode(last["units"][0]), np.uint8).reshape(10, -1) / 127.5 - 1
    np.testing.assert_allclose(
        shown, units / units.amax(1, keepdim=True).clamp(min=1e-9), atol=0.01
    )
    inner = np.frombuffer(base64.b64decode(last["answer"]), np.uint8).reshape(2, 46, 46)[1]
    assert (inner[23, 23], inner[0, 0]) == (255, 0)


def test_names_and_labels_stay_text(cli, browser, customers):
    labels = customers["Churn"].replace({"Yes": HOSTILE})
    frame = pd.DataFrame({f"a{HOSTILE}": customers["spend"], HOSTILE: labels})
    frame.to_csv("customers.csv", index=False)
    run = cli(TABLE, "1", logs=True).run
    cli("explain --ckpt_path", run.path)
    find = visit(browser, run.path)
    assert find("h1").text == browser.title == f"Predicting {HOSTILE}"
    assert not browser.find_elements("css selector", "img[onerror]")
    assert "was shuffled 5 times" in find("main").text


def test_a_sweep_has_a_page(browser):
    result = litmlp.sweep({"lr": [0.001, 0.03]}, seeds=3, recipe="circles", max_epochs=30)
    find = visit(browser, result.folder)
    assert "Best by val/loss: lr 0.03" in find("main").text
    assert f"{result.summary['mean'].iloc[0]:.4f}" in find("table").text


def test_it_holds_no_row_of_a_users_table(cli, customers):
    frame = customers[["customer_id", "spend", "age"]].assign(y=customers["spend"] * 1.2345 + 0.5)
    frame.to_csv("customers.csv", index=False)
    run = cli(TABLE, "y", "--interval=0.9", logs=True).run
    page = (run.path / "report.html").read_text()
    assert widget(run.path, "film")["points"] == []
    text = re.sub(r"[\w+/=]{200,}", "", page)
    assert sum(f"{value:.2f}" in text for value in frame["spend"]) == 0
    for name, is_shown in (
        ("residuals", True),
        ("predicted_against_actual", False),
        ("intervals", False),
    ):
        picture = base64.b64encode((run.path / f"plots/{name}.png").read_bytes()).decode()
        assert (picture in page) == is_shown


def test_it_names_the_segment_where_the_model_does_worst(cli):
    random = np.random.default_rng(0)
    x, shop = random.normal(size=1500), random.choice(["north", "south", "west"], 1500)
    y = x + random.normal(size=1500) * np.where(shop == "south", 2, 0.2)
    pd.DataFrame({"x": x, "shop": shop, "y": y}).to_csv("customers.csv", index=False)
    page = (cli(TABLE, "y").run.path / "report.html").read_text()
    first = re.search(r"where it is.*?<tbody>\s*(.*?)</tr>", page, re.DOTALL)[1]
    assert re.findall(r">([^<>]+)<", first)[:2] == ["shop", "south"]


@pytest.mark.slow
@pytest.mark.parametrize("columns", [2, 3000])
def test_it_stays_small(cli, columns):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(400, columns))).add_prefix("a long name " * 20)
    frame.assign(y=random.choice([*"abcdefgh"], 400)).to_csv("customers.csv", index=False)
    network = "--model.network litmlp.networks.MLP --model.network.hidden [50,50,50,50,50]"
    network += " --trainer.max_epochs 100"
    run = cli(f"{TABLE} y {network} --data.batch_size {20 if columns == 2 else 400}", logs=True).run
    assert (run.path / "report.html").stat().st_size < 3_000_000


@pytest.mark.parametrize("save", [True, False])
def test_a_notebook_displays_it(save):
    result = litmlp.fit(recipe="xor", max_epochs=5, save=save, verbose=False)
    page = html.unescape(
        re.fullmatch(r'<iframe .* srcdoc="([^"]*)"></iframe>', result._repr_html_())[1]
    )
    assert "<h1>Predicting label</h1>" in page
    assert "data:image/png" in page
    assert any(Path().iterdir()) == save


def test_tensorboards_graph_text_and_curves_are_filled(cli):
    run = cli("fit --recipe softmax_regression --trainer.max_epochs 5", logs=True).run
    events = EventAccumulator(str(run.path)).Reload()
    assert events.Graph().node
    assert len(events.PluginTagToContent("pr_curves")) == 3
    text = events.Tensors("report/scores/text_summary")[0].tensor_proto.string_val[0].decode()
    assert f"test/loss: {run.metrics['test/loss']:.4f}" in text

"""Names, titles and free text as features."""

import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from probes import probe
from sklearn.feature_extraction.text import CountVectorizer
from support import as_cells, assert_identical

import litmlp
from litmlp.data import Table
from litmlp.tables.kinds import kind_of
from litmlp.tables.ngrams import NGrams

QUICK = "--data.folds 2 --model.network.hidden [16] --trainer.max_epochs 25 --baselines false"
WORDS = {
    "English": (
        "wonderful excellent delightful",
        "terrible dreadful broken",
        "the film was quite and very it",
    ),
    "Korean": (
        "훌륭해요 재미있다 최고예요",
        "지루해요 형편없다 최악이에요",
        "이 영화는 정말 너무 그리고 오늘 봤는데",
    ),
    "Chinese, without spaces": (
        "精彩 好看 喜欢",
        "无聊 糟糕 失望",
        "这部 电影 真的 非常 而且 今天 我们",
    ),
}


def reviews(language, count=400, seed=0):
    random = np.random.RandomState(seed)
    good, bad, plain = (words.split() for words in WORDS[language])
    liked, space = random.rand(count) < 0.5, "" if "without" in language else " "
    sentences = ([*random.choice(plain, 6), random.choice(good if like else bad)] for like in liked)
    return pd.DataFrame(
        {"review": [space.join(random.permutation(s)) for s in sentences], "liked": liked}
    )


def fit(cli, frame, flags=""):
    frame.to_csv("t.csv", index=False)
    return cli(f"fit --data.path t.csv --data.target {frame.columns[-1]} {QUICK} {flags}")


@pytest.mark.parametrize("language", WORDS)
def test_a_text_alone_is_learnt_in_any_script(cli, language):
    assert fit(cli, reviews(language)).run.metrics["test/accuracy"] > 0.97


def test_the_counts_are_scikit_learns():
    texts = [*reviews("English", 50)["review"].str.title(), "a lone one"]
    ngrams = NGrams.fit(texts, np.ones(len(texts), dtype=int))
    vectoriser = CountVectorizer(analyzer="char", ngram_range=(3, 5), min_df=2)
    counts = vectoriser.fit_transform(f" {text} " for text in texts).toarray()
    weighted = np.log1p(counts) * (1 + np.log((1 + len(texts)) / (1 + (counts > 0).sum(axis=0))))
    expected = weighted / np.linalg.norm(weighted, axis=1, keepdims=True).clip(1e-9)
    found = ngrams.tf_idf(texts).toarray()
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-6)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([f"Name{'abcdefgh'[i % 8]}{'ijklmnop'[i // 8]}" for i in range(64)], "text"),
        ([f"Office of unit {i % 150}" for i in range(900)], "text"),
        ([f"Office of unit {i % 30}" for i in range(900)], "category"),
        ([f"ab{i}x{i * 7}" for i in range(64)], "identifier"),
        ([f"SW{i % 200} {i % 9}AA" for i in range(4000)], "category"),
    ],
)
def test_words_are_text_and_codes_are_not(values, kind):
    assert kind_of(as_cells({"x": values})["x"]) == kind


def test_a_new_string_predicts_like_those_that_it_resembles(cli):
    model = litmlp.load(fit(cli, reviews("English")).run.path)
    rows = pd.DataFrame({"review": ["Wonderfull!", "so DREADFULLY slow"]})
    liked = model.predict_proba(rows)[True]
    assert liked[0] > 0.8 > 0.2 > liked[1]


def test_a_text_reads_alike_however_it_was_saved():
    text = "It's très\nbon 좋아요"
    ngrams = NGrams.fit([text, "other"], np.array([2, 2]))
    saved = text.upper().replace("'", "\u2019").replace("\n", "\r\n").replace(" ", "\u00a0")
    np.testing.assert_array_equal(*ngrams.project([text, unicodedata.normalize("NFD", saved)]))


def test_a_text_of_noise_flatters_no_score():
    random = np.random.RandomState(0)
    texts = [
        " ".join("".join(random.choice(list("abcdef"), 4)) for _ in range(5)) for _ in range(600)
    ]
    pd.DataFrame({"note": texts, "y": random.randint(2, size=600)}).to_csv("t.csv", index=False)
    data = Table(path="t.csv", target="y")
    features, targets = data.tensors("train")
    in_sample = data.cells[0][data.rows["train"], -1]
    assert np.corrcoef(in_sample, targets.flatten())[0, 1] > 0.7
    assert max(abs(np.corrcoef(each, targets.flatten())[0, 1]) for each in features.T) < 0.2


def test_the_checkpoint_keeps_no_string_of_a_single_row(cli):
    frame = reviews("English")
    frame.loc[:9, "review"] = [f"Zbigniew Qux{letter}" for letter in "abcdefghij"]
    frame.loc[10, "review"] = "Jolanda Wyczyk"
    run = fit(cli, frame, "--data.test_size 0").run
    for name in "best", "last":
        content = (run.path / f"checkpoints/{name}.ckpt").read_bytes()
        assert not any(
            text.encode() in content for text in frame["review"].drop_duplicates(keep=False)
        )
    (column,) = litmlp.load(run.path).data.preparation.schema.texts
    assert column.ngrams.tf_idf(["Wyczyk", "Zbigniew"]).getnnz(axis=1).astype(bool).tolist() == [
        False,
        True,
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("language", ["English", "Chinese, without spaces"])
@pytest.mark.slow
def test_export_takes_the_string_and_explain_one_column(cli, language):
    frame = reviews(language)
    frame.loc[:60, "review"] = frame["review"][:4].tolist() * 15 + ["NA"]
    frame.insert(0, "stars", np.arange(400) % 5)
    run = fit(cli, frame).run
    assert "Inputs as strings: review" in cli(f"export --ckpt_path {run.path}").out
    odd = [
        "",
        "N/A",
        frame["review"][72].replace(" ", "\r\n"),
        "  ",
        "\U0001f600",
        f" {frame['review'][70].upper()}\n",
        frame["review"][71] * 300,
    ]
    session, model = onnxruntime.InferenceSession("model.onnx"), litmlp.load(run.path)
    for texts in [*reviews(language, 20, seed=1)["review"], *frame["review"][:4], *odd], [""]:
        rows = pd.DataFrame({"stars": 1.0, "review": texts})
        inputs = {"stars": rows["stars"].to_numpy(), "review": rows["review"].to_numpy(object)}
        np.testing.assert_allclose(
            session.run(None, inputs)[1], model.predict_proba(rows), atol=1e-5
        )
    cli(f"explain --ckpt_path {run.path}")
    assert pd.read_csv(run.path / "explain/importance.csv")["column"].tolist() == [
        "review",
        "stars",
    ]


def test_a_run_with_text_resumes_exactly(cli):
    frame, stop = reviews("English"), probe("SignalAt", batch=7)
    whole = fit(cli, frame, "--name whole").run
    command = f"fit --data.path t.csv --data.target liked {QUICK} --resume"
    cli(command, stop, status=130)
    resumed = cli(command, stop).run
    assert_identical(resumed.weights(), whole.weights())
    assert (
        Path(resumed.path, "out_of_fold.csv").read_text()
        == (whole.path / "out_of_fold.csv").read_text()
    )

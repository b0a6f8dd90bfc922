from pathlib import Path

import pytest
from classifier_support import examples, quality_model
from step_support import run
from support import run_record, stored

from tokenloom import JobError, TokenloomError

fasttext = pytest.importorskip("fasttext")
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXTS = examples(30, 0.5)
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "of", "proof", "cheap", "sale", "."]


def columns(texts, keep=("score",), job=(), **step):
    data = run(texts, {"use": "classify", **step}, source={"keep": list(keep)}, **dict(job))
    found = [[each.columns[name] for each in data["train"].documents] for name in keep]
    return found[0] if len(keep) == 1 else found


def neural_model(labels=("down", "up"), kind="DistilBertForSequenceClassification", **keys):
    """Saves a model, and returns its logits for `TEXTS`, each computed alone."""
    torch.manual_seed(0)
    sizes = {
        "dim": 32,
        "hidden_dim": 64,
        "n_layers": 2,
        "n_heads": 2,
        "max_position_embeddings": 28,
    }
    config = transformers.DistilBertConfig(
        vocab_size=len(WORDS),
        id2label=dict(enumerate(labels)),
        initializer_range=0.3,
        **sizes,
        **keys,
    )
    model = getattr(transformers, kind)(config).eval()
    tokenizer = transformers.DistilBertTokenizer(vocab={word: n for n, word in enumerate(WORDS)})
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    each = (tokenizer(text, truncation=True, max_length=28, return_tensors="pt") for text in TEXTS)
    return torch.cat([model(**inputs)[0][:, :3] for inputs in each]).detach()


def test_a_fasttext_model_gives_a_labels_probability_or_else_the_best_label():
    model = fasttext.load_model(file := quality_model())
    expected = [dict(zip(*model.predict(text, k=2), strict=True)) for text in TEXTS]
    for label in ("like", "__label__like"):
        found = columns(TEXTS, model=file, label=label)
        assert found == [min(each["__label__like"], 1) for each in expected]
    labels, scores = columns(TEXTS, ("topic", "topic_score"), model=file, column="topic")
    assert labels == [next(iter(each)).removeprefix("__label__") for each in expected]
    assert scores == [min(max(each.values()), 1) for each in expected]


def test_another_threshold_never_calls_the_model_and_another_model_does():
    def kept(least):
        step = {"use": "classify", "model": "quality.bin", "label": "like"}
        data = run(TEXTS, step, {"use": "condition", "keep": f"score >= {least}"})
        return stored(data), run_record()["cache"]["classify"]["computed"]

    quality_model()
    (most, first), (few, second) = kept(0.1), kept(0.9)
    assert (first, second) == (30, 0)
    assert set() < set(few) < set(most)
    data = bytearray(Path("quality.bin").read_bytes())
    data[-8:] = data[-4:] + data[-8:-4]  # The two labels change places.
    Path("quality.bin").write_bytes(data)
    assert kept(0.9) == ([text for text in TEXTS if text not in most], 30)


def test_a_neural_score_is_the_models_and_no_neighbour_changes_a_bit_of_it():
    expected = neural_model().softmax(1)[:, 1].tolist()
    step = {"model": "model", "label": "up", "cache": False}
    found = columns(TEXTS, **step)
    assert found == pytest.approx(expected, abs=1e-5)
    assert columns(TEXTS[::-1], **step) == found[::-1]
    assert columns(TEXTS, job={"tuning": {"block_bytes": 1}}, **step) == found


def test_a_regressor_gives_its_output_and_a_multi_label_model_a_sigmoid():
    expected = neural_model(["quality"])[:, 0].tolist()
    assert columns(TEXTS, model="model") == pytest.approx(expected, abs=1e-4)
    expected = neural_model("abc", problem_type="multi_label_classification").sigmoid()
    labels, scores = columns(TEXTS, ("label", "label_score"), model="model")
    assert labels == ["abc"[number] for number in expected.argmax(1)]
    assert scores == pytest.approx(expected.max(1).values.tolist(), abs=1e-5)


def test_a_model_that_would_give_random_or_no_numbers_stops_the_job():
    neural_model(kind="DistilBertModel")
    with pytest.raises(JobError, match="DistilBertModel, which was not trained to score"):
        columns(TEXTS, model="model")
    data = Path(quality_model()).read_bytes()
    Path("nan.bin").write_bytes(data[:-4] + b"\xff" * 4)
    with pytest.raises(TokenloomError, match="a score that is not a number"):
        columns(TEXTS, model="nan.bin", label="like")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"model": "qualty.bin"}, r'no model at qualty\.bin\. Did you mean "quality\.bin"'),
        ({"model": "like.jsonl"}, "is not a fastText model"),
        ({"model": "nobody/nothing"}, 'no file or folder "nobody/nothing"'),
        ({"model": "quality.bin", "label": "Like"}, 'no label "Like". Did you mean "like"'),
        ({"model": ".", "label": "hq"}, "The choices are: like, unlike"),
    ],
)
def test_a_missing_model_or_label_is_refused_before_any_work(step, message):
    quality_model()
    with pytest.raises(JobError, match=message):
        columns(TEXTS, **step)
    assert not Path("out").exists()


def test_a_fasttext_model_on_the_hub_is_found_by_its_file_or_as_the_only_one(monkeypatch):
    cached = Path("hub/models--owner--quality")
    (snapshot := cached / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    expected = columns(TEXTS, model=quality_model(str(snapshot / "model.bin")), label="like")
    for model in ("hf://owner/quality/model.bin", "owner/quality", f"owner/quality@{'a' * 40}"):
        assert columns(TEXTS, model=model, label="like") == expected

"""Replies in many formats are built from known probabilities, and must parse back to them."""

import contextlib
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unlogit.answers.answers import Confidence
from unlogit.answers.field_selection import AmbiguousReplyError, choose_reader
from unlogit.answers.fields import UnreadableReplyError
from unlogit.answers.reply_parser import ReplyParser
from unlogit.answers.transcript import Exchange
from unlogit.inputs.batch import DenseBatch
from unlogit.inputs.input import Input
from unlogit.inputs.schema import Schema
from unlogit.utils.errors import InputError

RNG = np.random.default_rng(0)
PROBABILITIES = [0.7321456789012, 0.1234567890123, *RNG.random(30).tolist()]
RECORDS = [
    {"age": 30 + index, "income": float(RNG.random()), "region": ["e", "w"][index % 2]}
    for index in range(len(PROBABILITIES))
]


def build_confidence(p):
    return Confidence("yes" if p > 0.5 else "no", round(max(p, 1 - p), 2))


def compute_distribution(p):
    return {"a": p / 2, "b": (1 - p) * 0.9, "c": p / 2 + (1 - p) * 0.1}


def compute_top_k(p, class_count):
    return dict(sorted(compute_distribution(p).items(), key=lambda item: -item[1])[:class_count])


def render_page(p, row):
    return (
        "<html><head><style>p {width: 50%}</style></head><body><h1>Risk tool v2.1</h1>"
        f"<p>Age: {row['age']}</p><p>Predicted: <b>{100 * p:.2f}</b>&#37;</p><p>© 2024</p></body></html>"
    )


def get_probability(p):
    return p


def get_label(p):
    return "b" if p > 0.5 else "a"


REPLY_FORMATS = {
    "bare": (lambda p, row: p, get_probability),
    "numpy": (lambda p, row: np.array([[p]]), get_probability),
    "nested": (lambda p, row: {"predictions": [[p]]}, get_probability),
    "boolean": (lambda p, row: p > 0.5, lambda p: p > 0.5),
    "label": (lambda p, row: ">50K" if p > 0.5 else "<=50K", lambda p: ">50K" if p > 0.5 else "<=50K"),
    "numbered label": (lambda p, row: f"Class {round(p)}", lambda p: f"Class {round(p)}"),
    "digit label": (lambda p, row: {"y": str(round(p))}, lambda p: str(round(p))),
    "integer label": (lambda p, row: {"prediction": round(p), "ms": p * 9, "status": "ok"}, round),
    "status label": (lambda p, row: {"id": str(p), "status": get_label(p)}, get_label),
    "label twice": (lambda p, row: {"class_id": round(p), "label": get_label(p)}, round),
    "label page": (lambda p, row: f"<h1>Loans</h1><p>{get_label(p)}</p>", get_label),
    "numeric string": (lambda p, row: f"{p:.2f}", lambda p: round(p, 2)),
    "points string": (lambda p, row: f"Your score is {int(p * 900) + 50}.", lambda p: int(p * 900) + 50),
    "percent": (lambda p, row: f"{100 * p:.1f}%", lambda p: round(100 * p, 1)),
    "decimal comma": (lambda p, row: f"{100 * p:.1f} %".replace(".", ","), lambda p: round(100 * p, 1)),
    "money": (lambda p, row: f"Price: ${p * 1e6:,.2f}", lambda p: round(p * 1e6, 2)),
    "negative": (lambda p, row: f"log-odds = {p - 1:.3f}", lambda p: round(p - 1, 3)),
    "page": (render_page, lambda p: round(100 * p, 2)),
    "banded sentence": (
        lambda p, row: f"{'High' if p > 0.5 else 'Low'} risk: {100 * p:.1f}%",
        lambda p: round(100 * p, 1),
    ),
    "encoded twice": (lambda p, row: json.dumps({"result": [p]}), get_probability),
    "list": (lambda p, row: [1 - p, p], lambda p: [1 - p, p]),
    "csv line": (lambda p, row: f"{1 - p},{p}", lambda p: [1 - p, p]),
    "confidence": (
        lambda p, row: {"label": build_confidence(p).label, "confidence": build_confidence(p).value},
        build_confidence,
    ),
    "predicted label's score": (
        lambda p, row: [{"label": build_confidence(p).label, "score": build_confidence(p).value}],
        build_confidence,
    ),
    "tuple": (lambda p, row: (build_confidence(p).label, build_confidence(p).value), build_confidence),
    "integer tuple": (
        lambda p, row: (round(p), build_confidence(p).value),
        lambda p: Confidence(round(p), build_confidence(p).value),
    ),
    "positive class": (lambda p, row: {"prediction": round(p), "probability": p}, get_probability),
    "misnamed": (lambda p, row: {"label": round(p), "confidence": p}, get_probability),
    "other threshold": (lambda p, row: {"approved": p < 0.2, "pd": p, "threshold": 0.2}, get_probability),
    "bands": (lambda p, row: {"risk": p, "category": ["Low (<5%)", "Mid", "High"][int(p * 3)]}, get_probability),
    "label and all": (
        lambda p, row: {"label": round(p), "confidence": max(p, 1 - p), "probabilities": [1 - p, p]},
        lambda p: [1 - p, p],
    ),
    "mapping": (lambda p, row: compute_distribution(p), compute_distribution),
    "mapping among others": (lambda p, row: {**compute_distribution(p), "label": "a", "took": p}, compute_distribution),
    "numbered classes": (lambda p, row: {"class_0": 1 - p, "class_1": p}, lambda p: {"class_0": 1 - p, "class_1": p}),
    "one named column": (lambda p, row: {"fields": ["p"], "score": [[str(p)]]}, get_probability),
    "points and probability": (lambda p, row: {"score": int(850 - 550 * p), "probability": p}, get_probability),
    "confidence in words": (lambda p, row: {"prediction": round(p), "confidence": "l" if p > 0.7 else "h"}, round),
    "integer keys": (lambda p, row: {0: 1 - p, 1: p}, lambda p: {0: 1 - p, 1: p}),
    "top two": (lambda p, row: compute_top_k(p, 2), lambda p: compute_top_k(p, 2)),
    "top one": (lambda p, row: compute_top_k(p, 1), lambda p: compute_top_k(p, 1)),
    "objects": (
        lambda p, row: [[{"label": label, "score": probability} for label, probability in compute_top_k(p, 3).items()]],
        compute_distribution,
    ),
    "pairs": (lambda p, row: list(compute_top_k(p, 2).items()), lambda p: compute_top_k(p, 2)),
    "sorted lists": (
        lambda p, row: {"labels": list(compute_top_k(p, 3)), "scores": list(compute_top_k(p, 3).values())},
        compute_distribution,
    ),
    "prefixed": (
        lambda p, row: {
            "id": "1",
            "results": {
                "y": "a",
                **{f"Probability_{label}": probability for label, probability in compute_distribution(p).items()},
            },
        },
        compute_distribution,
    ),
    "ids and timings": (lambda p, row: {"request_id": row["age"], "latencyMs": p * 7, "out": p}, get_probability),
    "echo": (lambda p, row: {**row, "out": p}, get_probability),
    "renamed echo": (lambda p, row: {"a": row["income"], "b": p * 3, "k": 7}, lambda p: p * 3),
    "explained": (lambda p, row: {"score": p, "shap": {"credit_score": p / 2, "age": 0.1}}, get_probability),
    "interval": (lambda p, row: {"risk": p, "risk_lower": p / 2, "risk_upper": p * 2}, get_probability),
}


@pytest.mark.parametrize("shape", REPLY_FORMATS)
def test_each_reply_format_is_parsed(shape):
    build_reply, compute_expected = REPLY_FORMATS[shape]
    replies = [build_reply(p, row) for p, row in zip(PROBABILITIES, RECORDS, strict=True)]
    reader = choose_reader(replies, RECORDS)
    parsed_answers = [reader.read_answer(reply) for reply in replies]
    assert parsed_answers == [compute_expected(p) for p in PROBABILITIES]
    assert reader.is_percent == (shape in ("percent", "decimal comma", "page", "banded sentence"))
    assert reader == choose_reader(replies[::-1], RECORDS[::-1]) or shape == "top one"
    assert not reader.notes
    choose_reader(replies[:4], RECORDS[:4])  # four rows are enough to decide


@pytest.mark.parametrize(
    ("build_reply", "compute_expected"),
    [
        (lambda p: {"probability": round(p, 2), "debug": {"raw": p}}, get_probability),
        (
            lambda p: {"probs": [round(1 - p, 1), round(p, 1)], "logits": [math.log(1 - p), math.log(p)]},
            lambda p: [math.log(1 - p), math.log(p)],
        ),
        (lambda p: {"score": round(p, 2), "raw_score": p}, get_probability),
        (lambda p: {"risk": f"{100 * p:.1f}%", "meta": {"x": p}}, get_probability),
        (lambda p: {"p": round(p, 2), "z": math.log(p / (1 - p))}, lambda p: math.log(p / (1 - p))),
        (lambda p: {"label": round(p), "confidence": build_confidence(p).value, "debug": p}, get_probability),
        (lambda p: {"probs": [round(1 - p, 2), round(p, 2)], "debug": [1 - p, p]}, lambda p: [1 - p, p]),
    ],
)
def test_higher_precision_field_is_used_and_noted(build_reply, compute_expected):
    reader = choose_reader([build_reply(p) for p in PROBABILITIES])
    assert [reader.read_answer(build_reply(p)) for p in PROBABILITIES] == [compute_expected(p) for p in PROBABILITIES]
    assert "leaks precision" in reader.notes[0]


def test_probability_below_min_confidence_is_rejected_until_reselection():
    first, later = {"prediction": 1, "probability": 0.8}, {"prediction": 0, "probability": 0.2}
    reader = choose_reader([first])
    assert reader.read_answer({"prediction": 0, "probability": 0.9}) == Confidence(0, 0.9)
    assert reader.keys == ("prediction", "probability")
    with pytest.raises(UnreadableReplyError):
        reader.read_answer(later)
    assert choose_reader([first] * 500 + [later]).read_answer(later) == 0.2


def test_multiclass_confidence_below_half_is_parsed_as_confidence():
    replies = [{"label": "abc"[index % 3], "score": 0.35 + 0.6 * p} for index, p in enumerate(PROBABILITIES)]
    assert choose_reader(replies).read_answer({"label": "d", "score": 0.3}) == Confidence("d", 0.3)


def test_zipped_class_names_determine_column_order():
    reader = choose_reader([{"classes": ["no", "yes"], "probabilities": [[0.2, 0.8]]}])
    assert reader.classes == ("no", "yes")
    assert reader.read_answer({"classes": ["yes", "no"], "probabilities": [[0.9, 0.1]]}) == [0.1, 0.9]


def test_ambiguous_reply_lists_candidate_fields_and_accepts_a_path():
    replies = [{"a": {"first one": 9 * p}, "b": math.cos(9 * p) + 2} for p in PROBABILITIES]
    with pytest.raises(AmbiguousReplyError, match=r'(?s)a\."first one".*\n  b .*--answer'):
        choose_reader(replies)
    assert choose_reader(replies, path='a."first one"').read_answer(replies[0]) == 9 * PROBABILITIES[0]


def test_suggested_regular_expression_selects_its_field():
    texts = [f"Stroke: {p:.1%}, infarct: {p * p:.1%}" for p in PROBABILITIES]
    with pytest.raises(AmbiguousReplyError) as error_info:
        choose_reader(texts)
    path = str(error_info.value).splitlines()[2].split("  (such as")[0].strip()
    reader = choose_reader(texts, path=path)
    assert (reader.read_answer(texts[0]), reader.is_percent) == (53.6, True)


@pytest.mark.parametrize("path", ["a[", "re:(", ""])
def test_invalid_path_raises_input_error(path):
    with pytest.raises(InputError, match="not valid"):
        choose_reader([{"a": 1}], path=path)


@pytest.mark.parametrize("reply", [None, {}, [], "", {"error": "no such model"}, object()])
def test_a_reply_without_an_answer_is_unreadable(reply):
    with pytest.raises(UnreadableReplyError, match="which holds no"):
        choose_reader([reply])
    with pytest.raises(UnreadableReplyError, match="which holds no number at score"):
        choose_reader([{"score": 0.5}, reply]).read_answer(reply)


def test_deep_nesting_is_rejected():
    reply = 0.5
    for _ in range(5000):
        reply = [reply]
    with pytest.raises(UnreadableReplyError, match="nesting"):
        choose_reader([reply])


WORDS = st.sampled_from(["label", "score", "p_a", "p_b", "classes", "id", "a", "0", "confidence", "debug"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.floats(0, 1) | WORDS
TEXTS = st.text("01.,%e-<>p: a[]{}\n", max_size=12)
JSON = st.recursive(
    LEAVES | TEXTS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4)
)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(st.lists(JSON, min_size=1, max_size=3))
def test_arbitrary_json_is_parsed_or_raises_a_reply_error(replies):
    with contextlib.suppress(UnreadableReplyError, AmbiguousReplyError):
        reader = choose_reader(replies, RECORDS[: len(replies)])
        assert all(reader.read_answer(reply) is not None for reply in replies)


def parse_batches(*batches):
    parser, exchanges = ReplyParser(Schema([Input("x")])), []
    for batch in batches:
        replies = [{"label": label, "confidence": confidence} for label, confidence in batch]
        exchanges.append(Exchange("solve", DenseBatch(np.zeros((len(batch), 1))), replies))
        answers = parser.parse_exchanges(exchanges)
    return answers


def test_late_reply_changes_layout_from_number_to_confidence():
    first_batch = [(0, 0.52), *((1, 0.6 + index / 1000) for index in range(80))]
    assert parse_batches(first_batch).layout.shape == "number"
    assert parse_batches(first_batch, [(0, 0.77)]).layout.shape == "confidence"


def test_low_confidence_outside_the_selection_sample_is_parsed():
    confident_replies = [(1, 0.6 + index / 1000) for index in range(80)]
    answers = parse_batches(confident_replies, [*confident_replies, (1, 0.49), *confident_replies])
    assert (answers.layout.shape, answers.values.min()) == ("confidence", 0.49)

import csv
import json
import runpy
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import unlogit
from support.corpus import resample_texts, train_pipeline
from unlogit.exports import export


@pytest.fixture(scope="module")
def bigram_recovery():
    vectoriser = TfidfVectorizer(ngram_range=(1, 2), stop_words="english", sublinear_tf=True)
    texts, pipeline = train_pipeline(vectoriser, 3, word_count=60, document_count=60)
    return texts, unlogit.recover(pipeline, texts)


@pytest.mark.parametrize("container", [list, np.array, lambda texts: pd.Series(texts, name="review")])
def test_target_receives_the_container_type_of_the_examples(container):
    texts, pipeline = train_pipeline(TfidfVectorizer(), word_count=50)
    examples = container(texts)

    def predict(batch):
        assert type(batch) is type(examples) and getattr(batch, "name", None) == getattr(examples, "name", None)
        assert all(batch)
        return pipeline.predict_proba(batch)

    result = unlogit.recover(predict, examples)
    assert result.verdict == "recovered" and np.allclose(result.model(examples), pipeline.predict_proba(texts))


def test_a_word_list_covers_its_words_only():
    _, pipeline = train_pipeline(TfidfVectorizer())
    words = list(pipeline[0].get_feature_names_out()[::10])
    result = unlogit.recover(lambda text: pipeline.predict_proba([text])[0, 1], words, per_record=True)
    assert result.verdict == "recovered" and list(result.model.term_names) == words
    assert np.allclose(result.model.coef_, pipeline[-1].coef_[:, ::10])


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        (["a b", "?"], {}, "no word"),
        (["one two", 3], {}, "Entry 2"),
        (["one two"], {"token_pattern": "("}, "not a regular expression"),
        (["one two"], {"token_pattern": "(o)(n)"}, "capturing groups"),
        (["#one #two"], {"token_pattern": r"#(\w+)"}, "whole word"),
        ([[0.0], [1.0]], {"lowercase": False}, "list of texts"),
    ],
)
def test_invalid_examples_are_rejected_before_any_query(examples, options, message):
    with pytest.raises(unlogit.InputError, match=message):
        unlogit.recover(pytest.fail, examples, **options)


def test_result_round_trips_through_save_and_load(bigram_recovery, tmp_path):
    texts, result = bigram_recovery
    unlogit.save(result, tmp_path / "run")
    loaded = unlogit.load(tmp_path / "run")
    assert loaded.queries == result.queries and np.array_equal(loaded.coef_bounds, result.coef_bounds)
    assert np.array_equal(loaded.model(texts), result.model(texts))


def test_saved_mismatch_keeps_its_counterexamples(tmp_path):
    texts, pipeline = train_pipeline(TfidfVectorizer(lowercase=False), word_count=50)
    result = unlogit.recover(pipeline, texts, out=tmp_path)
    assert unlogit.load(tmp_path).counterexamples == result.counterexamples != []


def test_resumed_run_repeats_no_query(tmp_path):
    (texts, pipeline), queried_texts = train_pipeline(TfidfVectorizer(), word_count=100), []

    def predict(batch):
        queried_texts.extend(batch)
        return pipeline.predict_proba(batch)

    assert unlogit.recover(predict, texts, budget=150, out=tmp_path).verdict == "unverified"
    result = unlogit.recover(predict, texts, out=tmp_path, resume=True)
    assert result.verdict == "recovered" and len(queried_texts) == len(set(queried_texts)) == result.queries


def test_python_and_csv_exports_match_the_model_and_sql_is_rejected(bigram_recovery, tmp_path):
    texts, result = bigram_recovery
    export(result, "python", tmp_path / "copy.py")
    predict, texts = runpy.run_path(str(tmp_path / "copy.py"))["predict"], [*texts, *resample_texts(texts), ""]
    assert np.allclose([predict(text) for text in texts], result.model(texts), rtol=0, atol=1e-12)
    export(result, "csv", tmp_path / "copy.csv")
    with (tmp_path / "copy.csv").open(encoding="utf-8-sig") as file:
        idf = {row["term"]: float(row["idf"]) for row in csv.DictReader(file) if row["idf"]}
    assert idf == dict(zip(result.model.term_names, result.model.weighting.idf, strict=True))
    with pytest.raises(unlogit.InputError, match="Use python"):
        export(result, "sql", tmp_path / "copy.sql")


def test_text_model_is_recovered_over_http():
    texts, pipeline = train_pipeline(TfidfVectorizer(), word_count=40)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"]
            probabilities = dict(zip(pipeline.classes_, pipeline.predict_proba([text])[0], strict=True))
            body = json.dumps({"text": text, "probabilities": probabilities}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            result = unlogit.recover(unlogit.Endpoint(f"http://127.0.0.1:{server.server_port}/predict"), texts)
        finally:
            server.shutdown()
    assert result.verdict == "recovered" and list(result.model.classes_) == ["ham", "spam"]
    assert np.allclose(result.model.predict_proba(texts), pipeline.predict_proba(texts))

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer, HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import unlogit
from support.corpus import generate_corpus, resample_texts, train_pipeline
from unlogit.models.text_words import ignored_words, strongest_words


def compute_max_probability_error(result, pipeline, texts):
    return np.abs(result.model.predict_proba(texts) - pipeline.predict_proba(texts)).max()


def get_expected_weights(result, pipeline):
    weights, vocabulary = pipeline[-1].coef_, pipeline[0].vocabulary_
    weights = weights - weights.mean(axis=0) if len(weights) > 1 else weights
    return np.c_[weights, np.zeros(len(weights))][:, [vocabulary.get(name, -1) for name in result.model.term_names]]


def has_valid_bounds(result, pipeline):
    expected = get_expected_weights(result, pipeline)
    return np.all((result.coef_bounds[0] <= expected) & (expected <= result.coef_bounds[1]))


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    ("vectoriser", "weighting", "max_queries_per_term"),
    [
        (TfidfVectorizer(), ("count", 2), 2),
        (TfidfVectorizer(sublinear_tf=True, stop_words="english", min_df=3), ("sublinear", 2), 2),
        (TfidfVectorizer(binary=True, norm="l1"), ("binary", 1), 2),
        (TfidfVectorizer(norm=None, sublinear_tf=True), ("sublinear", 0), 1),
        (CountVectorizer(), ("count", 0), 1),
        (CountVectorizer(binary=True), ("binary", 0), 1),
    ],
)
def test_pipeline_is_recovered(vectoriser, weighting, max_queries_per_term, class_count):
    texts, pipeline = train_pipeline(vectoriser, class_count)
    result = unlogit.recover(pipeline, texts)
    model = result.model
    assert result.verdict == "recovered" and (model.weighting.frequency, model.weighting.norm) == weighting
    assert result.queries <= max_queries_per_term * len(model.terms) + 50 + 32
    assert compute_max_probability_error(result, pipeline, resample_texts(texts)) < 1e-9
    assert np.array_equal(model.predict(texts), pipeline.predict(texts))
    assert any("only the vocabulary of the examples" in note for note in result.notes)
    assert getattr(vectoriser, "norm", "") is None or has_valid_bounds(result, pipeline)


def test_ignored_words_are_distinguished_from_zero_weights():
    lasso = LogisticRegression(l1_ratio=1, solver="newton-cd", alpha=0.2)
    texts, pipeline = train_pipeline(TfidfVectorizer(stop_words="english", min_df=3), classifier=lasso)
    model, vocabulary = unlogit.recover(pipeline, texts).model, pipeline[0].vocabulary_
    assert set(ignored_words(model)) == set(model.term_names) - set(vocabulary) > {"the", "and"}
    vocabulary_indices = [index for index, name in enumerate(model.term_names) if name in vocabulary]
    ratios = (
        model.weighting.idf[vocabulary_indices]
        / pipeline[0].idf_[[vocabulary[model.term_names[index]] for index in vocabulary_indices]]
    )
    assert np.sum(pipeline[-1].coef_ == 0) > 50 and np.ptp(ratios) < 1e-6


@pytest.mark.parametrize(
    "vectoriser",
    [
        TfidfVectorizer(ngram_range=(1, 2)),
        TfidfVectorizer(ngram_range=(1, 2), stop_words="english", min_df=2, sublinear_tf=True),
        CountVectorizer(ngram_range=(1, 2), stop_words="english"),
    ],
)
def test_bigrams_are_added_when_unigrams_are_refuted(vectoriser):
    texts, pipeline = train_pipeline(vectoriser, 3, word_count=100, document_count=100)
    result = unlogit.recover(pipeline, texts)
    splitter = result.model.schema.splitter
    assert (
        result.verdict == "recovered"
        and compute_max_probability_error(result, pipeline, texts) < 1e-9
        and has_valid_bounds(result, pipeline)
    )
    assert splitter.skipped == (ENGLISH_STOP_WORDS & set(result.model.term_names) if vectoriser.stop_words else set())


@pytest.mark.parametrize("vectoriser", [TfidfVectorizer(stop_words="english"), CountVectorizer()])
def test_one_vs_rest_pipeline_is_recovered(vectoriser):
    texts, pipeline = train_pipeline(vectoriser, 3, OneVsRestClassifier(LogisticRegression(alpha=0.1)))
    result = unlogit.recover(pipeline, texts)
    assert (result.verdict, result.model.link) == ("recovered", "ovr") and compute_max_probability_error(
        result, pipeline, resample_texts(texts)
    ) < 1e-8


def test_regression_on_a_hashing_vectoriser_is_recovered():
    texts, labels = generate_corpus()
    pipeline = make_pipeline(HashingVectorizer(), Ridge()).fit(texts, 50.0 * (labels == "spam"))
    result = unlogit.recover(pipeline, texts)
    assert result.verdict == "recovered" and np.allclose(result.model(texts), pipeline.predict(texts), atol=1e-9)


@pytest.mark.parametrize(("class_count", "seed"), [(2, 0), (3, 0), (4, 3)])
def test_rounded_answers_give_the_strongest_words(class_count, seed):
    texts, pipeline = train_pipeline(TfidfVectorizer(), class_count, seed=seed)
    result = unlogit.recover(lambda batch: np.round(pipeline.predict_proba(batch), 3), texts)
    actual, expected = (
        np.argsort(-np.abs(weights).max(axis=0))[:100]
        for weights in (result.model.coef_, get_expected_weights(result, pipeline))
    )
    assert result.verdict == "partial" and len(set(actual) & set(expected)) >= 95 and has_valid_bounds(result, pipeline)


def test_strongest_words_are_listed_for_both_classes():
    texts, pipeline = train_pipeline(TfidfVectorizer())
    names, weights = pipeline[0].get_feature_names_out(), pipeline[-1].coef_[0]
    strongest = strongest_words(unlogit.recover(pipeline, texts).model, 3)
    assert [word for word, _ in strongest["spam"]] == list(names[np.argsort(-weights)[:3]])
    assert strongest["ham"][0] == (names[weights.argmin()], pytest.approx(-weights.min()))


def test_labels_give_an_unverified_surrogate():
    texts, pipeline = train_pipeline(TfidfVectorizer())
    result = unlogit.recover(pipeline.predict, texts)
    assert result.verdict == "unverified" and np.mean(result.model(texts) == pipeline.predict(texts)) > 0.95


@pytest.mark.parametrize(
    ("vectoriser", "expected_phrase"),
    [
        (TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3)), "character"),
        (TfidfVectorizer(lowercase=False), "capitals"),
    ],
)
def test_unsupported_features_are_a_mismatch(vectoriser, expected_phrase):
    texts, pipeline = train_pipeline(vectoriser, word_count=100)
    result = unlogit.recover(pipeline, texts)
    assert result.verdict == "mismatch" and expected_phrase in result.notes[0]
    assert compute_max_probability_error(result, pipeline, result.counterexamples) == pytest.approx(result.misfit.worst)


def test_top_class_answers_are_recovered_only_for_two_classes():
    def recover_from_top_class(class_count):
        texts, pipeline = train_pipeline(TfidfVectorizer(), class_count, word_count=100)

        def predict(batch):
            return [
                {"label": pipeline.classes_[row.argmax()], "score": row.max()} for row in pipeline.predict_proba(batch)
            ]

        result = unlogit.recover(predict, texts)
        return result.verdict, np.mean(result.model.predict(texts) == pipeline.predict(texts))

    assert recover_from_top_class(2) == ("recovered", 1)
    assert recover_from_top_class(3) == ("unverified", pytest.approx(1, abs=0.08))


def test_random_forest_is_not_reported_as_recovered():
    texts, pipeline = train_pipeline(
        TfidfVectorizer(), classifier=RandomForestClassifier(20, random_state=0), word_count=100
    )
    assert unlogit.recover(pipeline, texts).verdict in ("mismatch", "unverified")


def test_custom_token_pattern_and_case_are_applied():
    options = {"token_pattern": r"[^ ]+", "lowercase": False}
    texts, pipeline = train_pipeline(TfidfVectorizer(**options), word_count=100)
    result = unlogit.recover(pipeline, texts, **options)
    assert (
        result.verdict == "recovered" and compute_max_probability_error(result, pipeline, resample_texts(texts)) < 1e-9
    )


@pytest.mark.parametrize("budget", [1, 5, 100, 320, 450])
def test_small_budget_is_respected_and_bounds_hold(budget):
    texts, pipeline = train_pipeline(TfidfVectorizer())
    result = unlogit.recover(pipeline, texts, budget=budget)
    assert result.verdict == "unverified" and result.queries <= budget and has_valid_bounds(result, pipeline)

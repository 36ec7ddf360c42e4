"""A synthetic corpus with Zipf-distributed words, stop words, capitals and punctuation."""

from functools import cache

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

_STOP_WORDS = ["the", "and", "of", "not", "is", "to"]


@cache
def generate_corpus(word_count=300, class_count=2, document_count=400, seed=0):
    """Return texts and their labels. Each class has its own word distribution."""
    rng = np.random.default_rng(seed)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    content_words = list(dict.fromkeys("".join(rng.choice(syllables, 3)) for _ in range(2 * word_count)))[:word_count]
    vocabulary = np.array([*_STOP_WORDS, *content_words])
    frequencies = np.exp(rng.normal(0, 0.8, (class_count, len(vocabulary)))) / (3 + np.arange(len(vocabulary)))
    labels = rng.integers(class_count, size=document_count)
    texts = []
    for label in labels:
        words = rng.choice(vocabulary, rng.integers(4, 25), p=frequencies[label] / frequencies[label].sum())
        texts.append(" ".join(f"{word}," if rng.random() < 0.1 else word for word in words).capitalize() + ".")
    return texts, np.array(["ham", "spam", "news", "sport", "arts"])[labels]


def train_pipeline(vectoriser, class_count=2, classifier=None, word_count=300, document_count=400, seed=0):
    """Return the texts and a pipeline trained on three quarters of them, so that some words are out of vocabulary."""
    texts, labels = generate_corpus(word_count, class_count, document_count, seed)
    classifier = LogisticRegression(alpha=0.1, max_iter=500) if classifier is None else classifier
    training_count = document_count * 3 // 4
    return texts, make_pipeline(clone(vectoriser), classifier).fit(texts[:training_count], labels[:training_count])


def resample_texts(texts, text_count=200):
    """Return new texts made of words sampled from `texts`."""
    rng, words = np.random.default_rng(1), " ".join(texts).split()
    return [
        " ".join(words[index] for index in rng.integers(len(words), size=rng.integers(40))) for _ in range(text_count)
    ]

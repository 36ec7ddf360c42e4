"""The notes of a text model's result."""

from collections.abc import Sequence

from unlogit.methods.text.identification import TextFit
from unlogit.methods.text.query_log import NO_INDEX, TextQueryLog
from unlogit.utils.display import format_name_list


def describe_vocabulary(query_log: TextQueryLog) -> str:
    vocabulary = f"{query_log.word_count:,} words"
    if bigram_count := len(query_log.terms) - query_log.word_count:
        vocabulary += f" and {bigram_count:,} bigrams"
    return (
        f"The copy covers only the vocabulary of the examples, {vocabulary}. It ignores any other word or bigram, so "
        "it can differ from the target on a text that has one."
    )


def build_text_notes(
    query_log: TextQueryLog,
    best_fit: TextFit,
    alternatives: Sequence[TextFit],
    has_multiword_examples: bool,
) -> list[str]:
    """`has_multiword_examples` is true if some example has adjacent words, which can reveal bigrams."""
    weightings = (fit.interval_fit.model.weighting for fit in (best_fit, *alternatives))
    description, *other_descriptions = dict.fromkeys(weighting.description for weighting in weightings if weighting)
    has_norm = best_fit.hypothesis.norm > 0
    idf_note = "IDF is known up to a common factor." if has_norm else "Any IDF is part of the weights."
    notes = [f"The target weighs terms by {description}. {idf_note}", describe_vocabulary(query_log)]
    if other_descriptions and query_log.anchors:
        notes.append(f"The answers also fit {'; '.join(other_descriptions)}.")
    word_flags = zip(query_log.oracle.schema.names, best_fit.is_ignored.tolist(), strict=False)
    if ignored := [word for word, is_ignored in word_flags if is_ignored]:
        causes = "stop words or unknown to it" if has_norm else "stop words, unknown, or of no weight"
        notes.append(
            f"The target ignores {len(ignored):,} of the words, which are {causes}: {format_name_list(ignored)}."
        )
    if unanswered_count := int((query_log.single_term_indices == NO_INDEX).sum()):
        notes.append(
            f"The target gave no answer for {unanswered_count:,} of the terms. Their coefficients are set to zero."
        )
    if not has_multiword_examples:
        notes.append(
            "The examples are single words, so bigrams (pairs of words) were not looked for. Give example texts to "
            "test them."
        )
    if query_log.generator.filler and not query_log.generator.can_separate:
        notes.append("Unknown words change the target's answers, as they do with a hashing vectoriser.")
    return notes

"""Extraction of the answer from a reply, once its field has been selected."""

import json
import re
from dataclasses import dataclass
from typing import Any

from unlogit.answers.answers import Confidence, ParsedAnswer
from unlogit.answers.failures import find_error_phrase
from unlogit.answers.fields import Field, UnreadableReplyError
from unlogit.inputs.input import Label
from unlogit.utils.errors import InputError, shorten_repr


@dataclass(frozen=True)
class AnswerReader:
    """Parses `field` within the part of a reply that the user's `path` selects.

    If `label_field` is set, `field` holds that label's confidence.
    """

    field: Field
    path: str | None = None
    label_field: Field | None = None
    # A confidence below this would show that the number is one class's probability, not the predicted label's.
    min_confidence: float = 0.0
    is_percent: bool = False
    keys: tuple[str, str] = ("label", "confidence")
    classes: tuple[Label, ...] = ()
    notes: tuple[str, ...] = ()
    # The number is parsed without a label, but later replies may show it to be the confidence of a sibling label.
    may_be_confidence: bool = False
    # An error phrase that is part of the normal page.
    tolerated_phrase: str | None = None

    def read_answer(self, reply: Any) -> ParsedAnswer:
        is_page = self.field.is_in_text and self.path is None
        if is_page and (phrase := find_error_phrase(reply)) not in (None, self.tolerated_phrase):
            raise UnreadableReplyError(f"answered with an error page that says {phrase!r}")
        selected = apply_path(reply, self.path)
        value = self.field.parse_value(selected)
        if self.label_field:
            if value < self.min_confidence:
                raise UnreadableReplyError(
                    f"answered {shorten_repr(reply)}, whose probability is too low to be the predicted label's"
                )
            return Confidence(self.label_field.parse_value(selected), value)
        if self.classes:
            if value.keys() != set(self.classes):
                raise UnreadableReplyError(
                    f"answered {shorten_repr(reply)}, whose classes differ from earlier replies'"
                )
            return [value[name] for name in self.classes]
        parsed_answer: ParsedAnswer = value
        return parsed_answer


def apply_path(reply: Any, path: str | None) -> Any:
    if path is None:
        return reply
    import jmespath

    try:
        if path.startswith("re:"):
            text = reply if isinstance(reply, str) else json.dumps(reply, default=str, ensure_ascii=False)
            match = re.search(path[3:], text, re.DOTALL)
            selected = match and (match.groupdict() or list(match.groups()) or match[0])
        else:
            selected = jmespath.search(path, reply)
    except jmespath.exceptions.JMESPathTypeError:
        selected = None
    except (re.error, jmespath.exceptions.JMESPathError, RecursionError) as error:
        raise InputError(
            f"The answer path {path!r} is not valid: {str(error).splitlines()[0]}. "
            "Pass a JMESPath such as result.score, or re: and a regular expression with a group."
        ) from None
    if selected is None:
        raise UnreadableReplyError(f"answered {shorten_repr(reply)}, which holds no match for {path!r}")
    return selected

"""PMML documents, read as a `Model`.

Fields are evaluated symbolically, on all rows at once: a field's value is a partition of the inputs into regions,
each with a constant or a weighted sum of terms. The model is therefore exact on every row of the schema, and the
regions in which the document has no answer are known. What no term can represent is refused by name.
"""

from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from unlogit.importers.documented_model import DocumentedModel
from unlogit.importers.pmml.data_fields import DataField, read_data_fields
from unlogit.importers.pmml.elements import PmmlError, parse_document
from unlogit.importers.pmml.mapping import MappedModel, find_model_element, map_document
from unlogit.importers.pmml.regions import is_reachable
from unlogit.importers.pmml.verification import verify_document
from unlogit.inputs.schema import Schema
from unlogit.models.factors import Missing
from unlogit.utils.disk import FilePath
from unlogit.utils.errors import InputError, shorten_repr


def read_pmml(path: FilePath, schema: Schema | None) -> DocumentedModel:
    """Read a model as a function of the rows of `schema`, or if that is None, of the DataDictionary's ranges."""
    document = PmmlDocument(path)
    mapped = document.map_model(document.require_schema() if schema is None else schema)
    # An evaluator computes with the numbers as they are written, so they have no rounding error.
    return DocumentedModel(
        mapped.model,
        np.zeros_like(mapped.model.weights),
        is_link_stated=True,
        unreachable_terms=mapped.unreachable_terms,
        has_points=document.is_scorecard and mapped.model.link == "identity",
        notes=(*document.notes, *mapped.notes),
    )


class PmmlDocument:
    """A parsed file whose verification rows, if it has any, have been checked."""

    def __init__(self, path: FilePath) -> None:
        self._path = path
        with self._name_source():
            self._root = parse_document(path)
            element = find_model_element(self._root)
            self.is_scorecard = element.tag == "Scorecard"
            self.inputs: dict[str, DataField] = read_data_fields(self._root, element)[0]
            self.notes = verify_document(self._root)

    def map_model(self, schema: Schema) -> MappedModel:
        """Raise InputError unless the document answers every row of `schema`."""
        with self._name_source():
            mapped = map_document(self._root, schema)
            mapped.require_answers()
            return mapped

    def build_schema(self) -> Schema | None:
        """Return the declared ranges and levels, or None if an input has none.

        An input may be missing if the model has a term for that case.
        """
        with self._name_source():
            inputs = [item for field in self.inputs.values() if (item := field.build_input())]
            if not inputs or len(inputs) < len(self.inputs):
                return None
            nullable = Schema([replace(item, missing=True) for item in inputs])
            mapped = map_document(self._root, nullable)
        indices = {factor.input_index for term in mapped.model.terms for factor in term if isinstance(factor, Missing)}
        for region, _ in mapped.unanswered:
            if is_reachable(region, nullable):
                indices -= {axis for axis, subset in region.items() if not subset.intervals}
        return Schema([replace(item, missing=index in indices) for index, item in enumerate(inputs)])

    def require_schema(self) -> Schema:
        if (schema := self.build_schema()) is None:
            names = [name for name, field in self.inputs.items() if field.build_input() is None]
            raise InputError(
                f"{self._path} states no range or levels for {shorten_repr(names) if names else 'its inputs'}. "
                "Give example rows (--data) or a schema (--schema)."
            )
        return schema

    @contextmanager
    def _name_source(self) -> Generator[None]:
        try:
            yield
        except PmmlError as error:
            raise InputError(f"{self._path}: {error}") from None

"""How a factor or an output transform declares its stored form."""

from dataclasses import dataclass
from typing import Any, ClassVar

REQUIRED = object()


@dataclass(frozen=True)
class StoredField:
    """`key` and `default` are the format, so renaming `attribute` or changing its default alters no stored run."""

    key: str
    attribute: str
    # The type that a stored value is validated as. None for factors, alone or in tuples.
    value_type: Any
    # The value of an absent key. It is never written.
    default: Any = REQUIRED


class Storable:
    __slots__ = ()

    stored_name: ClassVar[str]
    stored_fields: ClassVar[tuple[StoredField, ...]]

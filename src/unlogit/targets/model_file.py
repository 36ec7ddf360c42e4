"""ONNX, PMML and skops files as targets. They are only run: no method sees their weights."""

import hashlib
import shlex
from collections.abc import Sequence
from pathlib import Path

from unlogit.targets.function import wrap_estimator
from unlogit.targets.interface import Target
from unlogit.utils.errors import InputError, shorten_repr

_PMML_SUFFIXES = (".pmml", ".xml")


def open_model_file(path: Path, trusted_types: Sequence[str] = ()) -> Target:
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".skops", *_PMML_SUFFIXES):
        raise InputError(
            f"{path} is not an .onnx, .pmml or .skops file. Pickles can run code when opened, so unlogit never opens "
            "one: convert the model, or load it in a module of your own and name it as module:function."
        )
    with path.open("rb") as file:
        name = f"{path.name} (sha256 {hashlib.file_digest(file, 'sha256').hexdigest()[:12]})"
    if suffix in _PMML_SUFFIXES:
        from unlogit.targets.pmml_file import PmmlTarget

        return PmmlTarget(path, name)
    extra = suffix[1:]
    try:
        return _open_onnx(path, name) if extra == "onnx" else _open_skops(path, name, trusted_types)
    except ImportError:
        raise InputError(f"Opening {path} needs the '{extra}' extra. Install unlogit with [{extra}].") from None
    except InputError:
        raise
    except Exception as error:  # neither library has one base class for a bad file
        raise InputError(f"Cannot open {path}: {shorten_repr(error, 300)}. Save the model again.") from None


def _open_onnx(path: Path, name: str) -> Target:
    from unlogit.targets.onnx_file import OnnxTarget

    return OnnxTarget(path, name)


def _open_skops(path: Path, name: str, trusted_types: Sequence[str]) -> Target:
    from skops import io

    trusted = ["numpy.dtype", *trusted_types]
    if untrusted := [type_name for type_name in io.get_untrusted_types(file=path) if type_name not in trusted]:
        flags = shlex.join(word for type_name in untrusted for word in ("--trust", type_name))
        raise InputError(
            f"{path} holds types that skops does not trust by default. Loading them can run code. If the file is your "
            f"own, name them: {flags} (in Python, trusted_types=)."
        )
    return wrap_estimator(io.load(path, trusted=trusted), name)

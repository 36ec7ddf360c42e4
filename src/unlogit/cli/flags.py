"""Flags shared by several commands. A group of flags is a dataclass, which `expand_option_groups` flattens."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Target = Annotated[
    str,
    Argument(
        metavar="TARGET",
        description=(
            "A URL, module:function, 'cmd:PROGRAM ARGS', a .sql file, book.xlsx#B4, an ONNX, skops or PMML file, a "
            "run directory, or a file with a pasted request."
        ),
    ),
]
Budget = Annotated[
    int | None,
    Option(
        "--budget",
        description=(
            "The most queries to send; one query is one row. By default, as many as needed, up to 5,000 plus 40 per "
            "coefficient."
        ),
    ),
]
Tolerance = Annotated[
    float, Option("--tolerance", description="Stop once the coefficients' relative uncertainty is this small.")
]
Seed = Annotated[int, Option("--seed", description="The random seed for choosing queries.")]
Overwrite = Annotated[bool, Option("--overwrite", description="Replace the file if it exists.")]
Resume = Annotated[bool, Option("--resume", description="Continue the run in --out, without repeating a query.")]
Agreement = Annotated[
    float,
    Option(
        "--agreement",
        description="The share of rows on which a copy must match the model to count as a copy. Classes count equally.",
    ),
]


def _build_option(description: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, description=description, metavar=metavar, show_default=False)


@dataclass(frozen=True)
class ColumnOptions:
    schema: Annotated[
        Path | None,
        _build_option("A file with the inputs' names, types and ranges; `unlogit schema` writes one.", "--schema"),
    ] = None
    drop: Annotated[list[str] | None, _build_option("A column that is not an input.", "--drop", metavar="COLUMN")] = (
        None
    )
    keep: Annotated[
        list[str] | None,
        _build_option(
            "A column to use as an input, exactly as written, even if it looks like an id or a label.",
            "--keep",
            metavar="COLUMN",
        ),
    ] = None


@dataclass(frozen=True)
class InputOptions(ColumnOptions):
    data: Annotated[
        Path | None,
        _build_option(
            "Example rows, which give the inputs' names and ranges: CSV, TSV, JSON Lines, Parquet or xlsx. They may be "
            "sent to the target.",
            "--data",
        ),
    ] = None
    text: Annotated[
        str | None, _build_option("The column of example texts, for a text model.", "--text", metavar="COLUMN")
    ] = None
    token_pattern: Annotated[
        str | None,
        _build_option("The regular expression that matches one word of a text.", "--token-pattern", metavar="REGEX"),
    ] = None
    keep_case: Annotated[bool, _build_option("Do not put texts in lower case.", "--keep-case")] = False
    as_array: Annotated[bool, _build_option("Give a function arrays, not DataFrames.", "--as-array")] = False
    per_record: Annotated[bool, _build_option("Call a function with one record at a time.", "--per-record")] = False
    trust: Annotated[
        list[str] | None,
        _build_option("A type that your own skops file may load. Loading it can run code.", "--trust", metavar="TYPE"),
    ] = None
    cells: Annotated[
        list[str] | None, _build_option("An input's cell in a workbook: age=B2.", "--cell", metavar="INPUT=CELL")
    ] = None
    timeout: Annotated[
        float | None, _build_option("Seconds to wait for a server, program, query or workbook.", "--timeout")
    ] = None


@dataclass(frozen=True)
class ModelOptions:
    """The fields are keyword arguments of `recover` and `fit`."""

    family: Annotated[
        str | None,
        _build_option(
            "The link (how the score becomes the answer), such as logit, probit or softmax. By default it is detected.",
            "--family",
        ),
    ] = None
    answer_kind: Annotated[
        str | None,
        _build_option(
            "precise, float32, rounded[:STEP], truncated[:STEP], labels or noisy. By default it is detected.",
            "--answer-kind",
        ),
    ] = None
    terms: Annotated[
        str | None,
        _build_option(
            "The model's terms, such as 'age + log(bmi) + age:smoker'. By default they are detected.",
            "--terms",
            metavar="FORMULA",
        ),
    ] = None


@dataclass(frozen=True)
class ExplanationOptions:
    """The fields are keyword arguments of `recover`."""

    explanation: Annotated[
        str | None,
        _build_option(
            "The kind of explanation that the replies hold: contributions, gradient, counterfactual[-l1|-l2] or "
            "reasons; or none, to use only the answers.",
            "--explanation",
            metavar="KIND[:FIELD]",
        ),
    ] = None
    reason_codes: Annotated[
        str | None,
        _build_option(
            "The input that each reason code stands for: 'R01=income;R02=age'.", "--reason-codes", metavar="CODES"
        ),
    ] = None


@dataclass(frozen=True)
class ServerOptions:
    """Except for `request`, the fields are keyword arguments of `Endpoint`."""

    request: Annotated[Path | None, _build_option("A file with a curl command or a raw HTTP request.", "--request")] = (
        None
    )
    protocol: Annotated[
        str | None, _build_option("The server's protocol, if its URL does not show it.", "--protocol")
    ] = None
    template: Annotated[str | None, _build_option("A request body, or a file that holds one.", "--template")] = None
    method: Annotated[str | None, _build_option("The HTTP method, if not POST.", "--method")] = None
    answer: Annotated[
        str | None, _build_option("Where the answer is in a reply: a JMESPath, or re:REGEX.", "--answer")
    ] = None
    headers: Annotated[
        list[str] | None,
        _build_option("An HTTP header, as 'Name: value'. ${NAME} is read from the environment.", "--header", "-H"),
    ] = None
    rate: Annotated[
        float | None,
        _build_option("The most requests, or calls of a function or file, per second.", "--rate", metavar="PER_SECOND"),
    ] = None
    concurrency: Annotated[int | None, _build_option("The most requests at once.", "--concurrency")] = None
    batch_size: Annotated[
        int | None, _build_option("The most rows per request, or per run of a program or query.", "--batch-size")
    ] = None
    retries: Annotated[int | None, _build_option("How often an unanswered request is sent again.", "--retries")] = None
    proxy: Annotated[str | None, _build_option("A proxy to send requests through.", "--proxy", metavar="URL")] = None
    ca_bundle: Annotated[Path | None, _build_option("The certificate authorities to trust.", "--ca-bundle")] = None
    client_cert: Annotated[Path | None, _build_option("A client certificate (PEM).", "--client-cert")] = None
    client_key: Annotated[
        Path | None, _build_option("The client certificate's key, if it is in another file.", "--client-key")
    ] = None
    aws_region: Annotated[str | None, _build_option("Sign requests for SageMaker in this region.", "--aws-region")] = (
        None
    )
    mlmodel: Annotated[Path | None, _build_option("An MLflow MLmodel file that names the inputs.", "--mlmodel")] = None


@dataclass(frozen=True)
class OutputOptions:
    out: Annotated[
        Path | None,
        _build_option("The run directory, for the result, the queries and the report.", "--out", metavar="DIR"),
    ] = None
    json: Annotated[bool, _build_option("Print JSON instead of tables.", "--json")] = False
    no_coefficients: Annotated[
        bool, _build_option("Leave the coefficients, rows and client names out of the report.", "--no-coefficients")
    ] = False


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that Typer sees the fields of each dataclass parameter as separate options."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: member.annotation for name, member in parameters.items() if is_dataclass(member.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat_parameters = [
        member
        for name, parameter in parameters.items()
        for member in (fields[name].values() if name in groups else [parameter])
    ]

    @wraps(command)
    def call_with_groups(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{field: arguments.pop(field) for field in fields[name]})
        command(**arguments)

    signature = inspect.Signature([member.replace(kind=inspect.Parameter.KEYWORD_ONLY) for member in flat_parameters])
    vars(call_with_groups)["__signature__"] = signature
    call_with_groups.__annotations__ = {member.name: member.annotation for member in flat_parameters}
    return call_with_groups

"""The practice server: a target, wrapped in its defences, behind an HTTP listener."""

import threading
from typing import Any, Self

from unlogit.answers.reply_parser import convert_to_replies, pack_numeric_replies
from unlogit.answers.transcript import to_reply_list
from unlogit.defences import defend
from unlogit.defences.outputs import Predict
from unlogit.inputs import containers, domain
from unlogit.inputs.batch import Batch, DenseBatch, TextBatch
from unlogit.models.model import Model
from unlogit.results.result import Result
from unlogit.serve.listener import HttpListener
from unlogit.serve.records import PREDICT_PATH, build_openapi_document, parse_records
from unlogit.targets.resolve import resolve_target
from unlogit.utils.errors import InputError, shorten_repr
from unlogit.workflows.arguments import resolve_target_schema
from unlogit.workflows.spellings import resolve_spellings

_POLL_INTERVAL_SECONDS = 0.02


class Server:
    """Answers `POST /predict` with one flat JSON record, or a list of them. `with` serves in the background.

    `target_like` is anything that `recover` takes, and `schema` is example rows or a schema.
    """

    def __init__(
        self, target_like: Any, schema: Any = None, defence: str | None = None, host: str = "127.0.0.1", port: int = 0
    ) -> None:
        self._target = resolve_target(target_like)
        model = target_like.model if isinstance(target_like, Result) else target_like
        schema = resolve_target_schema(
            self._target, model.schema if schema is None and isinstance(model, Model) else schema
        )
        self.schema = resolve_spellings(self._target, schema, budget=None).schema
        self._predict: Predict = self._predict_undefended
        if defence:
            classes = self._target.classes
            # A defence that is incompatible with the model fails here, not at the first request.
            defend(self._predict_undefended, defence, self.schema, classes)(
                self._build_sample_batch().to_container(self.schema)
            )
            self._predict = defend(self._predict_undefended, defence, self.schema, classes)
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        try:
            self._listener = HttpListener(host, port, self.build_reply, build_openapi_document(self.schema))
        except (OSError, OverflowError, UnicodeError) as error:
            raise InputError(f"Cannot listen on {host}:{port} ({error}). Choose another port or host.") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._listener.server_address[1]}{PREDICT_PATH}"

    def __enter__(self) -> Self:
        self._thread = threading.Thread(
            target=self._listener.serve_forever, args=(_POLL_INTERVAL_SECONDS,), daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown()
        self._listener.server_close()

    def serve_forever(self) -> None:
        """Block until interrupted, inside a `with` block or without one."""
        if self._thread is None:
            with self:
                return self.serve_forever()
        while self._thread.is_alive():
            self._thread.join(0.5)
        return None

    def build_reply(self, body: Any) -> Any:
        """Return the JSON reply for `body`, which is one record or a list of records."""
        records = body if isinstance(body, list) else [body]
        rows = parse_records(self.schema, records).to_container(self.schema)
        with self._lock:  # the model may not be thread-safe
            answers = convert_to_replies(self._predict(rows))
        replies = [self._format_reply(value) for value in to_reply_list(answers)]
        return replies if isinstance(body, list) else replies[0]

    def _predict_undefended(self, rows: Any) -> Any:
        schema, answers = self.schema, dict[int, Any]()
        batch = (
            TextBatch(schema, list(rows))
            if schema.container == "text"
            else DenseBatch(containers.convert_to_codes(schema, rows))
        )
        for part in self._target.query_batch(schema, batch):
            if part.refused:
                raise InputError(f"The model refused a row: {shorten_repr(part.values[0])}")
            answers.update(zip(part.row_indices.tolist(), to_reply_list(part.values), strict=True))
        return pack_numeric_replies([answers[index] for index in range(len(batch))])

    def _build_sample_batch(self) -> Batch:
        return (
            TextBatch(self.schema, [""])
            if self.schema.container == "text"
            else DenseBatch(domain.compute_central_row(self.schema)[None])
        )

    def _format_reply(self, value: Any) -> dict[str, Any]:
        classes = self._target.classes
        if isinstance(value, list) and len(value) == len(classes):
            value = dict(zip(map(str, classes), value, strict=True))
        return value if isinstance(value, dict) and "confidence" in value else {"prediction": value}

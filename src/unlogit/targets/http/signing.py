"""AWS Signature Version 4, by botocore."""

import re
from dataclasses import replace
from functools import cached_property
from typing import Any

from unlogit.targets.http.messages import Request
from unlogit.targets.http.secrets import Secrets
from unlogit.utils.errors import InputError

_SAGEMAKER_HOST = re.compile(
    r"(?:[\w-]+\.)?runtime(?:-fips)?\.sagemaker(?:-fips)?\.([a-z0-9-]+)\."
    r"(?:(?:vpce\.)?amazonaws\.com(?:\.cn)?|api\.aws|api\.amazonwebservices\.com\.cn)"
)
_SERVICE_BY_HOST_PART = {".execute-api.": "execute-api", ".lambda-url.": "lambda"}


def parse_sagemaker_region(host: str) -> str | None:
    match = _SAGEMAKER_HOST.fullmatch(host)
    return match[1] if match else None


class Signer:
    """Resolves credentials on the first signature, so that a dry run contacts no credential provider."""

    def __init__(self, region: str, secrets: Secrets) -> None:
        self.region, self._secrets = region, secrets

    @cached_property
    def _credentials(self) -> Any:
        from botocore.session import Session

        return Session().get_credentials()

    def sign_request(self, request: Request) -> Request:
        try:
            from botocore import auth, awsrequest, exceptions
        except ImportError:
            raise InputError("Signing for AWS needs botocore. Install unlogit with its aws extra.") from None
        try:
            if self._credentials is None:
                raise exceptions.NoCredentialsError
            credentials = self._credentials.get_frozen_credentials()
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise InputError(
                f"Cannot sign for AWS: {error}. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            ) from None
        self._secrets.add_secrets(credentials.access_key, credentials.secret_key, credentials.token or "")
        service = next((name for part, name in _SERVICE_BY_HOST_PART.items() if part in request.host), "sagemaker")
        message = awsrequest.AWSRequest(request.method, request.url, dict(request.headers), request.body)
        auth.SigV4Auth(credentials, service, self.region).add_auth(message)
        return replace(request, headers={name.lower(): value for name, value in message.headers.items()})

"""Publishes one message to SNS."""

from __future__ import annotations

import re
import threading
from typing import Any

from runner.alerts.digest import LONGEST_SUBJECT, Message
from runner.alerts.markup import Style
from runner.errors import DeliveryError, NoAnswer, NotAccepted, Unreachable
from runner.model.enums import MessageFormat
from runner.model.stored_names import short_hash, slug
from runner.privacy.secrets import without_arns

_LARGEST_MESSAGE = 262_144
_READ_TIMEOUT_SECONDS = 45
_NEXT_STEPS = {
    "NotFound": "Create the topic, or correct its ARN; `run-data-tests routes` shows where that comes from.",
    "AuthorizationError": "Allow sns:Publish on the topic for this role.",
    "InvalidParameter": "Check the topic's ARN; `run-data-tests routes` shows where that comes from.",
    "KMSAccessDenied": "Allow kms:GenerateDataKey and kms:Decrypt on the topic's key for this role.",
}


def publish_request(arn: str, message: Message, env: str, message_id: str) -> dict[str, Any]:
    """The arguments of `publish`, checked against the limits that SNS enforces."""
    attributes = {"env": env, "kind": message.kind.value}
    size = len(message.text.encode()) + sum(len(f"{k}String{v}".encode()) for k, v in attributes.items())
    if not message.text or size > _LARGEST_MESSAGE:
        raise DeliveryError(f"the message has {size:,} bytes, and SNS takes 1 to {_LARGEST_MESSAGE:,}.")
    if not 0 < len(message.subject) <= LONGEST_SUBJECT or re.search(r"[\x00-\x1f\x7f]", message.subject):
        raise DeliveryError(f"the subject must be one line of at most {LONGEST_SUBJECT} characters.")
    request = {
        "TopicArn": arn,
        "Subject": message.subject,
        "Message": message.text,
        "MessageAttributes": {k: {"DataType": "String", "StringValue": v} for k, v in attributes.items()},
    }
    if arn.endswith(".fifo"):
        request |= {"MessageGroupId": slug(env)[:128], "MessageDeduplicationId": short_hash(message_id, 64)}
    return request


class Sns:
    """Sends through SNS. boto3 is slow to import, so that waits for the first message."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._clients: dict[str, Any] = {}

    def style(self, address: str, message_format: MessageFormat) -> Style:
        return Style()

    def publish(self, address: str, message: Message, env: str, message_id: str) -> None:
        from botocore import exceptions

        request = publish_request(address, message, env, message_id)
        try:
            self._client(region=address.split(":")[3]).publish(**request)
        except exceptions.ClientError as error:
            code, cause = (error.response.get("Error", {}).get(part, "") for part in ("Code", "Message"))
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            kind = NotAccepted if "Throttl" in code or status in NotAccepted.STATUSES else DeliveryError
            step = _NEXT_STEPS.get(code.removesuffix("Exception"), "")
            raise kind(without_arns(f"{code} ({cause}). {step}").strip()) from error
        except (exceptions.BotoCoreError, ValueError) as error:
            cause = without_arns(f"{error}. Check the AWS credentials, the endpoint and the network.")
            if isinstance(error, exceptions.ConnectionError):
                raise Unreachable(cause) from error
            raise (NoAnswer if isinstance(error, exceptions.HTTPClientError) else DeliveryError)(cause) from error

    def _client(self, region: str) -> Any:
        import boto3
        from botocore.config import Config

        # boto3's own retries would also repeat a request that timed out, which SNS may have taken.
        config = Config(connect_timeout=5, read_timeout=_READ_TIMEOUT_SECONDS, retries={"total_max_attempts": 1})
        with self._lock:
            if region not in self._clients:
                self._clients[region] = boto3.session.Session().client("sns", region, config=config)
            return self._clients[region]

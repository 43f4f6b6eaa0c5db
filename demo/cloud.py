"""S3 and SNS on a moto server, with a queue on each topic to read its messages back."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
from moto.server import ThreadedMotoServer

TOPICS = ("fleet", "weather", "operations", "data_team", "delta", "united")
_BUCKET, _PREFIX = "flights-demo", "qc"


@dataclass(frozen=True)
class Message:
    topic: str
    subject: str
    text: str


class Inboxes:
    """Makes the topics, and sets the variables by which `run-data-tests` finds them."""

    def __init__(self) -> None:
        sns, self._sqs = boto3.client("sns"), boto3.client("sqs")
        self._queues: dict[str, str] = {}
        for topic in TOPICS:
            arn = os.environ[f"SNS_TOPIC_{topic.upper()}"] = sns.create_topic(Name=topic)["TopicArn"]
            queue = self._queues[topic] = self._sqs.create_queue(QueueName=topic)["QueueUrl"]
            attributes = self._sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])["Attributes"]
            sns.subscribe(TopicArn=arn, Protocol="sqs", Endpoint=attributes["QueueArn"])

    def read(self) -> list[Message]:
        """What has arrived in any queue since the last call."""
        messages = []
        for topic, queue in self._queues.items():
            while batch := self._sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10).get("Messages"):
                for received in batch:
                    self._sqs.delete_message(QueueUrl=queue, ReceiptHandle=received["ReceiptHandle"])
                    body = json.loads(received["Body"])
                    messages.append(Message(topic, body["Subject"], body["Message"]))
        return messages


@contextmanager
def local_aws() -> Iterator[Inboxes]:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # it logs every request
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        os.environ["FLIGHTS_STATE"] = f"s3://{_BUCKET}/{_PREFIX}"
        boto3.client("s3").create_bucket(Bucket=_BUCKET)
        yield Inboxes()
    finally:
        server.stop()


def save_state(folder: Path) -> None:
    """The bucket ends with the server. A folder holds a state just as well."""
    for stored in boto3.resource("s3").Bucket(_BUCKET).objects.all():
        path = folder / stored.key.removeprefix(f"{_PREFIX}/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(stored.get()["Body"].read())

"""Buckets and topics on a moto server, with a queue on each topic to read its messages back."""

import json
import uuid
from dataclasses import dataclass

import boto3


@dataclass
class Inbox:
    arn: str
    sqs: object
    queue: str

    def read(self):
        """The messages that arrived since the last call, as SNS wraps them."""
        messages = []
        while batch := self.sqs.receive_message(QueueUrl=self.queue, MaxNumberOfMessages=10).get("Messages"):
            for message in batch:
                self.sqs.delete_message(QueueUrl=self.queue, ReceiptHandle=message["ReceiptHandle"])
                messages.append(json.loads(message["Body"]))
        return messages

    def kinds(self):
        return [message["MessageAttributes"]["kind"]["Value"] for message in self.read()]

    def text(self):
        (message,) = self.read()
        return message["Message"]


class Aws:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self._session = boto3.session.Session("testing", "testing")
        self._clients = {}

    def client(self, service, region="us-east-1"):
        if (service, region) not in self._clients:
            self._clients[service, region] = self._session.client(service, region, endpoint_url=self.endpoint)
        return self._clients[service, region]

    def bucket(self):
        name = f"state-{uuid.uuid4().hex[:12]}"
        self.client("s3").create_bucket(Bucket=name)
        return name

    def inbox(self, region="us-east-1", fifo=False, name=None):
        name = (name or f"topic-{uuid.uuid4().hex[:12]}") + (".fifo" if fifo else "")
        sns, sqs = self.client("sns", region), self.client("sqs", region)
        arn = sns.create_topic(Name=name, Attributes={"FifoTopic": "true"} if fifo else {})["TopicArn"]
        queue = sqs.create_queue(QueueName=name, Attributes={"FifoQueue": "true"} if fifo else {})["QueueUrl"]
        queue_arn = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
        sns.subscribe(TopicArn=arn, Protocol="sqs", Endpoint=queue_arn)
        return Inbox(arn, sqs, queue)

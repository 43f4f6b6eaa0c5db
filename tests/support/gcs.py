"""An emulator of Google Cloud Storage, taught the precondition that create-only writes depend on."""

import json
import uuid
from contextlib import contextmanager
from http import HTTPStatus
from unittest import mock
from urllib.request import Request, urlopen

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects

from tests.support.postgres import free_port


class Gcs:
    # As the emulator comes, it takes a second create. So do some look-alikes of S3 and GCS.
    # It is the class's, since all the emulators of a process share their handlers.
    refuses_second_create = True

    def __init__(self, endpoint):
        self.endpoint = endpoint

    def bucket(self):
        name = f"state-{uuid.uuid4().hex[:12]}"
        body, headers = json.dumps({"name": name}).encode(), {"Content-Type": "application/json"}
        urlopen(Request(f"{self.endpoint}/storage/v1/b?project=tests", body, headers)).close()
        return name


@contextmanager
def gcs_emulator():
    port = free_port()
    gcs = Gcs(f"http://127.0.0.1:{port}")

    def conditional(upload):
        def checked(request, response, storage):
            first_request = "upload_id" not in request.query
            if gcs.refuses_second_create and first_request and request.query.get("ifGenerationMatch") == ["0"]:
                try:
                    storage.get_file_obj(request.params["bucket_name"], request.data.get("meta", request.data)["name"])
                except NotFound:
                    pass
                else:
                    response.status = HTTPStatus.PRECONDITION_FAILED
                    return None
            return upload(request, response, storage)

        return checked

    uploads = {name: conditional(getattr(objects, name)) for name in ("_multipart_upload", "_create_resumable_upload")}
    with mock.patch.multiple(objects, **uploads), server.create_server("127.0.0.1", port, in_memory=True):
        yield gcs

"""Athena's query calls, answered by a real Trino. As on Athena, types lose their brackets and results go to S3."""

import json
import re
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.warehouses.stand_ins.trino_server import trino_cursor

_PAGE = 1000


class AthenaApi(ThreadingHTTPServer):
    def __init__(self, trino_port, s3):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.writes_results = True
        self.later_pages = 0
        self._trino_port, self._s3 = trino_port, s3
        self._executions, self._results = {}, {}

    def start_query_execution(self, request):
        name = str(uuid.uuid4())
        execution = self._executions[name] = {"QueryExecutionId": name, "StatementType": "DML"}
        execution["Statistics"] = {"DataScannedInBytes": 0}
        cursor = trino_cursor(self._trino_port, catalog="awsdatacatalog", timezone="UTC", legacy_primitive_types=True)
        try:
            rows = cursor.execute(request["QueryString"].strip().rstrip(";")).fetchall()
        except Exception as error:
            cause = f"{getattr(error, 'error_name', 'ERROR')}: {getattr(error, 'message', error)}"
            fault = {"ErrorCategory": 2, "ErrorType": 1000, "ErrorMessage": cause}
            execution["Status"] = {"State": "FAILED", "StateChangeReason": cause, "AthenaError": fault}
            return {"QueryExecutionId": name}
        columns = [{"Name": c[0], "Type": re.sub(r"\(.*\)", "", c[1])} for c in cursor.description]
        texts = [[column["Name"] for column in columns], *([_text(value) for value in row] for row in rows)]
        self._results[name], execution["Status"] = (columns, texts), {"State": "SUCCEEDED"}
        if self.writes_results:
            self._s3.put_object(Bucket="lake", Key=f"results/{name}.csv", Body="".join(map(_csv_line, texts)).encode())
            execution["ResultConfiguration"] = {"OutputLocation": f"s3://lake/results/{name}.csv"}
        return {"QueryExecutionId": name}

    def get_query_execution(self, request):
        return {"QueryExecution": self._executions[request["QueryExecutionId"]]}

    def get_query_results(self, request):
        self.later_pages += "NextToken" in request
        columns, texts = self._results[request["QueryExecutionId"]]
        start = int(request.get("NextToken", 0))
        rows = [{"Data": [{} if v is None else {"VarCharValue": v} for v in row]} for row in texts[start:][:_PAGE]]
        page = {"UpdateCount": 0, "ResultSet": {"Rows": rows, "ResultSetMetadata": {"ColumnInfo": columns}}}
        return page | ({"NextToken": str(start + _PAGE)} if start + _PAGE < len(texts) else {})


def _text(value):
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _csv_line(row):
    return ",".join("" if text is None else '"' + text.replace('"', '""') + '"' for text in row) + "\n"


class _Handler(BaseHTTPRequestHandler):
    def _answer(self):
        request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if target := self.headers.get("X-Amz-Target"):
            call = re.sub(r"(?<=.)(?=[A-Z])", "_", target.partition(".")[2]).lower()
        else:  # later releases of botocore name the call by its path
            url = urlsplit(self.path)
            _, *rest = url.path.strip("/").split("/")
            call = ("start_query_execution", "get_query_execution", "get_query_results")[len(rest)]
            request |= dict(parse_qsl(url.query)) | ({"QueryExecutionId": rest[0]} if rest else {})
        body = json.dumps(getattr(self.server, call)(request)).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = _answer

    def log_message(self, *_):
        pass


@contextmanager
def athena_api(trino_port, s3):
    with AthenaApi(trino_port, s3) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()

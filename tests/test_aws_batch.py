"""`submit aws-batch`, against a mock of Batch on loopback."""

import http.server
import json
import re
import threading

import pytest

SUBMIT = ["submit", "aws-batch", "s3://bucket/images", "--out", "s3://bucket/store"]
QUEUE_ARN = "arn:aws:batch:eu-west-3:123456789012:job-queue/q"
DEFINITION_ARN = "arn:aws-cn:batch:cn-north-1:123456789012:job-definition/d:1"


class _Batch(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/submitjob"
        self.server.request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.region = re.search(r"/([^/]+)/batch/aws4_request", self.headers["Authorization"])[1]
        is_accepted = self.server.status == 200
        body = json.dumps({"jobId": "job-1"} if is_accepted else {"message": "No such queue"}).encode()
        self.send_response_only(self.server.status)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def batch(monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), _Batch) as server:
        server.status = 200
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("queue", "definition", "variable", "region"),
    [
        (QUEUE_ARN, "d", "ap-south-1", "eu-west-3"),
        ("q", DEFINITION_ARN, "ap-south-1", "cn-north-1"),
        ("q", "d", "ap-south-1", "ap-south-1"),
        ("q", "d", "", "us-east-1"),
    ],
)
def test_the_region_is_an_arns_or_else_the_environments(cli, batch, monkeypatch, queue, definition, variable, region):
    monkeypatch.setenv("AWS_REGION", variable)
    outcome = cli(*SUBMIT, "--queue", queue, "--job-definition", definition)
    assert (outcome.status, outcome.out, batch.region) == (0, "job-1\n", region)


def test_no_region_is_a_mistake(cli, batch, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    outcome = cli(*SUBMIT, "--queue", "q", "--job-definition", "d")
    assert (outcome.status, "AWS_REGION" in outcome.err) == (2, True)


def test_a_job_has_every_attempt_that_batch_allows(cli, batch):
    cli(*SUBMIT, "--queue", "q", "--job-definition", "d", "--hours", 2)
    rules = [{"onStatusReason": "Host EC2*", "action": "RETRY"}, {"onExitCode": "2", "action": "EXIT"}]
    assert batch.request["retryStrategy"] == {"attempts": 10, "evaluateOnExit": rules}
    assert batch.request["timeout"] == {"attemptDurationSeconds": 7200}


@pytest.mark.parametrize(("answer", "status"), [(400, 2), (403, 2), (429, 1), (500, 1)])
def test_a_refusal_has_its_owner(cli, batch, answer, status):
    batch.status = answer
    outcome = cli(*SUBMIT, "--queue", "q", "--job-definition", "d")
    assert (outcome.status, "No such queue" in outcome.err) == (status, True)

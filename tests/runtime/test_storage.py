import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.runtime import storage


@pytest.fixture(autouse=True)
def no_amazon(monkeypatch):
    for name in (*storage.S3A_PROPERTIES, "AWS_ENDPOINT_URL_S3", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def resolve(bucket):
        if bucket != "irish":
            raise OSError("Bucket not found")
        return "eu-west-1"

    monkeypatch.setattr(storage, "resolve_s3_region", resolve, raising=False)
    yield
    storage.use_spark_properties({})


def configure(properties):
    storage.use_spark_properties({f"spark.hadoop.fs.s3a.{name}": value for name, value in properties.items()})


@pytest.fixture
def store():
    """The endpoint of an S3 on loopback that refuses everything, and the Authorization headers that it was sent."""
    signatures = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            signatures.append(self.headers["Authorization"])
            self.send_response(403)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", signatures
        server.shutdown()


def test_sparks_s3_settings_win_over_the_environment_and_a_buckets_over_all(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    properties = {
        "endpoint": "127.0.0.1:2",
        "connection.ssl.enabled": False,
        "access.key": "a",
        "bucket.b.access.key": "b",
    }
    configure(properties)
    expected = {"AWS_REGION": "us-west-2", "AWS_ENDPOINT_URL": "http://127.0.0.1:2", "AWS_ACCESS_KEY_ID": "b"}
    assert storage.s3_options("s3a://b/warehouse") == expected
    assert storage.s3_options("/a/local/warehouse") == {}


def test_writing_makes_the_folder_and_leaves_no_draft(tmp_path):
    for content in (b"old", b"new"):
        storage.write_bytes(f"file://{tmp_path}/a b/file.gz", content)
    assert [(path.name, path.read_bytes()) for path in (tmp_path / "a b").iterdir()] == [("file.gz", b"new")]


def test_a_variable_in_a_key_reaches_the_store(store, hyperlocal, monkeypatch):
    endpoint, signatures = store
    monkeypatch.setenv("BIDS_KEY", "FROMENV")
    properties = {"endpoint": endpoint, "endpoint.region": "r", "access.key": "${env.BIDS_KEY}", "secret.key": "s"}
    options = [f"--set=spark.hadoop.fs.s3a.{name}={value}" for name, value in properties.items()]
    assert hyperlocal("status", "--warehouse", "s3a://b/w", *options)[0] == 2
    assert {signature.split("Credential=")[1].split("/")[0] for signature in signatures} == {"FROMENV"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [("${env.SET:-d}", "x"), ("${env.EMPTY:-d}", "d"), ("a${env.EMPTY-d}", "a"), ("${env.UNSET-d}${env.SET}", "dx")],
)
def test_a_variables_default_is_read_as_hadoop_reads_it(monkeypatch, value, expected):
    monkeypatch.setenv("SET", "x")
    monkeypatch.setenv("EMPTY", "")
    configure({"access.key": value})
    assert storage.s3_options("s3a://irish/w")["AWS_ACCESS_KEY_ID"] == expected


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ({"secret.key": "hunter2${env.UNSET}"}, "not set"),
        ({"secret.key": "hunter2${other.property}"}, "another property"),
        ({"encryption.algorithm": "SSE-KMS"}, "SSE-KMS"),
        ({"bucket.irish.server-side-encryption-algorithm": "SSE-C", "encryption.key": "hunter2"}, "SSE-C"),
        ({"encryption.algorithm": "AES256", "endpoint": "127.0.0.1:2"}, "AES256"),
    ],
)
def test_a_property_that_our_client_cannot_honour_is_refused(properties, cause):
    configure(properties)
    with pytest.raises(InputError, match=cause) as refusal:
        storage.s3_options("s3a://irish/w")
    assert "hunter2" not in str(refusal.value)


def test_a_buckets_region_is_found_unless_it_is_given(monkeypatch):
    configure({"encryption.algorithm": "AES256", "bucket.other.encryption.algorithm": "SSE-KMS"})
    assert storage.s3_options("s3a://irish/w") == {"AWS_REGION": "eu-west-1"}
    with pytest.raises(InputError, match="region of the bucket unknown"):
        storage.s3_options("s3a://unknown/w")
    monkeypatch.setenv("AWS_REGION", "us-west-2")  # The machine's, which need not be the bucket's.
    assert [storage.s3_options(f"s3a://{name}")["AWS_REGION"] for name in ("irish", "unknown")] == [
        "eu-west-1",
        "us-west-2",
    ]
    configure({"endpoint.region": "eu-north-1", "endpoint": "s3.amazonaws.com"})
    assert storage.s3_options("s3a://irish/w") == {"AWS_REGION": "eu-north-1"}

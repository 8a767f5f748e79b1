"""Files at a path or a Hadoop URI, without a JVM."""

import os
import re
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pyarrow import Buffer, memory_map
from pyarrow.fs import FileInfo, FileSelector, FileSystem, LocalFileSystem, S3FileSystem, resolve_s3_region

from hyperlocal_spark.errors import InputError
lazy from hyperlocal_spark.runtime import jvm

SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")
S3_SCHEMES = ("s3://", "s3a://")
S3_PATIENCE_S = 60  # By default, three silent seconds fail an upload.
# What Hadoop's S3A connector calls the settings that other S3 clients take from the environment.
S3A_PROPERTIES = {
    "AWS_ENDPOINT_URL": "endpoint",
    "AWS_REGION": "endpoint.region",
    "AWS_ACCESS_KEY_ID": "access.key",
    "AWS_SECRET_ACCESS_KEY": "secret.key",
    "AWS_SESSION_TOKEN": "session.token",
}
S3A_ENCRYPTION = ("encryption.algorithm", "server-side-encryption-algorithm")  # The second is its older name.
AMAZON = re.compile(r"\.amazonaws\.com(\.cn)?(:\d+)?/?$")
# As Hadoop reads them: ${env.NAME}, and a default after `-` if it is unset, or after `:-` if it is empty too.
ENVIRONMENT_VARIABLE = re.compile(r"\$\{env\.(\w+)(?:(:?-)([^}]*))?\}")
spark_properties: dict[str, str] = {}  # The settings' own.


class Entry(NamedTuple):
    path: str  # A URI.
    size: int
    is_folder: bool


def absolute(location: str | Path) -> str:
    """A URI as given, or a local path made absolute."""
    text = str(location)
    if (scheme := SCHEME.match(text)) and scheme[1] != "file" and not text.startswith(f"{scheme[1]}://"):
        raise InputError(
            f"A location begins with {scheme[1]}:/ and one slash, so it is neither a path nor a whole URI. "
            f"Write {scheme[1]}://HOST/PATH, or give a path."
        )
    return text.rstrip("/") if "://" in text else str(Path(text.removeprefix("file:")).expanduser().absolute())


def hadoop_uri(location: str | Path) -> str:
    """With its scheme: on a cluster, Spark would look for a bare path in HDFS."""
    text = absolute(location)
    return text if "://" in text else f"file://{text}"


def locate(location: str | Path) -> tuple[FileSystem, str]:
    """The file system that holds `location`, and the path within it."""
    text = absolute(location).removeprefix("file://")
    if "://" not in text:
        return LocalFileSystem(), text
    scheme, _, rest = text.partition("://")
    if text.startswith(S3_SCHEMES):
        return _s3_file_system(**s3_options(text)), rest
    authority, _, path = rest.partition("/")
    files, root = _remote_file_system(scheme, authority)
    return files, f"{root.rstrip('/')}/{path}"


def read_bytes(location: str | Path) -> bytes:
    files, path = locate(location)
    with files.open_input_stream(path, compression=None) as stream:
        return stream.readall()


def map_bytes(location: str | Path) -> Buffer:
    """A local file is mapped, so that it is read as needed and processes share it."""
    files, path = locate(location)
    with memory_map(path) if isinstance(files, LocalFileSystem) else files.open_input_file(path) as stream:
        return stream.read_buffer()


def write_bytes(location: str | Path, content: bytes) -> None:
    """Replaces the file at one stroke: a reader finds the old content or the new."""
    files, path = locate(location)
    draft = path
    if has_folders(files):
        folder, _, name = path.rpartition("/")
        files.create_dir(folder)
        draft = f"{folder}/.{name}.{uuid.uuid4().hex}.tmp"
    with files.open_output_stream(draft, compression=None) as stream:
        stream.write(content)
    if draft != path:
        files.move(draft, path)


@contextmanager
def marking(location: str, marker: str) -> Iterator[set[str]]:
    """Yields the names in a command's --out, or none if it has the `marker`, and then leaves that empty file there."""
    try:
        names = {entry.base_name for entry in list_folder(location)}
        yield set() if marker in names else names
        write_bytes(f"{location}/{marker}", b"")
    except OSError as error:
        raise InputError(
            f"Cannot write to {location}: {error.strerror}. Give --out a folder that you may write to."
        ) from None


def make_private(location: str | Path) -> None:
    """Closes a local file or folder to other users. On a store, that is for its own policy to do."""
    files, path = locate(location)
    if isinstance(files, LocalFileSystem):
        os.chmod(path, 0o700 if os.path.isdir(path) else 0o600)


def is_file(location: str | Path) -> bool:
    files, path = locate(location)
    return files.get_file_info(path).is_file


def delete_file(location: str | Path) -> None:
    files, path = locate(location)
    files.delete_file(path)


def list_folder(location: str | Path, recursive: bool = False) -> list[FileInfo]:
    """Its files and folders by path; none if it does not exist."""
    files, path = locate(location)
    found = files.get_file_info(FileSelector(path, allow_not_found=True, recursive=recursive))
    return sorted(found, key=lambda entry: entry.path)


def has_folders(files: FileSystem) -> bool:
    """Object stores have none, and show an object only once it is whole."""
    return files.type_name not in ("s3", "gcs")


def use_spark_properties(properties: Mapping[str, object]) -> None:
    """Lets the `[spark]` settings say how to reach S3, also where no Spark is started."""
    spark_properties.clear()
    spark_properties.update({name: str(value) for name, value in properties.items()})


def is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def s3_options(uri: str) -> dict[str, str]:
    """Spark's fs.s3a.* endpoint and keys under their AWS names, so that they are configured once."""
    if not uri.startswith(S3_SCHEMES):
        return {}
    if not (bucket := uri.split("/")[2]):
        raise InputError(f"{uri} names no bucket. Write s3a://BUCKET/PATH.")
    options = {name: value for name, suffix in S3A_PROPERTIES.items() if (value := _s3a_property(bucket, suffix))}
    endpoint = options.get("AWS_ENDPOINT_URL") or os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL")
    if endpoint:
        plain = _s3a_property(bucket, "connection.ssl.enabled").lower() == "false"
        options["AWS_ENDPOINT_URL"] = endpoint if "://" in endpoint else f"{'http' if plain else 'https'}://{endpoint}"
    if options.get("AWS_ENDPOINT_URL") == "https://s3.amazonaws.com":  # Hadoop's default, which stands for any region.
        del options["AWS_ENDPOINT_URL"]
    on_amazon = not endpoint or bool(AMAZON.search(endpoint))
    _require_possible_encryption(bucket, on_amazon)
    if "AWS_REGION" not in options:
        ours = os.getenv("AWS_REGION") or os.getenv("AWS_DEFAULT_REGION")
        if region := (_region_of(bucket) if on_amazon else None) or ours:
            options["AWS_REGION"] = region
        elif on_amazon:
            raise InputError(
                f"Cannot find the region of the bucket {bucket}. "
                "Check its name, or set spark.hadoop.fs.s3a.endpoint.region or AWS_REGION."
            )
    return options


def _require_possible_encryption(bucket: str, on_amazon: bool) -> None:
    """Arrow's client cannot ask for any. Amazon gives every new object AES256 unasked."""
    for suffix in S3A_ENCRYPTION:
        if (algorithm := _s3a_property(bucket, suffix)) and not (algorithm == "AES256" and on_amazon):
            raise InputError(
                f"fs.s3a.{suffix} asks for {algorithm} encryption in the bucket {bucket}, which Hyperlocal's own S3 "
                "client cannot apply. Make server-side encryption the bucket's default, and set the property only "
                f"for other buckets, as fs.s3a.bucket.NAME.{suffix}."
            )


@cache
def _region_of(bucket: str) -> str | None:
    try:
        return resolve_s3_region(bucket)
    except OSError, ValueError:
        return None


def _s3a_property(bucket: str, suffix: str) -> str:
    """The bucket's own, or else the common one."""
    value = _hadoop_property(f"fs.s3a.bucket.{bucket}.{suffix}") or _hadoop_property(f"fs.s3a.{suffix}") or ""
    value = ENVIRONMENT_VARIABLE.sub(_from_environment, value)
    if "${" in value:
        raise InputError(
            f"fs.s3a.{suffix} refers to a variable that is not set, or to another property. "
            "Write ${env.NAME} and set NAME, or give the value itself."
        )
    return value.strip()


def _from_environment(reference: re.Match[str]) -> str:
    name, separator, default = reference.groups()
    if separator == ":-":
        return os.getenv(name) or default
    return os.getenv(name, default if separator else reference[0])


def _hadoop_property(name: str) -> str | None:
    """As spark-submit or the session has it, else as the settings do, else as Hadoop's own files do."""
    configured = spark_properties.get(f"spark.hadoop.{name}")
    given, of_hadoop = jvm.hadoop_properties(name) if is_submitted() or "pyspark" in sys.modules else (None, None)
    return given or configured or of_hadoop


@cache
def _s3_file_system(**options: str) -> FileSystem:
    return S3FileSystem(
        endpoint_override=options.get("AWS_ENDPOINT_URL"),
        region=options.get("AWS_REGION"),
        access_key=options.get("AWS_ACCESS_KEY_ID"),
        secret_key=options.get("AWS_SECRET_ACCESS_KEY"),
        session_token=options.get("AWS_SESSION_TOKEN"),
        connect_timeout=S3_PATIENCE_S,
        request_timeout=S3_PATIENCE_S,
    )


@cache
def _remote_file_system(scheme: str, authority: str) -> tuple[FileSystem, str]:
    try:
        return FileSystem.from_uri(f"{scheme}://{authority}/")
    except ValueError:
        raise InputError(f"Cannot open a {scheme}:// URI. Give a path, or an s3a, gs, abfss or hdfs URI.") from None
    except OSError as error:
        raise InputError(f"Cannot reach {scheme}://{authority}: {error}. Check the URI and its client.") from None

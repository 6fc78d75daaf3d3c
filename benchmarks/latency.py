"""Object storage that is slow to answer: how many requests a command waits for, one after another."""

import os
import shutil
import time
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.harness import COMMAND, Unavailable, dataset, measure
from bovwdist.storage import files
from tests.support import Exchange, Minio, Proxy, free_port

_SECONDS_A_REQUEST = 0.03
_CLASSES = 4
_IMAGES_PER_CLASS = 32


def round_trips(scratch: Path) -> Iterator[str]:
    """Requests in series at 30 ms each, for 128 Corel images and for a first search. Needs minio."""
    if not shutil.which("minio"):
        raise Unavailable("minio")
    corel = dataset("corel10k")
    images = []
    for label in range(_CLASSES):
        images += sorted(corel.glob(f"{label}_*"))[:_IMAGES_PER_CLASS]
    with zipfile.ZipFile(scratch / "images.zip", "w") as archive:
        for path in images:
            archive.write(path, path.name)
    os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy-secret", AWS_EC2_METADATA_DISABLED="true")
    minio = Minio(scratch / "data", free_port())
    minio.start()
    try:
        with Proxy(minio.port) as proxy:
            os.environ["AWS_ENDPOINT_URL"] = proxy.url
            files.write_many({f"s3://bucket/images/{path.name}": path.read_bytes() for path in images})
            files.write("s3://bucket/images.zip", (scratch / "images.zip").read_bytes())
            for name in ("images", "images.zip"):
                command = ["run", f"s3://bucket/{name}", "--out", f"s3://bucket/of-{name}", "--workers", 2]
                yield f"run on {name}: {_cost(proxy, command)}"
            yield f"search, 16 shards: {_cost(proxy, ['search', 's3://bucket/of-images', images[0]])}"
            measure([*COMMAND, "update", "s3://bucket/of-images", "--add", corel, "--json"])
            yield f"search, 56 shards: {_cost(proxy, ['search', 's3://bucket/of-images', images[0]])}"
    finally:
        minio.stop()


def _cost(proxy: Proxy, arguments: Sequence[object]) -> str:
    proxy.log.clear()
    with proxy.refusing(lambda method, path: time.sleep(_SECONDS_A_REQUEST)):  # delays each, and refuses none
        seconds = measure([*COMMAND, *arguments, "--json"]).seconds
    fetched = sum(exchange.bytes_fetched for exchange in proxy.log if exchange.path.startswith("/bucket/images"))
    return (
        f"{len(proxy.log):,} requests, {_in_series(proxy.log)} in series, {seconds:.1f} s, {fetched:,} bytes of images"
    )


def _in_series(log: Sequence[Exchange]) -> int:
    """The most requests of which each began after the one before had ended."""
    count = 0
    last_end = 0.0
    for exchange in sorted(log, key=lambda exchange: exchange.ended):
        if exchange.began >= last_end:
            count += 1
            last_end = exchange.ended
    return count

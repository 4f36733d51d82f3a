"""Where blobs are kept when that isn't the tracker's own folder: in S3, or in a folder that replicas share."""

from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from kernelfarm.model.errors import UsageError

if TYPE_CHECKING:
    from kernelfarm_tracker.objects.interface import ObjectStore


def open_objects(url: str) -> "ObjectStore":
    """The URL is never quoted, in case somebody has put a key in it."""
    scheme, _, rest = url.partition("://")
    if scheme == "file" and rest.startswith("/"):
        from kernelfarm_tracker.objects.folder import FolderObjects

        return FolderObjects(Path(unquote(rest)))
    bucket, _, prefix = rest.partition("/")
    if scheme != "s3" or not bucket or not set(rest).isdisjoint("@?#") or ":" in bucket:
        raise UsageError(
            "--blobs takes s3://BUCKET/PREFIX or file:///ABSOLUTE/PATH. "
            "S3's address and keys come from AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    try:
        from kernelfarm_tracker.objects.s3 import S3Objects
    except ImportError:
        raise UsageError("--blobs s3:// needs boto3: pip install 'kernelfarm[cluster]'") from None
    return S3Objects(bucket, prefix.strip("/"))

"""Cloud Storage's client over the folders that serve buckets. It has the calls that list, read and write objects."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from tpuready.rehearsal.data import files, places, resolve
from tpuready.rehearsal.data.readers import listings
from tpuready.rehearsal.data.services.modules import Partial
from tpuready.rehearsal.failures import Unavailable
from tpuready.rehearsal.session import Session


class _Partial(Partial):
    library, advice = "Cloud Storage", "use tf.io.gfile or etils.epath there"


@dataclass
class Blob(_Partial):
    """An object, which need not exist."""

    name: str
    bucket: "Bucket"

    @property
    def _url(self) -> str:
        return f"{places.BUCKET}{self.bucket.name}/{self.name}"

    @property
    def _local(self) -> Path:
        return Path(places.local(self.bucket.session, self._url))

    def _source(self) -> Path:
        files.supply(self.bucket.session, self._url)
        if not self.exists():
            raise Unavailable(f"{self._url} is not on this machine and cannot be made up; {places.remedy(self._url)}")
        return self._local

    def _target(self) -> Path:
        self._local.parent.mkdir(parents=True, exist_ok=True)
        return self._local

    @property
    def size(self) -> int | None:
        return self._source().stat().st_size if self.exists() else None

    def exists(self, *args: Any, **options: Any) -> bool:
        return self._local.is_file()

    def delete(self, *args: Any, **options: Any) -> None:
        self._local.unlink()

    def open(self, mode: str = "r", *args: Any, encoding: str | None = None, **options: Any) -> IO[Any]:
        return (self._source() if "r" in mode else self._target()).open(mode, encoding=encoding)

    def download_as_bytes(self, *args: Any, **options: Any) -> bytes:
        return self._source().read_bytes()

    download_as_string = download_as_bytes

    def download_as_text(self, *args: Any, encoding: str | None = None, **options: Any) -> str:
        return self.download_as_bytes().decode(encoding or "utf-8")

    def download_to_file(self, file_obj: IO[bytes], *args: Any, **options: Any) -> None:
        with self.open("rb") as file:
            shutil.copyfileobj(file, file_obj)

    def download_to_filename(self, filename: str, *args: Any, **options: Any) -> None:
        shutil.copyfile(self._source(), filename)

    def upload_from_string(self, data: str | bytes, *args: Any, **options: Any) -> None:
        self._target().write_bytes(data.encode() if isinstance(data, str) else data)

    def upload_from_file(self, file_obj: IO[bytes], rewind: bool = False, *args: Any, **options: Any) -> None:
        if rewind:
            file_obj.seek(0)
        self.upload_from_string(file_obj.read())

    def upload_from_filename(self, filename: str, *args: Any, **options: Any) -> None:
        shutil.copyfile(filename, self._target())


class Listing(list[Blob]):
    """The objects that a listing finds, with the folders that a delimiter hides."""

    prefixes: set[str]


@dataclass
class Bucket(_Partial):
    """Every bucket exists."""

    name: str
    session: Session = field(repr=False)

    def exists(self, *args: Any, **options: Any) -> bool:
        return True

    def blob(self, blob_name: str, *args: Any, **options: Any) -> Blob:
        return Blob(blob_name, self)

    def get_blob(self, blob_name: str, *args: Any, **options: Any) -> Blob | None:
        blob = self.blob(blob_name)
        if resolve.is_made_up(self.session, blob._url, silent=True, optional=True):
            files.supply(self.session, blob._url)
        return blob if blob.exists() else None

    def list_blobs(
        self, max_results: int | None = None, prefix: str | None = None, delimiter: str | None = None, **options: Any
    ) -> Listing:
        prefix = prefix or ""
        if not self._names(prefix):  # shards of tokens, if the program has failed without any
            listings.offer(self.session, f"{self.blob(prefix)._url.rstrip('/')}/shard_*.npy")
        found = Listing()
        found.prefixes = set()
        for name in self._names(prefix):
            if delimiter and (end := name.find(delimiter, len(prefix))) >= 0:
                found.prefixes.add(name[: end + len(delimiter)])
            elif max_results is None or len(found) < max_results:
                found.append(self.blob(name))
        return found

    def _names(self, prefix: str) -> list[str]:
        above = prefix[: prefix.rfind("/") + 1]
        folder = self.blob(above)._local
        levels = os.walk(folder) if folder.is_dir() else ()  # a walk would have the folder made up
        paths = (Path(parent, name) for parent, _, names in levels for name in names)
        found = (above + path.relative_to(folder).as_posix() for path in paths)
        return sorted(name for name in found if name.startswith(prefix))


class Client(_Partial):
    """It looks for no credentials."""

    session: Session

    def __init__(self, project: str | None = None, *args: Any, **options: Any) -> None:
        self.project = project

    @classmethod
    def create_anonymous_client(cls, *args: Any, **options: Any) -> "Client":
        return cls()

    from_service_account_json = from_service_account_info = create_anonymous_client

    def bucket(self, bucket_name: str, *args: Any, **options: Any) -> Bucket:
        return Bucket(bucket_name, self.session)

    def get_bucket(self, bucket_or_name: Bucket | str, *args: Any, **options: Any) -> Bucket:
        return bucket_or_name if isinstance(bucket_or_name, Bucket) else self.bucket(bucket_or_name)

    def list_blobs(self, bucket_or_name: Bucket | str, **options: Any) -> Listing:
        return self.get_bucket(bucket_or_name).list_blobs(**options)


def patch(session: Session, module: Any) -> None:
    """Replace the name that the package exports. The real class, in `storage.client`, still refuses to be made."""
    session.patcher.add(module, "Client", type("Client", (Client,), {"session": session}))

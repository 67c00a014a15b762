"""Download, caching and checksums of the Planetoid files."""

import hashlib
import logging
import os
from pathlib import Path

lazy import pooch

from gcnkit.errors import InputError

NAMES = ("cora", "citeseer", "pubmed")
PARTS = ("x", "y", "tx", "ty", "allx", "ally", "graph", "test.index")
URL = "https://github.com/kimiyoung/planetoid/raw/master/data/"

# SHA-256. That of ind.pubmed.allx is not known.
CHECKSUMS = {
    "cora.x": "23cfa55d91c6f624233f5eb7b6e3f141f1bd2b2ae39608a63cf5d084bb27baab",
    "cora.y": "94465c14eb53e04ca262198dcbb2521ee8af60fb3f3d546cd6ca24a511b0e7d1",
    "cora.tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
    "cora.ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
    "cora.allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
    "cora.ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
    "cora.graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
    "cora.test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
    "citeseer.x": "d20de19150741e555de0ed037195630fc194114ebc7fd72ced62810148aa22f6",
    "citeseer.y": "8ba87e515d8e3ee3cf52f6d2c5b86aa73f11ecad825a808455209ec26cd54924",
    "citeseer.tx": "539a8906a2da97628d212f2fdd668c109a8b3f0d36574b59e5d3fd5b5303da21",
    "citeseer.ty": "55e5bd1ba1e733a04598753ad1a8d57957f4b8f89e74519f41f4f4938767e4ce",
    "citeseer.allx": "2ac30345d95c9ec933a817ee0bdd6a5f077f8c184a20e696910192d534414668",
    "citeseer.ally": "f704b2d986dde6c2669934de1f3ae5696a6cf9455c0f6b2646a2d135ea0a1c95",
    "citeseer.graph": "d79a4ef9d3e7169aee8946145f6b7306e35bc79bffad26346cfb94e10e9912a7",
    "citeseer.test.index": "2af990671580b6b2df5d158d1038f8292e30c9cd821b5453f399659b25b723d4",
    "pubmed.x": "fbe9cb5c47200d1b7769a26e579be3b7130b556831f9d850e77c4c74f2599b33",
    "pubmed.y": "e6c807633307a07ed659249006536a147c7999c797f11a2560752990181b41b3",
    "pubmed.tx": "4eb5f5d0f30f26497eb0ac6ac9719d09c67e284f1ed0385c93f3ef27a671da3d",
    "pubmed.ty": "ee2e0d4819d9fbcc403689c3bf2e49face401b605932f093bc58ab6461130fdd",
    "pubmed.ally": "0c37bbe3b5014ec365e9d393cf4791925e5ed94fb194305d74f064a8d7b50f0e",
    "pubmed.graph": "5b89f0036ca22909471f1e6558eb42fa06e0c730a577bde5b058b40638f81dc9",
    "pubmed.test.index": "b101d421688bbaecbd82e8a18f1e282378d6830f3a37666f28ebc47f844341b5",
}


def find_planetoid_files(name: str, directory: str | os.PathLike[str] | None) -> dict[str, Path]:
    """Return the path of each of `PARTS`: in `directory`, or else downloaded to the cache."""
    if directory is None:
        return _download_files(name)
    files = _list_paths(name, Path(directory).expanduser())
    if absent := [path.name for path in files.values() if not path.is_file()]:
        raise InputError(
            f"The directory {directory} lacks {', '.join(absent)}. Download them from {URL} into "
            "it, or leave out `folder` (--data) to have them downloaded."
        )
    return files


def has_wrong_checksum(path: Path) -> bool:
    """Return whether the file differs from the published one, where its checksum is known."""
    return _get_checksum(path) not in (None, hashlib.sha256(path.read_bytes()).hexdigest())


def _get_checksum(path: Path) -> str | None:
    return CHECKSUMS.get(path.name.removeprefix("ind."))


def _list_paths(name: str, directory: Path) -> dict[str, Path]:
    return {part: directory / f"ind.{name}.{part}" for part in PARTS}


def _download_files(name: str) -> dict[str, Path]:
    cache = Path(os.environ.get("GCNKIT_CACHE") or pooch.os_cache("gcnkit")).expanduser()
    directory, url = cache / "planetoid", os.environ.get("GCNKIT_PLANETOID_URL") or URL
    files = _list_paths(name, directory)
    pending = [path for path in files.values() if not path.is_file() or has_wrong_checksum(path)]
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.WARNING)  # pooch announces each download on standard error.
    try:
        while pending:
            path = pending[0]
            address = f"{url.rstrip('/')}/{path.name}"
            pooch.retrieve(address, _get_checksum(path), path.name, directory)
            pending.pop(0)
    except (OSError, ValueError) as error:
        if (response := getattr(error, "response", None)) is not None:
            response.close()  # pooch leaves a refused download's connection open.
        mismatch = not isinstance(error, OSError) and "hash" in str(error)
        cause = "its checksum is wrong" if mismatch else type(error).__name__
        raise InputError(
            f"Could not download {pending[0].name} ({cause}). Fetch "
            f"{', '.join(path.name for path in pending)} from {url} and put them in {directory}, "
            "or name a directory that holds all eight files with `folder` (--data)."
        ) from error
    finally:
        logger.setLevel(level)
    return files

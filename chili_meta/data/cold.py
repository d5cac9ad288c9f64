"""`chili-meta data`: the COLD chili photos, from a pinned commit of their GitHub mirror."""

import argparse
import hashlib
import http.client
import re
import shutil
import tarfile
import tempfile
import urllib.request
from pathlib import Path

from tqdm import tqdm

from chili_meta.data.listing import list_files
from chili_meta.data.photos import SUFFIXES
from chili_meta.errors import UserError

REPOSITORY = "ai-agriculture-circuits-and-systems/chilli_leaf_classification"
URL = f"https://github.com/{REPOSITORY}/archive/4469145a6d7b22103bb6a35a2c46ef40a448b140.tar.gz"
DIGEST = "432a08582ee081937700b397583d7328b2e6b561574419c562ce9818fcc64cd3"
PHOTO = re.compile(r"[^/]+/chillies/(?P<label>\w+)/images/(?P<name>[^./\\][^/\\]*)")
RENAMED = {"murda_complex_mites_trips": "mites_thrips"}
CREDIT = (
    "COLD is the work of Aishwarya and Reddy, Data in Brief 54 (2024), doi 10.1016/j.dib.2024.110524.\n"
    "Its mirror states CC BY 4.0; a third party reports that the article says CC BY-NC 4.0."
)


def data(args: list[str]) -> None:
    parser = argparse.ArgumentParser("chili-meta data", description="Download the COLD chili photos (372 MB).")
    parser.add_argument("--out", type=Path, default="data/chili_cold", help="the folder to create")
    parser.add_argument("--url", default=URL, help="another address of the same archive")
    options = parser.parse_args(args)
    folder = options.out.expanduser()
    if not folder.exists():
        download(options.url, folder)
    elif photos_digest(folder) != DIGEST:
        raise UserError(f"{folder} exists and does not hold exactly the COLD photos. Move it, or set --out.")
    print(f"{CREDIT}\nThe photos are in {folder}. Next: make pretrain DATA={folder}")


def download(url: str, folder: Path) -> None:
    """`folder` appears only once all photos are there and match the digest."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=folder.parent) as scratch:
        photos = Path(scratch) / folder.name
        photos.mkdir()
        try:
            unpack_photos(url, photos)
        except (OSError, ValueError, tarfile.TarError, http.client.HTTPException) as error:
            raise UserError(f"Could not download {url}: {error}. Check the network and try again.") from error
        if (found := photos_digest(photos)) != DIGEST:
            raise UserError(f"The photos from {url} have digest {found}, not {DIGEST}. Nothing was kept; try again.")
        photos.rename(folder)


def unpack_photos(url: str, folder: Path) -> None:
    with urllib.request.urlopen(url, timeout=60) as response, tarfile.open(fileobj=response, mode="r|gz") as archive:
        for member in tqdm(archive, "Downloading", unit="file", leave=False, delay=1):
            match = PHOTO.fullmatch(member.name)
            if match and member.isfile() and (source := archive.extractfile(member)):
                path = folder / RENAMED.get(match["label"], match["label"]) / match["name"]
                path.parent.mkdir(exist_ok=True)
                with path.open("wb") as target:
                    shutil.copyfileobj(source, target)


def photos_digest(folder: Path) -> str:
    """SHA-256 over the sorted, newline-joined SHA-256 of each photo."""
    photos = [folder / file for file in list_files(folder) if file.suffix.lower() in SUFFIXES]
    digests = sorted(hashlib.sha256(photo.read_bytes()).hexdigest() for photo in photos)
    return hashlib.sha256("\n".join(digests).encode()).hexdigest()

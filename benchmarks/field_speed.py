"""Seconds and peak memory of the field commands with the built-in encoder, and the page's response times.

python benchmarks/field_speed.py LABELLED PHONE_PHOTOS [--probe dinov2_probe.py] [--pile 5000]

LABELLED has at least 510 JPEGs in class folders, and PHONE_PHOTOS at least 220.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
from commands import timed
from PIL import Image

PHOTOS, CLIENTS = 200, 10


def copied(photos, folder):
    for number, photo in enumerate(photos):
        (folder / photo.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder / photo.parent.name / f"{number}.jpg")
    return folder


def time_commands(labelled, phone, probe, work):
    classes = sorted({photo.parent for photo in phone})[:3]
    few = copied([photo for each in classes for photo in sorted(each.glob("*.[jJ][pP][gG]"))[:5]], work / "few")
    timed("enroll, 15 phone photos", "enroll", few, "--out", work / "small")
    timed("enroll, 500 photos", "enroll", copied(labelled[:500], work / "many"), "--out", work / "large")
    more = copied(labelled[500:510], work / "more")
    timed("enroll, 10 more into those 500", "enroll", work / "large", more, "--out", work / "larger")
    timed("diagnose, 1 phone photo", "diagnose", work / "small", phone[0], "--out", work / "answers")
    field = copied(phone[:PHOTOS], work / "field")
    ours = timed(f"diagnose, {PHOTOS} phone photos", "diagnose", work / "small", field, "--out", work / "answers")
    if probe:
        theirs = timed("The probe script on the same", few, field, program=[probe])
        print(f"diagnose is {theirs / ours:.2f} times as fast.")


def time_pile(labelled, count, work):
    """Its photos are random crops of the labelled ones."""
    rng, pile, cache = np.random.default_rng(0), work / "pile", work / "cache"
    pile.mkdir()
    for number in range(count):
        image = Image.open(labelled[number % len(labelled)])
        box = np.r_[rng.uniform(0, 0.25, 2), rng.uniform(0.75, 1, 2)] * np.tile(image.size, 2)
        image.crop(tuple(box)).save(pile / f"{number}.jpg")
    timed(f"suggest, {count} new photos", "suggest", pile, "--out", work / "ask", cache=cache)
    options = ["--model", work / "large", "--count", 30, "--out", work / "ask"]
    timed(f"suggest, {count} embedded photos", "suggest", pile, *options, cache=cache)
    timed(
        f"enroll, {count} embedded and unlabelled",
        "enroll",
        work / "large",
        "--unlabelled",
        pile,
        "--out",
        work / "all",
        cache=cache,
    )


def time_page(phone, work):
    command = [sys.executable, "-m", "chili_meta", "serve", work / "large", "--port=0", "--out", work / "page"]
    environment = os.environ | {"CHILI_META_CACHE": str(work / "page-cache")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
        url = next(line.split()[1] for line in server.stdout if line.startswith("Open"))
        page = httpx.Client(base_url=f"{url}api", timeout=300, trust_env=False)

        def diagnose(*photos):
            return page.post("diagnose", files=[("photos", each.read_bytes()) for each in photos]).raise_for_status()

        def memory():
            return f"{int(Path(f'/proc/{server.pid}/statm').read_text().split()[1]) * 4096 / 1e9:.2f} GB"

        try:
            answers = [diagnose(photo) for photo in phone[-10:]]
            label = page.get("state").json()["classes"][0]["name"]
            labels = [page.post(f"photos/{each.json()[0]['id']}/label", json={"label": label}) for each in answers]
            for name, responses in [("answer to a phone photo", answers), ("label in a model of 500", labels)]:
                seconds = [each.raise_for_status().elapsed.total_seconds() for each in responses]
                middle = statistics.median(seconds)
                print(f"| The page: {name} | {middle:.2f} s, at most {max(seconds):.2f} | {memory()} |")
            start, batches = time.perf_counter(), np.array_split(phone[:PHOTOS], CLIENTS)
            with ThreadPoolExecutor(CLIENTS) as pool:
                count = sum(len(each.json()) for each in pool.map(lambda photos: diagnose(*photos), batches))
            print(
                f"| The page: {CLIENTS} clients, {count} answers | {time.perf_counter() - start:.1f} s | {memory()} |"
            )
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs=2)
    parser.add_argument("--probe", help="a script that takes SUPPORT PHOTOS")
    parser.add_argument("--pile", type=int, help="also time suggest and --unlabelled on this many photos")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    labelled, phone = (list(rng.permutation(sorted(each.rglob("*.[jJ][pP][gG]")))) for each in options.folders)
    with tempfile.TemporaryDirectory() as work:
        time_commands(labelled, phone, options.probe, Path(work))
        time_page(phone, Path(work))
        if options.pile:
            time_pile(labelled, options.pile, Path(work))


if __name__ == "__main__":
    main()

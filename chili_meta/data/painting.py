"""Made-up symptoms, painted on photos of healthy leaves.

A few real data sets hold few diseases. These add hundreds, in which nothing but the symptom tells the classes apart.
"""

from typing import NamedTuple

import cv2
import numpy as np

KINDS = {"spots": 0.5, "mottle": 0.25, "scorched edge": 0.125, "crinkle": 0.125}  # With each one's chance.
COLOURS = np.array(
    [
        *([60, 35, 20], [110, 70, 35], [150, 110, 60], [200, 190, 150], [230, 230, 220], [215, 190, 50]),
        *([220, 130, 30], [150, 50, 30], [25, 20, 20], [160, 190, 70], [120, 120, 110], [90, 40, 70]),
    ]
)
HALOS = COLOURS[[0, 5, 7, 9]]
SIDE = 448  # Sizes are in the pixels of such a photo.
MAX_SPOTS = 80


class Symptom(NamedTuple):
    kind: str
    colour: np.ndarray
    core: np.ndarray | None  # The colour of a spot's middle, if it has its own.
    halo: np.ndarray
    halo_width: float
    radius: float
    stretch: float
    roughness: float
    softness: float
    cover: float  # The share of the leaf under spots.
    strength: float

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Symptom":
        def colour(choices: np.ndarray) -> np.ndarray:
            return rng.choice(choices) + rng.normal(0, 12, 3)

        return cls(
            kind=rng.choice(list(KINDS), p=list(KINDS.values())),
            colour=colour(COLOURS),
            core=colour(COLOURS) if rng.random() < 0.5 else None,
            halo=colour(HALOS),
            halo_width=rng.choice([0, 0.4, 1]),
            radius=np.exp(rng.uniform(np.log(2.5), np.log(28))),
            stretch=int(rng.choice([1, 1, 1, 3])),
            roughness=rng.uniform(0.025, 0.25),
            softness=rng.choice([0.08, 0.15, 0.5]),
            cover=rng.uniform(0.01, 0.08),
            strength=rng.uniform(0.3, 0.7),
        )


class Canvas:
    """A photo (SIDE, SIDE, 3) whose green parts take paint."""

    def __init__(self, pixels: np.ndarray, rng: np.random.Generator) -> None:
        self.pixels, self.rng = pixels.astype(np.float32), rng
        blurred = cv2.GaussianBlur(self.pixels, (0, 0), 3)
        red, green, blue = np.moveaxis(blurred, -1, 0)
        self.leaf = cv2.GaussianBlur(((green > blue + 12) & (green > red - 8)).astype(np.float32), (0, 0), 2)
        # Paint keeps the leaf's veins and light.
        detail = self.pixels.mean(-1) / (blurred.mean(-1) + 1) * (1 + 0.08 * self.noise(2))
        self.shade = detail * (0.6 + blurred.mean(-1) / 275)

    def noise(self, scale: float, stretch: float = 1) -> np.ndarray:
        """(SIDE, SIDE), smooth over `scale` pixels, with a standard deviation of 1."""
        coarse = self.rng.normal(size=(max(2, int(SIDE / scale / stretch)), max(2, int(SIDE / scale))))
        smooth = cv2.resize(coarse.astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
        return smooth / smooth.std()

    def paint(self, colour: np.ndarray, opacity: np.ndarray | float) -> None:
        paint = (colour + self.rng.normal(0, 8, 3)).astype(np.float32) * self.shade[..., None]
        self.pixels += (paint - self.pixels) * (opacity * self.leaf)[..., None]

    def lesions(self, symptom: Symptom, distance: np.ndarray) -> None:
        """`distance` (SIDE, SIDE) is 0 in a lesion's middle, and 1 at its rim."""
        if symptom.halo_width:
            self.paint(symptom.halo, 0.8 * (1 + (1 - distance) / symptom.halo_width).clip(0, 1))
        self.paint(symptom.colour, 0.9 * ((1 - distance) / symptom.softness).clip(0, 1))
        if symptom.core is not None:
            self.paint(symptom.core, 0.9 * ((0.6 - distance) / 0.2).clip(0, 1))

    def spots(self, symptom: Symptom) -> None:
        down, across = np.mgrid[:SIDE, :SIDE].astype(np.float32)
        chance = self.leaf * np.exp(-8 * ((down / SIDE - 0.5) ** 2 + (across / SIDE - 0.5) ** 2)) + 1e-9
        area = self.leaf.sum() * symptom.cover * self.rng.uniform(0.2, 1.3)
        count = int(np.clip(area / (np.pi * symptom.radius**2 * symptom.stretch), 1, MAX_SPOTS))
        places = self.rng.choice(SIDE**2, count, p=chance.ravel() / chance.sum(dtype=float))
        distance, angle = np.full((SIDE, SIDE), 9, np.float32), self.rng.uniform(0, np.pi)
        for row, column in zip(*np.divmod(places, SIDE), strict=True):
            radius = symptom.radius * self.rng.uniform(0.6, 1.4)
            reach = int(3 * radius * symptom.stretch)
            near = np.s_[max(0, row - reach) : row + reach, max(0, column - reach) : column + reach]
            offset = (down[near] - row + 1j * (across[near] - column)) * np.exp(1j * angle)
            distance[near] = np.minimum(distance[near], np.hypot(offset.real / symptom.stretch, offset.imag) / radius)
        self.lesions(symptom, distance * (1 + symptom.roughness * self.noise(max(2, symptom.radius)).clip(-2, 2)))

    def mottle(self, symptom: Symptom) -> None:
        patches = 2 * self.noise(2 * symptom.radius, symptom.stretch) + self.rng.uniform(-1.5, 0.5)
        self.paint(symptom.colour, symptom.strength * patches.clip(0, 1))

    def scorched_edge(self, symptom: Symptom) -> None:
        outline = (cv2.GaussianBlur(self.leaf, (0, 0), 6) > 0.4).astype(np.uint8)
        depth = (8 + 1.5 * symptom.radius) * (0.6 + 0.8 * self.noise(120) + symptom.roughness * self.noise(8))
        from_edge = cv2.distanceTransform(outline, cv2.DIST_L2, 3).clip(max=SIDE)
        self.lesions(symptom._replace(core=None), from_edge / depth.clip(0.01))

    def crinkle(self, symptom: Symptom) -> None:
        scale = 8 + 1.5 * symptom.radius
        bumps = np.stack([self.noise(scale), self.noise(scale)], -1)
        if symptom.core is not None:  # Half of them are pale too.
            self.paint(0.3 * symptom.colour + [110, 130, 40], symptom.strength)
        self.pixels *= 1 + 0.35 * symptom.strength * bumps[..., :1] * self.leaf[..., None]
        shift = 0.2 * scale * bumps * cv2.GaussianBlur(self.leaf, (0, 0), 15)[..., None]
        places = (np.dstack(np.meshgrid(range(SIDE), range(SIDE))) + shift).astype(np.float32)
        self.pixels = cv2.remap(self.pixels, *cv2.split(places), cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)  # type: ignore[call-overload]


def painted(pixels: np.ndarray, symptom: Symptom, rng: np.random.Generator) -> np.ndarray:
    """A photo (size, size, 3) with the symptom, as (SIDE, SIDE, 3), uint8."""
    canvas = Canvas(cv2.resize(pixels, (SIDE, SIDE)), rng)
    getattr(canvas, symptom.kind.replace(" ", "_"))(symptom)
    return canvas.pixels.clip(0, 255).astype(np.uint8)

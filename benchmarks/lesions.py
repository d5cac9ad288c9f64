"""Whether the evidence peaks on a lesion, with a model of 10 photos a class and weights trained without that crop.

python benchmarks/lesions.py coffee_lesions --train plantvillage_18 sugarcane coffee citrus --test coffee

Beside each NAME.jpg lies NAME_mask.png, in which the lesions are red.
"""

from pathlib import Path

import numpy as np
from crops import crops_of, crops_parser
from PIL import Image
from scipy.ndimage import maximum_filter

from chili_meta.field.sheet import evidence, small_picture
from chili_meta.model.model import fit_model

PATCHES, DRAWS = 16, 3


def main():
    parser = crops_parser(__doc__)
    parser.add_argument("leaves", type=Path)
    options, hits, chance = parser.parse_args(), [], []
    (crop,) = crops_of(options)
    for draw in crop.draws(10, DRAWS):
        model = fit_model(crop.basis, crop.rows(draw.support))
        size = model.image_size
        for diagnosis in model.diagnose(sorted(options.leaves.glob("*.jpg"))):
            mask = Image.open(diagnosis.path.with_name(f"{diagnosis.path.stem}_mask.png")).convert("RGB")
            red, green, _ = np.moveaxis(np.asarray(mask.resize((size, size), Image.Resampling.NEAREST)), -1, 0)
            if (lesions := (red > 127) & (green < 127)).any():
                near = maximum_filter(lesions, 2 * size // PATCHES + 1)
                heat = evidence(model, small_picture(diagnosis.path, size), diagnosis.predicted)
                hits.append(near.flat[heat.argmax()]), chance.append(near.mean())
    print(
        f"The peak is within one patch of a lesion for {np.mean(hits):.0%} of {len(hits) // DRAWS} leaves, over "
        f"{DRAWS} models. A random place is for {np.mean(chance):.0%}."
    )


if __name__ == "__main__":
    main()

"""The error on crops that the encoder has never seen, beside two baselines on the same draws.

python benchmarks/new_crops.py --train plantvillage_18 sugarcane coffee citrus --test sugarcane coffee citrus chili_cold

`whitened` is RECIPE=best of release 0.2.1, with its whitening from the base classes of the first training set.
`probe` is DINOv2-S's class token under scikit-learn's logistic regression.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from crops import crops_of, crops_parser
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression

from chili_meta.data.datamodule import LeafDataModule
from chili_meta.encoders.build import build_encoder
from chili_meta.encoders.features import FeatureTable
from chili_meta.encoders.precision import choose_device, fastest_precision
from chili_meta.encoders.spec import EncoderSpec
from chili_meta.heads.linear import RidgeHead
from chili_meta.runs.options import read_yaml

DINO = "vit_small_patch14_dinov2.lvd142m"
SHOTS, DRAWS = (1, 5, 10), 100


def whitened_encoder(root):
    classes = read_yaml(str(Path(__file__).with_name("plantvillage_18.yaml")))["data"]
    collection = LeafDataModule(str(root), 448, **classes).collection
    encoder = build_encoder(EncoderSpec(DINO, 448, frozen=True, views=6)).eval()
    encoder.load_pretrained()
    rows = collection.part("train").index
    with fastest_precision(encoder.to(choose_device()).device):
        features = FeatureTable(encoder, collection.cache).batches(collection.digests[rows])
        encoder.fit(features, torch.tensor(collection.labels[rows], device=encoder.device))
    return encoder


@torch.no_grad()
def class_tokens(crop):
    network = timm.create_model(DINO, pretrained=True, num_classes=0, img_size=224).eval()
    prepare = timm.data.create_transform(224, crop_pct=1.0, crop_mode="squash", interpolation="bicubic")
    photos = [
        prepare(ImageOps.exif_transpose(Image.open(crop.root / path)).convert("RGB")) for path in crop.photos.path
    ]
    return torch.cat([network(batch) for batch in torch.stack(photos).split(16)])


def by_head(head):
    def predict(support, labels, queries):
        return torch.func.functional_call(head, head.fit(support, labels, len(labels.unique())), queries).argmax(1)

    return predict


def by_logistic_regression(support, labels, queries):
    return LogisticRegression(max_iter=1000).fit(support, labels).predict(queries)


def error(embeddings, predict, draws):
    wrong = []
    for classes, support, query in draws:
        labels = torch.arange(len(classes)).repeat_interleave(support.shape[1])
        predicted = np.asarray(predict(embeddings[support.ravel()], labels, embeddings[query.ravel()]))
        wrong.append(np.mean(predicted != np.arange(len(classes)).repeat(query.shape[1])))
    return 100 * np.mean(wrong)


def main():
    parser = crops_parser(__doc__)
    parser.add_argument("--alone", action="store_true", help="without the baselines")
    options, rows = parser.parse_args(), []
    crops = crops_of(options)
    whitened = None if options.alone else whitened_encoder(options.train[0])
    for crop in crops:
        methods = {"built-in": (crop.support.embeddings, by_head(crop.basis.head))}
        if whitened:
            methods["whitened"] = crop.encoded_by(whitened).embeddings, by_head(RidgeHead(1, penalty=1.0))
            methods["probe"] = class_tokens(crop), by_logistic_regression
        for shot in SHOTS:
            draws = crop.draws(shot, DRAWS)
            rows += [(shot, name, crop.root.name, error(*method, draws)) for name, method in methods.items()]
    table = pd.DataFrame(rows, columns=["shots", "method", "crop", "error"])
    table = table.pivot_table("error", ["shots", "method"], "crop", sort=False)
    print(table.assign(mean=table.mean(axis=1)).reset_index().to_markdown(index=False, floatfmt=".1f"))


if __name__ == "__main__":
    main()

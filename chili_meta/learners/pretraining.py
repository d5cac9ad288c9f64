"""The paper's domain-specific pretraining (section 4.1)."""

import torch
from torch import Tensor

from chili_meta.data.batches import Batch
from chili_meta.encoders.features import embeddings_of
from chili_meta.learners.base import Learner


class Pretraining(Learner):
    """Supervised training on all classes at once."""

    def scores(self, batch: Batch) -> Tensor:
        return self.classifier(batch)

    @torch.no_grad()
    def fit_in_closed_form(self) -> None:
        """Where a frozen encoder starts: its own statistics, and then the head, from the training photos."""
        collection, rows, known = self.data.collection, self.data.rows_used("train"), self.data.known_rows
        labels = torch.tensor(collection.labels, device=self.device)
        with self.trainer.precision_plugin.forward_context():
            self.encoder.fit(self.table.batches(collection.digests[rows]), labels[rows.tolist()])
            embeddings = embeddings_of(self.table, collection.digests[known])
        head = self.enrolled_head().fit(embeddings, labels[known.tolist()], len(self.classes))
        self.classifier.head.load_state_dict(head)

    def on_fit_start(self) -> None:
        if self.encoder.spec.frozen and not self.trainer.ckpt_path:
            self.fit_in_closed_form()

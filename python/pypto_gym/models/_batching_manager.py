"""transformers' manager of continuous batching, with what a patched model on a CPU needs changed."""

from __future__ import annotations

from typing import Any

import torch
from transformers.generation.continuous_batching import ContinuousBatchingManager

from ._verifying import only_stock


def _choose_greedily(scores: torch.Tensor, output_ids: torch.Tensor) -> None:
    """NumPy's argmax is vectorised, and PyTorch's is not."""
    output_ids.numpy()[0, : scores.shape[1]] = scores[0].numpy().argmax(1)


class Manager(ContinuousBatchingManager):  # type: ignore[misc]
    def _get_batch_processor(self) -> Any:
        # This runs the model once, only to learn what shapes its stock code caches.
        token = only_stock.set(True)
        try:
            processor = super()._get_batch_processor()
        finally:
            only_stock.reset(token)
        runner = processor.model_runner
        if self.model.device.type == "cpu" and not (runner.do_sample or runner.return_logprobs or runner.pad_inputs):
            vars(runner).setdefault("_sample", _choose_greedily)
        return processor

    def _generation_loop_body(self, batch_processor: Any, bootstrapping: bool) -> Any:
        # After a preemption, the scheduler admits nothing until a request finishes, even if all have been cancelled.
        if not batch_processor.scheduler.active_requests:
            batch_processor.scheduler.block_new_requests = False
        return super()._generation_loop_body(batch_processor, bootstrapping)

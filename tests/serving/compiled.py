"""vLLM with its own compiler, and a record of what its graphs ask of `linear`."""

import os
from collections import Counter

from serving.engines import Vllm
from serving.folders import IDS

# Of a model of two layers. Only its first norm and its last have no product on both sides.
ALL_FUSED = {"": 2, "norm": 1, "activation norm": 2, "residual": 3}


class Compiled(Vllm):
    def __init__(self, folder, settings=None, **options):
        os.environ["COMPILE_AS_ON_A_GPU"] = "1"  # for vllm_on_cpu.py
        super().__init__(folder, settings, enforce_eager=False, **options)

    def products(self):
        """For each rank, how many products of a step have each set of options."""
        self.llm.apply_model(_record)
        self.logits(IDS[:1])
        return [dict(Counter(calls)) for calls in self.llm.apply_model(_recorded)]


def _record(model):
    from tilewright import _linear

    run, model.calls = _linear.run, []

    def recording(x, w, **options):
        given = (name for name in ("activation", "norm", "residual") if options[name] is not None)
        model.calls.append(" ".join(given))
        return run(x, w, **options)

    _linear.run = recording


def _recorded(model):
    return model.calls

"""vLLM with its own compiler, and a record of what its graphs ask of `linear`."""

from collections import Counter

from serving.engines import Vllm, is_on_cpu
from serving.folders import IDS

# Of a model of two layers. Only its first norm and its last have no product on both sides.
ALL_FUSED = {"": 2, "norm": 1, "activation norm": 2, "residual": 3}


class Compiled(Vllm):
    def __init__(self, folder, settings=None, **options):
        if is_on_cpu():
            _compile_as_on_a_gpu()
        super().__init__(folder, settings, enforce_eager=False, **options)

    def products(self):
        """For each rank, how many products of a step have each set of options."""
        self.llm.apply_model(_record)
        self.logits(IDS[:1])
        return [dict(Counter(calls)) for calls in self.llm.apply_model(_recorded)]


def _compile_as_on_a_gpu():
    from torch._inductor import config as inductor
    from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
    from vllm.config import CompilationMode
    from vllm.platforms.cpu import CpuPlatform

    # Inductor's passes run, but torch's own kernels stand for the C++ that takes minutes to build.
    inductor.fallback_by_default, inductor.cpp.vec_isa_ok = True, False
    original = CpuPlatform.check_and_update_config

    def update(config):
        original(config)
        own = config.compilation_config
        own.mode, own.ir_enable_torch_wrap = CompilationMode.VLLM_COMPILE, True
        own.compile_sizes = []

    CpuPlatform.check_and_update_config = staticmethod(update)
    FixFunctionalizationPass.__call__ = lambda *_: None  # it names the ops for GPUs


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

"""The hook that `from_pretrained` calls."""

from typing import Any

from transformers.quantizers.auto import register_quantizer
from transformers.quantizers.base import HfQuantizer

from ._config import METHOD, Config
from ._fuse import fuse
from ._loading import Loading
from ._plan import Plan
from ._saving import Saving, conversions_to_undo
from ._sizes import count_packed


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):
    """Transformers loads the plain tensors, and afterwards each layer is read and packed."""

    quantization_config: Config
    _conversions: list[Any] | None = None
    # These last only while a model is being loaded.
    _request: tuple[Any, list[str]] | None = None
    _loading: Loading | None = None
    _plan: Plan | None = None

    def quantize_loaded(self, model: Any) -> None:
        self._plan = Plan(model, self.quantization_config, {})
        self._plan.check_weights()
        self.postprocess_model(model)
        model.is_quantized, model.quantization_method, model.hf_quantizer = True, METHOD, self

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        self._request = model, [str(file) for file in checkpoint_files or ()]

    def update_weight_conversions(self, weight_conversions: Any, *_: Any, **__: Any) -> Any:
        """The first hook to know the renamings, and the last before layers get their devices."""
        if self._request is None:
            return weight_conversions
        (model, files), self._request = self._request, None
        self._loading = Loading(model, self.quantization_config, files, weight_conversions)
        self._plan = self._loading.plan
        return self._loading.rules

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        config, plan, loading = self.quantization_config, self._plan, self._loading
        assert plan is not None
        self._plan = self._loading = None
        places = set(getattr(model, "hf_device_map", {}).values())
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise ValueError(
                "device_map offloads layers to the CPU or to disk, but packed weights must stay "
                "where they run: use more GPUs, or the CPU alone"
            )
        if loading is None:
            plan.pack()
        else:
            loading.fill_plain()
            plan.pack(loading.read)
        if config.fuse:
            fuse(model)
        count_packed(model)
        return model

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return True

    def get_state_dict_and_metadata(self, model: Any, *_: Any, **__: Any) -> Any:
        if getattr(model, "_hf_peft_config_loaded", False):  # only the adapter is saved
            return None, {}
        if self._conversions is None:
            self._conversions = conversions_to_undo(model)
        saving = Saving(model, self._conversions)
        # Transformers would otherwise convert the quantized tensors as it does plain ones.
        model._weight_conversions = []
        vars(model.config).pop("quantization_config", None)
        if saving.section is not None:
            model.config.quantization_config = saving.section
        return saving.tensors, {}

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def is_compileable(self) -> bool:
        return True

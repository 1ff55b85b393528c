"""One step of a generating model of transformers, as a function from tensors to tensors.

Its cache is an object, of a class that differs from model to model. Here its tensors come in and go out by name, as
they do in an export. All else that it holds is kept as the `shell`, which the caller hands from step to step.
"""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

from jitscope.errors import ArgumentError

CACHES = ("cache", "past_key_values", "cache_params")
_ENCODED = "encoder_hidden_states"


def is_transformer(source: Any) -> bool:
    """Whether it is a model of transformers, or a module that passes for one, as those of PEFT do."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module) and hasattr(source, "can_generate")


class DecodingStep:
    """`key_of` names a tensor of the cache by the way to it. After a call, `made` is the shell for the next step."""

    def __init__(self, model: Any, key_of: Callable[[Iterable[str]], str]) -> None:
        self.model, self._key_of = model, key_of
        inner = getattr(model, "_orig_mod", None) or getattr(model, "get_base_model", lambda: model)()
        self.__name__ = type(inner).__name__
        if not model.can_generate():
            raise ArgumentError(
                f"{self.__name__} has no head that gives logits, so it cannot generate. Load it with a class such as "
                "AutoModelForCausalLM."
            )
        self.arguments = list(inspect.signature(inner.forward).parameters)
        self.has_encoder = bool(getattr(model.config, "is_encoder_decoder", False))
        self.shell: Any = None
        self.made: Any = None
        self.gives_last_only = False
        self.uses_cache = True
        self._cache_name = next((name for name in CACHES if name in self.arguments), "past_key_values")

    @property
    def start_token(self) -> int | None:
        places = getattr(self.model, "generation_config", None), self.model.config
        tokens = (getattr(each, name, None) for name in ("decoder_start_token_id", "bos_token_id") for each in places)
        return next((each for each in tokens if each is not None), None)

    def encoder(self) -> Callable[..., Any]:
        """The encoder alone, as such a function."""

        def encoder(**inputs: Any) -> Any:
            return self.model.get_encoder()(**{name: self._fitted(x) for name, x in inputs.items()})[0]

        return encoder

    def __call__(self, **inputs: Any) -> dict[str, Any]:
        given = {name: self._fitted(x) if _is_tensor(x) else x for name, x in inputs.items()}
        past = {key: given.pop(f"past_{key}") for key in self._tensors(self.shell)}
        if self.has_encoder and _ENCODED in given:
            given["encoder_outputs"] = sys.modules["transformers.modeling_outputs"].BaseModelOutput(given.pop(_ENCODED))
        if self.shell is not None:
            given[self._cache_name] = self._filled(past)
        result = self.model(**given, use_cache=self.uses_cache, return_dict=True)
        self.made = next((item for name, item in result.items() if name in CACHES and self.uses_cache), None)
        found = {"logits": result["logits"][:, -1:] if self.gives_last_only else result["logits"]}
        if self.has_encoder and "encoder_outputs" not in given:
            found["encoder_last_hidden_state"] = result["encoder_last_hidden_state"]
        made = self._tensors(self.made).items()
        return found | {f"present_{key}": x for key, x in made if not ("encoder" in key and x is past.get(key))}

    def _fitted(self, tensor: Any) -> Any:
        """A tensor where the model lies, and floats that come from outside it in its dtype."""
        device, dtype = self.model.device, self.model.dtype
        if tensor.is_floating_point() and tensor.dtype != dtype and self.shell is None:
            tensor = tensor.to(dtype)
        return tensor if tensor.device == device else tensor.to(device)

    def _tensors(self, cache: Any) -> dict[str, Any]:
        from jitscope.runtimes.torch.state import tensors_in

        return {self._key_of(path): x for path, x in tensors_in(cache) if x.ndim > 1}

    def _filled(self, past: dict[str, Any]) -> Any:
        """A copy of the shell that holds other tensors."""
        from jitscope.runtimes.torch.state import tensors_in

        kept = {id(x): x for _, x in tensors_in(self.shell)}
        return copy.deepcopy(self.shell, kept | {id(x): past[key] for key, x in self._tensors(self.shell).items()})


def _is_tensor(item: Any) -> bool:
    return isinstance(item, sys.modules["torch"].Tensor)

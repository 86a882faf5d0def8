"""Options that decide what the weights after a layer mean, and so are saved with them."""

import json
import traceback
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from tenskern._store import State, as_json, options_of_unrecorded_layer
from tenskern.nn._learning import LearnsOptions

_KEY = "_extra_state"  # PyTorch's name for it in a state_dict
# A record is padded to a multiple of this, since sharded checkpoints load into tensors in place.
_RECORD_LENGTH = 1024


class _Unstated(str):
    """A default, told apart from the same word passed by the caller."""


WHITEN = _Unstated("whiten")


class RecordsOptions(LearnsOptions):
    """A layer whose ``state_dict`` holds its `options` and `normalize`, and restores them.

    The record is JSON text in a tensor of integers, which safetensors can store, and which outlasts
    the averaging or the casting of a whole ``state_dict``.
    """

    options: dict[str, Any]
    normalize: bool
    out_features: int
    _method_stated: bool

    def _resolve_method(self, method: str, function: str) -> str:
        """Whitening takes only powers, so any other function implies tEPN."""
        self._method_stated = method is not WHITEN
        if self._method_stated:
            return method
        return "whiten" if function == "power" else "tepn"

    def _width(self, options: Mapping[str, Any]) -> int:
        """The `out_features` that these options give. It checks them."""
        raise NotImplementedError

    def get_extra_state(self) -> Tensor:
        """The record of the options, which `state_dict` includes."""
        fixed = {name: x for name, x in self.options.items() if not isinstance(x, Tensor)}
        fixed.pop("progress", None)
        text = json.dumps(as_json(fixed | {"normalize": self.normalize}))
        text += " " * (-len(text) % _RECORD_LENGTH)
        return torch.tensor(list(text.encode()), dtype=torch.int32, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Take the options that `load_state_dict` found in a record."""
        if state.is_meta:
            return
        try:
            recorded = dict(json.loads(bytes(state.cpu().double().round().int().tolist())))
            normalize = bool(recorded.pop("normalize"))
        except (KeyError, TypeError, ValueError):
            raise ValueError(
                f"the state_dict's record of a {type(self).__name__}'s options is damaged; average "
                "only the weights of layers that have the same options"
            ) from None
        self._take(recorded)
        self.normalize, self._method_stated = normalize, True

    def _take(self, recorded: State) -> None:
        present = as_json(self.options)
        changed = {name: x for name, x in recorded.items() if present.get(name) != x}
        if not changed:
            return
        options = self.options | changed
        if self._width(options) != self.out_features:
            told = ", ".join(f"{name}={x!r}" for name, x in changed.items())
            raise ValueError(
                f"the weights are for a {type(self).__name__} with {told}, whose output has "
                "another length; build the layer with those options"
            )
        self.options = options
        self._follow_function(options["function"])

    def _load_from_state_dict(self, state_dict: State, prefix: str, *more: Any) -> None:
        """Weights without a record are older than records, unless they are another part's."""
        if prefix + _KEY not in state_dict:
            own = [prefix + name in state_dict for name, _ in self.named_parameters()]
            if all(own) if own else _loads_the_weights_after(self):
                self._take(options_of_unrecorded_layer(method_stated=self._method_stated))
                state_dict = state_dict | {prefix + _KEY: self.get_extra_state()}
        super()._load_from_state_dict(state_dict, prefix, *more)


def _loads_the_weights_after(layer: Module) -> bool:
    """Whether the load under way sets the model's next weights or, if none follow, all of them.

    PyTorch shows a layer only its own entries, and not even `strict`, so the arguments of
    ``load_state_dict`` are read from the stack.
    """
    frames = (frame for frame, _ in traceback.walk_stack(None))
    call = next((x.f_locals for x in frames if x.f_code is Module.load_state_dict.__code__), None)
    if call is None or call["strict"]:
        return True
    model, modules = call["self"], list(call["self"].modules())
    later = modules[modules.index(layer) + 1 :] if layer in modules else []
    watched = [x for module in later for x in module.parameters(recurse=False)][:1]
    named = model.named_parameters(remove_duplicate=False)
    loaded = {id(x) for name, x in named if name in call["state_dict"]}
    return all(id(x) in loaded for x in watched or model.parameters())

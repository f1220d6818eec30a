"""ATC's precision modes, in the spellings of its two options."""

from typing import Literal

from ortops.errors import InputError, suggestion

Mode = Literal[
    "force_fp16", "allow_fp32_to_fp16", "allow_mix_precision", "must_keep_origin_dtype",
    "force_fp32", "allow_mix_precision_bf16", "allow_fp32_to_bf16",
]  # fmt: skip
DEFAULT_MODE = "force_fp16"
# Each mode as `--precision_mode` spells it, with its other names.
_MODES: dict[Mode, tuple[str, ...]] = {
    "force_fp16": ("fp16",),
    "allow_fp32_to_fp16": (),
    "allow_mix_precision": ("allow_mix_precision_fp16", "mixed_float16"),
    "must_keep_origin_dtype": ("origin",),
    "force_fp32": ("cube_fp16in_fp32out",),
    "allow_mix_precision_bf16": ("mixed_bfloat16",),
    "allow_fp32_to_bf16": (),
}
MODES = {name: mode for mode, others in _MODES.items() for name in (mode, *others)}
NOT_FOR_QUANTISED: tuple[Mode, ...] = ("force_fp32", "must_keep_origin_dtype")
_ONLY_IN_V2 = ("fp16", "mixed_float16", "origin", "mixed_bfloat16")


def mode_called(name: str) -> Mode:
    spelt = str(name).strip().lower()
    if "hif8" in spelt:
        raise InputError(f"the mode is {name}, but ortops does not simulate 8-bit floats")
    if spelt not in MODES:
        hint = suggestion(spelt, MODES)
        raise InputError(f"the mode is {name!r}, expected one of {', '.join(MODES)}{hint}")
    return MODES[spelt]


def mode_option(mode: str) -> dict[str, str]:
    """The one of ATC's two options that takes this spelling."""
    name = mode.strip().lower()
    return {"precision_mode_v2" if name in _ONLY_IN_V2 else "precision_mode": name}

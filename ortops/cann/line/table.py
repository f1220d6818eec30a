"""ATC's further options, and what ortops does with each."""

from collections.abc import Iterator, Mapping

from ortops.errors import suggestion

Further = Mapping[str, str]
"""Further options by their names, with values in ATC's spelling."""

HONOURED = {
    "insert_op_conf": "An AIPP file. Its input then takes the uint8 image that the chip takes.",
    "out_nodes": "The outputs, as in 'Conv_80:0;Relu_7:0' or as tensors.",
    "output_type": "The type of all outputs, such as FP16, or 'NODE:INDEX:TYPE;...'.",
    "input_fp16_nodes": "The inputs that are fed as float16, as in 'x;y'.",
}
NOT_SIMULATED = (
    "buffer_optimize", "compress_weight_conf", "compression_optimize_conf", "core_type",
    "customize_dtypes", "enable_compress_weight", "enable_scope_fusion_passes", "fusion_switch_file",
    "is_input_adjust_hw_layout", "is_output_adjust_hw_layout", "op_name_map", "op_precision_mode",
    "op_select_implmode", "optypelist_for_implmode", "sparsity",
)  # fmt: skip
WITHOUT_EFFECT = (
    "aicore_num", "auto_tune_mode", "check_report", "debug_dir", "device", "disable_reuse_memory",
    "display_model_info", "enable_single_stream", "enable_small_channel", "external_weight",
    "host_env_cpu", "host_env_os", "log", "op_compiler_cache_dir", "op_compiler_cache_mode",
    "op_debug_level",
)  # fmt: skip
FURTHER = (*HONOURED, *NOT_SIMULATED, *WITHOUT_EFFECT)
FILES = (
    "compress_weight_conf", "compression_optimize_conf", "customize_dtypes", "fusion_switch_file",
    "insert_op_conf", "op_name_map", "op_precision_mode",
)  # fmt: skip
"""Those that name a file for ATC to read."""
OTHER_NAMES = {
    "input_shape_range": "input_shape",
    "op_precision": "op_precision_mode",
    "out_node": "out_nodes",
    "precision_mode_v2": "precision_mode",
    "soc_version": "soc",
}

TRUE_OR_FALSE = (
    "enable_compress_weight", "enable_single_stream", "is_input_adjust_hw_layout",
    "is_output_adjust_hw_layout",
)  # fmt: skip
"""Other switches are 1 or 0."""
_IMPLEMENTATIONS = [
    *(f"high_{aim}{scope}" for aim in ("performance", "precision") for scope in ("", "_for_all")),
    "enable_float_32_execution",
    "enable_hi_float_32_execution",
]


def entries(text: str) -> list[str]:
    """The parts of a list between semicolons."""
    return [each.strip() for each in text.split(";") if each.strip()]


def value_faults(further: Further) -> Iterator[str]:
    if (mode := further.get("op_select_implmode")) not in (None, *_IMPLEMENTATIONS):
        yield f"--op_select_implmode is {mode!r} (E10001){suggestion(str(mode), _IMPLEMENTATIONS)}"
    if mode is None and "optypelist_for_implmode" in further:
        yield "--optypelist_for_implmode needs --op_select_implmode (E10001)"

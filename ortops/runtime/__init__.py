"""Running dialect models: Python ops, `bind` and `InferenceSession`."""

"""Questions about a model. Each gives a plain result object, and formats nothing."""

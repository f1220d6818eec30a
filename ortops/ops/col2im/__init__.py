"""Col2Im: its definitions, geometry, kernel and decomposition."""

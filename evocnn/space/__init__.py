"""Search spaces: from a TOML file to genes, and from a chromosome to a feasible architecture."""

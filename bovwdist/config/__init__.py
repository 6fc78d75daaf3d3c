"""From a preset, a TOML file or a dictionary, plus overrides, to the variants that a run computes."""

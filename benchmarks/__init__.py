"""bovwdist against its peers, side by side. `python -m benchmarks --help` lists the benchmarks."""

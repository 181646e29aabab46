"""fanin beside its peers: `python -m benchmarks --help`.

What is measured is data, in `rows`, `cases`, `meters` and `libraries`. How it is measured is `harness` and `worker`.
"""

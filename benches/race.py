"""Races the installed tensql against its peers, and prints a Markdown table. See docs/benchmarks.md."""

import contest
import stores
import workloads

if __name__ == "__main__":
    contest.main(__doc__, stores.WORKLOADS | workloads.WORKLOADS, with_polars=True)

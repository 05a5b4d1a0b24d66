"""Races tensql on everyday jobs that it has no targets for. See docs/benchmarks.md."""

import contest
import everyday
import ragged
import stores

if __name__ == "__main__":
    contest.main(__doc__, everyday.WORKLOADS | ragged.WORKLOADS | stores.EXTRAS)

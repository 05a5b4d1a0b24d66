"""Races tensql on everyday jobs of about 100 MB that it has no targets for. See docs/benchmarks.md."""

import contest
import everyday
import ragged

if __name__ == "__main__":
    contest.main(__doc__, everyday.WORKLOADS | ragged.WORKLOADS)

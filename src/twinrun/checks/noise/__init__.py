"""A job's own noise, as several launches of it show that, and a candidate judged against it."""

from twinrun.checks.noise.verdicts import compare_with_noise

__all__ = ["compare_with_noise"]

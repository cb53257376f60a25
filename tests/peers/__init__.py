"""Checks against other people's code. Importing this package first makes the engines safe to import on a CPU."""

import benchmarks.engines  # noqa: F401

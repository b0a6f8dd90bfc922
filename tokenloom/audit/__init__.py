"""Checks on finished datasets: against each other, and against their inputs."""

"""The commands other than a run: starting, estimating, inspecting, checking and pruning."""

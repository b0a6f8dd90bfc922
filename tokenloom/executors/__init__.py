"""Executors run a job's tasks: in this process, in worker processes on this machine, or on Ray.

Users choose one with `--engine`. `base.py` has the interface, and `choose.py` picks among them.
"""

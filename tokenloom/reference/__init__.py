"""Generates the job file's JSON Schema and the manual's reference from the code's own descriptions."""

"""The source, steps and exporter of jobs/dialogue.yaml. See jobs/README.md."""

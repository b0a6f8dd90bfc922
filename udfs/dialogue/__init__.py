"""The source, steps and exporter of jobs/dialogue.yaml. See docs/dialogue.md."""

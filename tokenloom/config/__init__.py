"""The job's configuration: its models, and how a job is loaded and validated."""

"""The job: what it may say, and how it is read and checked."""

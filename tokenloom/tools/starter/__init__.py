"""What a new project starts from: a first job, the ready jobs, and the schema of a job file."""

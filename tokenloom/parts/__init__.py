"""Parts: the files in which a stage stores what it made of each unit."""

"""Where the stages' functions run: in a loop in this process, or on Ray."""

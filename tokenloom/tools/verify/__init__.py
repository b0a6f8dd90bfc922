"""`tokenloom verify --sources`: checks a dataset against the inputs that it was made from."""

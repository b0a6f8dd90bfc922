"""`tokenloom diff`: explains why two datasets have different digests."""

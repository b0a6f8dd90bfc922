"""Finding a tokenizer, and running it: on its own library, or on the checked fast path."""

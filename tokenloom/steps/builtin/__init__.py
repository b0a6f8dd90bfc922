"""The built-in steps, written against the same interface as a user's. Each is imported when used."""

STEPS = {
    "block_domains": "BlockDomains",
    "c4": "C4",
    "condition": "Condition",
    "fineweb": "FineWeb",
    "gopher_quality": "GopherQuality",
    "gopher_repetition": "GopherRepetition",
    "language": "Language",
    "length": "Length",
    "mask_addresses": "MaskAddresses",
    "normalize": "Normalize",
    "regex": "Regex",
    "sample": "Sample",
}
"""What a job calls each, which is also its module, and its class."""

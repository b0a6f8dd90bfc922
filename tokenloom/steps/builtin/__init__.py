"""The built-in steps, written against the same interface as a user's. Each is imported when used."""

STEPS = {
    "block_domains": "BlockDomains",
    "block_urls": "BlockUrls",
    "c4": "C4",
    "classify": "Classify",
    "condition": "Condition",
    "count_tokens": "CountTokens",
    "extract": "Extract",
    "fim": "Fim",
    "fineweb": "FineWeb",
    "fineweb2": "FineWeb2",
    "generate": "Generate",
    "gopher_quality": "GopherQuality",
    "gopher_repetition": "GopherRepetition",
    "language": "Language",
    "length": "Length",
    "mask_addresses": "MaskAddresses",
    "mask_secrets": "MaskSecrets",
    "normalize": "Normalize",
    "regex": "Regex",
    "sample": "Sample",
    "tier": "Tier",
}
"""Maps each step's name in a job, which is also its module's name, to its class's name."""

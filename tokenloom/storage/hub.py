"""Explains errors from the Hugging Face Hub."""


def remedy(error: BaseException) -> str:
    """A clause that gives the likely cause of a Hub error, and what to do about it."""
    # The client may wrap the Hub's error in one about its local cache.
    kinds = {type(each).__name__ for each in (error, error.__cause__)}
    if "GatedRepoError" in kinds:
        return "it is gated, so accept its terms on huggingface.co and run `hf auth login`."
    if "RevisionNotFoundError" in kinds:
        return "it has no such revision, so check that."
    if kinds & {"RepositoryNotFoundError", "HFValidationError"}:
        return "the Hub has no such name, so check the spelling, or log in if it is private."
    return "the Hub did not serve it, so check the spelling and the network, or give a local copy."

def without(text, word):  # A private comment.
    return "named" if word in text else None

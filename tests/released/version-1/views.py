import tokenloom


def apart(text, answer, tokenizer):
    arrays = {"input_ids": tokenizer.encode(text), "answer_ids": tokenizer.encode(answer)}
    return tokenloom.Document(arrays=arrays)

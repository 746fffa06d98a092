"""Turns text into the token ids that the finetune example takes, and its ids back into text.

    tokens.py examples MODEL FILE   reads JSON Lines with "prompt" and "answer", and prints a line of ids for each
    tokens.py prompt MODEL TEXT     prints the ids of one question
    tokens.py text MODEL            prints the text of the ids on the standard input

MODEL is a Hugging Face folder. It needs the packages transformers and jinja2, and not PyTorch.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any


def prompt_ids(tokenizer: Any, text: str) -> list[int]:
    """A model that was tuned for chat gets the question as its template has it."""
    if tokenizer.chat_template is None:
        return list(tokenizer.encode(text))
    turn = [{"role": "user", "content": text}]
    whole = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
    return list(tokenizer.encode(whole, add_special_tokens=False))


def example_lines(tokenizer: Any, path: Path) -> list[str]:
    lines = []
    text = path.read_bytes().decode(json.detect_encoding(path.read_bytes()))
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if not line.strip():
            continue
        try:
            example = json.loads(line)
            prompt, answer = example["prompt"] + "", example["answer"] + ""
        except (ValueError, KeyError, TypeError):
            sys.exit(f'{path}:{number}: a line must be a JSON object with the texts "prompt" and "answer"')
        learned = [*tokenizer.encode(answer, add_special_tokens=False), tokenizer.eos_token_id]
        lines.append(" ".join(map(str, [*prompt_ids(tokenizer, prompt), "|", *learned])))
    return lines


def main(words: list[str]) -> None:
    if not words or len(words) != {"examples": 3, "prompt": 3, "text": 2}.get(words[0]):
        sys.exit(__doc__)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from transformers import AutoTokenizer  # type: ignore[import-not-found, unused-ignore]

    tokenizer = AutoTokenizer.from_pretrained(words[1])
    if words[0] == "examples":
        print(*example_lines(tokenizer, Path(words[2])), sep="\n")
    elif words[0] == "prompt":
        print(*prompt_ids(tokenizer, words[2]))
    else:
        print(tokenizer.decode([int(word) for word in sys.stdin.read().split()]))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")

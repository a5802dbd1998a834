"""How the parts of an automatic name are written."""

from collections.abc import Iterable


def target_text(methods: Iterable[object], paths: Iterable[object]) -> str:
    """Such as "POST /login", however the methods and paths were ordered and spelt."""
    verbs = ",".join(sorted(str(it).strip().upper() for it in methods))
    return f"{verbs} {','.join(sorted(str(it).strip() for it in paths))}".strip()


def joined(words: Iterable[str]) -> str:
    text, *rest = filter(None, words)
    for word in rest:
        if not text.endswith(word) or "/" not in word:  # A route may be seen twice.
            text += f" > {word}" if "/" in text or "/" in word else f".{word}"
    return text

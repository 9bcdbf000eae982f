"""How each corpus's official scoring rewrites a hypothesis. References are left alone."""

import itertools
import re
from collections.abc import Callable, Sequence

EMPTY = "[EMPTY]"


def _phoenix2014_gloss(gloss: str) -> str:
    for marker in ("loc-", "cl-", "qu-", "poss-", "lh-"):
        gloss = gloss.replace(marker, "")
    gloss = gloss.replace("S0NNE", "SONNE").replace("HABEN2", "HABEN")
    for marker in ("__EMOTION__", "__PU__", "__LEFTHAND__"):
        gloss = gloss.replace(marker, "")
    if gloss.endswith("ZEIGEN"):
        gloss += "-BILDSCHIRM"
    return re.sub(r"(?<=[A-Z]{2})RAUM", "", gloss).replace("-PLUSPLUS", "")


def phoenix2014(glosses: Sequence[str]) -> list[str]:
    rewritten = map(_phoenix2014_gloss, glosses)
    kept = [gloss for gloss in rewritten if gloss and "__EPENTHESIS__" not in gloss]
    return kept or [EMPTY]


def _phoenix2014t_gloss(gloss: str) -> str:
    if re.search(r"__(LEFTHAND|EPENTHESIS|EMOTION)__|^__[^_]*__$", gloss):
        return ""
    gloss = gloss.removeprefix("loc-").removesuffix("-PLUSPLUS").removeprefix("cl-")
    return re.sub(r"\b([A-Z]+)RAUM$", r"\1", gloss)


def phoenix2014t(glosses: Sequence[str]) -> list[str]:
    kept = [gloss for gloss in map(_phoenix2014t_gloss, glosses) if gloss]
    without_repeats = [gloss for gloss, _ in itertools.groupby(kept)]
    return without_repeats or [EMPTY]


PROTOCOLS: dict[str, Callable[[Sequence[str]], list[str]]] = {
    "plain": list,
    "phoenix2014": phoenix2014,
    "phoenix2014t": phoenix2014t,
}

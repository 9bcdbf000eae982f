"""What each command does with its flags. Each imports what it needs, so that short commands start fast."""

import json
from argparse import Namespace
from pathlib import Path

from tsr_jax.errors import InputError
from tsr_jax.progress import log


def job(flags: Namespace) -> None:
    """The whole job, `prepare` or `evaluate`."""
    from tsr_jax.settings import load_request

    request = load_request(flags.config, flags.overrides)

    from tsr_jax.job.evaluation import format_table
    from tsr_jax.job.inputs import open_inputs
    from tsr_jax.job.rescore import rescore
    from tsr_jax.job.run import run
    from tsr_jax.runtime import enable_compilation_cache

    enable_compilation_cache()
    model = getattr(flags, "model", None)
    name = f"{request.name}-{model.resolve().name}" if model else request.name
    workdir = flags.workdir or Path("runs") / name
    if flags.command == "prepare":
        print(open_inputs(request, workdir).checked.store(request.config.data).folder)
    elif flags.command == "evaluate":
        print(format_table(rescore(request, workdir, model)))
    else:
        print(format_table(run(request, workdir)))
        log.info(f"The model is in {workdir / 'model'}. Try it with: tsr predict --model={workdir} VIDEO")


def predict(flags: Namespace) -> None:
    import tsr_jax
    from tsr_jax.files import write_atomically

    if flags.out and flags.out.exists():
        raise InputError(f"{flags.out}: exists already. Remove it, or choose another --out")
    recognizer = tsr_jax.load(flags.model, code=flags.code, precision=flags.precision)
    factor = recognizer.check_factor(flags.factor)
    lines, failures = [], 0
    for video in flags.inputs:
        try:
            glosses = recognizer.predict(video, factor, fps=flags.fps)
        except (InputError, OSError) as error:
            log.error(f"error: {error}")
            failures += 1
            continue
        if flags.format == "json":
            line = json.dumps({"video": video, "glosses": [gloss._asdict() for gloss in glosses]}, ensure_ascii=False)
        else:
            line = f"{video}\t" * (len(flags.inputs) > 1) + " ".join(gloss.gloss for gloss in glosses)
        lines.append(line + "\n")
        if not flags.out:
            print(line, flush=True)
    if flags.out and lines:
        write_atomically(flags.out, "".join(lines))
    if failures:
        raise InputError(f"{failures} of {len(flags.inputs)} inputs could not be read")


def score(flags: Namespace) -> None:
    from tsr_jax.scoring.transcripts import score_files

    result = score_files(flags.ref, flags.hyp, flags.protocol)
    text = "WER {wer:.2f}%: {sub} substitutions, {del} deletions and {ins} insertions in {words} glosses"
    print(json.dumps(result) if flags.format == "json" else f"{text.format_map(result)} ({flags.protocol} protocol)")


def import_checkpoint(flags: Namespace) -> None:
    if bool(flags.tsrnet) != bool(flags.factor) or flags.factor == 1:
        raise InputError("--tsrnet and a --factor of 2 or more go together: the file does not store its factor")
    if flags.out.exists() and any(flags.out.iterdir()):
        raise InputError(f"{flags.out}: is not empty. Choose a new folder")

    from tsr_jax.inference.folder import save_model
    from tsr_jax.inference.torch_import import import_model

    model = import_model(flags.checkpoint, flags.vocabulary, flags.tsrnet, flags.factor or 1, flags.fps)
    save_model(model, flags.out)
    network, frames = model.architecture, model.preprocessing
    print(
        f"Imported {network.base} ({network.extractor}, width {network.width}, {len(model.vocabulary)} glosses, "
        f"factor {model.factor}) into {flags.out}.\nFrames are squashed to {frames.size + frames.margin} px "
        f"({frames.interpolation}) and cropped to {frames.size} px, at {frames.fps:g} fps."
    )
